"""A node's HTTP side: health, metrics and the status page. It needs the ``web`` extra only once it is opened."""

from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import ConfigError

if TYPE_CHECKING:
    from ..node import Node


def open_status_server(node: "Node", address: str) -> AbstractAsyncContextManager[str]:
    """Serve on ``host:port``, or on a port of loopback. Yields the page's URL, which has the token in it."""
    if not (find_spec("hypercorn") and find_spec("prometheus_client")):
        raise ConfigError(
            "serving HTTP needs the web extra (hypercorn and prometheus-client): "
            "run `pip install '.[web]'` in a clone of trionode"
        )
    from .server import parse_http_address, run_server

    return run_server(node, parse_http_address(address))

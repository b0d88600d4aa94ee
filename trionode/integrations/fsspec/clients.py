"""One client for each address in a process. fsspec makes a file system for each thread, and they all share it."""

import os
from collections.abc import Callable
from typing import TypeVar

from ... import ClosedError, PeerUnreachableError, blocking
from .os_errors import as_os_errors

T = TypeVar("T")

# There is no lock, since a fork could copy one that is held. A client closes once nothing refers to it, or at
# exit, and connects again by itself in a forked child.
_clients: dict[str | None, blocking.Client] = {}


def call(node: str | None, path: str, work: Callable[[blocking.Client], T]) -> T:
    """Run ``work``, and once more with a new client if the link has ended. Errors name ``path``."""
    address = node or os.environ.get("TRIONODE_NODE") or None
    with as_os_errors(path):
        client = _client_of(address)
        try:
            return work(client)
        except (PeerUnreachableError, ClosedError):
            if _is_linked(client):
                raise
        if _clients.get(address) is client:
            _clients.pop(address, None)
        return work(_client_of(address))


def call_once(node: str | None, path: str, work: Callable[[blocking.Client], T]) -> T:
    """For a change that must not happen twice, such as an append.

    A link that ended earlier is replaced first. If it ends during ``work``, this raises, and the change may
    have happened.
    """

    def try_link(client: blocking.Client) -> blocking.Client:
        client.statistics()
        return client

    client = call(node, path, try_link)
    with as_os_errors(path):
        return work(client)


def _client_of(address: str | None) -> blocking.Client:
    client = _clients.get(address)
    if client is None:
        client = _clients.setdefault(address, blocking.connect(address, allow_pickle=False))
    return client


def _is_linked(client: blocking.Client) -> bool:
    try:
        client.statistics()
    except (PeerUnreachableError, ClosedError):
        return False
    return True

"""Clusters for tests."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from .api.checks import check_count
from .errors import ConfigError
from .node import Node, open_node

__all__ = ["open_cluster"]


@asynccontextmanager
async def open_cluster(n: int, **options: Any) -> AsyncIterator[list[Node]]:
    """``n`` linked nodes on loopback, in this process, named ``node0``, ``node1`` and so on.

    ``options`` go to each ``open_node``. The secret is a throwaway unless one is given, which a client needs.
    With ``data_dir``, each node gets a folder inside it.
    """
    if taken := sorted({"name", "peers"} & set(options)):
        raise ConfigError(f"open_cluster chooses {taken[0]} for each node: leave it out")
    options = {
        "listen": "127.0.0.1:0",
        **options,
        "secret": options.get("secret") or secrets.token_urlsafe(32),
    }
    folder = options.pop("data_dir", None)
    nodes: list[Node] = []
    async with AsyncExitStack() as stack:
        for index in range(check_count(n, "the number of nodes", 1)):
            name = f"node{index}"
            data_dir = None if folder is None else Path(folder, name)
            opening = open_node(
                name=name, peers=[node.address for node in nodes[:1]], data_dir=data_dir, **options
            )
            nodes.append(await stack.enter_async_context(opening))
        yield list(nodes)

"""trionode's nodes and clients as actors, through its public API only."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import trio

import trionode
from tools.bench.actor import Actor, call_all
from tools.netns import Host

CLIENTS = ("client", "blocking client")


@contextmanager
def cluster(
    workers: Sequence[int], hosts: Sequence[Host | None], data_root: Path | None = None, **options: Any
) -> Iterator[list[Actor]]:
    """The nodes are named n0, n1, ... With ``data_root``, each keeps a data directory of its name there."""

    def settings(index: int) -> dict[str, Any]:
        chosen = {"name": f"n{index}", "workers": workers[index]}
        if host := hosts[index]:
            chosen["listen"] = f"{host.address}:0"
        if data_root:
            chosen["data_dir"] = data_root / f"n{index}"
        return chosen | options

    with ExitStack() as stack:
        # The rest need the first one's address, and do their imports while they wait for it.
        first, *rest = nodes = [stack.enter_context(Actor(host, preload=[__name__])) for host in hosts]
        address = first.call(trionode.open_node, **settings(0))
        for index, node in enumerate(rest, 1):
            node.start(trionode.open_node, peers=[address], **settings(index))
        for node in rest:
            node.result()
        call_all(nodes, wait_for_peers, len(rest))
        yield nodes


@contextmanager
def client(host: Actor, kind: str = "client", machine: Host | None = None) -> Iterator[Actor]:
    """One of ``CLIENTS``, in a process of its own."""
    blocking = kind == "blocking client"
    with Actor(machine, blocking=blocking) as actor:
        actor.call(_connect_blocking if blocking else trionode.connect, host.call(get_address))
        yield actor


async def get_address(node: Any) -> str:
    return node.address


async def wait_for_peers(node: Any, count: int) -> None:
    while sum(peer.alive for peer in await node.peers()) < count:
        await trio.sleep(0.005)


class _Awaitable:
    """A blocking session behind ``await``, so that it runs the same workloads."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._session, name)
        if not callable(method):
            return method

        async def call(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        setattr(self, name, call)  # keeps this lookup out of the timings
        return call


@asynccontextmanager
async def _connect_blocking(address: str) -> AsyncIterator[_Awaitable]:
    with import_module("trionode.blocking").connect(address) as session:
        yield _Awaitable(session)

"""Dask: each node is a worker process, with a client in the actor. The first also has the scheduler."""

import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import count
from typing import Any

from distributed import Client

from tools.bench.actor import Actor
from tools.netns import Host

_ports = count(8786)


@contextmanager
def cluster(workers: Sequence[int], hosts: Sequence[Host | None]) -> Iterator[list[Actor]]:
    addresses = [host.address if host else "127.0.0.1" for host in hosts]
    scheduler = f"tcp://{addresses[0]}:{next(_ports)}"
    with ExitStack() as stack:
        nodes = [stack.enter_context(Actor(host, blocking=True)) for host in hosts]
        for index, node in enumerate(nodes):
            node.start(_open_node, scheduler, addresses[index], index, list(workers))
        for node in nodes:
            node.result()
        yield nodes


def _spawn(program: str, address: str, *options: str) -> None:
    no_dashboard = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    subprocess.Popen([sys.executable, "-m", "dask", program, f"--host={address}", *no_dashboard, *options])


@asynccontextmanager
async def _open_node(scheduler: str, address: str, index: int, workers: list[int]) -> AsyncIterator[Any]:
    if index == 0:
        _spawn("scheduler", scheduler)
    _spawn(
        "worker", address, scheduler, f"--name=n{index}", f"--nthreads={workers[index] or 1}", "--no-nanny"
    )
    with Client(scheduler, direct_to_workers=True, timeout=60) as client:
        client.wait_for_workers(len(workers))
        yield _Session(client, f"n{index}", [f"n{i}" for i, threads in enumerate(workers) if threads])


class _Session:
    def __init__(self, client: Client, own_worker: str, task_workers: list[str]) -> None:
        self._client = client
        self._own_worker = own_worker
        self._task_options = {"workers": task_workers, "pure": False}

    async def put(self, value: Any) -> Any:
        return (await self.put_many([value]))[0]

    async def put_many(self, values: list[Any]) -> list[Any]:
        return self._client.scatter(values, workers=[self._own_worker], hash=False)

    async def get(self, ref: Any) -> Any:
        return self._client.gather(ref)

    get_many = get

    async def publish(self, ref: Any, name: str) -> None:
        self._client.publish_dataset(ref, name=name)

    async def lookup(self, name: str) -> Any:
        return self._client.get_dataset(name)

    async def delete(self, name: str) -> None:
        self._client.unpublish_dataset(name)

    async def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._client.submit(function, *args, **self._task_options)

    async def map(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        return self._client.map(function, items, **self._task_options)

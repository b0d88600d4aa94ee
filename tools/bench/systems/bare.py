"""The bare baseline: one process asks for bytes and the other sends them. No frames, checksums or store."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import trio

from tools.bench import data
from tools.bench.actor import Actor
from tools.bench.systems.bare_streams import CHUNK_BYTES, new_socket, wrap
from tools.netns import Host


@dataclass
class Receiver:
    stream: Any
    array: np.ndarray  # reused, so it is warm after the first fetch

    async def fetch(self) -> np.ndarray:
        view = memoryview(self.array).cast("B")
        await self.stream.send(memoryview(b"?"))
        done = 0
        while done < len(view):
            count = await self.stream.recv_into(view[done : done + CHUNK_BYTES])
            if not count:
                raise ConnectionError("the sender hung up")
            done += count
        return self.array


@dataclass
class _Sender:
    address: tuple[str, int]
    array: np.ndarray


@contextmanager
def pair(size: int, transport: str = "tcp", hosts: Sequence[Host] | None = None) -> Iterator[list[Actor]]:
    """A sender of ``size`` bytes, and an actor whose session is its ``Receiver``."""
    near, far = hosts or (None, None)
    with Actor(near) as sender, Actor(far) as receiver:
        address = sender.call(_open_sender, near.address if near else "127.0.0.1", size, transport)
        receiver.call(_open_receiver, address, size, transport)
        yield [sender, receiver]


def transfer(sender: Actor, receiver: Actor) -> float:
    """Seconds to move the array once."""
    expected = sender.call(renew)
    return receiver.call(_timed_fetch, expected)


async def renew(sender: _Sender) -> int:
    return data.digest(data.stamp(sender.array))


async def _timed_fetch(receiver: Receiver, expected: int) -> float:
    started = perf_counter()
    array = await receiver.fetch()
    seconds = perf_counter() - started
    data.verify(data.digest(array), expected)
    return seconds


@asynccontextmanager
async def _open_sender(host: str, size: int, transport: str) -> AsyncIterator[_Sender]:
    array = data.make_array(size)
    view = memoryview(array).cast("B")

    async def serve() -> None:
        sock, _ = await listener.accept()
        stream = await wrap(transport, sock, True, nursery)
        request = memoryview(bytearray(1))
        while await stream.recv_into(request):
            done = 0
            while done < size:
                done += await stream.send(view[done : done + CHUNK_BYTES])

    with new_socket(host) as listener:
        await listener.bind((host, 0))
        listener.listen()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            yield _Sender(listener.getsockname(), array)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _open_receiver(address: tuple[str, int], size: int, transport: str) -> AsyncIterator[Receiver]:
    with new_socket(address[0]) as sock:
        await sock.connect(address)
        async with trio.open_nursery() as nursery:
            yield Receiver(await wrap(transport, sock, False, nursery), np.empty(size // 8, np.uint64))
            nursery.cancel_scope.cancel()

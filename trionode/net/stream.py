"""What a link needs from a transport, and a node from a network."""

import errno
from collections.abc import Iterator, Sequence
from typing import Protocol

from .addresses import Address


class Stream(Protocol):
    """An ordered byte stream. Every way of breaking, closing it ourselves included, is an ``OSError``.

    Sending and receiving need not be checkpoints when they can go on at once: the link yields between frames.
    One task may send while another receives.
    """

    remote_host: str
    """The IP address of the other end."""

    async def send_buffers(self, buffers: Sequence[bytes | memoryview]) -> None:
        """Send flat byte buffers, whole. If this is cancelled, the stream must be closed."""

    async def send_file(self, header: bytes, view: memoryview, fd: int, offset: int) -> None:
        """Send ``header``, then the bytes of ``view``, which are also at ``offset`` in the file ``fd``.

        The kernel may send the file's own pages, so they must stay unchanged until the other side has them.
        """

    def send_nowait(self, data: bytes) -> int:
        """Send what goes without waiting, perhaps nothing, and return its length. Never raises."""

    async def gather(self, count: int) -> None:
        """``count`` more bytes are sure to come. It may wait a little for many of them, so as to read them at once."""

    async def receive_into(self, buffer: memoryview) -> int:
        """Receive at least one byte into ``buffer`` and return the count, or 0 at the end of the stream."""

    def unacknowledged_s(self) -> float:
        """For how long the other machine has acknowledged nothing that it should have.

        It is 0.0 if all is well, however long the other program has not read, or if the system cannot tell.
        Ask about once a second: that also keeps the system asking the other machine.
        """

    def stay_open_until_exit(self) -> None:
        """From now on, the other side sees the connection end only when this process does, even after ``close``."""

    def close(self) -> None:
        """Close at once. What was already sent still arrives."""


class Listener(Protocol):
    """A port on which raw connections arrive."""

    address: Address
    """What it is bound to, with the real port."""

    async def accept(self) -> Stream:
        """Raises ``OSError`` once it is closed, or while the process is out of descriptors or memory."""

    def close(self) -> None: ...


class Network(Protocol):
    """Makes the raw connections that TLS and WebSocket are layered on."""

    async def connect(self, address: Address) -> Stream:
        """Raises ``OSError``; ``ConnectionRefusedError`` means that nothing listens there."""

    async def listen(self, address: Address) -> Listener:
        """Raises ``ConfigError`` if the address cannot be bound."""


def closed_error() -> OSError:
    return OSError(errno.EBADF, "the connection was closed on this side")


def regroup(buffers: Sequence[bytes | memoryview], size_bytes: int) -> Iterator[bytes | memoryview]:
    """The same bytes in pieces of ``size_bytes``, the last perhaps shorter. Copies only to join."""
    parts: list[bytes | memoryview] = []
    room = size_bytes
    for buffer in buffers:
        while len(buffer) >= room:
            view = memoryview(buffer)
            yield b"".join([*parts, view[:room]]) if parts else view[:room]
            buffer = view[room:]
            parts = []
            room = size_bytes
        if buffer:
            parts.append(buffer)
            room -= len(buffer)
    if parts:
        yield b"".join(parts)

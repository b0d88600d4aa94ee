"""What a link needs from a transport, and a node from a network."""

from collections.abc import Sequence
from typing import Protocol

from .addresses import Address


class Stream(Protocol):
    """An ordered byte stream. Every way of breaking, closing it ourselves included, is an ``OSError``.

    Sending and receiving need not be checkpoints when they can go on at once: the link yields between frames.
    """

    remote_host: str
    """The IP address of the other end."""

    async def send_buffers(self, buffers: Sequence[bytes | memoryview]) -> None:
        """Send flat byte buffers, whole. If this is cancelled, the stream must be closed."""

    def send_nowait(self, data: bytes) -> int:
        """Send what goes without waiting, perhaps nothing, and return its length. Never raises."""

    async def receive_into(self, buffer: memoryview) -> int:
        """Receive at least one byte into ``buffer`` and return the count, or 0 at the end of the stream."""

    def close(self) -> None:
        """Close at once. What was already sent still arrives."""


class Listener(Protocol):
    address: Address
    """What it is bound to, with the real port."""

    async def accept(self) -> Stream: ...

    def close(self) -> None: ...


class Network(Protocol):
    """Makes the raw connections that TLS and WebSocket are layered on."""

    async def connect(self, address: Address) -> Stream:
        """Raises ``OSError``; ``ConnectionRefusedError`` means that nothing listens there."""

    async def listen(self, address: Address) -> Listener: ...

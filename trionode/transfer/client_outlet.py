"""Queues the chunks of a client's downloads, ranges and uploads for the push scheduler."""

from collections import deque
from collections.abc import Callable, Iterable

import trio

from ..net.frame_writer import Chunk
from ..net.link import Link
from ..wire.messages import ErrorReport
from .scheduler import Outlet, Precedence, Scheduler, SendState

TURN_BLOCKS = 4
"""A client's transfer queues this many blocks at a time, so that a short one is not held up by a long one."""


class ReadySend:
    """A few chunks whose bytes are at hand, and a task that waits until the scheduler has taken them."""

    def __init__(self, chunks: Iterable[Chunk], on_taken: Callable[[int], None] | None) -> None:
        self.precedence = Precedence.SHORT_GET  # A caller waits for everything on a client's link.
        self.ended = trio.Event()
        self.failure: ErrorReport | None = None
        self._chunks = deque(chunks)
        self._on_taken = on_taken

    def poll(self) -> SendState:
        return SendState.READY if self._chunks else SendState.ENDED

    def take(self) -> Chunk:
        chunk = self._chunks.popleft()
        if self._on_taken is not None:
            self._on_taken(chunk.offset + len(chunk.data))
        if not self._chunks:
            self.ended.set()
        return chunk

    def fail(self, failure: ErrorReport) -> None:
        self.failure = failure
        self.close()

    def close(self) -> None:
        self._chunks.clear()
        self.ended.set()


class ClientOutlet:
    """The FIFO at either end of a client's link. Each transfer is a task, which sends one turn after another."""

    def __init__(self, scheduler: Scheduler, link: Link) -> None:
        self._scheduler = scheduler
        self._link = link
        self._outlet = Outlet(link.writer)
        self._sends: dict[ReadySend, None] = {}

    async def send(self, chunks: list[Chunk], on_taken: Callable[[int], None] | None = None) -> None:
        """Returns once the last chunk is in the link's channel. ``on_taken`` is given the end of each."""
        assert chunks
        if self._link.closed:
            raise self._link.lost()
        send = ReadySend(chunks, on_taken)
        self._sends[send] = None
        try:
            self._scheduler.add(self._outlet, send)
            await send.ended.wait()
        finally:
            del self._sends[send]
            send.close()
        if send.failure is not None:
            raise send.failure.exception()
        if self._link.closed:
            raise self._link.lost()

    def close(self) -> None:
        """The link has ended. Only tasks outside its nursery need to be told."""
        for send in self._sends:
            send.close()

"""The writing half of a link: control messages first, then chunks from a bounded channel."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import trio

from .. import limits
from ..wire import frames
from .stream import Stream

# After this much of the backlog a chunk goes, or a flood of messages would stall every transfer.
_CONTROL_TURN_BYTES = 256 * limits.KiB


class Chunk(NamedTuple):
    """At most one block of object bytes. ``data`` is usually a view of the store, and is never copied here."""

    token: int  # Which of the receiver's requests it answers.
    offset: int
    data: bytes | memoryview
    checksum: int
    place: tuple[int, int] | None = None  # A file descriptor and offset with the same bytes, for sendfile.


class FrameWriter:
    """Owns all that waits to be written to one stream. ``run`` is a task in the link's nursery.

    Control frames wait in the *backlog*, in order, and overtake chunks. Chunks wait in a bounded channel that
    only the push scheduler fills, so a slow link holds back its own transfers and nobody else's. A frame is
    always written whole before the next begins.
    """

    def __init__(self, stream: Stream, backlog_limit: float, on_overflow: Callable[[], None]) -> None:
        self.backlog_bytes = 0
        self.taken_bytes = 0  # All that has ever left the backlog.
        self.idle = True  # The task has nothing to write, so others may use the stream.
        self._stream = stream
        self._backlog: deque[bytes] = deque()
        self._backlog_limit = backlog_limit
        self._on_overflow = on_overflow
        # One chunk waits while one is written: enough to keep the socket busy, and little to overtake.
        self._chunks_in, self._chunks_out = trio.open_memory_channel[tuple[Chunk, Callable[[], None]]](1)
        self.has_room = True  # In that channel. The scheduler asks several times for each chunk.
        self._closed = False
        self._corked = False
        self._work = trio.lowlevel.ParkingLot()
        self._backlog_shrank = trio.lowlevel.ParkingLot()
        self._room_line = trio.StrictFIFOLock()

    def close(self) -> None:
        """Drop all that waits, and all that is sent from now on."""
        self._closed = True
        self.has_room = False
        self._chunks_out.close()
        self._backlog.clear()
        self._backlog_shrank.unpark_all()

    # The bounded channel.

    def send_chunk_nowait(self, chunk: Chunk, on_room: Callable[[], None]) -> None:
        """The channel must have room. ``on_room`` is called when this chunk leaves it."""
        self._chunks_in.send_nowait((chunk, on_room))
        self.has_room = False
        self._wake()

    # The backlog.

    def send_frame(self, frame: bytes, *, with_next: bool = False) -> None:
        """With ``with_next``, it shares a system call with the next frame, or else waits for ``flush``."""
        if self._closed:
            return
        self._backlog.append(frame)
        self.backlog_bytes += len(frame)
        if self.backlog_bytes > self._backlog_limit:
            self._on_overflow()
        elif not self._corked and not with_next:
            self.flush()

    def cork(self) -> None:
        """Gather frames until ``flush``, so that they go out in one write."""
        self._corked = True

    def flush(self) -> None:
        """While the task is idle, write at once, which spares a short message a trip through the event loop."""
        self._corked = False
        if not self.idle or not self._backlog:
            return
        data = self._take_backlog()
        sent = self._stream.send_nowait(data)
        if sent < len(data):
            unsent = data[sent:]
            self._backlog.appendleft(unsent)
            self.backlog_bytes += len(unsent)
            self.taken_bytes -= len(unsent)
        if self._backlog:
            self._wake()

    @property
    def queued_bytes(self) -> int:
        """All that has ever entered the backlog. A frame has left once ``taken_bytes`` is what this was after it."""
        return self.taken_bytes + self.backlog_bytes

    @property
    def busy(self) -> bool:
        """Whether a bulky message should ``wait_for_room`` first."""
        return self.backlog_bytes > limits.BUSY_BYTES or self._room_line.locked()

    async def wait_for_room(self) -> None:
        """Wait for a turn to queue one bulky message, or until the link is closed.

        Only what is queued when the turn begins has to drain, so later messages cannot starve it.
        """
        async with self._room_line:
            goal = self.queued_bytes - limits.BUSY_BYTES
            while self.taken_bytes < goal and not self._closed:
                await self._backlog_shrank.park()

    def _take_backlog(self) -> bytes:
        batch = []
        size = 0
        while self._backlog and size < limits.CONTROL_FRAME_BYTES:
            frame = self._backlog.popleft()
            batch.append(frame)
            size += len(frame)
        self.backlog_bytes -= size
        self.taken_bytes += size
        if self._backlog_shrank:
            self._backlog_shrank.unpark_all()
        return b"".join(batch)

    # The task.

    def _wake(self) -> None:
        self.idle = False
        self._work.unpark_all()

    async def run(self) -> None:
        control_bytes = 0  # Written since a chunk last had its turn.
        while not self._closed:
            if self._backlog and control_bytes < _CONTROL_TURN_BYTES:
                control_bytes += await self._write_backlog()
            else:
                control_bytes = 0
                wrote_chunk = await self._write_chunk()
                if not wrote_chunk and not self._backlog:
                    self.idle = True
                    await self._work.park()
                    continue
            await trio.lowlevel.checkpoint()

    async def _write_backlog(self) -> int:
        self.idle = False
        data = self._take_backlog()
        await self._stream.send_buffers([data])
        return len(data)

    async def _write_chunk(self) -> bool:
        try:
            chunk, on_room = self._chunks_out.receive_nowait()
        except trio.WouldBlock:
            return False
        self.idle = False
        self.has_room = True
        on_room()
        header = frames.pack_header(frames.CHUNK, len(chunk.data), chunk.token, chunk.offset, chunk.checksum)
        if chunk.place is None:
            await self._stream.send_buffers([header, chunk.data])
        else:
            await self._stream.send_file(header, memoryview(chunk.data), *chunk.place)
        return True

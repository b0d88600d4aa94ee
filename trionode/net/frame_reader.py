"""The reading half of a link: messages go to a callback, and chunks straight into their final place."""

import contextlib
from collections.abc import Callable
from typing import Protocol

import trio

from .. import limits
from ..errors import ProtocolError, TrionodeError
from ..wire import frames
from ..wire.frames import HEADER_BYTES, FrameParser, Header
from ..wire.messages import ErrorReport
from .bugs import report_bug
from .stream import Stream

_BUFFER_BYTES = 64 * limits.KiB
_PIECE_BYTES = 512 * limits.KiB  # Read and then hashed at a time. More would leave the core's own cache.
_TURN_BLOCKS = 4  # Whole blocks read between checkpoints: a millisecond or two over plain TCP.


class Sink(Protocol):
    """Where the chunks under one token go. ``transfer/chunk_sink.py`` and ``transfer/pulls.py`` each have one."""

    def place(self, offset: int, length: int) -> memoryview | None:
        """Room for this chunk, or None to skip it. Raises ``ProtocolError`` if no such chunk was asked for."""

    async def make_pages(self) -> None:
        """Return once the latest place can be written without holding up the event loop."""

    def accept(self, data: memoryview, checksum: int) -> None:
        """The chunk has arrived in its place, and matches its checksum."""

    def reject(self) -> None:
        """The chunk fails its checksum, by the fault of the wire or of the sender's copy. No more will come."""

    def end(self, ending: TrionodeError | ErrorReport) -> None:
        """No more will come: the link has ended, or ``place`` or ``accept`` has a bug."""


class FrameReader:
    """Owns the reading side of one stream, and the sinks that wait on it. ``run`` is a task of the link.

    It waits only for the stream, and for the system to make a chunk's pages. ``on_message`` may not wait, and
    a sink has its room before its chunks are asked for. ``on_pause`` is called whenever the reader is about
    to wait.
    """

    def __init__(
        self, stream: Stream, on_message: Callable[[memoryview], None], on_pause: Callable[[], None]
    ) -> None:
        self.sinks: dict[int, Sink] = {}  # By token.
        self.chunk_bytes = 0  # Partial chunks count too, so that a slow link is not taken for a stalled one.
        self._stream = stream
        self._on_message = on_message
        self._on_pause = on_pause
        self._parser = FrameParser(_BUFFER_BYTES)
        self._last_token = 0
        self._heard = False
        self._filled_up = False  # The last read filled the parser's space, so the stream may never wait.
        self._blocks_in_a_row = 0
        self._half_read: tuple[Header, trio.CancelScope] | None = None  # The chunk being received.
        self._left_chunk = trio.lowlevel.ParkingLot()

    def new_token(self) -> int:
        self._last_token += 1
        return self._last_token

    def forget(self, token: int) -> None:
        """Discard the rest of this token's chunks, even one half read: its place may go to another sender."""
        self.sinks.pop(token, None)
        self._stop_reading(token)

    async def give_up_place(self, token: int, offset: int) -> None:
        """Skip the rest of this chunk, if it is half read. Returns once nothing more will be written to its place."""
        if self._half_read is not None and self._half_read[0].offset == offset and self._stop_reading(token):
            await self._left_chunk.park()

    def _stop_reading(self, token: int) -> bool:
        if self._half_read is None or self._half_read[0].token != token:
            return False
        self._half_read[1].cancel()
        return True

    def end_sinks(self, error: TrionodeError) -> None:
        for token, sink in list(self.sinks.items()):
            self.forget(token)
            sink.end(error)

    def take_heard(self) -> bool:
        """Whether any byte has arrived since the last call."""
        heard = self._heard
        self._heard = False
        return heard

    async def run(self) -> None:
        parser = self._parser
        expects_block = False
        while True:
            frame = parser.next_frame()
            if frame is None:
                # After one block another is likely, and none of it need pass through the parser's buffer.
                await self._refill(HEADER_BYTES if expects_block else None)
                expects_block = False
            elif isinstance(frame, memoryview):
                expects_block = False
                self._on_message(frame)
            else:
                expects_block = frame.length == limits.BLOCK_BYTES
                self._blocks_in_a_row = self._blocks_in_a_row + 1 if expects_block else 0
                await self._read_chunk(frame)

    async def _read_chunk(self, header: Header) -> None:
        place = self._find_place(header)
        if place is None:
            await self._skip(header.length)
            return
        buffered = self._parser.take(header.length)
        done = len(buffered)
        self.chunk_bytes += done
        if done == header.length:
            place[:] = buffered
            self._deliver(header, place, frames.checksum(place))
            return

        self._on_pause()
        checksum = frames.RunningChecksum(buffered)
        scope = trio.CancelScope()
        self._half_read = header, scope
        try:
            with scope:
                await self.sinks[header.token].make_pages()
                await trio.lowlevel.checkpoint_if_cancelled()  # The place may be another sender's by now.
                place[:done] = buffered
                while done < header.length:
                    await self._stream.gather(header.length - done)
                    count = await self._receive(place[done : done + _PIECE_BYTES])
                    checksum.update(place[done : done + count])
                    done += count
                    self.chunk_bytes += count
                if self._blocks_in_a_row % _TURN_BLOCKS == 0:
                    await trio.lowlevel.checkpoint()  # A fast sender never makes the socket wait.
        finally:
            self._half_read = None
            if self._left_chunk:
                self._left_chunk.unpark_all()
        self._filled_up = False
        if scope.cancel_called:
            del place  # The view would keep its room for as long as the sender takes.
            await self._skip(header.length - done)
        else:
            self._deliver(header, place, checksum.intdigest())

    def _find_place(self, header: Header) -> memoryview | None:
        """None if the chunk is no longer wanted."""
        sink = self.sinks.get(header.token)
        if sink is None:
            if not 0 < header.token <= self._last_token:
                raise ProtocolError("a chunk that nobody asked for")
            return None
        try:
            return sink.place(header.offset, header.length)
        except ProtocolError:
            raise
        except Exception as error:
            self._fail(header.token, sink, error)
            return None

    def _deliver(self, header: Header, data: memoryview, checksum: int) -> None:
        sink = self.sinks[header.token]
        try:
            frames.verify(header, checksum)
        except ProtocolError:
            # Its header was sound, so the next frame is where it should be, and the link can go on.
            self.forget(header.token)
            sink.reject()
            return
        try:
            sink.accept(data, header.checksum)
        except Exception as error:
            self._fail(header.token, sink, error)
            # A log may keep the traceback, and this view in its frames would pin the room.
            with contextlib.suppress(BufferError):
                data.release()

    def _fail(self, token: int, sink: Sink, error: Exception) -> None:
        self.forget(token)
        sink.end(report_bug(error, "the receiving of an object"))

    async def _skip(self, length: int) -> None:
        while True:
            count = len(self._parser.take(length))
            self.chunk_bytes += count
            length -= count
            if length == 0:
                return
            await self._refill(None)

    async def _refill(self, most_bytes: int | None) -> None:
        self._on_pause()
        if self._filled_up:
            await trio.lowlevel.checkpoint()
        space = self._parser.space()
        count = await self._receive(space[:most_bytes])
        self._parser.received(count)
        self._filled_up = count == len(space)

    async def _receive(self, target: memoryview) -> int:
        count = await self._stream.receive_into(target)
        if count == 0:
            raise ConnectionResetError("closed by the other side")
        self._heard = True
        return count

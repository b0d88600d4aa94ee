"""What the scheduler takes a peer's blocks from: the sending end of one ``Pull``."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .. import limits
from ..errors import CorruptObjectError, ObjectLostError
from ..net.bugs import report_failure
from ..net.frame_writer import Chunk
from ..store.copy import Copy
from ..store.draft import Draft, Watcher
from ..store.memory.segment import Lease
from ..store.reading import Reading
from ..wire.messages import ErrorReport
from ..wire.objects import PIECE_KIND
from ..wire.peer_messages import Dealt, Has, Missing, Pull, SendFailed
from .blocks import Numbering, runs_of
from .orders import Order
from .scheduler import Precedence, SendState
from .sends import Destination, Pin

_READ_AHEAD_BLOCKS = 4


class _Object:
    """One of a pull's objects that this node has, whole or in part."""

    def __init__(self, source: Copy | Draft) -> None:
        self.draft = source if isinstance(source, Draft) else None
        self.copy = source.copy if isinstance(source, Draft) else source
        self.watcher: Watcher | None = None
        # Taken only when its first block is next, so that the objects behind it can still be spilled.
        self.lease: Lease | None = None
        self.memory: memoryview | None = None

    def lease_memory(self) -> bool:
        """False if it is only on disk."""
        if self.memory is None and self.copy.extent is not None:
            self.lease = self.copy.take_lease()
            self.memory = self.lease.view()
        return self.memory is not None


class _Staged(NamedTuple):
    """A block that has been read from the disk."""

    block: int
    data: memoryview
    needs_credit: bool


class BlockSend:
    """Blocks of large objects, from memory, from files, or from drafts as those are verified.

    It owns a pin on the objects and leases on their memory. It keeps them after its last chunk, and after a
    failure, until the receiver says ``Stop`` or the link ends: ``sendfile`` sends the pages themselves.
    ``on_news`` is called when there is something for ``tell_news`` or ``tell_if_dealt``.
    """

    def __init__(
        self,
        destination: Destination,
        pull: Pull,
        sources: Sequence[Copy | Draft | None],
        pin: Pin,
        reading: Reading,
        on_news: Callable[["BlockSend"], None],
    ) -> None:
        self.token = pull.token
        self.ids = [id for id, _ in pull.objects]
        self.destination = destination
        self.numbering = Numbering([size for _, size in pull.objects])
        self.order = Order(self.numbering, pull.order, pull.credit)
        self.is_follower = not pull.order  # It is told what there is, and asks.
        # What it counts as among gets: a range by its length, and objects by the largest.
        self.precedence_bytes = max(size for _, size in pull.objects)
        if pull.order:
            self.precedence_bytes = min(self.precedence_bytes, self.order.left * limits.BLOCK_BYTES)
        self._pin = pin
        self._reading = reading
        self._on_news = on_news
        self._objects = [None if source is None else _Object(source) for source in sources]
        first = self._objects[0]
        is_piece = first is not None and first.copy.descriptor.kind == PIECE_KIND
        self.precedence = Precedence.of(self.precedence_bytes, pull.urgent, is_piece=is_piece)
        self._untold: list[int] = []  # The blocks that a follower has yet to hear of.
        self._staged: deque[_Staged] = deque()
        self._is_reading = False
        self._stopped = False

    def start(self) -> None:
        for place, one in enumerate(self._objects):
            if one is None:
                continue
            blocks = self.numbering.blocks_of(place)
            if one.draft is None:
                self._make_available(blocks)
            else:
                one.watcher = partial(self._on_draft_changed, place)
                one.draft.watchers.append(one.watcher)
                self._make_available([blocks[index] for index in one.draft.readable])
        self.tell_news()

    def _make_available(self, blocks: Sequence[int]) -> None:
        self.order.make_available(blocks)
        if self.is_follower:
            self._untold += blocks

    def tell_news(self) -> None:
        if self._untold and not self._stopped:
            self.destination.link.send(Has(self.token, runs_of(self._untold)))
            self._untold.clear()

    def tell_if_dealt(self) -> None:
        if self.order.owes_word and not self._stopped:
            self.order.note_told()
            self.destination.link.send(Dealt(self.token))

    def _on_draft_changed(self, place: int, readable: Sequence[int]) -> None:
        one = self._objects[place]
        assert one is not None and one.draft is not None
        error = one.draft.error
        if error is not None:
            self._give_up(Missing(self.token, [self.ids[place]], isinstance(error, CorruptObjectError)))
        elif readable:
            first = self.numbering.blocks_of(place).start
            self._make_available([first + index for index in readable])
            if self.is_follower:
                self._on_news(self)
            else:
                self.destination.wake(self)

    def poll(self) -> SendState:
        if self._stopped:
            return SendState.ENDED
        block = self.order.peek()
        if block is not None and not self._is_reading and len(self._staged) < _READ_AHEAD_BLOCKS:
            if not self._object_of(block).lease_memory():
                self._start_reading(block)
        if self._staged:
            needs_credit = self._staged[0].needs_credit
        elif self._is_reading:
            return SendState.WAITING
        elif block is None:
            if self.order.owes_word:
                self._on_news(self)
            return SendState.STARVED
        else:
            needs_credit = not self.order.is_wanted(block)
        return SendState.WAITING if needs_credit and not self.order.has_credit else SendState.READY

    def _object_of(self, block: int) -> _Object:
        one = self._objects[self.numbering.locate(block)[0]]
        assert one is not None
        return one

    def _start_reading(self, first: int) -> None:
        """Read a block, with those that follow it both in its file and in the order."""
        place, _ = self.numbering.locate(first)
        most = 1 if self.order.has_company else _READ_AHEAD_BLOCKS  # A block that is read is dealt.
        end = min(first + most, self.numbering.blocks_of(place).stop)
        needs_credit = []
        for block in range(first, end):
            if self.order.peek() != block:
                break
            needs_credit.append(not self.order.is_wanted(block))
            self.order.take(block)
        self._is_reading = True
        self.destination.link.start_soon(self._read_ahead, first, needs_credit)

    async def _read_ahead(self, first: int, needs_credit: list[bool]) -> None:
        place, index = self.numbering.locate(first)
        blocks = range(first, first + len(needs_credit))
        length = sum(map(self.numbering.bytes_of, blocks))
        step = limits.BLOCK_BYTES
        try:
            data = await self._reading.stage_blocks(self._object_of(first).copy, index * step, length)
        except (CorruptObjectError, ObjectLostError) as error:
            self._give_up(Missing(self.token, [self.ids[place]], isinstance(error, CorruptObjectError)))
            return
        except Exception as error:
            # The copy may be sound, as when the disk is stuck, so the receiver must not think it lost.
            failure = report_failure(error, "the reading of an object")
            self._give_up(SendFailed(self.token, [self.ids[place]], failure))
            return
        self._is_reading = False
        if not self._stopped:
            parts = [data[offset : offset + step] for offset in range(0, length, step)]
            self._staged += map(_Staged, blocks, parts, needs_credit)
            self.destination.wake(self)

    def take(self) -> Chunk:
        data: memoryview | None = None
        if self._staged:
            block, data, _ = self._staged.popleft()
        else:
            next_block = self.order.peek()
            assert next_block is not None
            block = next_block
            self.order.take(block)
        # A wanted block needs no credit, but uses it: the receiver cannot tell the two kinds apart.
        self.order.credit_used += 1
        one = self._object_of(block)
        _, index = self.numbering.locate(block)
        traffic = self.destination.traffic
        place = None
        if data is not None and one.copy.file is not None:
            traffic.sent_from_disk += len(data)
        else:
            if data is None:
                assert one.memory is not None and one.lease is not None
                offset = index * limits.BLOCK_BYTES
                data = one.memory[offset : offset + limits.BLOCK_BYTES]
                if one.lease.segment.fd is not None:
                    place = one.lease.segment.fd, one.lease.offset + offset
            traffic.sent_from_memory += len(data)
        assert one.copy.sums is not None
        return Chunk(self.token, block * limits.BLOCK_BYTES, data, one.copy.sums[index], place)

    def fail(self, failure: ErrorReport) -> None:
        self._give_up(SendFailed(self.token, self.ids, failure))

    def _give_up(self, refusal: Missing | SendFailed) -> None:
        if not self._stopped:
            self._stop()
            self.destination.link.send(refusal)
            self.destination.wake(self)

    def _stop(self) -> None:
        self._stopped = True
        self._staged.clear()
        for one in self._objects:
            if one is not None and one.draft is not None and one.watcher is not None:
                one.draft.watchers.remove(one.watcher)
                one.watcher = None

    def close(self) -> None:
        self._stop()
        for one in self._objects:
            if one is not None and one.lease is not None:
                one.memory = None
                one.lease.close()
        self._pin.release()

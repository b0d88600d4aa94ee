"""Room for a large object whose bytes are still arriving."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import trio

from .. import limits
from ..concurrency import Spawner
from ..errors import ClosedError, ProtocolError, TrionodeError
from ..values import Payload
from .copy import Copy, FileLease, RunThread, block_bytes, block_count, fill
from .disk.file_writer import FileWriter
from .disk.writer import DiskWriter
from .filling import fill_memory
from .memory.arena import ExtentLease
from .memory.staging import Staging

_WARM_BLOCKS = 16  # Pages are made this far at a time, ahead of the receiver.
_WARMERS = 2  # Under a hypervisor, one thread makes pages more slowly than a link fills them.
_WRITE_BLOCKS = 8  # At most this many are written in one trip to a thread.
_SYNC_INTERVAL_S = 0.25  # An unfinished file is synced this often, so a restart loses about this much work.

# Called after every change to a draft, with the blocks that have just become readable.
Watcher = Callable[[Sequence[int]], None]


@dataclass(frozen=True)
class DraftTools:
    """What all the drafts of one store share."""

    disk_writer: DiskWriter
    file_writer: FileWriter
    staging: Staging
    run_thread: RunThread
    run_pages: RunThread
    window: trio.Semaphore  # It counts the blocks that may wait in memory for the disk.


class _Cause(NamedTuple):
    """Why a draft was given up. A raised error refers to frames, so each waiter gets one of its own."""

    kind: type[TrionodeError]
    message: str


class Draft:
    """Owns a copy that is not in the store yet, with its memory, its file, or both.

    It is filled in one of three ways: by ``fill``, by another process followed by ``filled``, or by a link
    through ``start``, ``place`` and ``accept``. Then ``Store.seal`` makes it a copy. Otherwise ``discard``
    gives up its room, as does leaving a ``with`` block before it is sealed.

    Blocks from links arrive in any order. ``start`` runs tasks that make pages ahead of them, and write the
    file behind them.
    """

    def __init__(self, copy: Copy, tools: DraftTools, in_file: Sequence[int] = ()) -> None:
        """``in_file`` has the blocks that an earlier run left in the copy's file."""
        self.copy = copy
        self.size = copy.descriptor.size
        # For each block, 0 once it is here and verified.
        self.missing = bytearray([1]) * block_count(self.size)
        self.missing_count = len(self.missing)
        self.done_bytes = 0
        self.readable = dict.fromkeys(in_file)  # The blocks that can be relayed, in the order that they came.
        self.watchers: list[Watcher] = []
        # A link may still be receiving into a slice of this when the draft closes, so nobody closes its lease.
        self.memory = None if copy.extent is None else copy.extent.view()
        self._tools = tools
        self._written = list(in_file)
        self._unwritten: dict[int, memoryview] = {}  # The blocks that have arrived, and wait for the file.
        self._warm_blocks = len(self.missing)  # This many, from the start, have their pages.
        self._window_blocks = 0  # How much of the shared window this draft has taken.
        self._cause: _Cause | None = None
        self._closed = False
        self._changed = trio.lowlevel.ParkingLot()
        self._background = trio.CancelScope()
        for index in in_file:
            self._count(index)

    @property
    def room(self) -> int:
        """How many blocks may be on their way now."""
        if self.copy.extent is None:
            # The first is so that every draft moves. Several sources may have brought a few too many.
            return max(0, 1 + self._window_blocks - len(self._unwritten))
        return max(0, self._warm_blocks - (len(self.missing) - self.missing_count))

    @property
    def complete(self) -> bool:
        return self.missing_count == 0 and not self._unwritten

    @property
    def error(self) -> TrionodeError | None:
        """Why it was given up, if it was. Each use makes a new exception."""
        if self._cause is None:
            return None
        return self._cause.kind(self._cause.message)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Raises the draft's error if it is given up first."""
        while self._cause is None and not condition():
            await self._changed.park()
        if self._cause is not None:
            raise self._cause.kind(self._cause.message)

    def close(self, error: TrionodeError | None = None) -> None:
        """Stop the work in the background. With an error, also give up the room."""
        self._closed = True
        self._background.cancel()
        self.memory = None
        self._unwritten.clear()
        self._release_window(self._window_blocks)
        if error is not None and self._cause is None:
            self._cause = _Cause(type(error), str(error))
            self.copy.extent = None
            if self.copy.file is not None:
                self._tools.disk_writer.set_aside(self.copy)
        self._announce()

    def discard(self) -> None:
        self.close(ClosedError("the object was abandoned before it was complete"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._closed:
            self.discard()

    def _announce(self, readable: Sequence[int] = ()) -> None:
        for index in readable:
            self.readable[index] = None
        self._changed.unpark_all()
        for watcher in tuple(self.watchers):
            watcher(readable)

    # Bytes from this machine.

    async def fill(self, payload: Payload, progress: Callable[[int], None]) -> None:
        if self.copy.extent is not None:
            with self.copy.extent.lease() as memory:
                sums = await self._fill_memory(memory, payload, progress)
        else:
            assert self.copy.file is not None
            with FileLease(self.copy.file) as file:
                sums = await self._fill_file(file, payload, progress)
        self.filled(sums)

    async def _fill_memory(
        self, memory: ExtentLease, payload: Payload, progress: Callable[[int], None]
    ) -> list[int]:
        cold = (memory.segment.mapping, memory.room.offset) if memory.room.cold else None
        return await fill_memory(memory.view(), payload, cold, self._tools.run_thread, progress)

    async def _fill_file(
        self, file: FileLease, payload: Payload, progress: Callable[[int], None]
    ) -> list[int]:
        step = min(self.size, _WRITE_BLOCKS * limits.BLOCK_BYTES)
        sums: list[int] = []
        with self._tools.staging.lease(step) as buffer:
            for start in range(0, self.size, step):
                part = buffer.view()[: self.size - start]
                sums += await self._tools.run_thread(fill, part, payload, start)
                await self._tools.file_writer.write(file, start, [part], buffer)
                progress(start + len(part))
        return sums

    def filled(self, sums: list[int]) -> None:
        """All the bytes were written in place, and these are their blocks' checksums."""
        if self.done_bytes or len(sums) != block_count(self.size) or min(sums) < 0:
            raise ProtocolError("the checksums do not cover the object")
        assert self.copy.sums is not None
        self.copy.sums.extend(sums)
        self.missing_count = 0
        self.done_bytes = self.size

    # Bytes from a link.

    def start(self, nursery: Spawner, *, resumable: bool) -> None:
        """Get ready to receive. If ``resumable``, a restart keeps what has reached the file."""
        if not self.copy.sums:
            self.copy.sums = array("Q", [0]) * len(self.missing)
        if self.copy.extent is None:
            self._take_window()
        elif self.copy.extent.cold:
            self._warm_blocks = 0
        if self._warm_blocks == 0 or self.copy.file is not None:
            nursery.start_soon(self._run_background, resumable)

    def place(self, index: int, *, aside: bool = False) -> memoryview:
        """Where to receive a block. A place ``aside`` is for one that another link is receiving too."""
        length = block_bytes(self.size, index)
        if self.memory is None or aside:
            return self._tools.staging.take(length)
        start = index * limits.BLOCK_BYTES
        return self.memory[start : start + length]

    async def make_pages(self, index: int) -> None:
        """For a block that comes out of order. Writing would make them one by one, at ten times the cost."""
        if index >= self._warm_blocks:
            await self._make_pages(index, 1)

    def accept(self, index: int, data: memoryview, checksum: int, *, aside: bool = False) -> None:
        """A missing block has arrived where it was placed, and matches ``checksum``."""
        assert self.copy.sums is not None and self.missing[index]
        if aside and self.memory is not None:
            place = self.place(index)
            place[:] = data
            data = place
        self.copy.sums[index] = checksum
        self._count(index)
        if self.copy.file is not None:
            self._unwritten[index] = data
        self._announce(() if self.memory is None else (index,))

    def _count(self, index: int) -> None:
        self.missing[index] = 0
        self.missing_count -= 1
        self.done_bytes += block_bytes(self.size, index)

    async def _run_background(self, resumable: bool) -> None:
        with self._background:
            async with trio.open_nursery() as nursery:
                if self._warm_blocks == 0:
                    starts = range(0, len(self.missing), _WARM_BLOCKS)
                    unclaimed = iter(starts)
                    warmed: set[int] = set()
                    for _ in range(min(_WARMERS, len(starts))):
                        nursery.start_soon(self._warm, unclaimed, warmed)
                if self.copy.file is not None:
                    nursery.start_soon(self._write_file)
                    if resumable:
                        nursery.start_soon(self._record_progress)

    async def _warm(self, starts: Iterator[int], warmed: set[int]) -> None:
        """Make pages, and count them as room. Several of these share ``starts``, and finish in any order."""
        for start in starts:
            # Making them all at once would take the processors just when a broadcast needs them to get going.
            while start >= _WARM_BLOCKS + 2 * (len(self.missing) - self.missing_count):
                await self._changed.park()
            if self.copy.extent is None:
                return
            await self._make_pages(start, _WARM_BLOCKS)
            warmed.add(start)
            while self._warm_blocks in warmed:
                self._warm_blocks = min(len(self.missing), self._warm_blocks + _WARM_BLOCKS)
            self._announce()

    async def _make_pages(self, first: int, count: int) -> None:
        if self.copy.extent is not None:
            start = first * limits.BLOCK_BYTES
            with self.copy.extent.lease() as memory:
                await self._tools.run_pages(memory.warm, start, start + count * limits.BLOCK_BYTES)

    async def _write_file(self) -> None:
        try:
            while not self.complete and self.copy.file is not None:
                with FileLease(self.copy.file) as file:
                    await self.wait_until(lambda: bool(self._unwritten))
                    written = await self._write_some(file)
                self._announce(written if self.copy.extent is None and not self._closed else ())
        except TrionodeError as error:
            if not self._closed:
                self.close(error)

    async def _write_some(self, file: FileLease) -> range:
        """Write the block that has waited longest, with those that follow it in the file."""
        first = end = next(iter(self._unwritten))
        while end in self._unwritten and end - first < _WRITE_BLOCKS:
            end += 1
        indexes = range(first, end)
        blocks = [self._unwritten[index] for index in indexes]
        if first and not self._written:
            await self._tools.file_writer.write(file, 0, [])  # Only a write at its start makes a file.
        await self._tools.file_writer.write(file, first * limits.BLOCK_BYTES, blocks)
        self._written += indexes
        for index in indexes:
            self._unwritten.pop(index, None)
        if self.copy.extent is None and not self._closed:
            self._release_window(min(len(blocks), self._window_blocks))
            self._take_window()
        return indexes

    def _take_window(self) -> None:
        """Take as much of the shared window as is free, and as there are blocks left for."""
        while self.room < self.missing_count and self._tools.window.value > 0:
            self._tools.window.acquire_nowait()
            self._window_blocks += 1

    def _release_window(self, blocks: int) -> None:
        self._window_blocks -= blocks
        for _ in range(blocks):
            self._tools.window.release()

    async def _record_progress(self) -> None:
        """Now and then, sync the file and record which blocks it has, so that a restart can keep them."""
        recorded = len(self._written)
        while True:
            await trio.sleep(_SYNC_INTERVAL_S)
            if self.copy.file is None:
                return
            if not recorded < len(self._written) < len(self.missing):
                continue
            safe = tuple(self._written)
            try:
                with FileLease(self.copy.file) as file:
                    await self._tools.file_writer.sync(file)
            except TrionodeError as error:
                self.close(error)
                return
            # A draft that was sealed or given up during the sync must not get a row for a part of it.
            await trio.lowlevel.checkpoint_if_cancelled()
            self._tools.disk_writer.record(self.copy, safe)
            self._tools.disk_writer.nudge()
            recorded = len(safe)

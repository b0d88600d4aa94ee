"""Writes and syncs the files of large objects."""

from collections.abc import Sequence

from ... import limits
from ...errors import StoreFullError
from ...values import Payload
from ..copy import Copy, FileLease, RunThread
from ..memory.mapping import scratch
from ..memory.staging import BufferLease
from .calls import NO_SPACE, MakeSpace, cannot_write
from .writer import DiskWriter

_SLICE_BLOCKS = 32  # This many are written in one trip to a thread.
_GATHERED_BLOCKS = 4  # Fewer are, when they must first be copied together.


class FileWriter:
    """It has no state, and runs in its caller's task. Each method raises ``StoreFullError`` if the disk fails."""

    def __init__(self, disk_writer: DiskWriter, run_thread: RunThread, make_space: MakeSpace) -> None:
        self._disk_writer = disk_writer
        self._disk = disk_writer.disk
        self._calls = disk_writer.calls
        self._run_thread = run_thread
        self._make_space = make_space

    async def write(
        self, file: FileLease, offset: int, blocks: Sequence[memoryview], lease: BufferLease | None = None
    ) -> None:
        """If the caller will close a lease that ``blocks`` are views of, it must pass that ``lease``."""
        may_make_space = True
        while may_make_space:
            try:
                await self._write_once(file, offset, blocks, lease)
                return
            except OSError as error:
                if error.errno not in NO_SPACE:
                    raise cannot_write(error) from None
            may_make_space = await self._make_space()
            await self._disk_writer.free_dead_files()
        await self._write_or_refuse(file, offset, blocks, lease)

    async def _write_or_refuse(
        self, file: FileLease, offset: int, blocks: Sequence[memoryview], lease: BufferLease | None
    ) -> None:
        try:
            await self._write_once(file, offset, blocks, lease)
        except OSError as error:
            raise cannot_write(error) from None

    async def _write_once(
        self, file: FileLease, offset: int, blocks: Sequence[memoryview], lease: BufferLease | None
    ) -> None:
        await self._calls.write(self._disk.write, file.number, offset, blocks, lease=lease)
        self._disk_writer.space.note_written(file.number, sum(block.nbytes for block in blocks))

    async def sync(self, file: FileLease) -> None:
        """After a failure the file cannot be trusted: a second sync would not report the pages that were lost."""
        await self._calls.write_or_refuse(self._disk.sync, file.number)

    async def write_copy(self, copy: Copy) -> None:
        """Give a large copy a whole file, unless the copy is freed first. The budget must have room for it."""
        size = copy.descriptor.size
        step_blocks = _GATHERED_BLOCKS if copy.extent is None else _SLICE_BLOCKS
        step = step_blocks * limits.BLOCK_BYTES
        with FileLease(self._disk_writer.space.new_file(size)) as file:
            for start in range(0, size, step):
                if copy.extent is not None:
                    with copy.extent.lease() as memory:
                        await self.write(file, start, [memory.view()[start : start + step]], memory)
                elif copy.borrowed is not None:
                    part = await self._run_thread(_gather, copy.borrowed, start, min(step, size - start))
                    await self.write(file, start, [part])
                else:
                    return
            if _can_be_written(copy):
                copy.file = file.room

    async def write_cached(self, copy: Copy) -> None:
        """Like ``write_copy``, for a copy in memory that nothing must make space for. The file is synced."""
        size = copy.descriptor.size
        step = _SLICE_BLOCKS * limits.BLOCK_BYTES
        with FileLease(self._disk_writer.space.new_file(size)) as file:
            for start in range(0, size, step):
                if copy.extent is None:
                    return
                with copy.extent.lease() as memory:
                    await self._write_or_refuse(file, start, [memory.view()[start : start + step]], memory)
            await self.sync(file)
            if copy.extent is not None:
                copy.file = file.room

    async def sync_copy(self, copy: Copy) -> None:
        """Sync a copy's file, if it has one. If that fails, the file is dropped so as to be written anew."""
        if copy.file is None:
            return
        try:
            with FileLease(copy.file) as file:
                await self.sync(file)
        except StoreFullError:
            if _can_be_written(copy):
                self._disk_writer.erase(copy)
            raise


def _can_be_written(copy: Copy) -> bool:
    """Whether a large copy has its bytes somewhere other than in a file."""
    return copy.extent is not None or copy.borrowed is not None


def _gather(payload: Payload, offset: int, size: int) -> memoryview:
    part = scratch(size)
    payload.read_into(offset, part)
    return part

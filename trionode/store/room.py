"""Makes room in a full store. ``eviction.py`` chooses the copies, and this moves or drops them.

For memory, it evicts cached copies and spills kept ones to disk. For the disk, it evicts cached copies, and
then gives up unfinished transfers. The last resorts for either are to give up patches, and then lineage.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import trio

from .. import limits
from ..errors import StoreFullError
from ..wording import format_size
from .copy import Copy
from .copy_locks import CopyLocks
from .copy_table import CopyTable, SmallObjects
from .disk.file_writer import FileWriter
from .memory.arena import ExtentLease

T = TypeVar("T")

_SPILL_BYTES = 4 * limits.MiB  # Small objects spill about this much at a time, to share a commit.
_TRIMS_PER_TURN = 8  # Other tasks get a turn each time that this many slabs have been given back.

_FILE_SYSTEM_CURE = "The disk's budget is most of what its file system has free: make room there"


class StoreUsers(Protocol):
    """What a store must ask of the layers above it when it needs room."""

    def is_needed(self, id: bytes) -> bool:
        """Whether work under way uses this copy. Then it must stay, even if it is only cached."""

    def describe_readers(self) -> str:
        """Who has views of the memory, for the error of a full store."""

    async def give_up_patches(self) -> bool:
        """End all work that is only for the sake of patches, so that its room is free. False if there was none."""

    async def give_up_lineage(self, needed_bytes: int, helps: Callable[[Copy], bool]) -> bool:
        """Free about so many bytes in copies that only lineage keeps and ``helps`` accepts. False if none."""


class RoomMaker:
    """Runs in the task that needs the room. Those that need memory take turns, in the order that they came.

    It waits for the disk, but never for a reader: a leased copy stays where it is. A kept copy leaves memory
    only once its bytes can be read from the disk.
    """

    def __init__(self, table: CopyTable, file_writer: FileWriter, users: StoreUsers) -> None:
        self._table = table
        self._eviction = table.eviction
        self._disk_writer = table.disk_writer
        self._space = table.disk_writer.space
        self._file_writer = file_writer
        self._users = users
        self._memory_turn = trio.StrictFIFOLock()
        self._saving = CopyLocks()

    # In memory.

    async def add_small(self, objects: SmallObjects, kept: bool, size: int) -> None:
        """Add all of the objects, in memory or else on disk, or raise ``StoreFullError`` and add none."""
        while True:
            try:
                async with self._memory_turn:
                    fits = await self._clear_memory(size, functools.partial(self._table.has_room, size))
                    self._table.insert_small(objects, kept)
                    if not fits:
                        await self._spill_or_remove([descriptor.id for descriptor, _ in objects])
                return
            except StoreFullError:
                if not await self.give_up_lineage(size):
                    raise

    async def _spill_or_remove(self, ids: list[bytes]) -> None:
        copies = [self._table.copies[id] for id in ids]
        try:
            await self.save(copies)
            await self._disk_writer.flush()
        except BaseException:
            for id in ids:
                self._table.remove(id)
            raise
        self._unload_saved(copies)

    async def make_room(self, size: int) -> bool:
        """Whether evicting and spilling can make room for this much, outside the arena."""
        async with self._memory_turn:
            return await self._clear_memory(size, functools.partial(self._table.has_room, size))

    async def allocate(self, size: int) -> ExtentLease | None:
        """Memory for a large object, if evicting and spilling can make that much."""
        memory = self._try_allocate(size)
        if memory is None and size <= self._table.budget_bytes:
            async with self._memory_turn:
                memory = await self._clear_memory(size, functools.partial(self._try_allocate, size))
        try:
            await self.trim(idle_before=-math.inf)
        except BaseException:
            if memory is not None:
                memory.close()
            raise
        return memory

    def _try_allocate(self, size: int) -> ExtentLease | None:
        self._table.arena.collect(trio.current_time())
        extent = self._table.arena.allocate(size, self._table.arena_budget_bytes)
        return None if extent is None else extent.lease()

    async def trim(self, idle_before: float, warm_bytes: int = 0) -> None:
        """Give idle pages back to the system, as far as ``Arena.trim`` will."""
        trimmed = 0
        while self._table.arena.trim(self._table.arena_budget_bytes, idle_before, warm_bytes):
            trimmed += 1
            if trimmed % _TRIMS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()

    async def _clear_memory(self, size: int, attempt: Callable[[], T]) -> T:
        """Evict and spill until ``attempt`` returns something true, or nothing more can go. Returns its result."""
        table = self._table
        table.arena.collect(trio.current_time(), recheck=True)
        if not self._space.fits(size):
            await self._disk_writer.free_dead_files()  # That may leave room to spill to.
        may_spill = True
        while not (result := attempt()):
            if table.blocks.used_bytes:
                table.blocks.drop_oldest()
                continue
            victims = self._eviction.from_memory(
                needed=max(1, table.memory_used + size - table.budget_bytes),
                batch_bytes=min(_SPILL_BYTES, table.budget_bytes // 16),
                disk_room=self._space.free_bytes if may_spill else -math.inf,
            )
            if not victims:
                return attempt()  # A reader in another thread may have let go meanwhile.
            for copy in victims:
                if self._eviction.is_evictable(copy):
                    table.evict_from_memory(copy)
            try:
                await self.save([copy for copy in victims if table.has(copy) and not copy.on_disk])
                if any(copy.in_disk_budget and not copy.committed for copy in victims):
                    await self._disk_writer.flush()
            except StoreFullError:
                may_spill = False
            self._unload_saved(victims)
            table.arena.collect(trio.current_time())
        return result

    def _unload_saved(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            if copy.in_memory and copy.on_disk and not copy.leased:
                self._table.unload(copy)
                self._table.spills += 1

    # From memory to disk.

    async def save(self, copies: Sequence[Copy]) -> None:
        """Write large copies to their files, and put small ones in the disk writer's next commit.

        Nothing is awaited after the small ones are queued, which ``Store.persist`` relies on.
        """
        for copy in copies:
            if not copy.small:
                await self.save_large(copy)
        small_bytes = sum(copy.descriptor.size for copy in copies if copy.small and not copy.in_disk_budget)
        if small_bytes > 0:
            await self.require_disk(small_bytes)
        for copy in copies:
            if not self._table.has(copy):
                continue
            if copy.small and not copy.in_disk_budget:
                self._disk_writer.record(copy)
                self._eviction.update(copy)
            self._eviction.add_on_disk(copy)

    async def save_large(self, copy: Copy) -> None:
        """Give a large copy a file, unless it has one or is gone. The file is not synced."""
        async with self._saving.take(copy):
            if copy.file is None and self._table.has(copy):
                await self.require_disk(copy.descriptor.size)
                await self._file_writer.write_copy(copy)
                self._eviction.update(copy)
                if copy.file is not None:  # It may have become a base meanwhile.
                    self._eviction.add_on_disk(copy)

    async def save_cached(self, copy: Copy) -> None:
        """Queue a row for a large cached copy, if the disk has room for it as things are."""
        async with self._saving.take(copy):
            if copy.kept or not self._table.has(copy):
                return
            if copy.file is not None:
                await self._file_writer.sync_copy(copy)
            elif self._space.fits(copy.descriptor.size):
                await self._file_writer.write_cached(copy)
            if copy.file is not None:
                self._eviction.add_on_disk(copy)
                self._disk_writer.record(copy)
                self._disk_writer.nudge()

    # On disk.

    async def require_disk(self, size: int) -> None:
        """Make ``size`` bytes fit in the disk's budget, or raise ``StoreFullError``."""
        while not await self.clear_disk(size):
            if not await self.give_up_lineage(size, disk_only=True):
                raise self._disk_refusal(size) if self._table.has_room(size) else self.refusal(size)

    async def clear_disk(self, size: int) -> bool:
        """Evict cached copies, then give up transfers that wait to be resumed. True if ``size`` then fits."""
        space = self._space
        if space.has_default_budget and not space.fits(size):
            await self._review_default_budget()
        while not space.fits(size) and size <= space.budget_bytes:
            await self._disk_writer.free_dead_files()
            if space.fits(size):
                break
            if self._table.evict_from_disk(size - space.free_bytes):
                continue
            if not self._table.unfinished:
                break
            _, (copy, _) = self._table.unfinished.popitem()
            self._disk_writer.erase(copy)
        return space.fits(size)

    async def _review_default_budget(self) -> None:
        """Room may have been made on the file system, such as after a start on a full one."""
        calls = self._disk_writer.calls
        written_before = self._space.written_bytes
        try:
            calls.check_not_stuck()
            free_bytes = await calls.read(self._disk_writer.disk.free_bytes)
        except (OSError, StoreFullError):
            return  # The budget stays as it is.
        # A file that was written or deleted meanwhile must not count as both ours and free.
        self._space.raise_default_budget(free_bytes + min(written_before, self._space.written_bytes))

    # When there is no room.

    async def give_up_lineage(self, size: int, *, disk_only: bool = False) -> bool:
        """The last resort before refusing ``size`` bytes. False if it freed nothing."""

        def helps(copy: Copy) -> bool:
            if copy.leased or self._users.is_needed(copy.descriptor.id):
                return False
            return copy.on_disk or (copy.in_memory and not disk_only)

        could_fit_on_disk = size <= self._space.budget_bytes
        could_fit_in_memory = size <= self._table.budget_bytes and not disk_only
        if not could_fit_on_disk and not could_fit_in_memory:
            return False
        # Patches go first: that costs some bytes on a link, and lineage may cost results.
        if await self._users.give_up_patches():
            return True
        # It asks for a part at a time, since most of the room may be there already.
        return await self._users.give_up_lineage(1 + size // 8, helps)

    def refusal(self, size: int) -> StoreFullError:
        text = (
            f"no room for {format_size(size)}: memory has {format_size(self._table.memory_used)} of "
            f"{format_size(self._table.budget_bytes)} in use{self._users.describe_readers()}, and "
            f"{self._space.describe()}. Release refs and views, delete names, "
            "or raise memory= or disk= (--memory or --disk)"
        )
        if self._space.has_default_budget:
            text += f". {_FILE_SYSTEM_CURE}"
        return StoreFullError(text)

    def _disk_refusal(self, size: int) -> StoreFullError:
        """For an object that must be on disk, so that more memory would not help."""
        cure = (
            _FILE_SYSTEM_CURE if self._space.has_default_budget else "Delete names, or raise disk= (--disk)"
        )
        return StoreFullError(f"no room for {format_size(size)}: {self._space.describe()}. {cure}")

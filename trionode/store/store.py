"""The ways into a node's store: small objects, drafts of large ones, borrowed buffers and an earlier run."""

import functools
import math
from array import array
from collections.abc import Awaitable, Callable, Sequence

import trio
from msgspec.structs import replace

from .. import limits
from ..errors import CorruptObjectError, StoreFullError
from ..values import Payload
from ..wire.objects import Descriptor, NameState, root_checksum
from .copy import Copy, RunThread, fill
from .copy_table import CopyTable, SmallObjects
from .disk.file_writer import FileWriter
from .disk.loading import load_earlier_run
from .disk.writer import DiskWriter
from .draft import Draft, DraftTools
from .memory.arena import ExtentLease
from .memory.mapping import scratch
from .memory.next_version import NextVersion
from .memory.staging import Staging
from .room import RoomMaker, StoreUsers

_HASHED_BLOCKS = 4  # Borrowed buffers are hashed this many at a time.

# What is left to do of ``Store.add_small`` when memory is full. It raises ``StoreFullError`` if the disk is too.
AddLater = Callable[[], Awaitable[None]]


class Store(CopyTable):
    """A node's copies, in memory and on disk, within the two budgets. It knows nothing of peers or refs.

    This adds to ``CopyTable`` the operations that may have to wait for room or for the disk. Each runs in
    its caller's task, and one that raises has taken no room. Room is found before any bytes arrive, and an
    object becomes a copy only once it is whole. ``Reading`` gets the bytes out again.
    """

    def __init__(
        self,
        budget_bytes: int,
        disk_writer: DiskWriter,
        users: StoreUsers,
        run_thread: RunThread,
        run_pages: RunThread,
        *,
        shared: bool,
    ) -> None:
        super().__init__(budget_bytes, disk_writer, users.is_needed, shared=shared)
        self.run_thread = run_thread
        self.staging = Staging(shared=shared)
        self.next_version = NextVersion()
        self._users = users
        self._file_writer = FileWriter(disk_writer, run_thread, self._make_space)
        self._room = RoomMaker(self, self._file_writer, users)
        window = trio.Semaphore(limits.DISK_WINDOW_BLOCKS)
        self._draft_tools = DraftTools(
            disk_writer, self._file_writer, self.staging, run_thread, run_pages, window
        )

    async def load(self, disk_budget_bytes: int | None) -> list[NameState]:
        """Take over an earlier run's copies, and return its names. Call this first."""
        earlier = await load_earlier_run(self.disk_writer, self.run_thread, disk_budget_bytes)
        for copy, safe in earlier.copies:
            if safe is None:
                self.insert(copy)
            else:
                self.unfinished[copy.descriptor.id] = copy, safe
        return earlier.names

    async def run_commits(self) -> None:
        await self.disk_writer.run(self._make_space)

    async def commit(self) -> None:
        """Write all that is queued, once ``run_commits`` has ended."""
        await self.disk_writer.commit(self._make_space)

    async def _make_space(self) -> bool:
        """The file system is full, whatever the budget says. One copy goes at a time, since one may be enough."""
        return self.evict_from_disk(1) or await self._users.give_up_patches()

    async def tidy(self, idle_s: float) -> None:
        """Give back memory that has been idle this long, and the files of dead objects."""
        now = trio.current_time()
        self.arena.collect(now, recheck=True)
        if not self.disk_writer.settled:
            self.disk_writer.nudge()
        self.staging.trim(now - idle_s)
        await self._room.trim(now - idle_s, self.next_version.expected_bytes(now))

    async def close(self) -> None:
        """Give back all memory that has no reader. The disk keeps what it has."""
        for page in self.copies.pages():
            for id, copy in page.items():
                self.unload(copy)
                self.copies.pop(id)
            await trio.lowlevel.checkpoint()
        self.next_version = NextVersion()  # None will come.
        await self.tidy(-math.inf)

    # Small objects.

    def add_small(self, objects: SmallObjects, kept: bool) -> AddLater | None:
        """Add all of the objects, or none. If memory has room, that is done at once, and this returns None.

        Otherwise nothing is added until the caller, in a task, awaits ``add_later()``, where ``add_later`` is
        what this returned. That makes room in memory, or else puts the objects on disk.
        """
        size = 0
        for _, data in objects:
            size += len(data)
        if objects and not self.has_room(size):
            return functools.partial(self._room.add_small, objects, kept, size)
        self.insert_small(objects, kept)
        return None

    # Large objects.

    async def reserve(self, descriptor: Descriptor, kept: bool, *, write_through: bool = False) -> Draft:
        """Room in memory, or else on disk, or else ``StoreFullError``. The caller must seal or discard it.

        With ``write_through``, a draft in memory has a file as well. If a restart cut this object's transfer
        short, the draft goes on from there.
        """
        if descriptor.id in self.unfinished:
            copy, safe = self.unfinished.pop(descriptor.id)
            if kept:
                copy.kept = True
            return Draft(copy, self._draft_tools, safe)
        copy = Copy(descriptor, kept, sums=array("Q"))
        memory = await self._allocate_or_clear_disk(descriptor.size)
        if memory is None:
            await self._add_file(copy)
        else:
            with memory:
                if write_through:
                    await self._add_file(copy)
                copy.extent = memory.room
        return Draft(copy, self._draft_tools)

    async def _allocate_or_clear_disk(self, size: int) -> ExtentLease | None:
        """None means that only the disk has room."""
        while True:
            memory = await self._room.allocate(size)
            if memory is not None or await self._room.clear_disk(size):
                return memory
            if not await self._room.give_up_lineage(size):
                break
        # Work on a patch may have let go while the disk was cleared.
        memory = await self._room.allocate(size)
        if memory is None:
            raise self._room.refusal(size)
        return memory

    async def _add_file(self, copy: Copy) -> None:
        await self._room.require_disk(copy.descriptor.size)
        copy.file = self.disk_writer.space.new_file(copy.descriptor.size)

    def seal(self, draft: Draft, checksum: int | None = None) -> Descriptor:
        """Turn a complete draft into a copy. It must match ``checksum``, unless it is a new object."""
        copy = draft.copy
        assert draft.complete
        assert copy.sums is not None
        found = root_checksum(copy.sums)
        if checksum is not None and checksum != found:
            raise CorruptObjectError("the blocks that arrived are not those of this object")
        copy.descriptor = replace(copy.descriptor, checksum=found)
        assert copy.descriptor.id not in self.copies
        self.insert(copy)
        draft.close()
        return copy.descriptor

    async def borrow(self, descriptor: Descriptor, payload: Payload) -> Descriptor:
        """Add an object whose bytes stay in the caller's buffers. Returns the descriptor with its checksum."""
        buffer = scratch(min(descriptor.size, _HASHED_BLOCKS * limits.BLOCK_BYTES))
        sums = array("Q")
        for start in range(0, descriptor.size, len(buffer)):
            sums.extend(await self.run_thread(fill, buffer[: descriptor.size - start], payload, start))
        descriptor = replace(descriptor, checksum=root_checksum(sums))
        self.insert(Copy(descriptor, kept=True, sums=sums, borrowed=payload))
        return descriptor

    async def allocate(self, size: int) -> ExtentLease | None:
        """Memory to bring a large copy back to, if evicting and spilling can make that much."""
        return await self._room.allocate(size)

    async def make_room(self, size: int) -> bool:
        return self.has_room(size) or (await self._room.make_room(size) and self.has_room(size))

    # Going to disk.

    async def save(self, copies: Sequence[Copy]) -> None:
        """Write large copies to their files, and queue small ones. Unlike ``persist``, it syncs nothing."""
        await self._room.save(copies)

    async def save_cached(self, copy: Copy) -> None:
        """Let a large cached copy outlast a restart, unless something would have to go for it. It stays cached."""
        await self._room.save_cached(copy)

    async def persist(self, copies: Sequence[Copy]) -> None:
        """Make copies part of the disk writer's next commit, so that they survive a crash once it is flushed."""
        large = [copy for copy in copies if not copy.small and not copy.committed]
        for copy in large:
            await self._room.save_large(copy)
            await self._file_writer.sync_copy(copy)
        # No wait may come between queueing a row and the caller's flush: a commit could fail meanwhile, and
        # the flush would never know. So the rows are all queued last.
        await self._room.save([copy for copy in copies if copy.small])
        for copy in large:
            if not self.has(copy) or (copy.file is None and not copy.kept):
                continue
            if copy.file is None:  # Another task's sync of it failed.
                raise StoreFullError("the store could not sync an object to its disk: check the disk")
            self.disk_writer.record(copy)

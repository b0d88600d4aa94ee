"""Which copies a node has, and how much memory they take. Nothing here waits."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import trio

from ..wire.objects import Descriptor
from .block_cache import BlockCache
from .copy import Copy
from .disk.writer import DiskWriter
from .eviction import Eviction
from .id_table import IdTable
from .memory.arena import Arena, ExtentLease

SmallObjects = Sequence[tuple[Descriptor, bytes]]


class CopyTable:
    """Owns the copies and the arena. Only the event loop uses it.

    Every copy in ``copies`` is whole, and ``eviction`` knows of each one that is in memory. Small objects
    and the arena share one budget. An extent counts against it until its last lease has ended, which may be
    long after its copy was removed.
    """

    def __init__(
        self, budget_bytes: int, disk_writer: DiskWriter, is_needed: Callable[[bytes], bool], *, shared: bool
    ) -> None:
        self.budget_bytes = budget_bytes
        self.disk_writer = disk_writer
        self.arena = Arena(budget_bytes, shared=shared)
        self.copies = IdTable[Copy]()
        # The transfers that a restart cut short, each with how many of its bytes are in its file.
        self.unfinished: dict[bytes, tuple[Copy, list[int]]] = {}
        self.spares: dict[bytes, None] = {}  # The copies that are here only in case a patch can use them.
        # The large copies that came as cached ones, and still are. The least recently used is first.
        self.large_cached: OrderedDict[bytes, Copy] = OrderedDict()
        self.eviction = Eviction(is_needed)
        self.spills = 0  # How many copies have left memory for the disk.
        self.evictions = 0  # How many cached copies were dropped for their room.
        self.blocks = BlockCache(self.make_room)  # Of objects that are elsewhere, or only on disk.
        self._small_bytes = 0

    # The budget.

    @property
    def memory_used(self) -> int:
        self.arena.collect(trio.current_time())
        return self._small_bytes + self.blocks.used_bytes + self.arena.used_bytes

    @property
    def arena_budget_bytes(self) -> int:
        """What the small objects and the cached blocks leave of the budget."""
        return self.budget_bytes - self._small_bytes - self.blocks.used_bytes

    def has_room(self, size: int) -> bool:
        return self._small_bytes + self.blocks.used_bytes + self.arena.used_bytes + size <= self.budget_bytes

    async def make_room(self, size: int) -> bool:
        """Whether there is room for a cached block. A store also evicts and spills for it."""
        return self.has_room(size)

    # Copies that come.

    def insert(self, copy: Copy) -> None:
        """Add a whole copy whose bytes have their room already: a large one, or a small one on disk."""
        self.copies[copy.descriptor.id] = copy
        self.blocks.drop_object(copy.descriptor.id)
        if copy.extent is not None:
            self.eviction.add(copy)
        if copy.on_disk:
            self.eviction.add_on_disk(copy)
        if not copy.kept and not copy.small:
            self.large_cached[copy.descriptor.id] = copy

    def insert_small(self, objects: SmallObjects, kept: bool) -> None:
        """Put objects in memory, even past the budget. Other layers call ``Store.add_small``."""
        for descriptor, data in objects:
            if descriptor.id not in self.copies:
                copy = Copy(descriptor, kept, data)
                self.copies[descriptor.id] = copy
                self.eviction.add(copy)
                self._small_bytes += len(data)

    def restored(self, copy: Copy, memory: ExtentLease) -> None:
        """A large copy's bytes have been read back into ``memory``."""
        if self.has(copy) and copy.extent is None:
            copy.extent = memory.room
            copy.borrowed = None
            self.eviction.add(copy)

    # Copies that are here.

    def has(self, copy: Copy) -> bool:
        """Whether this very copy is still here. After any wait it may be gone, or another may have its id."""
        return self.copies.get(copy.descriptor.id) is copy

    def touch(self, copy: Copy) -> None:
        """Note a use, which puts the copy last in line for eviction."""
        self.eviction.touch(copy)
        if not copy.kept and copy.descriptor.id in self.large_cached:
            self.large_cached.move_to_end(copy.descriptor.id)

    def keep(self, copy: Copy) -> None:
        """Turn a cached copy into a kept one."""
        if copy.kept:
            return
        copy.kept = True
        copy.was_cached = True
        self.spares.pop(copy.descriptor.id, None)
        self.large_cached.pop(copy.descriptor.id, None)
        self.eviction.update(copy)
        self.eviction.discard_on_disk(copy)
        # Its row, written or queued, says that it is cached.
        if copy.committed or copy.in_disk_budget or self.disk_writer.is_pending(copy):
            self.disk_writer.record(copy)
            self.disk_writer.nudge()

    def stop_keeping(self, id: bytes) -> None:
        """Remove a copy. A large one that was cached before is so again, since it may be the next version's base."""
        copy = self.copies.get(id)
        if copy is None or copy.small or not copy.was_cached:
            self.remove(id)
            return
        copy.kept = False
        self.large_cached[id] = copy
        self.eviction.update(copy)
        if copy.on_disk:
            self.eviction.add_on_disk(copy)
        self.disk_writer.record_again(copy)

    def make_spare(self, id: bytes) -> None:
        """Turn a copy, if there is one, into a cached copy that is the first to be evicted."""
        copy = self.copies.get(id)
        if copy is None:
            return
        self.spares[id] = None
        if copy.kept:
            copy.kept = False
            self.disk_writer.record_again(copy)
        self.eviction.put_first(copy)

    def end_spare(self, copy: Copy) -> None:
        """If it is a spare, it is wanted again, and becomes an ordinary cached copy."""
        if copy.descriptor.id in self.spares:
            del self.spares[copy.descriptor.id]
            self.touch(copy)

    # Copies that go.

    def unload(self, copy: Copy) -> None:
        """Take a copy out of memory. Its readers' leases stay valid."""
        if copy.data is not None:
            self._small_bytes -= len(copy.data)
        copy.data = None
        copy.extent = None
        copy.readers = None
        self.eviction.discard(copy)

    def evict_from_memory(self, copy: Copy) -> None:
        """A large cached copy that has a file stays there."""
        if copy.file is not None:
            self.unload(copy)
            self.spills += 1
        else:
            self._evict(copy)

    def evict_from_disk(self, needed_bytes: int) -> bool:
        """Give up some cached copies' room on disk. One that is in the arena stays there. False if there are none."""
        victims = self.eviction.from_disk(needed_bytes)
        for copy in victims:
            if copy.extent is not None:
                self.eviction.discard_on_disk(copy)
                self.disk_writer.erase(copy)
            else:
                self._evict(copy)
        return bool(victims)

    def _evict(self, copy: Copy) -> None:
        self.remove(copy.descriptor.id)
        self.evictions += 1

    def remove(self, id: bytes) -> None:
        """Take a copy out of memory and off the disk, if there is one. Its readers' leases stay valid."""
        if self.blocks.used_bytes:
            self.blocks.drop_object(id)
        copy = self.copies.pop(id)
        if copy is None:
            return
        self.spares.pop(id, None)
        self.large_cached.pop(id, None)
        self.unload(copy)
        copy.borrowed = None
        self.eviction.discard_on_disk(copy)
        if copy.has_row or copy.file is not None:
            self.disk_writer.erase(copy)

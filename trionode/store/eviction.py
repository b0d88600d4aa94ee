"""Decides which copies give up their room: the least recently used first. No I/O."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .. import limits
from .copy import Copy, Droppable

_BATCH_ITEMS = 4096  # At most this many copies are chosen at once, so that the event loop gets a turn.
# Once the disk has had no room for this many copies, the search looks only at those that need none.
_MOST_MISSES = 32


Linked = TypeVar("Linked", Copy, Droppable)


class Recency(Generic[Linked]):
    """Items in their order of use, the least recent first.

    They are linked to each other, because an ``OrderedDict`` of a million stalls when it grows, and again in
    each full garbage collection.
    """

    def __init__(self) -> None:
        self._oldest: Linked | None = None
        self._newest: Linked | None = None

    def __iter__(self) -> Iterator[Linked]:
        item = self._oldest
        while item is not None:
            yield item
            item = item.newer

    def add(self, item: Linked) -> None:
        newest = self._newest
        item.older = newest
        if newest is None:
            self._oldest = item
        else:
            newest.newer = item
        self._newest = item

    def add_oldest(self, item: Linked) -> None:
        oldest = self._oldest
        item.newer = oldest
        if oldest is None:
            self._newest = item
        else:
            oldest.older = item
        self._oldest = item

    def discard(self, item: Linked) -> None:
        older = item.older
        newer = item.newer
        if newer is not None:
            newer.older = older
        elif item is self._newest:
            self._newest = older
        else:
            return  # It is not in the list.
        if older is None:
            self._oldest = newer
        else:
            older.newer = newer
        item.older = None
        item.newer = None


class Eviction:
    """Owns the orders of use. The store tells it of each copy that enters memory, leaves it, or is used.

    A copy in memory is *droppable* if it can leave without new room on the disk: it is cached, or saved
    already. Those have an order of their own, so that a full store finds them without passing all the others.
    """

    def __init__(self, is_needed: Callable[[bytes], bool]) -> None:
        self._cached_on_disk: OrderedDict[bytes, Copy] = OrderedDict()  # The least recently used is first.
        self._in_memory = Recency[Copy]()
        self._droppable = Recency[Droppable]()
        self._is_needed = is_needed

    def add(self, copy: Copy) -> None:
        self._in_memory.add(copy)
        if not copy.kept or copy.file is not None:
            self.update(copy)

    def discard(self, copy: Copy) -> None:
        self._in_memory.discard(copy)
        self._discard_droppable(copy)

    def add_on_disk(self, copy: Copy) -> None:
        """Call this when a copy has been saved. If it is only cached, it may be evicted from the disk."""
        if not copy.kept:
            self._cached_on_disk[copy.descriptor.id] = copy

    def discard_on_disk(self, copy: Copy) -> None:
        self._cached_on_disk.pop(copy.descriptor.id, None)

    def update(self, copy: Copy) -> None:
        """Call this when a copy has been saved, or its ``kept`` has changed."""
        saved = copy.in_disk_budget or copy.file is not None
        droppable = copy.in_memory and (saved or not copy.kept)
        if not droppable:
            self._discard_droppable(copy)
        elif copy.droppable is None:
            copy.droppable = Droppable(copy)
            self._droppable.add(copy.droppable)

    def _discard_droppable(self, copy: Copy) -> None:
        if copy.droppable is not None:
            self._droppable.discard(copy.droppable)
            copy.droppable = None  # The garbage collector would not undo this cycle.

    def touch(self, copy: Copy) -> None:
        if copy.newer is not None:  # It is in memory, and is not the newest there already.
            self._in_memory.discard(copy)
            self._in_memory.add(copy)
            if copy.droppable is not None:
                self._droppable.discard(copy.droppable)
                self._droppable.add(copy.droppable)
        if copy.descriptor.id in self._cached_on_disk:
            self._cached_on_disk.move_to_end(copy.descriptor.id)

    def put_first(self, copy: Copy) -> None:
        """Make a cached copy the next to go, from memory and from the disk."""
        if copy.in_memory:
            self.discard(copy)
            self._in_memory.add_oldest(copy)
            copy.droppable = Droppable(copy)
            self._droppable.add_oldest(copy.droppable)
        if copy.on_disk:
            self.add_on_disk(copy)
            self._cached_on_disk.move_to_end(copy.descriptor.id, last=False)

    def is_evictable(self, copy: Copy) -> bool:
        return not copy.kept and not self._is_needed(copy.descriptor.id)

    def from_memory(self, needed: int, batch_bytes: int, disk_room: float) -> list[Copy]:
        """The next copies to evict or spill, or none if even all of them would not free ``needed`` bytes.

        Small ones go ``batch_bytes`` at a time, to share a commit. ``disk_room`` is how much may be spilled,
        besides what evicting cached copies from the disk would free.
        """
        victims: dict[Copy, None] = {}
        freed = 0
        misses = 0
        evictable_on_disk = self._evictable_on_disk()

        def candidates() -> Iterator[Copy]:
            for copy in self._in_memory:
                if misses == _MOST_MISSES:
                    yield from (entry.copy for entry in self._droppable if entry.copy not in victims)
                    return
                yield copy

        for copy in candidates():
            size = copy.descriptor.size
            if freed >= needed and (freed >= batch_bytes or not copy.small):
                break
            if copy.leased:
                continue
            if not copy.on_disk and not self.is_evictable(copy):
                while size > disk_room and (other := next(evictable_on_disk, None)):
                    disk_room += other.descriptor.size
                if size > disk_room:
                    if disk_room < limits.SMALL_BYTES:  # With more room, a later, smaller copy may fit.
                        misses += 1
                    continue
                disk_room -= size
            victims[copy] = None
            freed += size
            if len(victims) == _BATCH_ITEMS:
                return list(victims)
        return list(victims) if freed >= needed else []

    def from_disk(self, needed: int) -> list[Copy]:
        """The next copies to evict from the disk, towards ``needed`` bytes."""
        victims = []
        for copy in self._evictable_on_disk():
            victims.append(copy)
            needed -= copy.descriptor.size
            if needed <= 0 or len(victims) == _BATCH_ITEMS:
                break
        return victims

    def _evictable_on_disk(self) -> Iterator[Copy]:
        for copy in self._cached_on_disk.values():
            # One that is in the arena too loses only its file, which its users there do not need.
            if copy.extent is not None or self.is_evictable(copy):
                yield copy

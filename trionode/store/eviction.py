"""Decides which copies give up their room: the least recently used first. No I/O."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from .copies import Copy

_BATCH_ITEMS = 4096


class Recency:
    """The copies in memory, least recently used first.

    They are linked to each other, because an ``OrderedDict`` of a million stalls when it grows, and again in
    each full garbage collection.
    """

    def __init__(self) -> None:
        self._oldest: Copy | None = None
        self._newest: Copy | None = None

    def __iter__(self) -> Iterator[Copy]:
        copy = self._oldest
        while copy is not None:
            yield copy
            copy = copy.newer

    def add(self, copy: Copy) -> None:
        copy.older = newest = self._newest
        if newest is None:
            self._oldest = copy
        else:
            newest.newer = copy
        self._newest = copy

    def discard(self, copy: Copy) -> None:
        older, newer = copy.older, copy.newer
        if newer is not None:
            newer.older = older
        elif copy is self._newest:
            self._newest = older
        else:
            return
        if older is None:
            self._oldest = newer
        else:
            older.newer = newer
        copy.older = copy.newer = None


class Eviction:
    def __init__(self, is_needed: Callable[[bytes], bool]) -> None:
        self.in_memory = Recency()
        self.cached_on_disk: OrderedDict[bytes, Copy] = OrderedDict()
        self._is_needed = is_needed

    def touch(self, copy: Copy) -> None:
        if copy.newer is not None:
            self.in_memory.discard(copy)
            self.in_memory.add(copy)
        if copy.descriptor.id in self.cached_on_disk:
            self.cached_on_disk.move_to_end(copy.descriptor.id)

    def is_evictable(self, copy: Copy) -> bool:
        return not copy.kept and not self._is_needed(copy.descriptor.id)

    def from_memory(self, needed: int, batch_bytes: int, disk_room: float) -> list[Copy]:
        """The next copies to evict or spill, or none if even all of them would not free ``needed`` bytes.

        Small ones go ``batch_bytes`` at a time, to share a commit.
        """
        victims, freed, spare = [], 0, self._spare_on_disk()
        for copy in self.in_memory:
            size = copy.descriptor.size
            if freed >= needed and (freed >= batch_bytes or not copy.small):
                break
            if copy.leased:
                continue
            if not copy.on_disk and not self.is_evictable(copy):
                while size > disk_room and (other := next(spare, None)):
                    disk_room += other.descriptor.size
                if size > disk_room:
                    continue
                disk_room -= size
            victims.append(copy)
            freed += size
            if len(victims) == _BATCH_ITEMS:
                return victims
        return victims if freed >= needed else []

    def from_disk(self, needed: int) -> list[Copy]:
        """The next copies to evict from the disk, towards ``needed`` bytes."""
        victims = []
        for copy in self._spare_on_disk():
            victims.append(copy)
            needed -= copy.descriptor.size
            if needed <= 0 or len(victims) == _BATCH_ITEMS:
                break
        return victims

    def _spare_on_disk(self) -> Iterator[Copy]:
        return (copy for copy in self.cached_on_disk.values() if self.is_evictable(copy) and not copy.leased)

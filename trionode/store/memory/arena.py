"""Hands out ranges of one segment, and recycles them: fresh pages cost more than a copy."""

import bisect
import errno
import logging
from collections import deque

from ... import ulimits
from ...errors import ConfigError
from ..leases import BaseLease
from .mapping import HUGE_PAGE_BYTES as SLAB_BYTES
from .mapping import Base, whole_pages
from .segment import Segment

log = logging.getLogger("trionode")

# A slab is one huge page, and the unit in which memory goes back to the system.
_SLACK_BYTES = 4 * SLAB_BYTES  # Slabs are only partly used, so they may exceed the budget by this much.


class Extent:
    """A range that is in use. It returns to its arena once neither a copy nor a lease refers to it."""

    __slots__ = ("_freed", "cold", "offset", "segment", "size")

    def __init__(self, arena: "Arena", offset: int, size: int, cold: bool) -> None:
        self.segment = arena.segment
        self.offset = offset
        self.size = size
        self.cold = cold  # Some of it had no pages when it was allocated.
        self._freed = arena._freed

    def lease(self) -> "ExtentLease":
        return ExtentLease(self)

    def view(self) -> memoryview:
        """A writable view whose lease nobody can close, so it pins the extent for as long as it exists."""
        return self.lease().view()

    def __del__(self) -> None:
        self._freed.append((self.offset, self.size))  # This may run in any thread, so it only leaves a note.


class ExtentLease(BaseLease[Extent]):
    """Pins an extent for the store's own work, such as filling it or writing it to disk.

    Unlike a reader's ``Lease``, it does not stop a copy from being chosen to spill, and no fork inherits it.
    """

    __slots__ = ("segment",)

    def __init__(self, extent: Extent) -> None:
        super().__init__(extent)
        self.segment = extent.segment  # It stays mapped, so a debugger that shows a stale view cannot crash.

    def view(self) -> memoryview:
        """The whole extent, writable."""
        return Base(self.segment.mapping.address + self.room.offset, self.room.size, True, self).view()

    def warm(self, start: int, stop: int) -> None:
        """Make the pages for a part of the extent, if it may lack them. This may block."""
        if self.room.cold:
            self.segment.mapping.warm(self.room.offset + start, min(stop, self.room.size) - start)


class Holes:
    """The free ranges of a segment. A request takes the smallest that fits, and neighbours are merged."""

    def __init__(self, size: int) -> None:
        self._by_size: list[tuple[int, int]] = []  # Each hole's size and start, sorted.
        self._end_by_start: dict[int, int] = {}
        self._start_by_end: dict[int, int] = {}
        self._add(0, size)

    def take(self, size: int) -> int | None:
        index = bisect.bisect_left(self._by_size, (size, 0))
        if index == len(self._by_size):
            return None
        hole_size, start = self._by_size[index]
        self._remove(start)
        if hole_size > size:
            self._add(start + size, start + hole_size)
        return start

    def give(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_by_start:
            end = self._remove(end)
        if start in self._start_by_end:
            start = self._start_by_end[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self._end_by_start[start] = end
        self._start_by_end[end] = start
        bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        """Returns where the hole ended."""
        end = self._end_by_start.pop(start)
        del self._start_by_end[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end


def _slabs(offset: int, size: int) -> range:
    return range(offset // SLAB_BYTES, (offset + size - 1) // SLAB_BYTES + 1)


def _create_segment(budget_bytes: int, *, shared: bool) -> Segment:
    """Addresses are usually free, and twice the budget of them makes fragmentation rare.

    Under a ulimit the segment shrinks, down to the budget itself. Raises ``ConfigError`` if that is too much.
    """
    least = budget_bytes + _SLACK_BYTES
    if shared and ulimits.soft_limit("-f") < least:
        log.warning(
            "shared memory is a file, and this node's memory is more than %s allows. So it can have no "
            "workers, and each get makes a copy: raise that limit, or lower memory= (--memory)",
            ulimits.describe("-f"),
        )
        shared = False
    # Half of what a limit leaves is for views, threads and the program.
    bounds = [2 * budget_bytes + _SLACK_BYTES, ulimits.bytes_left("-v") // 2]
    bounds.append(ulimits.soft_limit("-f") if shared else ulimits.bytes_left("-d") // 2)
    span = max(least, min(bounds))
    try:
        return Segment.create(span - span % SLAB_BYTES, shared=shared)
    except OSError as error:
        cure = ulimits.cure(errno.ENOMEM) or ": free some memory"
        raise ConfigError(
            f"cannot reserve {span >> 20:,} MiB for this node's memory ({error.strerror}){cure}, "
            "or lower memory= (--memory)"
        ) from None


class Arena:
    """Owns a segment, and knows which of its ranges and slabs are in use. Only the event loop calls it.

    A range is reused only after its extent has died, ``collect`` has noticed, and no forked process still
    reads it. A slab keeps its pages after its last extent has gone, until ``trim`` gives them back.
    """

    def __init__(self, budget_bytes: int, *, shared: bool) -> None:
        self.segment = _create_segment(budget_bytes, shared=shared)
        self.used_bytes = 0
        self._holes = Holes(self.segment.size)
        self._freed: deque[tuple[int, int]] = deque()  # The offset and size of each extent that has died.
        self._inherited: list[tuple[int, int]] = []  # These have died, but a forked process still reads them.
        self._busy: dict[int, int] = {}  # For each slab in use, how many extents lie in it.
        self._idle: dict[int, float] = {}  # For each slab with pages and no extent, since when. Oldest first.

    @property
    def inherited_bytes(self) -> int:
        return sum(size for _, size in self._inherited)

    def allocate(self, size: int, allowed_bytes: int) -> Extent | None:
        """A page-aligned extent, if the arena then stays within ``allowed_bytes``."""
        if self.used_bytes + size > allowed_bytes:
            return None
        offset = self._holes.take(whole_pages(size))
        if offset is None:
            return None
        slabs = _slabs(offset, size)
        fresh = [slab for slab in slabs if slab not in self._busy]
        if (len(self._busy) + len(fresh)) * SLAB_BYTES > allowed_bytes + _SLACK_BYTES:
            self._holes.give(offset, whole_pages(size))
            return None
        cold = any(slab not in self._idle for slab in fresh)
        for slab in fresh:
            self._idle.pop(slab, None)
        for slab in slabs:
            self._busy[slab] = self._busy.get(slab, 0) + 1
        self.used_bytes += size
        return Extent(self, offset, size, cold)

    def collect(self, now: float, *, recheck: bool = False) -> None:
        """Take back the extents that have died. With ``recheck``, ask again about inherited ones."""
        if recheck:
            self._freed.extend(self._inherited)
            self._inherited.clear()
        while self._freed:
            offset, size = self._freed.popleft()
            if self.segment.is_inherited(offset, size):
                self._inherited.append((offset, size))
                continue
            self.used_bytes -= size
            self._holes.give(offset, whole_pages(size))
            # Low addresses are used first, so they should be the last to be trimmed.
            for slab in reversed(_slabs(offset, size)):
                self._busy[slab] -= 1
                if self._busy[slab] == 0:
                    del self._busy[slab]
                    self._idle[slab] = now

    def _is_over(self, allowed_bytes: int) -> bool:
        """Whether idle slabs take the pages past ``allowed_bytes``."""
        resident = (len(self._busy) + len(self._idle)) * SLAB_BYTES
        return bool(self._idle) and resident > allowed_bytes + _SLACK_BYTES

    def trim(self, allowed_bytes: int, idle_before: float, warm_bytes: int = 0) -> bool:
        """Give one idle slab back to the system, if it is old or over the budget. False if there is none.

        Within the budget, enough of them stay for an extent of ``warm_bytes``, however old they are.
        """
        slab = next(iter(self._idle), None)
        if slab is None:
            return False
        is_wanted = warm_bytes > 0 and len(self._idle) * SLAB_BYTES <= warm_bytes + SLAB_BYTES
        is_recent = self._idle[slab] > idle_before
        if (is_wanted or is_recent) and not self._is_over(allowed_bytes):
            return False
        del self._idle[slab]
        self.segment.mapping.discard(slab * SLAB_BYTES, SLAB_BYTES)
        return True

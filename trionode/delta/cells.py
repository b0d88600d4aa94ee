"""Divides a range of the target among shifts.

The range is cut into *cells*, and only a sample at the start of each is looked at. A cell takes the shift at which its
sample is nearest to the base, and is *lost* while it is alike at none. Only the border between two cells with
different shifts is then placed byte by byte.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import likeness
from .likeness import SAMPLE_BYTES
from .source import Bytes, ByteSource, read_array, spaced_rows

SMALLEST_CELL = 2 * SAMPLE_BYTES  # It holds the sample, and the bytes that set its tolerance.

_CELLS = 256
_LOST = -1
_BRIDGED_CELLS = 2  # So few lost ones, between two of one shift, are taken for a patch of heavy changes.
_LITERAL_COST = 0.7  # Against 1 for a byte that differs, and 0 for one that does not. fp32 averages 0.55.
_OUTSIDE_COST = 2.0


class Match(NamedTuple):
    """A range of the target that resembles the base at a shift, and lies within the base there."""

    start: int
    end: int
    shift: int


class _Stretch(NamedTuple):
    """Neighbouring cells with the same shift, or with none."""

    first: int
    stop: int
    shift: int | None


class CellMap:
    """The best shift so far for each cell of ``data``, which starts at ``start`` and holds at least one."""

    def __init__(self, base: ByteSource, data: Bytes, start: int) -> None:
        self._base = base
        self._data = data
        self._start = start
        # An odd number of samples apart, they fall in different columns of a matrix, and lines of the cache.
        self._cell_bytes = max((len(data) // _CELLS // SAMPLE_BYTES | 1) * SAMPLE_BYTES, SMALLEST_CELL)
        self._count = (len(data) - SMALLEST_CELL) // self._cell_bytes + 1
        self._samples = spaced_rows(data, self._count, self._cell_bytes, SAMPLE_BYTES)
        following = spaced_rows(data[SAMPLE_BYTES:], self._count, self._cell_bytes, SAMPLE_BYTES)
        self._to_beat = likeness.tolerances(likeness.distances(self._samples, following)) + 1
        self._tried: list[int] = []
        self._choices = np.full(self._count, _LOST)  # Each cell's shift, as an index of ``_tried``.

    def try_shift(self, shift: int) -> int:
        """Give ``shift`` to the cells that it suits best. Returns how many bytes of lost ones that found."""
        if shift in self._tried:
            return 0
        self._tried.append(shift)
        origin = self._start + shift
        first = max(-(origin // self._cell_bytes), 0)
        stop = min((self._base.size - SAMPLE_BYTES - origin) // self._cell_bytes + 1, self._count)
        if first >= stop:
            return 0
        # This reads all that a match could cover, which saves a second read of it for encoding.
        low = origin + first * self._cell_bytes
        old = read_array(self._base, low, min(origin + len(self._data), self._base.size) - low)
        rows = spaced_rows(old, stop - first, self._cell_bytes, SAMPLE_BYTES)
        distances = likeness.distances(self._samples[first:stop], rows)
        better = distances < self._to_beat[first:stop]
        choices = self._choices[first:stop]
        found = int(np.count_nonzero(choices[better] == _LOST))
        choices[better] = len(self._tried) - 1
        self._to_beat[first:stop][better] = distances[better]
        return found * self._cell_bytes

    def lost_ranges(self) -> list[tuple[int, int]]:
        return [
            (self._offset_of(stretch.first), self._offset_of(stretch.stop))
            for stretch in self._stretches()
            if stretch.shift is None
        ]

    def shift_before(self, position: int) -> int | None:
        """That of the last cell before ``position`` that is not lost."""
        choices = self._choices[: (position - self._start) // self._cell_bytes]
        found = choices[choices != _LOST]
        return self._tried[found[-1]] if len(found) else None

    def matches(self) -> list[Match]:
        stretches = self._stretches()
        borders = [self._start]
        for left, right in pairwise(stretches):
            low = max(self._offset_of(right.first - 1), borders[-1])
            high = self._offset_of(right.first) + SAMPLE_BYTES
            borders.append(self._best_border(low, high, left.shift, right.shift))
        borders.append(self._offset_of(self._count))
        matches = []
        for stretch, (start, end) in zip(stretches, pairwise(borders), strict=True):
            if stretch.shift is not None:
                matches += clipped_match(self._base, start, end, stretch.shift)
        return matches

    def _offset_of(self, cell: int) -> int:
        return self._start + (len(self._data) if cell == self._count else cell * self._cell_bytes)

    def _stretches(self) -> list[_Stretch]:
        (changes,) = (self._choices[1:] != self._choices[:-1]).nonzero()
        stretches: list[_Stretch] = []
        for first, stop in pairwise([0, *(changes + 1).tolist(), self._count]):
            choice = self._choices[first]
            shift = None if choice == _LOST else self._tried[choice]
            if len(stretches) >= 2 and stretches[-2].shift == shift:
                gap = stretches[-1]
                if gap.shift is None and gap.stop - gap.first <= _BRIDGED_CELLS:
                    stretches.pop()
                    first = stretches.pop().first
            stretches.append(_Stretch(first, stop, shift))
        return stretches

    def _best_border(self, low: int, high: int, left: int | None, right: int | None) -> int:
        extra = np.zeros(high - low + 1, np.float32)  # What it costs to give the left so many of the bytes.
        np.cumsum(self._costs(low, high, left) - self._costs(low, high, right), out=extra[1:])
        return low + int(extra.argmin())

    def _costs(self, low: int, high: int, shift: int | None) -> NDArray[np.float32]:
        if shift is None:
            return np.full(high - low, _LITERAL_COST, np.float32)
        costs = np.full(high - low, _OUTSIDE_COST, np.float32)
        for start, end, _ in clipped_match(self._base, low, high, shift):
            old = read_array(self._base, start + shift, end - start)
            costs[start - low : end - low] = old != self._data[start - self._start : end - self._start]
        return costs


def clipped_match(base: ByteSource, start: int, end: int, shift: int) -> list[Match]:
    """The part of a range that lies within the base at ``shift``, if any does."""
    start = max(start, -shift)
    end = min(end, base.size - shift)
    return [Match(start, end, shift)] if start < end else []

"""Finds where the bytes of each block lie in the base. Alignment is everything: at a wrong shift, nothing is gained.

The cheapest guess comes first: the shift of the block before, then the hints, then shifts that served earlier, and
last a search. Searches that fail are rationed, so that unrelated data costs little.
"""

from collections.abc import Iterator
from functools import cached_property

from .. import limits
from ..limits import KiB
from .cells import SMALLEST_CELL, CellMap, Match, clipped_match
from .hints import Hint, PartPairs
from .likeness import passes_spot_checks
from .search import ShiftFinder
from .source import Bytes, ByteSource, Recipe, read_array

_RECENT_SHIFTS = 3
_SEARCHED_BYTES = 4 * KiB  # A search nearby looks for this much of the target.
_RADII = (2 * KiB, 64 * KiB)
_FAILURES = 8  # So many searches may fail in quick succession.
_BLOCKS_PER_FAILURE = 16  # After those, one may fail for so many blocks.


class Aligner:
    """Is asked about the blocks of one target in rising order, and learns from each for the next."""

    def __init__(
        self, base: ByteSource, base_recipe: Recipe, target: ByteSource, target_recipe: Recipe
    ) -> None:
        self.shift = 0  # That of the last match.
        self.finder = ShiftFinder(base, target)
        self._base = base
        self._target = target
        self._recipes = base_recipe, target_recipe
        self._recent: list[int] = []  # The newest first.
        self._failures_left = float(_FAILURES)
        self._is_steady = False  # The last block matched throughout, so a few checks will do for the next.

    @cached_property
    def pairs(self) -> PartPairs:
        base_recipe, target_recipe = self._recipes
        return PartPairs(self._base, base_recipe, self._target, target_recipe)

    @property
    def obvious_shifts(self) -> list[int]:
        """Those of the bytes before a single edit, and after it."""
        return [0, self._base.size - self._target.size]

    def align(self, block: Bytes, start: int) -> list[Match]:
        """The matches in a block, in order. What lies between them is new."""
        end = start + len(block)
        earned = 1 if self._is_steady else 1 / _BLOCKS_PER_FAILURE
        self._failures_left = min(self._failures_left + earned, _FAILURES)
        if len(block) < SMALLEST_CELL:
            return clipped_match(self._base, start, end, self.shift)
        if self._is_steady and self._still_matches(block, start):
            return [Match(start, end, self.shift)]
        cells = CellMap(self._base, block, start)
        cells.try_shift(self.shift)
        self._is_steady = not cells.lost_ranges()
        if self._is_steady:
            return cells.matches()
        matches: list[Match] = []
        for hint in self.pairs.hints(start, end):
            if hint.end - hint.start < SMALLEST_CELL:
                found = clipped_match(self._base, hint.start, hint.end, (*hint.shifts, self.shift)[0])
            elif hint.end - hint.start == len(block):
                found = self._align_range(cells, hint)
            else:
                data = block[hint.start - start : hint.end - start]
                found = self._align_range(CellMap(self._base, data, hint.start), hint)
            for match in found:
                self._use(match.shift)
                _append(matches, match)
        return matches

    def _still_matches(self, block: Bytes, start: int) -> bool:
        offset = start + self.shift
        if not 0 <= offset <= self._base.size - len(block):
            return False
        return passes_spot_checks(read_array(self._base, offset, len(block)), block)

    def _align_range(self, cells: CellMap, hint: Hint) -> list[Match]:
        for shift in *hint.shifts, self.shift, *self._recent, *self.obvious_shifts:
            if cells.try_shift(shift) and not cells.lost_ranges():
                return cells.matches()
        searched_to = hint.start
        while lost := [(start, end) for start, end in cells.lost_ranges() if start >= searched_to]:
            start, end = lost[0]
            if not self._may_search(end - start):
                searched_to = end
            elif not self._search(cells, start, end):
                searched_to = end
                self._failures_left -= 1
                if self._failures_left < 1:
                    self._look_ahead(end)
        return cells.matches()

    def _may_search(self, lost_bytes: int) -> bool:
        # Half of the failures are kept for large losses, which small ones would otherwise crowd out.
        is_large = lost_bytes >= limits.BLOCK_BYTES // 8
        return self._failures_left >= (1 if is_large else _FAILURES / 2)

    def _search(self, cells: CellMap, start: int, end: int) -> bool:
        before = cells.shift_before(start)
        proposals = self._proposals(start, end, self.shift if before is None else before)
        return any(cells.try_shift(shift) for shift in proposals)

    def _proposals(self, start: int, end: int, shift: int) -> Iterator[int]:
        length = min(end - start, _SEARCHED_BYTES)
        # A lost range may begin or end with new bytes, or both.
        places = dict.fromkeys([start, end - length, (start + end - length) // 2])
        for radius in _RADII:
            for place in places:
                yield from self.finder.near(place, place + length, shift, radius)
        half = self.finder.scanned_bytes // 2
        for middle in dict.fromkeys([start + half, end - half, (start + end) // 2]):
            yield from self.finder.anywhere(middle)

    def _look_ahead(self, position: int) -> None:
        """Search now where the next search is due, so that the blocks up to there can try what it finds."""
        position = min(position + _BLOCKS_PER_FAILURE * limits.BLOCK_BYTES, self._target.size)
        for shift in self.finder.anywhere(position)[:1]:
            self._remember(shift)

    def _use(self, shift: int) -> None:
        if shift != self.shift:
            self._remember(self.shift)
            self.shift = shift

    def _remember(self, shift: int) -> None:
        self._recent = list(dict.fromkeys([shift, *self._recent]))[:_RECENT_SHIFTS]


def _append(matches: list[Match], match: Match) -> None:
    if matches and matches[-1].end == match.start and matches[-1].shift == match.shift:
        match = match._replace(start=matches.pop().start)
    matches.append(match)

"""Pairs the parts of the target with those of the base: by path where there is one, else by size and content.

A pair is only a hint. The aligner checks it against the bytes.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from . import likeness
from .likeness import SAMPLE_BYTES
from .parts import ObjectPart, find_parts
from .source import Bytes, ByteSource, Recipe, read_rows


class Hint(NamedTuple):
    """A range of the target, and the shifts that are worth trying there, if any."""

    start: int
    end: int
    shifts: tuple[int, ...]


class PartPairs:
    """Pairs parts only when asked about them, so that an estimate reads little. Making it reads both tables."""

    def __init__(
        self, base: ByteSource, base_recipe: Recipe, target: ByteSource, target_recipe: Recipe
    ) -> None:
        self._base = base
        self._target = target
        self._parts = find_parts(target, target_recipe)
        self._starts = [part.start for part in self._parts]
        self._by_name: dict[bytes, ObjectPart] = {}
        self._by_size: defaultdict[int, list[ObjectPart]] = defaultdict(list)
        self._samples: dict[int, Bytes] = {}  # For each size that was needed, a row for each of those parts.
        for part in find_parts(base, base_recipe) if self._parts else ():
            self._by_size[part.size].append(part)
            if part.name is not None:
                self._by_name[part.name] = part

    def hints(self, start: int, end: int) -> list[Hint]:
        """Hints that cover a range of the target. Neighbouring parts that moved together share one."""
        if not self._parts:
            return [Hint(start, end, ())]
        hints: list[Hint] = []
        number = max(bisect_right(self._starts, start) - 1, 0)
        while start < end:
            part = self._parts[number]
            number += 1
            # The padding after a part goes with it.
            stop = min(self._starts[number], end) if number < len(self._starts) else end
            shifts = self._shifts_of(part, hints[-1].shifts if hints else ())
            if hints and hints[-1].shifts == shifts:
                start = hints.pop().start
            hints.append(Hint(start, stop, shifts))
            start = stop
        return hints

    def _shifts_of(self, part: ObjectPart, previous: tuple[int, ...]) -> tuple[int, ...]:
        if part.name in self._by_name:
            pair = self._by_name[part.name]
            shift = pair.start - part.start
            if pair.size == part.size:
                return (shift,)
            # What follows an edit keeps its distance from the end.
            return shift, shift + pair.size - part.size
        if part.size < SAMPLE_BYTES:
            return previous
        if part.size not in self._by_size:
            return ()
        return (self._nearest_shift(part, previous),)

    def _nearest_shift(self, part: ObjectPart, previous: tuple[int, ...]) -> int:
        """The shift to the most similar part of the same size. Among equals, it keeps to the previous part's."""
        candidates = self._by_size[part.size]
        if len(candidates) == 1:
            return candidates[0].start - part.start
        middle = (part.size - SAMPLE_BYTES) // 2  # The ends are more often a common header, or unused.
        if part.size not in self._samples:
            offsets = [candidate.start + middle for candidate in candidates]
            self._samples[part.size] = read_rows(self._base, offsets, SAMPLE_BYTES)
        sample = read_rows(self._target, [part.start + middle], SAMPLE_BYTES)
        distances = likeness.distances(self._samples[part.size], sample)
        (nearest,) = (distances == distances.min()).nonzero()
        expected = part.start + (previous[-1] if previous else 0)
        after = bisect_right(nearest, expected - 1, key=lambda number: candidates[number].start)
        return candidates[int(nearest[min(after, len(nearest) - 1)])].start - part.start

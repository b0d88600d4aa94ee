"""Predicts from small samples what a patch would save, before any of it is made."""

from typing import NamedTuple

import numpy as np

from .. import limits
from ..limits import KiB
from . import likeness
from .alignment import Aligner
from .likeness import SAMPLE_BYTES
from .matches import encode_match
from .source import Bytes, ByteSource, read_rows

_SAMPLES = 32
_LENGTH = 4 * KiB  # After the smallest of training steps, nearly every sample this long has a change.
_JUDGED_BYTES = 4 * SAMPLE_BYTES  # Of each sample, to see whether it is alike.
_RADIUS = 32 * KiB
_FAILURES = 4  # After so many searches fail, the samples that are still lost count as new.
_STRIDE = 13  # Searches take every 13th sample, round and round, so that the first few are far apart.


class Estimate(NamedTuple):
    patch_share: float
    """The share of the target's bytes that would still cross. A block with no gain counts whole."""
    changed_share: float
    """The share of its blocks that are not plain copies of the base. Rare changes escape it."""


def estimate_patch(base: ByteSource, target: ByteSource, aligner: Aligner) -> Estimate:
    if min(base.size, target.size) < 2 * _JUDGED_BYTES:
        return Estimate(1.0, 1.0)
    samples = _Samples(base, target)
    for shift in aligner.obvious_shifts:
        samples.try_shift(shift, samples.lost())
    for number in samples.lost():
        offset = samples.offsets[number]
        for shift in aligner.pairs.hints(offset, offset + 1)[0].shifts:
            samples.try_shift(shift, [number])
    _search(samples, aligner)
    return samples.measure()


def _search(samples: "_Samples", aligner: Aligner) -> None:
    failures = 0
    for number in sorted(samples.lost(), key=lambda number: number * pow(_STRIDE, -1, _SAMPLES) % _SAMPLES):
        offset = samples.offsets[number]
        if number not in samples.shifts:
            for shift in aligner.finder.near(offset, offset + samples.length, 0, _RADIUS):
                samples.try_shift(shift, samples.lost())
        if number not in samples.shifts:
            for shift in aligner.finder.anywhere(offset):
                samples.try_shift(shift, samples.lost())
        if number not in samples.shifts:
            failures += 1
            # Searching goes on for longer in a target of which much has been found.
            if failures >= _FAILURES + len(samples.shifts) // 4:
                return


class _Samples:
    """Samples that are spread evenly over the target, and the shift of each that has been found in the base."""

    def __init__(self, base: ByteSource, target: ByteSource) -> None:
        shortest = min(base.size // 2, target.size // _SAMPLES, limits.BLOCK_BYTES, _LENGTH)
        self.length = max(shortest // 8 * 8, _JUDGED_BYTES + SAMPLE_BYTES)
        count = min(target.size // self.length, _SAMPLES)
        spacing = target.size // count
        first = (spacing - self.length) // 2
        self.offsets = [(first + number * spacing) // 8 * 8 for number in range(count)]
        self.shifts: dict[int, int] = {}  # By the number of the sample.
        self._base = base
        self._rows = read_rows(target, self.offsets, self.length)
        following = self._rows[:, SAMPLE_BYTES:]
        self._tolerances = _sum_by_sample(likeness.tolerances(_judged(self._rows), _judged(following)))

    def lost(self) -> list[int]:
        return [number for number in range(len(self.offsets)) if number not in self.shifts]

    def try_shift(self, shift: int, numbers: list[int]) -> None:
        last = self._base.size - self.length
        numbers = [number for number in numbers if 0 <= self.offsets[number] + shift <= last]
        if numbers:
            old = self._read_base(numbers, shift, _JUDGED_BYTES)
            distances = _sum_by_sample(likeness.distances(_judged(self._rows[numbers]), _judged(old)))
            for number, distance in zip(numbers, distances, strict=True):
                if distance <= self._tolerances[number]:
                    self.shifts.setdefault(number, shift)

    def measure(self) -> Estimate:
        crossing = float(len(self.lost()))  # Both are in samples.
        changed = len(self.lost())
        # Samples with one shift are encoded as one, because each alone is too short to compress as a block does.
        for shift in set(self.shifts.values()):
            numbers = [number for number in sorted(self.shifts) if self.shifts[number] == shift]
            old = self._read_base(numbers, shift, self.length)
            new = self._rows[numbers]
            differs = (old != new).any(axis=1)
            count = int(np.count_nonzero(differs))
            if count:
                encoded = encode_match(old[differs].reshape(-1), new[differs].reshape(-1), 0)
                crossing += count if encoded is None else len(encoded.run) / self.length
                changed += count
        return Estimate(crossing / len(self.offsets), changed / len(self.offsets))

    def _read_base(self, numbers: list[int], shift: int, length: int) -> Bytes:
        return read_rows(self._base, [self.offsets[number] + shift for number in numbers], length)


def _judged(rows: Bytes) -> Bytes:
    return rows[:, :_JUDGED_BYTES].reshape(-1, SAMPLE_BYTES)


def _sum_by_sample(distances: likeness.Distances) -> list[int]:
    sums: list[int] = distances.reshape(-1, _JUDGED_BYTES // SAMPLE_BYTES).sum(axis=1).tolist()
    return sums

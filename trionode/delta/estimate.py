"""Predicts from small samples what a patch would save, before any of it is made."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from .. import limits
from ..limits import KiB
from . import likeness
from .alignment import Aligner
from .likeness import SAMPLE_BYTES, Distances
from .matches import encode_match
from .search import ShiftFinder
from .source import Bytes, ByteSource, read_rows

_SAMPLES = 32
_LENGTH = 4 * KiB  # After the smallest of training steps, nearly every sample this long has a change.
_PART_BYTES = 4 * SAMPLE_BYTES  # A sample is found in the base if its first part is alike.
_RADIUS = 32 * KiB
_FAILURES = 4  # After so many searches fail, the samples that are still lost count as new.
_STRIDE = 13  # Searches take every 13th sample, round and round, so that the first few are far apart.


class Estimate(NamedTuple):
    patch_share: float
    """The share of the target's bytes that would still cross. A block with no gain counts whole."""
    changed_share: float
    """The share of its blocks that are not plain copies of the base. Rare changes escape it."""


def estimate_patch(base: ByteSource, target: ByteSource, aligner: Aligner) -> Estimate:
    if min(base.size, target.size) < _PART_BYTES:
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
        if number not in samples.shifts:
            _search_for(number, samples, aligner.finder)
        if number not in samples.shifts:
            failures += 1
            # Searching goes on for longer in a target of which much has been found.
            if failures >= _FAILURES + len(samples.shifts) // 4:
                return


def _search_for(number: int, samples: "_Samples", finder: ShiftFinder) -> None:
    offset = samples.offsets[number]
    proposals = finder.anywhere(offset)
    for shift in proposals:
        samples.try_shift(shift, samples.lost())
    if finder.is_thorough and not proposals:
        return
    # A small edit may lie between the sample and the bytes that were found. And data with few distinct keys, such
    # as flags, is found only in a search nearby.
    for centre in *proposals[:1], 0:
        if number not in samples.shifts:
            for shift in finder.near(offset, offset + samples.length, centre, _RADIUS):
                samples.try_shift(shift, samples.lost())


class _Samples:
    """Samples that are spread evenly over the target, and the shift of each that has been found in the base."""

    def __init__(self, base: ByteSource, target: ByteSource) -> None:
        shortest = min(base.size // 2, target.size // _SAMPLES, limits.BLOCK_BYTES, _LENGTH)
        self.length = max(shortest // _PART_BYTES, 1) * _PART_BYTES
        count = min(target.size // self.length, _SAMPLES)
        spacing = target.size // count
        first = (spacing - self.length) // 2
        self.offsets = [(first + number * spacing) // 8 * 8 for number in range(count)]
        self.shifts: dict[int, int] = {}  # By the number of the sample.
        self._base = base
        self._rows = read_rows(target, self.offsets, self.length)
        following = np.roll(self._rows, -SAMPLE_BYTES, axis=1)
        self._tolerances = likeness.tolerances(_distances_by_part(self._rows, following))

    def lost(self) -> list[int]:
        return [number for number in range(len(self.offsets)) if number not in self.shifts]

    def try_shift(self, shift: int, numbers: list[int]) -> None:
        last = self._base.size - self.length
        numbers = [number for number in numbers if 0 <= self.offsets[number] + shift <= last]
        if numbers:
            old = self._read_base(numbers, shift, _PART_BYTES)
            distances = _distances_by_part(self._rows[numbers, :_PART_BYTES], old)
            for number in compress(numbers, distances[:, 0] <= self._tolerances[numbers, 0]):
                self.shifts.setdefault(number, shift)

    def measure(self) -> Estimate:
        crossing = float(len(self.lost()))  # Both are in samples.
        changed = len(self.lost())
        # Samples with one shift are encoded as one, because each alone is too short to compress as a block does.
        for shift in set(self.shifts.values()):
            numbers = [number for number in sorted(self.shifts) if self.shifts[number] == shift]
            old = self._read_base(numbers, shift, self.length)
            new = self._rows[numbers]
            # A sample may run on past an edit, where the encoder would change its shift. That part is left out.
            is_alike = _distances_by_part(new, old) <= self._tolerances[numbers]
            is_kept = np.logical_or.accumulate(is_alike[:, ::-1], axis=1)[:, ::-1]
            is_changed = (old != new).any(axis=1)
            is_kept &= is_changed[:, np.newaxis]
            count = int(np.count_nonzero(is_changed))
            if count:
                crossing += count * _encoded_share(_parts(old)[is_kept], _parts(new)[is_kept])
                changed += count
        return Estimate(crossing / len(self.offsets), changed / len(self.offsets))

    def _read_base(self, numbers: list[int], shift: int, length: int) -> Bytes:
        return read_rows(self._base, [self.offsets[number] + shift for number in numbers], length)


def _encoded_share(old: Bytes, new: Bytes) -> float:
    encoded = encode_match(old.reshape(-1), new.reshape(-1), 0)
    return 1.0 if encoded is None else len(encoded.run) / new.size


def _parts(rows: Bytes) -> Bytes:
    return rows.reshape(len(rows), -1, _PART_BYTES)


def _distances_by_part(first: Bytes, second: Bytes) -> Distances:
    distances = likeness.distances(first.reshape(-1, SAMPLE_BYTES), second.reshape(-1, SAMPLE_BYTES))
    sums: Distances = np.einsum("ijk->ij", distances.reshape(len(first), -1, _PART_BYTES // SAMPLE_BYTES))
    return sums

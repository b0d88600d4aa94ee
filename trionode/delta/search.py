"""Finds shifts by content, although many words have changed.

The *key* at an offset is four 16-bit words, 8 bytes apart. Most keys survive if a tenth of the words change. So do
the keys on the high halves of 32-bit and 64-bit floats, even if all of those move. One side is indexed at a few
*stations*, each with the keys of 64 offsets in a row. The other is scanned at every 7th offset, so a scan that passes
over a station's bytes meets 9 of its keys, whatever the shift. Each meeting is a vote for a shift.
"""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..limits import KiB, MiB
from .source import Bytes, ByteSource, read_array, read_rows

Keys = NDArray[np.uint64]

_KEY_BYTES = 26
_STATION_KEYS = 64
_STATION_BYTES = _STATION_KEYS + _KEY_BYTES - 1
_SCAN_STEP = 7  # It is odd, so that the keys that are met lie at every offset within a word.
_SCAN_BYTES = 128 * KiB  # At a time, so that the work stays in the cache.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it spreads every bit of a key into the high ones.

_NEAR_STATIONS = 4
_FAR_SPACING = 192 * KiB  # Between the base's stations, as far as their number allows.
_FAR_STATIONS = range(256, 4097)  # The index of the most takes 4 MiB.
_FAR_SCAN_BYTES = 4 * MiB  # Beyond a base of 16 GiB, a search may pass between two stations.
_PROPOSALS = 3


class ShiftFinder:
    """Proposes shifts for a place in the target, the likeliest first. The caller checks them."""

    def __init__(self, base: ByteSource, target: ByteSource) -> None:
        self._base = base
        self._target = target

    def near(self, start: int, end: int, shift: int, radius: int) -> list[int]:
        """Shifts within about ``radius`` of ``shift``, for the target's bytes from ``start`` to ``end``."""
        index = _StationIndex(self._target, start, end, _NEAR_STATIONS)
        return index.offsets_from(self._base, start + shift - radius, end + shift + radius, sign=-1)

    def anywhere(self, middle: int) -> list[int]:
        """Shifts of any size for the target's bytes around ``middle``. The first call indexes the base."""
        length = self.scanned_bytes
        start = max(min(middle - length // 2, self._target.size - length), 0)
        return self._base_index.offsets_from(self._target, start, start + length, sign=1)

    @property
    def scanned_bytes(self) -> int:
        """How much of the target ``anywhere`` looks at."""
        return min(self._base_index.spacing + _STATION_BYTES, _FAR_SCAN_BYTES)

    @property
    def is_thorough(self) -> bool:
        """Whether ``anywhere`` always passes over a station, if the bytes that it scans are in the base."""
        return self._base_index.spacing < _FAR_SCAN_BYTES

    @cached_property
    def _base_index(self) -> "_StationIndex":
        count = min(max(self._base.size // _FAR_SPACING, _FAR_STATIONS[0]), _FAR_STATIONS[-1])
        return _StationIndex(self._base, 0, self._base.size, count)


class _StationIndex:
    """The keys of up to ``count`` stations, evenly spaced over a range of a source.

    A slot of its hash table has only the last key that falls into it. So a key that is everywhere, as zeros are,
    gets no more votes for one shift than a rare one.
    """

    def __init__(self, source: ByteSource, start: int, end: int, count: int) -> None:
        self.spacing = max((end - start) // count, _STATION_BYTES)
        self._start = start
        offsets = range(start, end - _STATION_BYTES + 1, self.spacing)[:count]
        stations = read_rows(source, offsets, _STATION_BYTES)
        self._keys = _keys_of(stations, _STATION_KEYS, 1)
        self._bits = len(self._keys).bit_length()
        self._bits += self._bits < 19  # A sparser table loses fewer keys, where memory allows.
        self._table = np.zeros(1 << self._bits, np.int32)
        self._table[self._slots(self._keys)] = np.arange(len(self._keys), dtype=np.int32)

    def offsets_from(self, other: ByteSource, start: int, end: int, sign: int) -> list[int]:
        """Scan a range of ``other``. Gives the commonest of ``sign * (a key's offset here - its offset there)``."""
        if not len(self._keys):
            return []
        votes: Counter[int] = Counter()
        end = min(end, other.size)
        for offset in range(max(start, 0), end - _KEY_BYTES + 1, _SCAN_BYTES):
            data = read_array(other, offset, min(_SCAN_BYTES + _KEY_BYTES - 1, end - offset))
            keys = _keys_of(data[np.newaxis], (len(data) - _KEY_BYTES) // _SCAN_STEP + 1, _SCAN_STEP)
            entries = self._table.take(self._slots(keys))
            (met,) = (self._keys.take(entries) == keys).nonzero()
            stations, within = np.divmod(entries[met].astype(np.int64), _STATION_KEYS)
            here = self._start + stations * self.spacing + within
            there = offset + met * _SCAN_STEP
            shifts, counts = np.unique(sign * (here - there), return_counts=True)
            best = np.argsort(-counts, kind="stable")[:_PROPOSALS]
            votes.update(dict(zip(shifts[best].tolist(), counts[best].tolist(), strict=True)))
        return [shift for shift, _ in votes.most_common(_PROPOSALS)]

    def _slots(self, keys: Keys) -> NDArray[np.int64]:
        mixed = keys * _MIXER
        mixed >>= 64 - self._bits
        return mixed.view(np.int64)


def _keys_of(rows: Bytes, count: int, step: int) -> Keys:
    """The keys of each row in turn: ``count`` of them, ``step`` bytes apart."""
    keys = np.zeros((len(rows), count), np.uint64)
    if len(rows):
        for word in range(4):
            keys <<= 16
            keys |= np.ndarray(keys.shape, np.uint16, rows, 8 * word, (rows.shape[1], step)).copy()
    return keys.reshape(-1)

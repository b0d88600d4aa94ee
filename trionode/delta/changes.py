"""The changes between two stretches of bytes that are aligned, read as little-endian words.

A word's *difference* is ``new - old`` as a wrapping integer. That is exact for any type, and small for a float that
moved a little. Changes start with the width of a word and the number of words that are listed, and go on in one of
two ways:

- Dense, if every word is listed: the differences.
- Sparse: the gaps between the listed words, a *nibble* of 4 bits for each, and the differences too large for one.
  Two nibbles to a byte halve zstd's work, and spare it the chance repeats that it would find among single ones.
"""

from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import planes
from .cursor import PatchCursor, malformed
from .planes import Words
from .source import Bytes

GROUP_BYTES = 8

_WIDTHS = (1, 2, 4, 8)
_HEADER = Struct("<BI")
_GAP_WIDTH = 4
_NIBBLE_ZERO = 7  # The nibbles 0 to 14 stand for -7 to 7.
_NIBBLE_LARGE = 15

Positions = NDArray[np.int64]


def pack_changes(old: Bytes, new: Bytes, width: int, dense: bool) -> list[bytes]:
    """The length of both is a multiple of ``GROUP_BYTES``. ``dense`` lists every word, without looking first."""
    dtype = np.dtype(f"<u{width}")
    found = None if dense else _find_changes(old, new, dtype)
    if found is None:
        differences = new.view(dtype) - old.view(dtype)
        return [_HEADER.pack(width, len(differences)), *planes.pack_signed(differences)]
    positions, differences = found
    return [_HEADER.pack(width, len(positions)), *_pack_gaps(positions), *_pack_sparse(differences)]


def apply_changes(cursor: PatchCursor, old: Bytes, out: Bytes) -> None:
    width, count = cursor.unpack(_HEADER)
    if width not in _WIDTHS or len(out) % width or count * width > len(out):
        raise malformed(f"{count} words of {width} bytes in a run of {len(out)}")
    words = out.view(f"<u{width}")
    if count == len(words):
        differences = words if words.flags.aligned else np.empty_like(words)
        planes.unpack_signed(cursor, differences)
        np.add(old.view(words.dtype), differences, out=words)
        return
    positions = _unpack_gaps(cursor, count)
    if count and positions[-1] >= len(words):
        raise malformed("a change lies past the end of its run")
    differences = _unpack_sparse(cursor, count, width)
    np.copyto(out, old)
    if words.flags.aligned:
        np.add.at(words, positions, differences)  # This is twice as fast, but crawls on unaligned words.
    else:
        words[positions] += differences


def _find_changes(old: Bytes, new: Bytes, dtype: np.dtype[Any]) -> tuple[Positions, Words] | None:
    """The words that differ, and by how much, or None if most do.

    It finds the groups that differ, and then the words in those, which is much faster than testing every word.
    """
    old_groups = old.view(np.uint64)
    new_groups = new.view(np.uint64)
    groups = _unequal_positions(old_groups, new_groups)
    differences = _gather(new_groups, groups).view(dtype)
    differences -= _gather(old_groups, groups).view(dtype)
    (within,) = (differences != 0).nonzero()
    if len(within) > len(new) // dtype.itemsize // 2:
        return None
    differences = _gather(differences, within)
    group_bits = (GROUP_BYTES // dtype.itemsize).bit_length() - 1
    positions = groups.take(within >> group_bits, mode="wrap")
    positions <<= group_bits
    within &= (1 << group_bits) - 1
    positions |= within
    return positions, differences


def _unequal_positions(first: Words, second: Words) -> Positions:
    # Unless over a tenth of a mask is true, NumPy mispredicts a branch for each item that is. The padding sees to it.
    padding = len(first) // 8
    mask = np.ones(len(first) + padding, bool)
    np.not_equal(first, second, out=mask[: len(first)])
    (positions,) = mask.nonzero()
    return positions[: len(positions) - padding]


def _gather(words: Words, positions: Positions) -> Words:
    # take() is the faster, most of all where it checks no bounds, but it would copy all of an unaligned array.
    return words.take(positions, mode="wrap") if words.flags.aligned else words[positions]


def _pack_gaps(positions: Positions) -> list[bytes]:
    """A gap is the number of words that are passed over before a position."""
    narrow = positions.astype(np.uint32)
    gaps = narrow.copy()
    gaps[1:] -= narrow[:-1]
    gaps[1:] -= 1
    return planes.pack_unsigned(gaps)


def _unpack_gaps(cursor: PatchCursor, count: int) -> Positions:
    gaps = np.empty(count, f"u{_GAP_WIDTH}")
    planes.unpack_unsigned(cursor, gaps)
    positions = gaps.astype(np.int64)
    positions[1:] += 1
    return positions.cumsum(out=positions)


def _pack_sparse(differences: Words) -> list[bytes]:
    count = len(differences)
    codes = differences + _NIBBLE_ZERO
    (large,) = (codes >= _NIBBLE_LARGE).nonzero()
    nibbles = np.zeros(count + count % 2, np.uint8)
    nibbles[:count] = codes
    nibbles[large] = _NIBBLE_LARGE
    pairs = nibbles.view("<u2")
    pairs |= pairs >> 4
    return [*planes.pack_unsigned(pairs.astype(np.uint8)), *planes.pack_signed(differences.take(large))]


def _unpack_sparse(cursor: PatchCursor, count: int, width: int) -> Words:
    packed = np.empty((count + 1) // 2, np.uint8)
    planes.unpack_unsigned(cursor, packed)
    pairs = packed.astype("<u2")
    pairs |= pairs << 4
    pairs &= 0x0F0F
    nibbles = pairs.view(np.uint8)[:count]
    (large,) = (nibbles == _NIBBLE_LARGE).nonzero()
    large_differences = np.empty(len(large), f"u{width}")
    planes.unpack_signed(cursor, large_differences)
    differences: Words = nibbles.astype(f"u{width}")
    differences -= _NIBBLE_ZERO
    differences[large] = large_differences
    return differences

"""The changes between two stretches of bytes that are aligned, read as little-endian words.

They are the width of a word, the number of words that are listed, the gaps between those, and their differences.
If every word is listed, there are no gaps. A difference is ``new - old`` as a wrapping integer, so it is exact for
any type, and small for a float that moved a little. It is zigzagged: 0, -1, 1, -2 become 0, 1, 2, 3.
"""

from struct import Struct

import numpy as np

from . import planes
from .cursor import PatchCursor, malformed
from .planes import Words
from .source import Bytes

WIDTHS = (1, 2, 4, 8)

_HEADER = Struct("<BI")
_GAP_WIDTH = 4


def pack_changes(old: Bytes, new: Bytes, width: int, dense: bool) -> bytes:
    """Both are a whole number of words long. ``dense`` lists every word, which is better if many differ."""
    old_words = _aligned_words(old, width)
    new_words = _aligned_words(new, width)
    gaps = b""
    if not dense:
        (positions,) = (old_words != new_words).nonzero()
        if len(positions) < len(new_words):
            gaps = planes.pack_words(_gaps_between(positions.astype(np.uint32)))
            old_words = old_words.take(positions)
            new_words = new_words.take(positions)
    differences = planes.pack_words(_zigzag(new_words - old_words))
    return b"".join((_HEADER.pack(width, len(new_words)), gaps, differences))


def apply_changes(cursor: PatchCursor, old: Bytes, out: Bytes) -> None:
    width, count = cursor.unpack(_HEADER)
    if width not in WIDTHS or len(out) % width or count * width > len(out):
        raise malformed(f"{count} words of {width} bytes in a run of {len(out)}")
    words = out.view(f"<u{width}")
    if count == len(words):
        differences = _unzigzag(planes.unpack_words(cursor, count, width))
        np.add(old.view(words.dtype), differences, out=words)
        return
    positions = planes.unpack_words(cursor, count, _GAP_WIDTH).astype(np.int64)
    positions[1:] += 1
    positions.cumsum(out=positions)
    if count and positions[-1] >= len(words):
        raise malformed("a change lies past the end of its run")
    differences = _unzigzag(planes.unpack_words(cursor, count, width))
    np.copyto(out, old)
    words[positions] += differences


def _aligned_words(data: Bytes, width: int) -> Words:
    words: Words = data.view(f"<u{width}")
    # NumPy is so much slower on unaligned words that a copy pays.
    return words if words.flags.aligned else data.copy().view(words.dtype)


def _gaps_between(positions: Words) -> Words:
    """How many words are passed over before each position."""
    gaps = positions.copy()
    gaps[1:] -= positions[:-1]
    gaps[1:] -= 1
    return gaps


def _zigzag(differences: Words) -> Words:
    """In place."""
    signs = differences.view(f"i{differences.itemsize}") >> (8 * differences.itemsize - 1)
    differences += differences
    differences ^= signs.view(differences.dtype)
    return differences


def _unzigzag(codes: Words) -> Words:
    """In place."""
    signs = codes & 1
    np.negative(signs, out=signs)
    codes >>= 1
    codes ^= signs
    return codes

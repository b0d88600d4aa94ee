"""Guesses from a sample how changed bytes are best read as words. No dtype is needed, so it works in any file.

A number that moves a little changes its low bytes more often than its high ones. So the counts of changes, by
offset modulo 8, repeat with the width of the numbers, and rise most sharply where one begins.
"""

import math
from typing import NamedTuple

import numpy as np

from .source import Bytes

_DENSE_SHARE = 0.3  # If more of the words differ, listing them all is faster than gaps, and about as small.


class WordLayout(NamedTuple):
    width: int
    phase: int
    """The bytes before the first whole word."""
    dense: bool


def guess_layout(old: Bytes, new: Bytes) -> WordLayout:
    """The samples are flat, and made of whole groups of 8 bytes, each from a multiple of 8 in its run."""
    differs = old != new
    counts = [int(np.count_nonzero(differs[offset::8])) for offset in range(8)]
    dense = max(counts) > _DENSE_SHARE * len(new) / 8
    # Gaps between single bytes take twice as long to find as those between pairs, and are no smaller.
    narrowest = 1 if dense else 2
    while len(counts) > narrowest:
        half = len(counts) // 2
        pairs = list(zip(counts[:half], counts[half:], strict=True))
        if any(_far_apart(first, second, max(counts)) for first, second in pairs):
            break
        counts = [first + second for first, second in pairs]
    width = len(counts)
    phase = max(range(width), key=lambda offset: counts[offset] - counts[offset - 1])
    return WordLayout(width, phase, dense)


def _far_apart(first: int, second: int, most: int) -> bool:
    chance = 2 * math.sqrt(first + second)
    return abs(first - second) > most / 4 + chance

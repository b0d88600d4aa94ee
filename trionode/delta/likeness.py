"""Tells whether a sample of the target is a version of some bytes of the base, or merely the same sort of data.

Unrelated weights share many of their exponents, and unrelated integers most of their zeros. So a sample is *alike*
only if it is clearly nearer to the base's bytes than to the bytes that follow it in the target.
"""

import numpy as np
from numpy.typing import NDArray

from .source import Bytes, spaced_rows

Distances = NDArray[np.int32]

SAMPLE_BYTES = 64  # This is a cache line, and a multiple of every common width of a number.

_NEARER = 0.8  # fp32 after a training step is at about 0.55 of the distance of its neighbours.
_NOISE = 4  # A distance that is allowed even among constant bytes.
_SPOT_CHECKS = 32


def distances(first: Bytes, second: Bytes) -> Distances:
    """For each row: a point for each byte that differs, and another if it does so by more than 2."""
    difference = first - second
    points = (difference != 0).view(np.uint8)
    difference += 2
    points += (difference > 4).view(np.uint8)
    # This adds the 8 bytes of each word into its highest. It is much faster than a sum along short rows.
    sums = np.einsum("ij->i", points.view(np.uint64))
    result: Distances = (sums * np.uint64(0x0101010101010101) >> 56).astype(np.int32)
    return result


def tolerances(from_following: Distances) -> Distances:
    """The greatest distance at which each sample is alike, given its distance from the bytes that follow it."""
    scaled = (from_following * _NEARER).astype(np.int32)
    return np.maximum(scaled, _NOISE, out=scaled)


def passes_spot_checks(old: Bytes, new: Bytes) -> bool:
    """Whether a few samples, from the start to the end, are all alike. There must be room for two in ``new``."""
    spacing = (len(new) - 2 * SAMPLE_BYTES) // (_SPOT_CHECKS - 1)
    samples = spaced_rows(new, _SPOT_CHECKS, spacing, SAMPLE_BYTES)
    following = spaced_rows(new[SAMPLE_BYTES:], _SPOT_CHECKS, spacing, SAMPLE_BYTES)
    from_old = distances(samples, spaced_rows(old, _SPOT_CHECKS, spacing, SAMPLE_BYTES))
    return bool((from_old <= tolerances(distances(samples, following))).all())

"""Test data, and the checks on it. Nothing here allocates much beyond what it returns."""

from functools import cache
from typing import Any

import numpy as np
import xxhash

from trionode.limits import KiB


def make_array(size: int) -> np.ndarray:
    """Bytes that neither repeat nor compress, made faster than a random generator could."""
    array = np.arange(size // 8, dtype=np.uint64)
    array *= np.uint64(0x9E3779B97F4A7C15)
    return array


@cache
def source_array(size: int) -> np.ndarray:
    """This process's one array of that size, so that making it stays out of timings and memory figures."""
    return make_array(size)


def stamp(array: np.ndarray) -> np.ndarray:
    """Change every page, so that the last round's bytes in recycled memory cannot pass for this round's."""
    array[::512] += np.uint64(1)
    return array


def small_array(number: int, size: int = KiB) -> np.ndarray:
    return np.full(size // 8, number, np.int64)


def digest(buffer: Any) -> int:
    return xxhash.xxh3_64_intdigest(buffer)


def verify(actual: Any, expected: Any) -> None:
    same = np.array_equal(actual, expected) if isinstance(expected, np.ndarray) else actual == expected
    if not same:
        raise AssertionError(f"wrong result: {actual!r:.200}, expected {expected!r:.200}")

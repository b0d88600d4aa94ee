"""What the codec is told of an object, and the ways in which it reads one."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..records import Kind

Bytes = NDArray[np.uint8]


class ByteSource(Protocol):
    """An object's bytes, in memory or in a file."""

    size: int

    def read(self, offset: int, length: int) -> memoryview:
        """Flat bytes from within the object, perhaps read-only and unaligned. They stay valid while referenced."""


class Recipe(NamedTuple):
    """The part of a descriptor that says how the object's bytes are laid out."""

    kind: Kind
    meta: bytes


class RememberingSource:
    """Keeps the bytes of a source's last read, so that a file is not read again for a part of them."""

    def __init__(self, source: ByteSource) -> None:
        self.size = source.size
        self._source = source
        self._offset = 0
        self._last = memoryview(b"")

    def read(self, offset: int, length: int) -> memoryview:
        start = offset - self._offset
        if 0 <= start <= len(self._last) - length:
            return self._last[start : start + length]
        self._last = self._source.read(offset, length)
        self._offset = offset
        return self._last


def read_array(source: ByteSource, offset: int, length: int) -> Bytes:
    return np.frombuffer(source.read(offset, length), np.uint8)


def read_rows(source: ByteSource, offsets: Iterable[int], length: int) -> Bytes:
    """A row of ``length`` bytes from each offset."""
    rows = bytearray()
    for offset in offsets:
        rows += source.read(offset, length)
    return np.frombuffer(rows, np.uint8).reshape(-1, length)


def spaced_rows(data: Bytes, count: int, spacing: int, length: int) -> Bytes:
    """A copy of ``count`` rows of ``length`` bytes, which start ``spacing`` bytes apart."""
    return np.ndarray((count, length), np.uint8, data, strides=(spacing, 1)).copy()

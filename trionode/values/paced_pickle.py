"""Files for pickle to write and read, which report each 64 KiB frame to ``pacing``."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any

from . import pacing
from .payload import copy_bytes, copy_into

_FRAME_BYTES = 1 << 17  # A frame ends soon after 64 KiB. A longer piece is one string, passed as it is.
_FRAME_BYTES_PER_ITEM = 8


def writer(pieces: list[bytes | bytearray]) -> Callable[[bytes | bytearray], None]:
    """A ``write`` method that keeps what it is given."""

    def write(piece: bytes | bytearray) -> None:
        pieces.append(piece)
        size = len(piece)
        bytes_per_item = _FRAME_BYTES_PER_ITEM if size < _FRAME_BYTES else pacing.BYTES_PER_ITEM
        pacing.spend(size // bytes_per_item)

    return write


def loads(stream: memoryview, *, buffers: Iterable[Any]) -> Any:
    if not pacing.is_sliced():
        return pickle.loads(stream, buffers=buffers)
    return pickle.load(_Reader(stream), buffers=buffers)


class _Reader:
    def __init__(self, stream: memoryview) -> None:
        self._rest = stream

    def _take(self, size: int) -> memoryview:
        if size > pacing.SLICE_ITEMS:  # The few bytes that announce a frame are not worth a pause.
            pacing.pause()
        part = self._rest[:size]
        self._rest = self._rest[size:]
        return part

    def read(self, size: int) -> bytes:
        return copy_bytes(self._take(size))

    def readinto(self, target: memoryview) -> int:
        part = self._take(len(target))
        copy_into(target[: len(part)], part)
        return len(part)

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("a pickle of protocol 5 has no lines")

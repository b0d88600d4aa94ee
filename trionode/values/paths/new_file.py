"""Writes one file, and no more of it than it must: not its pages of zeros, nor any of it if it is there already."""

import os

import numpy as np

from ... import limits
from ...errors import ConfigError
from . import durable
from .old_files import OldFile

# O_EXCL never follows a link.
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_WRITEBACK_BYTES = limits.MiB  # The disk starts on a write of this size while we make the next.
_COMPARED_BYTES = 256 * limits.KiB  # At a time, so that they are still in the processor's cache.
SPARSE_BYTES = 64 * limits.KiB  # A smaller file is not worth a search for zeros.
_PAGE_BYTES = 4 * limits.KiB


class NewFile:
    """Takes a file's contents in order. It owns ``old``, and needs ``close`` however it ends.

    While the contents match those of ``old``, nothing is written. If they do to the end, the path becomes a
    hard link to that file, which so keeps its inode and its time when the folder around it is replaced.
    """

    def __init__(self, path: bytes, mode: int, size: int, old: OldFile | None = None) -> None:
        self.left = size  # How many bytes it still lacks.
        self._path = path
        self._mode = mode
        self._size = size
        self._old = old
        self._descriptor: int | None = None  # It is created only when there is something to write.
        self._position = 0  # That of the descriptor.

    def write(self, data: memoryview) -> None:
        if self._old is None:
            self._append(data)
        elif not _continues_with(self._old, data):
            self._copy_what_matched(self._old)
            self._append(data)
        self.left -= len(data)

    def finish(self) -> bool:
        """Return whether the old file was kept."""
        if self._old is not None:
            if self._old.link_to(self._path):
                return True
            self._copy_what_matched(self._old)
        self._open()
        return False

    def close(self) -> None:
        self._close_old()
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)

    def _close_old(self) -> None:
        old = self._old
        self._old = None
        if old is not None:
            old.close()

    def _copy_what_matched(self, old: OldFile) -> None:
        matched = self._size - self.left
        old.rewind()
        for start in range(0, matched, _WRITEBACK_BYTES):
            self._append(memoryview(old.read(min(_WRITEBACK_BYTES, matched - start))))
        if matched and not (self._position == matched and old.is_unchanged()):
            raise ConfigError(
                f"{os.fsdecode(old.path)!r} changed while it was being replaced: "
                "stop what writes to it, and try again"
            )
        self._close_old()

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, _FLAGS, self._mode)  # The system takes the umask from it.
        return self._descriptor

    def _append(self, data: memoryview) -> None:
        descriptor = self._open()
        start = self._position
        self._position += len(data)
        if self._size < SPARSE_BYTES or not data:
            _write_all(descriptor, data)
            return
        written_end = 0
        for run_start, written_end in _runs_without_holes(data, start):
            os.lseek(descriptor, start + run_start, os.SEEK_SET)
            _write_all(descriptor, data[run_start:written_end])
        if written_end < len(data):
            os.ftruncate(descriptor, self._position)
        if len(data) >= _WRITEBACK_BYTES:
            durable.start_writeback(descriptor)


def write_small_file(path: bytes, mode: int, data: memoryview) -> None:
    """What ``NewFile`` does with under ``SPARSE_BYTES`` and no old file, in less time."""
    descriptor = os.open(path, _FLAGS, mode)
    try:
        _write_all(descriptor, data)
    finally:
        os.close(descriptor)


def _continues_with(old: OldFile, data: memoryview) -> bool:
    for start in range(0, len(data), _COMPARED_BYTES):
        part = data[start : start + _COMPARED_BYTES]
        if not old.read(len(part)).startswith(part):  # With a memoryview, == goes byte by byte.
            return False
    return True


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _runs_without_holes(data: memoryview, position: int) -> list[tuple[int, int]]:
    """The ranges of ``data`` that remain without its pages of zeros, if it lies at this position in a file."""
    array = np.frombuffer(data, np.uint8)
    bounds = np.arange(-(position % _PAGE_BYTES), len(data) + _PAGE_BYTES, _PAGE_BYTES).clip(0, len(data))
    starts = bounds[:-1]
    lasts = bounds[1:] - 1
    # Three bytes of each page spare most data the full search.
    if (array[starts] | array[lasts] | array[(starts + lasts) // 2]).all():
        return [(0, len(data))]
    has_data = np.maximum.reduceat(array, starts) > 0
    edges = bounds[np.diff(has_data, prepend=False, append=False)].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))

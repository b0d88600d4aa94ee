"""One file that is being stored, at the size that it had when it was first seen.

It may grow meanwhile, as a log does, and any other change is an error. A file that is larger at the end has
only grown if both ends of its first size are as they were, and all that was read from it is still there.
"""

import io
import os
import time

from xxhash import xxh3_64, xxh3_64_intdigest

from ... import limits
from ...errors import ConfigError

# Without O_NONBLOCK, opening a file that has just been swapped for a FIFO would wait for a writer.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

_END_BYTES = 512
_SMALL_BYTES = 8 * limits.KiB  # The ends of a file up to this size are all of it.
# A file that has not changed for this long is not expected to grow, which saves opening it twice.
_IDLE_SECONDS = 24 * 3600


class SourceFile:
    """Read once, in order, by one thread at a time. It is open from its first read until its last.

    With ``keep``, a small file that had to be read for its ends stays in memory, and is not opened again.
    """

    __slots__ = ("_descriptor", "_ends", "_hasher", "_inode", "_kept", "_modified_ns", "left", "path", "size")

    def __init__(self, path: str, status: os.stat_result, *, keep: bool = False) -> None:
        self.path = path
        self.size = status.st_size
        self.left = self.size  # How many bytes are still to read.
        self._modified_ns = status.st_mtime_ns
        self._inode = status.st_ino
        self._descriptor: int | None = None
        self._kept = b""
        self._ends: int | None = None  # A hash of its first and last bytes, if it is allowed to grow.
        self._hasher: xxh3_64 | None = None  # Of what has been read, if it is allowed to grow.
        if not self.size or time.time() - status.st_ctime < _IDLE_SECONDS:
            self._look_inside(keep)

    @property
    def kept_bytes(self) -> int:
        return len(self._kept)

    def _look_inside(self, keep: bool) -> None:
        descriptor = os.open(self.path, READ_FLAGS)
        try:
            ends = self._read_ends(descriptor, extra=1)
            if self.size <= _SMALL_BYTES and len(ends) != self.size:
                if len(ends) < self.size or os.fstat(descriptor).st_size == self.size:
                    raise self._changed()  # Files in /proc and /sys all claim a size that they do not have.
                ends = ends[: self.size]
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            os.close(descriptor)
        self._ends = xxh3_64_intdigest(ends)
        if keep and self.size <= _SMALL_BYTES:
            self._kept = ends

    def _read_ends(self, descriptor: int, extra: int = 0) -> bytes:
        """The descriptor must be at the start. From a small file, this asks for ``extra`` bytes too many."""
        if self.size <= _SMALL_BYTES:
            return os.read(descriptor, self.size + extra)
        first = os.read(descriptor, _END_BYTES)
        os.lseek(descriptor, self.size - _END_BYTES, os.SEEK_SET)
        return first + os.read(descriptor, _END_BYTES)

    def read_some(self, target: memoryview) -> int:
        """Read into the start of ``target``, and return how many bytes that was."""
        kept = self._kept
        self._kept = b""
        if 0 < len(kept) <= len(target) and self._is_as_first_seen(os.stat(self.path)):
            target[: self.size] = kept
            self.left = 0
            return self.size
        if self._descriptor is None:
            self._descriptor = os.open(self.path, READ_FLAGS)
            self._hasher = None if self._ends is None else xxh3_64()
        # Asking for one byte too many finds the end of the file without another system call.
        buffers = [target] if len(target) < self.left else [target[: self.left], memoryview(bytearray(1))]
        count = _read_buffers(self._descriptor, buffers)
        if not count:
            raise self._changed()
        has_more = count > self.left
        count = min(count, self.left)
        if self._hasher is not None:
            self._hasher.update(target[:count])
        self.left -= count
        if not self.left:
            self._check(self._descriptor, has_more)
            self.close()
        return count

    def _check(self, descriptor: int, has_more: bool) -> None:
        status = os.fstat(descriptor)
        if self._is_as_first_seen(status) and not has_more:
            return
        is_larger = status.st_ino == self._inode and status.st_size > self.size
        if not (is_larger and self._has_only_grown(descriptor)):
            raise self._changed()

    def _is_as_first_seen(self, status: os.stat_result) -> bool:
        return (
            status.st_ino == self._inode
            and status.st_size == self.size
            and status.st_mtime_ns == self._modified_ns
        )

    def _has_only_grown(self, descriptor: int) -> bool:
        os.lseek(descriptor, 0, os.SEEK_SET)
        if self._hasher is None or xxh3_64_intdigest(self._read_ends(descriptor)) != self._ends:
            return False
        os.lseek(descriptor, 0, os.SEEK_SET)
        again = xxh3_64()
        for start in range(0, self.size, limits.BLOCK_BYTES):
            again.update(os.read(descriptor, min(limits.BLOCK_BYTES, self.size - start)))
        return again.digest() == self._hasher.digest()

    def close(self) -> None:
        descriptor = self._descriptor
        self._descriptor = None
        self._hasher = None
        if descriptor is not None:
            os.close(descriptor)

    def _changed(self) -> ConfigError:
        return ConfigError(
            f"{self.path!r} changed while it was being read, or is not of the size that it reports: "
            "wait until it is complete, store a copy, or leave it out of a folder with exclude= (--exclude)"
        )


def _read_buffers(descriptor: int, buffers: list[memoryview]) -> int:
    if hasattr(os, "readv"):
        return os.readv(descriptor, buffers)
    data = io.BytesIO(os.read(descriptor, sum(map(len, buffers))))
    return sum(map(data.readinto, buffers))

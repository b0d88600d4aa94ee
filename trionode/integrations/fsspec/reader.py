"""A file that is open for reading."""

import errno
from collections.abc import Iterator
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from .copying import copy_into, to_bytes
from .os_errors import os_error
from .source import FileSource

_BLOCK_BYTES = 1024 * 1024  # What moves between nodes for a read of any byte in it.
_LEAST_BYTES = 64 * 1024  # A shorter read would take as long.
_MOST_AHEAD_BYTES = 16 * _BLOCK_BYTES


class ReadableFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads through a *window*: the bytes that the last request brought.

    After a seek, the window goes into no block that the read does not touch, so one column of a table moves
    little. While reads follow on from each other, it reaches further ahead, to hide the link's round trip.
    """

    loc: int

    def __init__(self, fs: AbstractFileSystem, source: FileSource) -> None:
        place = source.place
        super().__init__(fs, place.path, "rb", _BLOCK_BYTES, cache_type="none", size=place.size)
        self.details = place.details()
        self._source: FileSource | None = source
        self._window = 0, memoryview(b"")  # Its offset and its bytes, which change together.
        self._run_start = 0  # Where the reads that have followed on from each other began.

    def _view(self, start: int, end: int) -> memoryview:
        """The range, or the start of it if that is in the window. Empty at the end of the file."""
        if self._source is None:
            raise ValueError("I/O operation on closed file.")
        if start >= min(end, self.size):
            return memoryview(b"")
        offset, window = self._window
        if not offset <= start < offset + len(window):
            if start != offset + len(window):
                self._run_start = start
            offset = start
            window = memoryview(self._source.read(start, self._window_end(start, end)))
            self._window = offset, window
        return window[start - offset : end - offset]

    def _window_end(self, start: int, end: int) -> int:
        # At most a quarter more than a run of reads has used is then fetched in vain.
        ahead = min((start - self._run_start) // 4, _MOST_AHEAD_BYTES)
        end = max(end, start + ahead)
        block_end = end + -end % _BLOCK_BYTES
        if ahead >= _LEAST_BYTES:
            return block_end
        return min(block_end, max(end, start + _LEAST_BYTES))

    def _pieces(self, start: int, end: int) -> Iterator[bytes | memoryview]:
        """The range, cut short at the end of the file."""
        end = min(end, self.size)
        if self._source is not None and end - start > _MOST_AHEAD_BYTES:
            yield self._source.read(start, end)  # As the window, it would stay in memory beside its copy.
            return
        while piece := self._view(start, end):
            yield piece
            start += len(piece)

    def _fetch_range(self, start: int, end: int) -> bytes:
        """fsspec's ``read`` calls this."""
        pieces = list(self._pieces(start, end))
        return to_bytes(pieces[0]) if len(pieces) == 1 else b"".join(pieces)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        done = 0
        for piece in self._pieces(self.loc, self.loc + len(target)):
            copy_into(target[done : done + len(piece)], piece)
            done += len(piece)
        self.loc += done
        return done

    def readline(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else self.loc + size
        pieces = []
        step = 256
        while data := self._view(self.loc, min(end, self.loc + step)):
            line, newline, _ = bytes(data).partition(b"\n")
            pieces += [line, newline]
            self.loc += len(line) + len(newline)
            if newline:
                break
            step = min(2 * step, _LEAST_BYTES)
        return b"".join(pieces)

    def close(self) -> None:
        super().close()
        self._source = None
        self._window = 0, memoryview(b"")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.fs, self.path, self.details["id"], self.loc)


def _reopen(fs: AbstractFileSystem, path: str, id: str, position: int) -> ReadableFile:
    """A ref cannot be pickled, so the name must still lead to the same version."""
    file: ReadableFile = fs.open(path, "rb")
    if file.details["id"] != id:
        file.close()
        raise os_error(errno.ESTALE, "The file was replaced after it was pickled: open it again", path)
    file.seek(position)
    return file

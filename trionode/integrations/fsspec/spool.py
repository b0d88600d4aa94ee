"""An object's size is promised before its bytes are stored, so a file that is being written waits on disk."""

import io
import os
import tempfile
from collections.abc import Callable
from typing import Any

from .source import FileSource

_BUFFER_BYTES = 256 * 1024
_PIECE_BYTES = 16 * 1024 * 1024


class SpoolFile(io.RawIOBase):
    """A temporary file that has no name, so a process that is killed leaves nothing.

    Only ``release`` ends it, since some compressors close what they write to. It buffers for itself, because
    Python's buffer would be written a second time by a forked child that exits.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # The object keeps the mode, and this is a new file's usual one.
        os.fchmod(self._file.fileno(), 0o644)
        self._buffer = bytearray()
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written + len(self._buffer)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if self._file.closed:  # A compressor that is thrown away still writes its end.
            return view.nbytes
        if view.nbytes >= _BUFFER_BYTES:
            self._write_buffer()
            self._write_through(view.cast("B") if view.c_contiguous else memoryview(view.tobytes()))
        else:
            self._buffer += view.tobytes()
            if len(self._buffer) >= _BUFFER_BYTES:
                self._write_buffer()
        return view.nbytes

    def write_source(self, source: FileSource) -> None:
        self._write_pieces(source.place.size, source.read)

    def write_spool(self, other: "SpoolFile") -> None:
        other._write_buffer()
        self._write_pieces(
            other.tell(), lambda start, end: os.pread(other._file.fileno(), end - start, start)
        )

    def _write_pieces(self, size: int, read: Callable[[int, int], bytes | memoryview]) -> None:
        for start in range(0, size, _PIECE_BYTES):
            self.write(read(start, min(size, start + _PIECE_BYTES)))

    def _write_buffer(self) -> None:
        self._write_through(memoryview(self._buffer))
        self._buffer = bytearray()

    def _write_through(self, data: memoryview) -> None:
        while data:
            try:
                count = os.pwrite(self._file.fileno(), data, self._written)
            except OSError as error:
                reason = (
                    f"{error.strerror}: a file waits here until it is closed, so point $TMPDIR at more room"
                )
                raise OSError(error.errno, reason, tempfile.gettempdir()) from None
            self._written += count
            data = data[count:]

    def finish(self) -> str:
        """A path by which this process can read all that was written."""
        self._write_buffer()
        return f"/dev/fd/{self._file.fileno()}"

    def close(self) -> None:
        pass

    def release(self) -> None:
        self._file.close()

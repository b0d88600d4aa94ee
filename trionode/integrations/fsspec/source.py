"""The bytes of one version of one file."""

import errno
from contextlib import suppress

from ... import StoreFullError, blocking
from .os_errors import as_os_errors, os_error
from .tree import Place

_NEARLY_ALL = 7 / 8  # One read of this much of an object fetches all of it.
# ``get`` maps what the host has in memory, where ``read`` copies it. That takes more calls, which this repays.
_VIEW_BYTES = 2 * 1024 * 1024
_VALUES = {"array": "an array", "plain": "plain data", "pickle": "a pickled value"}


class FileSource:
    """Holds a ref, so it reads the same object whatever becomes of the name."""

    def __init__(self, client: blocking.Client, place: Place) -> None:
        if place.is_directory:
            raise os_error(errno.EISDIR, "Is a directory", place.path)
        assert place.object is not None and place.ref is not None
        kind = place.object.kind
        if place.is_named and kind not in ("bytes", "file"):
            what = _VALUES.get(kind, f"of kind {kind!r}")
            reason = (
                f"This object is {what}, not a file: read it with a session's get({place.path!r}), "
                "or write it as a file, as np.save and torch.save do"
            )
            raise os_error(errno.EINVAL, reason, place.path)
        self.place = place
        self._client = client
        self._ref = place.ref
        self._object_size = place.object.size

    def read(self, start: int, end: int) -> bytes | memoryview:
        """Cut short at the end of the file."""
        end = min(end, self.place.size)
        if start >= end:
            return b""
        with as_os_errors(self.place.path):
            if end - start >= _NEARLY_ALL * self._object_size:
                with suppress(StoreFullError):  # A range needs no room at the node.
                    return self._read_whole(start, end)
            return self._read_range(start, end)

    def _read_whole(self, start: int, end: int) -> bytes | memoryview:
        """A whole object comes several times as fast as a range does, or as a patch, and stays cached."""
        value = self._client.get(self._ref)
        data: bytes | memoryview = value[self.place.key] if self.place.is_in_folder else value
        return data if end - start == len(data) else memoryview(data)[start:end]

    def _read_range(self, start: int, end: int) -> bytes | memoryview:
        """Only the blocks that it touches move."""
        data: bytes | memoryview
        if self.place.is_in_folder:
            data = self._client.get(self._ref, keys=[self.place.key], rows=slice(start, end))[self.place.key]
        elif end - start >= _VIEW_BYTES:
            data = self._client.get(self._ref, rows=slice(start, end))
        else:
            data = self._client.read(self._ref, start, end - start)
        return data

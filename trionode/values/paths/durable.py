"""The system calls that make files, and a change of name, outlast a power cut."""

import ctypes
import errno
import os
import sys
from pathlib import Path

from ... import linux
from .threads import for_each_in_threads

# With more entries than this, one sync of the whole file system is quicker than one for each. With fewer
# it is not worth the wait for whatever other programs have written.
_MANY_ENTRIES = 256
_SYNC_THREADS = 16  # Syncs that wait together share one commit of the file system's journal.

_UNSUPPORTED = errno.EINVAL, errno.ENOSYS, errno.ENOTSUP
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_SYNC_FILE_RANGE_WRITE = 2


class TreeSync:
    """Syncs a new file, or a new folder with all that is in it. Tell it of each entry, the root included."""

    def __init__(self, root: Path) -> None:
        self.files: list[bytes] = []
        self.directories: list[bytes] = []
        self._root = root
        self._file_system: int | None = None  # A descriptor for syncfs, if there are many entries.

    def prepare(self) -> None:
        """Call this once the entries are known, and before any is written."""
        if linux.LINUX and len(self.files) + len(self.directories) > _MANY_ENTRIES:
            # syncfs reports only the writes that failed after its descriptor was opened.
            self._file_system = os.open(self._root, os.O_RDONLY)

    def sync(self) -> None:
        if self._file_system is not None:
            _sync_file_system(self._file_system)
        else:
            for_each_in_threads(_sync_file, self.files, _SYNC_THREADS)
            for_each_in_threads(sync_directory, self.directories, _SYNC_THREADS)

    def sync_at(self, twin: Path) -> None:
        """Sync a tree that has the same entries in place of this one, and its name too."""
        start = len(bytes(self._root))
        self.files = [bytes(twin) + path[start:] for path in self.files]
        self.directories = [bytes(twin) + path[start:] for path in self.directories]
        self.sync()
        sync_directory(twin.parent)

    def close(self) -> None:
        if self._file_system is not None:
            os.close(self._file_system)
            self._file_system = None


def _sync_file_system(descriptor: int) -> None:
    linux.checked(linux.libc.syncfs(descriptor))


def _sync_file(path: bytes) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY if sys.platform == "win32" else os.O_RDONLY)
    except PermissionError:  # Its mode shuts out even its owner.
        if sys.platform != "win32":
            os.sync()
        return
    _sync(descriptor)


def sync_directory(path: bytes | Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # This is Windows, or a folder that we may write to but not list.
        return
    _sync(descriptor)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def start_writeback(descriptor: int) -> None:
    """Send a file's new pages to the disk without waiting for them, so that its sync has little to do."""
    if linux.LINUX:
        whole_file = ctypes.c_int64(0)  # As both offset and length.
        linux.libc.sync_file_range(descriptor, whole_file, whole_file, _SYNC_FILE_RANGE_WRITE)


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False if the system, or this file system, cannot."""
    if not (linux.LINUX and hasattr(linux.libc, "renameat2")):
        return False
    try:
        linux.checked(
            linux.libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
        )
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return False
        raise
    return True

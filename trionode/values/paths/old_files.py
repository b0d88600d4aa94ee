"""Finds the files at a destination that may be right already. It never looks through a link."""

import os
import stat
from pathlib import Path

from .source_file import READ_FLAGS
from .staging import is_directory


class OldFile:
    """An open file that has the size, mode and owner that the new one would. Only its bytes are in question."""

    def __init__(self, path: bytes, status: os.stat_result) -> None:
        self.path = path
        self._status = status
        self._descriptor = os.open(path, READ_FLAGS | getattr(os, "O_NOFOLLOW", 0))

    def read(self, count: int) -> bytes:
        return os.read(self._descriptor, count)

    def rewind(self) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)

    def is_unchanged(self) -> bool:
        """Whether what was read from it is still true."""
        return self._is_as_first_seen(os.fstat(self._descriptor))

    def _is_as_first_seen(self, status: os.stat_result) -> bool:
        first = self._status
        return (
            os.path.samestat(status, first)
            and status.st_size == first.st_size
            and status.st_mtime_ns == first.st_mtime_ns
        )

    def link_to(self, path: bytes) -> bool:
        """Give it a second name. False if there are no hard links here, or it has lost its first name."""
        try:
            os.link(self.path, path, follow_symlinks=False)
        except (OSError, NotImplementedError):
            return False
        if self._is_as_first_seen(os.lstat(path)):
            return True
        os.unlink(path)
        return False

    def close(self) -> None:
        os.close(self._descriptor)


class OldFiles:
    """What is at ``root``, by relative path: ``b""`` is the root itself. ``find`` is safe from several threads."""

    def __init__(self, root: Path, unused_path: Path) -> None:
        self._root = bytes(root)
        self._directories = {b""} if is_directory(root) else set()  # Those that are reached without a link.
        self._found: dict[tuple[int, int], bytes] = {}  # By device and inode.
        self._new_file = _status_of_new_file(unused_path)

    def expect_directory(self, path: bytes) -> None:
        """Call this for each directory, before anything in it is asked for."""
        if path.rpartition(b"/")[0] in self._directories and is_directory(self._root + b"/" + path):
            self._directories.add(path)

    def find(self, path: bytes, mode: int, size: int) -> OldFile | None:
        if path and path.rpartition(b"/")[0] not in self._directories:
            return None
        full_path = self._root + b"/" + path if path else self._root
        try:
            status = os.lstat(full_path)
            if (
                status.st_mode != stat.S_IFREG | (mode & self._new_file.st_mode)
                or status.st_size != size
                or status.st_uid != self._new_file.st_uid
            ):
                return None
            # Two names for one old file must not make one file of two new ones.
            if self._found.setdefault((status.st_dev, status.st_ino), path) != path:
                return None
            return OldFile(full_path, status)
        except OSError:
            return None


def _status_of_new_file(path: Path) -> os.stat_result:
    """Shows the owner of a new file, and the most that its mode can be. ``os.umask`` is not safe with threads."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)
        os.unlink(path)

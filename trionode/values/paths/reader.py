"""A file or a folder as a payload, read as it is asked for.

The size is promised before the bytes are read, so each file is checked at its end against how it was first
seen.
"""

import errno
import io
import os
import stat
from collections import deque
from typing import NamedTuple

from ... import limits
from ...errors import ConfigError, LimitError
from ...records import Kind
from ..payload import Payload, check_range
from . import listing

# Without O_NONBLOCK, opening a file that has just been swapped for a FIFO would wait for a writer.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class _File(NamedTuple):
    path: str
    size: int
    modified_ns: int
    inode: int


def open_path(path: str | os.PathLike[str]) -> Payload:
    """List ``path``, which may itself be a link to a directory. Blocks."""
    root = os.fspath(path)
    if root and not os.path.isabs(root):  # The working directory may change before the last read.
        root = os.path.join(os.getcwd(), root)
    status = _stat(root)
    if stat.S_ISDIR(status.st_mode):
        entries, files = _scan(root)
        meta, head = listing.pack(entries, status.st_mode & listing.DIRECTORY_BITS)
        return _PathReader("folder", meta, head, files)
    file = _regular_file(root, status)
    os.close(os.open(root, _FLAGS))  # This refuses an unreadable file before any room is made for it.
    return _PathReader("file", listing.file_meta(status.st_mode & listing.FILE_BITS), b"", [file])


def _stat(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise ConfigError(f"{path!r} is a loop of links: remove it, or point it at a file") from None
        if error.errno == errno.ENOENT and os.path.islink(path):
            raise FileNotFoundError(errno.ENOENT, "The link's target does not exist", path) from None
        raise


def _regular_file(path: str, status: os.stat_result) -> _File:
    if stat.S_ISDIR(status.st_mode):
        raise ConfigError(f"{path!r} is a link to a directory: only links to files are followed")
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"{path!r} is a device, a pipe or a socket: only files and folders can be stored")
    file = _File(path, status.st_size, status.st_mtime_ns, status.st_ino)
    if not file.size:  # No read will ever reach it, and files in /proc all claim to be empty.
        descriptor = os.open(path, _FLAGS)
        try:
            if os.read(descriptor, 1):
                raise _changed(file)
        finally:
            os.close(descriptor)
    return file


def _changed(file: _File) -> ConfigError:
    return ConfigError(
        f"{file.path!r} changed while it was being read, or is not of the size that it reports: "
        "wait until it is complete, or store a copy"
    )


def _scan(root: str) -> tuple[list[listing.FolderEntry], list[_File]]:
    entries: list[listing.FolderEntry] = []
    files = []
    directories = deque([(root, b"")])
    while directories:
        directory, prefix = directories.popleft()
        children: list[tuple[bytes, str, bool]] = []
        with os.scandir(directory) as found:
            for child in found:
                if len(entries) + len(children) >= limits.FOLDER_ENTRIES:
                    raise LimitError(
                        f"{root!r} has over {limits.FOLDER_ENTRIES:,} entries: store its parts separately"
                    )
                children.append((os.fsencode(child.name), child.path, child.is_dir(follow_symlinks=False)))
        for name, path, is_directory in sorted(
            children
        ):  # In this order, equal folders have equal checksums.
            if is_directory:
                mode = os.stat(path).st_mode & listing.DIRECTORY_BITS
                entries.append(listing.FolderEntry(prefix + name, listing.DIRECTORY, mode))
                directories.append((path, prefix + name + b"/"))
            else:
                status = _stat(path)
                files.append(_regular_file(path, status))
                mode = status.st_mode & listing.FILE_BITS
                entries.append(listing.FolderEntry(prefix + name, listing.FILE, mode, status.st_size))
    return entries, files


class _PathReader:
    """A ``Payload`` of ``head`` and then the files. One thread reads it at a time, with one file open."""

    def __init__(self, kind: Kind, meta: bytes, head: bytes, files: list[_File]) -> None:
        self.kind = kind
        self.meta = meta
        self.size = len(head) + sum(file.size for file in files)
        self.random_access = False
        self._head = io.BytesIO(head)
        self._files = deque(file for file in files if file.size)
        self._offset = 0  # Where the next read must start. It is -1 once closed, so that none can.
        self._descriptor: int | None = None  # The first of ``_files``, once it is open.
        self._left = 0  # How many of its bytes are still to read.
        self._beyond = memoryview(bytearray(1))  # A byte lands here only if the file has grown.

    def read_into(self, offset: int, target: memoryview) -> None:
        check_range(offset, len(target), self.size)
        if offset != self._offset:
            raise ValueError("a path must be read in order, and not after an error or close()")
        try:
            filled = self._head.readinto(target)
            while filled < len(target):
                filled += self._read_some(self._files[0], target[filled:])
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.filename is None:
                error.filename = self._files[0].path
            raise
        self._offset += filled

    def close(self) -> None:
        self._offset = -1
        self._close_file()

    def _close_file(self) -> None:
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)

    def _read_some(self, file: _File, target: memoryview) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(file.path, _FLAGS)
            self._left = file.size
        # Asking for one byte too many finds the end of the file without another system call.
        buffers = [target] if len(target) < self._left else [target[: self._left], self._beyond]
        count = _read_buffers(self._descriptor, buffers)
        if not 0 < count <= self._left:
            raise _changed(file)
        self._left -= count
        if not self._left:
            status = os.fstat(self._descriptor)
            if (status.st_size, status.st_mtime_ns, status.st_ino) != (
                file.size,
                file.modified_ns,
                file.inode,
            ):
                raise _changed(file)
            self._close_file()
            self._files.popleft()
        return count


def _read_buffers(descriptor: int, buffers: list[memoryview]) -> int:
    if hasattr(os, "readv"):
        return os.readv(descriptor, buffers)
    data = io.BytesIO(os.read(descriptor, sum(map(len, buffers))))
    return sum(map(data.readinto, buffers))

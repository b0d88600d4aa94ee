"""A file or a folder as a payload, read as it is asked for."""

import errno
import io
import os
import stat
from collections import deque
from collections.abc import Iterable

from ...errors import ConfigError
from ...records import Kind
from ..payload import Payload, check_range
from . import listing
from .exclusions import Exclusions
from .scan import FolderScan, Links
from .source_file import READ_FLAGS, SourceFile


def open_path(path: str | os.PathLike[str], exclude: Iterable[str] = (), links: Links = "follow") -> Payload:
    """List ``path``. If that is itself a link, it is followed, whatever ``links`` says. Blocks."""
    if links not in ("follow", "keep"):
        raise ConfigError(f"links must be 'follow' or 'keep', not {links!r}")
    root = os.fspath(path)
    if root and not os.path.isabs(root):  # The working directory may change before the last read.
        root = os.path.join(os.getcwd(), root)
    exclusions = Exclusions(exclude, root)
    status = _stat(root)
    if stat.S_ISDIR(status.st_mode):
        scan = FolderScan(root, exclusions, links)
        meta, head = listing.pack(scan.entries, status.st_mode & listing.DIRECTORY_BITS)
        return _PathReader("folder", meta, head, scan.files)
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"{root!r} is a device, a pipe or a socket: only files and folders can be stored")
    os.close(os.open(root, READ_FLAGS))  # This refuses an unreadable file before any room is made for it.
    meta = listing.file_meta(status.st_mode & listing.FILE_BITS)
    return _PathReader("file", meta, b"", [SourceFile(root, status)])


def _stat(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise ConfigError(f"{path!r} is a loop of links: remove it, or point it at a file") from None
        if error.errno == errno.ENOENT and os.path.islink(path):
            raise FileNotFoundError(errno.ENOENT, "The link's target does not exist", path) from None
        raise


class _PathReader:
    """A ``Payload`` of ``head`` and then the files. One thread reads it at a time, with one file open."""

    def __init__(self, kind: Kind, meta: bytes, head: bytes, files: list[SourceFile]) -> None:
        self.kind = kind
        self.meta = meta
        self.size = len(head) + sum(file.size for file in files)
        self.random_access = False
        self._head = io.BytesIO(head)
        self._files = deque(file for file in files if file.size)  # Those that have bytes left to read.
        self._offset = 0  # Where the next read must start. It is -1 once closed, so that none can.

    def read_into(self, offset: int, target: memoryview) -> None:
        check_range(offset, len(target), self.size)
        if offset != self._offset:
            raise ValueError("a path must be read in order, and not after an error or close()")
        try:
            filled = self._head.readinto(target)
            while filled < len(target):
                file = self._files[0]
                filled += file.read_some(target[filled:])
                if not file.left:
                    self._files.popleft()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.filename is None:
                error.filename = self._files[0].path
            raise
        self._offset += filled

    def close(self) -> None:
        self._offset = -1
        if self._files:
            self._files[0].close()

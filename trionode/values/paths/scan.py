"""Lists a folder that is to be stored."""

import errno
import os
import stat
from collections import deque
from typing import Literal

from ... import limits
from ...errors import ConfigError, LimitError
from . import listing, staging
from .exclusions import Exclusions
from .listing import FolderEntry
from .source_file import SourceFile

Links = Literal["follow", "keep"]

_MOST_KEPT_BYTES = 64 * limits.MiB  # Of small files that wait in memory for their turn.
_LEADS_NOWHERE = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG


class FolderScan:
    """Making one lists the folder, and blocks. The order is fixed, so equal folders have equal checksums."""

    def __init__(self, root: str, exclusions: Exclusions, links: Links) -> None:
        self.entries: list[FolderEntry] = []
        self.files: list[SourceFile] = []  # In the order of their contents.
        self._root = root
        self._exclusions = exclusions
        self._links = links
        self._kept_bytes = 0
        self._first_names: dict[tuple[int, int], bytes] = {}  # By device and inode.
        self._followed: set[bytes] = set()  # The paths of links that were followed.
        directories = deque([(root, b"")])
        while directories:
            for path, child in self._children(*directories.popleft()):
                if child.is_symlink():
                    self._add_link(path, child.path)
                elif child.is_dir():
                    mode = os.stat(child.path).st_mode & listing.DIRECTORY_BITS
                    self.entries.append(FolderEntry(path, listing.DIRECTORY, mode))
                    directories.append((child.path, path + b"/"))
                else:
                    self._add_file(path, child.path, os.stat(child.path))

    def _children(self, directory: str, prefix: bytes) -> list[tuple[bytes, os.DirEntry[str]]]:
        children: list[tuple[bytes, os.DirEntry[str]]] = []
        with os.scandir(directory) as found:
            for child in found:
                if staging.is_hidden_name(child.name):
                    continue  # It is half of something that ``get_path`` is writing, or was.
                path = prefix + os.fsencode(child.name)
                if self._exclusions.match(path, child.is_dir(follow_symlinks=False)):
                    continue
                if len(self.entries) + len(children) >= limits.FOLDER_ENTRIES:
                    raise LimitError(
                        f"{self._root!r} has over {limits.FOLDER_ENTRIES:,} entries: "
                        "store its parts separately, or leave some out with exclude= (--exclude)"
                    )
                children.append((path, child))
        return sorted(children, key=lambda child: child[0])

    def _add_link(self, path: bytes, source: str) -> None:
        status = _status_of_target(source) if self._links == "follow" else None
        if status is not None and stat.S_ISREG(status.st_mode):
            self._followed.add(path)
            self._add_file(path, source, status)
        else:
            self.entries.append(FolderEntry(path, listing.LINK, target=os.fsencode(os.readlink(source))))

    def _add_file(self, path: bytes, source: str, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(
                f"{source!r} is a device, a pipe or a socket, which cannot be stored: "
                "leave it out with exclude= (--exclude)"
            )
        first = self._first_names.setdefault((status.st_dev, status.st_ino), path)
        if first != path and self._is_explained(first, path, status):
            self.entries.append(FolderEntry(path, listing.FILE, target=first))
        else:
            self.entries.append(
                FolderEntry(path, listing.FILE, status.st_mode & listing.FILE_BITS, status.st_size)
            )
            file = SourceFile(source, status, keep=self._kept_bytes < _MOST_KEPT_BYTES)
            self._kept_bytes += file.kept_bytes
            self.files.append(file)

    def _is_explained(self, first: bytes, path: bytes, status: os.stat_result) -> bool:
        """Some file systems make their inode numbers up, so an equal one counts only where there is a link."""
        is_linked = status.st_nlink > 1 or first in self._followed or path in self._followed
        return is_linked and status.st_ino != 0


def _status_of_target(link: str) -> os.stat_result | None:
    try:
        return os.stat(link)
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return None
        raise

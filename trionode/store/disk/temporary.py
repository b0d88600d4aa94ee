"""Temporary folders that a node locks while it lives, so that the next node can remove those of one that was killed."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

from .folder_lock import FolderLock


class FolderKind(NamedTuple):
    prefix: str  # Of the folder's name.
    contents: str  # The folder inside it, which its node makes once it has the locks.


SPILL = FolderKind("trionode-spill-", "objects")
CODE = FolderKind("trionode-code-", "files")


def make_locked(parent: Path, kind: FolderKind) -> FolderLock:
    """A new folder that only this user can enter. Its directory is locked, but not yet its lock file."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FolderLock(Path(tempfile.mkdtemp(prefix=f"{kind.prefix}{os.getpid()}-", dir=parent)))
    lock.lock_directory(wait=True)  # A cleaner holds it for a moment while it looks inside.
    return lock


def remove_locked(lock: FolderLock) -> None:
    if not lock.directory_is_gone():
        _remove_tree(lock.path)
    lock.release()


def remove_leftovers(parent: Path, kind: FolderKind) -> None:
    """Remove the folders of this user's nodes that were killed."""
    for path in parent.glob(kind.prefix + "*"):
        lock = FolderLock(path)
        with contextlib.suppress(OSError):
            if _lock_if_abandoned(lock, kind):
                _remove_tree(path)
        lock.release()


def _lock_if_abandoned(lock: FolderLock, kind: FolderKind) -> bool:
    path = lock.path
    if path.is_symlink() or (hasattr(os, "getuid") and path.lstat().st_uid != os.getuid()):
        return False
    # A folder without its contents may be about to be locked.
    if not (path / kind.contents).is_dir() or not lock.lock_directory():
        return False
    # A process id in the name marks the folder of a node that locks the directory, and not only a file in it.
    if lock.has_directory and re.match(kind.prefix + r"\d+-", path.name):
        return True
    # Only the lock file can tell. If a cleaner took that, the node may well be alive.
    return not lock.file_is_gone() and lock.lock_file()


def _remove_tree(path: Path) -> None:
    # A task may have made a folder read-only, and nothing in such a folder can be removed.
    for parent, names, _ in os.walk(path):
        for name in names:
            folder = os.path.join(parent, name)
            if not os.path.islink(folder):
                with contextlib.suppress(OSError):
                    os.chmod(folder, stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)

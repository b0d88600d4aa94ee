"""Tells whether a new tree would change nothing."""

import os
import stat
from pathlib import Path

from . import listing


def is_same_tree(new: Path, old: Path) -> bool:
    """Whether both have the same directories and links, and the very same files. No link is followed."""
    pairs = [(str(new), str(old))]
    try:
        while pairs:
            new_path, old_path = pairs.pop()
            status = os.lstat(new_path)
            if not _is_same_entry(status, new_path, old_path):
                return False
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(new_path)
                if set(names) != set(os.listdir(old_path)):
                    return False
                pairs += [(f"{new_path}/{name}", f"{old_path}/{name}") for name in names]
    except OSError:
        return False
    return True


def _is_same_entry(new: os.stat_result, new_path: str, old_path: str) -> bool:
    old = os.lstat(old_path)
    if stat.S_IFMT(new.st_mode) != stat.S_IFMT(old.st_mode) or new.st_uid != old.st_uid:
        return False
    if stat.S_ISDIR(new.st_mode):
        return new.st_mode & listing.DIRECTORY_BITS == old.st_mode & listing.DIRECTORY_BITS
    if stat.S_ISLNK(new.st_mode):
        return os.readlink(new_path) == os.readlink(old_path)
    return os.path.samestat(new, old)

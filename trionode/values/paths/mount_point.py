"""Replaces the contents of a mount point, which cannot itself be renamed.

That takes a rename for each entry at its top. All the old ones leave before any new one comes, so that for a
moment some are missing, but two versions are never there together.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ... import linux
from . import durable, staging
from .same_tree import is_same_tree

_FILE_SYSTEMS_OWN = "lost+found"


def is_mount_point(path: Path) -> bool:
    """A link to one is not."""
    if linux.LINUX:  # Unlike ``ismount``, this also finds a bind mount from the same file system.
        with suppress(OSError):
            return _mount_id(path, os.O_NOFOLLOW) != _mount_id(path.parent, 0)
    return os.path.ismount(path)


def _mount_id(path: Path, flags: int) -> list[bytes]:
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        with open(f"/proc/self/fdinfo/{descriptor}", "rb") as lines:
            return [line for line in lines if line.startswith(b"mnt_id:")]
    finally:
        os.close(descriptor)


def find_inside(folder: Path) -> str | None:
    """A mount point somewhere below this folder, where the system tells of them."""
    prefix = os.fsencode(os.path.realpath(folder)) + b"/"
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            # Spaces and the like are written in octal.
            mount = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
            if mount.startswith(prefix) and os.path.lexists(mount):
                return os.fsdecode(mount)
    return None


def replace_contents(mount: Path, new: Path, aside: Path) -> None:
    """Give ``mount`` the entries of ``new``, or after an error its old ones again.

    ``new`` and the unused name ``aside`` are directly inside it. What was replaced ends up at ``new``.
    """
    mode = stat.S_IMODE(new.stat().st_mode)
    new.chmod(mode | stat.S_IRWXU)
    with _one_at_a_time(mount):
        new_names = set(os.listdir(new))
        old_names = {name for name in os.listdir(mount) if not staging.is_hidden_name(name)}
        if _FILE_SYSTEMS_OWN not in new_names:
            old_names.discard(_FILE_SYSTEMS_OWN)
        right = {name for name in new_names & old_names if is_same_tree(new / name, mount / name)}
        moves = [(mount / name, aside / name) for name in sorted(old_names - right)]
        moves += [(new / name, mount / name) for name in sorted(new_names - right)]
        _narrow(mount, mode)
        aside.mkdir(stat.S_IRWXU)
        try:
            _move_all(moves)
        except BaseException:
            with suppress(OSError):
                aside.rmdir()  # This fails if something could not be put back, which then is not lost.
            raise
        durable.sync_directory(mount)
        aside.rename(new / aside.name)


@contextmanager
def _one_at_a_time(mount: Path) -> Iterator[None]:
    """Two attempts that moved their entries together would mix them."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(mount, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a directory.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _narrow(mount: Path, mode: int) -> None:
    """Take from group and others what the stored folder does not give them, if the mount point is ours."""
    current = stat.S_IMODE(mount.stat().st_mode)
    surplus = current & ~mode & (stat.S_IRWXG | stat.S_IRWXO)
    if surplus:
        with suppress(PermissionError):
            mount.chmod(current & ~surplus)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            _move(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            _move(target, source)
        raise


def _move(source: Path, target: Path) -> None:
    mode = source.lstat().st_mode
    if not stat.S_ISDIR(mode) or mode & stat.S_IWUSR:
        source.rename(target)
        return
    # A directory that moves to another must be writable, since its ".." changes.
    source.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)
    place = source
    try:
        place = source.rename(target)
    finally:
        place.chmod(stat.S_IMODE(mode))

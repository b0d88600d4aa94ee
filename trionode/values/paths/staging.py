"""The hidden name under which a file or folder grows, and the clearing of those that were abandoned.

``.trionode-ID.lock`` is made and locked before ``.trionode-ID`` exists, and is removed after it. The system ends
the lock with its process. So a hidden name whose lock is free, or missing, belongs to nobody.
"""

import os
import re
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

_HIDDEN_NAME = re.compile(r"\.trionode-[0-9a-f]{16}(\.lock)?")
_LOCK = ".lock"

# A directory is searched once in as many writes as it has thousands of entries. Otherwise the time to fill
# one with many files would grow with the square of their number.
_ENTRIES_PER_WRITE = 1000
_searches_to_skip: dict[Path, int] = {}


def is_hidden_name(name: str) -> bool:
    return _HIDDEN_NAME.fullmatch(name) is not None


class HiddenName:
    """Owns ``path``, a new hidden name in ``directory``, and whatever is put there, until ``close``."""

    def __init__(self, directory: Path) -> None:
        # The name is not made from the destination's, which may be as long as a name can be.
        while True:
            self.path = directory / f".trionode-{os.urandom(8).hex()}"
            self._lock = os.open(_lock_of(self.path), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            if self._take_lock():
                break
            os.close(self._lock)

    def _take_lock(self) -> bool:
        """False if someone who is clearing the directory found the file before it was locked."""
        try:
            _lock(self._lock)
        except BlockingIOError:
            return False
        except OSError:  # There are no locks here, so nothing is cleared either.
            return True
        return os.path.lexists(_lock_of(self.path))

    def close(self) -> None:
        remove(self.path)
        os.close(self._lock)
        remove(_lock_of(self.path))


def clear_abandoned(directory: Path) -> None:
    """Remove what killed attempts left in a directory, as far as we are allowed to."""
    skips = _searches_to_skip.pop(directory, 0)
    if skips:
        _searches_to_skip[directory] = skips - 1
        return
    try:
        names = os.listdir(directory)
    except OSError:
        return
    if len(names) >= _ENTRIES_PER_WRITE:
        _searches_to_skip[directory] = len(names) // _ENTRIES_PER_WRITE
    for name in {name.removesuffix(_LOCK) for name in filter(_HIDDEN_NAME.fullmatch, names)}:
        with suppress(OSError):  # It is in use, or it is another user's.
            _clear(directory / name)


def _clear(hidden: Path) -> None:
    try:
        lock = os.open(_lock_of(hidden), os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    except FileNotFoundError:
        remove(hidden)
        return
    try:
        _lock(lock)
        remove(hidden)
        remove(_lock_of(hidden))
    finally:
        os.close(lock)


def _lock_of(hidden: Path) -> Path:
    return hidden.with_name(hidden.name + _LOCK)


def _lock(descriptor: int) -> None:
    """Raises ``BlockingIOError`` if someone else has it, and another ``OSError`` if there are no locks."""
    if sys.platform == "win32":
        raise OSError("this system has no flock")
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_directory(path: Path | bytes) -> bool:
    """A link to one is not."""
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, as far as we are allowed to. No link is followed."""
    if not is_directory(path):
        with suppress(OSError):
            path.unlink()
        return
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
        if is_directory(path):
            _make_writable(path)
            shutil.rmtree(path, ignore_errors=True)


def _make_writable(root: Path) -> None:
    """Nothing can be removed from a read-only directory."""
    directories = [str(root)]
    while directories:
        directory = directories.pop()
        with suppress(OSError, NotImplementedError):
            os.chmod(directory, stat.S_IRWXU, follow_symlinks=False)
            with os.scandir(directory) as children:
                directories += [child.path for child in children if child.is_dir(follow_symlinks=False)]

"""Claims a data directory or a temporary folder: private, locked, and of a format that we know."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from ..errors import ConfigError

FORMAT_VERSION = 1

_MARKER = "trionode.json"
_LOCK = "trionode.lock"
_TEMPORARY_PREFIX = "trionode-spill-"
# What a folder may hold and still count as empty: our own first steps, and a fresh file system's.
_HARMLESS = {_LOCK, _MARKER + ".new", "lost+found"}


class Folder:
    def __init__(self, data_dir: Path | None) -> None:
        self.node_name: str | None = None
        self._temporary = data_dir is None
        self._path: Path | None = None
        self._lock_fd: int | None = None
        self._making = threading.Lock()
        _folders.add(self)
        if data_dir is None:
            _remove_leftovers()
            return
        try:
            self._open(data_dir.expanduser().absolute())
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise ConfigError(
                    f"cannot use {data_dir} as the data directory ({error.strerror}): "
                    "choose a folder that this user can write to"
                ) from error
            raise

    def _open(self, path: Path) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _read_marker(path)  # refuse before touching anything
        self._lock_fd = _lock(path)
        if self._lock_fd is None:
            raise ConfigError(
                f"another node is using {path}: stop it, or give this one its own data directory"
            )
        self._path = path
        path.chmod(0o700)
        if (marker := _read_marker(path)) is None:
            self.remember(None)
            sync_directory(path.parent)
        elif isinstance(name := marker.get("node"), str):
            self.node_name = name
        (path / "objects").mkdir(mode=0o700, exist_ok=True)

    def remember(self, node_name: str | None) -> None:
        if self._temporary or self._path is None or (node_name and node_name == self.node_name):
            return
        draft = self._path / (_MARKER + ".new")
        with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
            json.dump({"format": FORMAT_VERSION, "node": node_name}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path / _MARKER)
        sync_directory(self._path)

    def make(self) -> Path:
        with self._making:
            if self._path is None:
                path = Path(tempfile.mkdtemp(prefix=_TEMPORARY_PREFIX))
                self._lock_fd = _lock(path)
                (path / "objects").mkdir(mode=0o700)
                self._path = path
            return self._path

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path or tempfile.gettempdir()).free

    def close(self) -> None:
        if self._temporary and self._path is not None:
            shutil.rmtree(self._path, ignore_errors=True)
        self._unlock()

    def _unlock(self) -> None:
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None


def _read_marker(path: Path) -> dict[str, object] | None:
    try:
        marker = json.loads((path / _MARKER).read_bytes())
    except FileNotFoundError:
        if foreign := sorted(set(os.listdir(path)) - _HARMLESS):
            raise ConfigError(
                f"{path} is not a data directory, and has other files (such as {foreign[0]!r}): "
                "choose an empty or new folder"
            ) from None
        return None
    except (ValueError, RecursionError):
        marker = None
    if not isinstance(marker, dict) or not isinstance(marker.get("format"), int):
        raise ConfigError(f"{path / _MARKER} is damaged: restore it from a backup, or choose another folder")
    if marker["format"] != FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {marker['format']}, and this trionode reads version "
            f"{FORMAT_VERSION}: upgrade trionode, or choose another folder"
        )
    return marker


def _lock(path: Path) -> int | None:
    """Lock the folder until the descriptor closes or the process dies. None if someone else has it."""
    fd = os.open(path / _LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        return None
    return fd


def _remove_leftovers() -> None:
    """Remove the temporary folders of nodes that were killed."""
    for path in Path(tempfile.gettempdir()).glob(_TEMPORARY_PREFIX + "*"):
        with contextlib.suppress(OSError):
            ours = not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()
            # "objects" is made after the lock is taken, so a folder without it may be about to be locked.
            if ours and not path.is_symlink() and (path / "objects").is_dir():
                if (fd := _lock(path)) is not None:
                    shutil.rmtree(path, ignore_errors=True)
                    os.close(fd)


def sync_directory(path: Path) -> None:
    if sys.platform != "win32":
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


_folders: weakref.WeakSet[Folder] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """A forked child that outlives the node must not keep it from starting again."""
    for folder in _folders:
        folder._unlock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)

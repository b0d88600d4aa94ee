"""Claims a data directory: private, locked, and of a format that we know."""

import contextlib
import os
import shutil
from pathlib import Path

import msgspec

from ...errors import ConfigError
from ...values.paths.durable import sync_directory
from ...wire.objects import NodeName
from .folder_lock import LOCK_FILE, FolderLock

FORMAT_VERSION = 1

_MARKER = "trionode.json"
_ABSENCES = "forgotten.json"
# What a folder may hold and still count as empty: our own first steps, and a fresh file system's.
_HARMLESS = {LOCK_FILE, _MARKER + ".new", "lost+found"}


class _Format(msgspec.Struct):
    """All that a marker of any version is sure to have."""

    format: int


class _Marker(_Format):
    node: NodeName | None = None
    peers: bool = False


class DataDirectory:
    """Holds the folder's locks until ``close``. Raises ``ConfigError`` if the folder cannot be used."""

    def __init__(self, data_dir: Path) -> None:
        self.node_name: str | None = None
        self.had_peers = False
        self.absences = b""
        self.path = data_dir.expanduser().absolute()
        self._lock = FolderLock(self.path)
        try:
            self._open()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise ConfigError(
                    f"cannot use {data_dir} as the data directory ({error.strerror}): "
                    "choose a folder that this user can write to"
                ) from error
            raise

    def _open(self) -> None:
        path = self.path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _read_marker(path)  # This refuses a folder that is not ours before anything in it is touched.
        if not self._lock.lock_file():
            raise ConfigError(
                f"another node is using {path}: stop it, or give this one its own data directory"
            )
        self._lock.lock_directory()  # This only keeps cleaners away, so the node can do without it.
        # Only its owner may change a volume's mode. All that we make inside is private in any case.
        with contextlib.suppress(OSError):
            path.chmod(0o700)
        marker = _read_marker(path)
        if marker is None:
            self._write_marker(None, has_peers=False)
            sync_directory(path.parent)
        else:
            self.node_name = marker.node
            self.had_peers = marker.peers
        with contextlib.suppress(FileNotFoundError):
            self.absences = (path / _ABSENCES).read_bytes()
        (path / "objects").mkdir(mode=0o700, exist_ok=True)

    def remember(self, node_name: str) -> None:
        if node_name != self.node_name:
            self._write_marker(node_name, has_peers=self.had_peers)
            self.node_name = node_name

    def remember_peers(self, has_peers: bool) -> None:
        self._write_marker(self.node_name, has_peers=has_peers)

    def remember_absences(self, packed: bytes) -> None:
        if packed:
            self._replace(_ABSENCES, packed)
        else:
            (self.path / _ABSENCES).unlink(missing_ok=True)

    def _write_marker(self, node_name: str | None, *, has_peers: bool) -> None:
        self._replace(_MARKER, msgspec.json.encode(_Marker(FORMAT_VERSION, node_name, has_peers)))

    def _replace(self, name: str, contents: bytes) -> None:
        new_file = self.path / (name + ".new")
        with open(os.open(new_file, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        new_file.replace(self.path / name)
        sync_directory(self.path)

    def make(self) -> Path:
        """Where a new file can go. A data directory that has vanished is an error, and is not made again."""
        return self.path

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def close(self) -> None:
        self._lock.release()


def _read_marker(path: Path) -> _Marker | None:
    """None if the folder is empty, and so may become a data directory."""
    try:
        text = (path / _MARKER).read_bytes()
    except FileNotFoundError:
        foreign = sorted(set(os.listdir(path)) - _HARMLESS)
        if foreign:
            raise ConfigError(
                f"{path} is not a data directory, and has other files (such as {foreign[0]!r}): "
                "choose an empty or new folder"
            ) from None
        return None
    try:
        version = msgspec.json.decode(text, type=_Format).format
        if version == FORMAT_VERSION:
            return msgspec.json.decode(text, type=_Marker)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise ConfigError(
            f"{path / _MARKER} is damaged: restore it from a backup, or choose another folder"
        ) from None
    raise ConfigError(
        f"{path} has format version {version}, and this trionode reads version "
        f"{FORMAT_VERSION}: upgrade trionode, or choose another folder"
    )

"""A node's folder: a file for each large object, and one SQLite index for small objects and names.

Every method blocks, and is called from a thread. Every failure is an ``OSError``.
"""

import contextlib
import errno
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ... import limits
from ...values.paths.durable import sync_directory
from ...wording import format_size
from ..memory.mapping import map_path
from . import direct, temporary
from .data_dir import DataDirectory
from .spill_folder import SpillFolder

# Deleting from the index takes room in its log, so objects may not use the last of a data directory's disk.
_HEADROOM_BYTES = 16 * limits.MiB

# Another program may take that room. Then deleting this file makes enough for the commit that frees more.
_RESERVE = "reserve"
_RESERVE_BYTES = 256 * limits.KiB

# The order matters. The page size cannot change once there is a write-ahead log, so it is set before that.
# An exclusive connection never closes a journal file, so a temporary index turns its journal off first.
_EXCLUSIVE = "PRAGMA locking_mode=EXCLUSIVE; PRAGMA secure_delete=OFF;"
_PAGES = "PRAGMA page_size=16384; PRAGMA auto_vacuum=FULL;"
_LOGGED = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=256;"
_UNLOGGED = "PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF;"

_IDS_PER_QUERY = 500  # SQLite bounds the number of parameters in a statement.
_CAN_ADVISE = hasattr(os, "posix_fadvise")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS objects (id BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS small (id BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS names (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
"""


@dataclass
class Changes:
    """One transaction. A record of None deletes the object, with its small bytes."""

    objects: dict[bytes, bytes | None] = field(default_factory=dict)
    small: dict[bytes, bytes] = field(default_factory=dict)
    names: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Inventory:
    """What an earlier run left: the packed rows of the index, and the files."""

    objects: dict[bytes, bytes] = field(default_factory=dict)
    names: list[bytes] = field(default_factory=list)
    files: dict[int, int] = field(default_factory=dict)  # The size of each, by its number.


class Disk(Protocol):
    """What the store needs of a disk, so that a simulator can stand in for one. Files are known by number."""

    durable: bool
    """Whether it is a data directory, which outlasts the node."""
    node_name: str | None
    """The name that the node had last time."""
    had_peers: bool
    """Whether it then knew of other nodes."""
    absences: bytes
    """The forgotten nodes that it then knew of, as ``remember_absences`` was given them."""

    def free_bytes(self) -> int: ...
    def load(self) -> Inventory: ...
    def remember(self, node_name: str) -> None: ...
    def remember_peers(self, has_peers: bool) -> None: ...
    def remember_absences(self, packed: bytes) -> None: ...
    def commit(self, changes: Changes) -> None: ...
    def read_small(self, ids: Sequence[bytes]) -> list[bytes | None]: ...
    def write(self, file: int, offset: int, blocks: Sequence[bytes | memoryview]) -> None: ...
    def read_into(self, file: int, offset: int, target: memoryview) -> int: ...
    def map(self, file: int, size: int, owner: object, *, private: bool) -> memoryview: ...
    def path(self, file: int) -> str: ...
    def sync(self, file: int) -> None: ...
    def remove(self, file: int) -> None: ...
    def close(self) -> None: ...


class FolderDisk:
    """Owns the folder and the one connection to its index. Several threads may use it at once."""

    def __init__(self, data_dir: Path | None) -> None:
        """With no ``data_dir``, a temporary folder is made when it is first needed."""
        self.durable = data_dir is not None
        self._folder = SpillFolder() if data_dir is None else DataDirectory(data_dir)
        temporary.remove_leftovers(Path(tempfile.gettempdir()), temporary.CODE)
        self.node_name = self._folder.node_name
        self.had_peers = isinstance(self._folder, DataDirectory) and self._folder.had_peers
        self.absences = self._folder.absences if isinstance(self._folder, DataDirectory) else b""
        self._lock = threading.Lock()  # It guards the connection.
        self._connection: sqlite3.Connection | None = None
        self._has_reserve = False

    def free_bytes(self) -> int:
        return self._folder.free_bytes()

    def remember(self, node_name: str) -> None:
        self._folder.remember(node_name)

    def remember_peers(self, has_peers: bool) -> None:
        assert isinstance(self._folder, DataDirectory)
        self._folder.remember_peers(has_peers)

    def remember_absences(self, packed: bytes) -> None:
        assert isinstance(self._folder, DataDirectory)
        self._folder.remember_absences(packed)

    @contextlib.contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                yield self._connection
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged schema.
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise OSError(errno.ENOSPC if full else errno.EIO, f"index.sqlite: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        path = self._folder.make() / "index.sqlite"
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        # The file remembers these. Setting them again is a write, so a node could not start on a full disk.
        pages = "" if path.stat().st_size else _PAGES
        pragmas = _EXCLUSIVE + pages + _LOGGED if self.durable else _UNLOGGED + _EXCLUSIVE + pages
        connection = sqlite3.connect(path, check_same_thread=False)
        try:
            connection.executescript(pragmas + _SCHEMA)
        except BaseException:
            connection.close()
            raise
        return connection

    def load(self) -> Inventory:
        if not self.durable:
            return Inventory()
        self._make_reserve()
        with self._index() as index, os.scandir(self._folder.path / "objects") as entries:
            return Inventory(
                dict(index.execute("SELECT id, record FROM objects")),
                [record for (record,) in index.execute("SELECT record FROM names")],
                {int(entry.name): entry.stat().st_size for entry in entries if entry.name.isdecimal()},
            )

    def _check_room(self, size: int) -> None:
        if self.durable and self.free_bytes() < size + _HEADROOM_BYTES:
            headroom = format_size(_HEADROOM_BYTES)
            raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}, beyond {headroom} that it leaves free")

    def commit(self, changes: Changes) -> None:
        if changes.small:
            # The bytes are written twice: to the log, and then to the index.
            self._check_room(2 * sum(map(len, changes.small.values())))
        try:
            self._commit(changes)
        except OSError as error:
            if error.errno != errno.ENOSPC or not self._has_reserve:
                raise
            self._has_reserve = False
            (self._folder.path / _RESERVE).unlink(missing_ok=True)
            self._commit(changes)
        if self.durable and not self._has_reserve:
            self._make_reserve()

    def _make_reserve(self) -> None:
        path = self._folder.path / _RESERVE
        with contextlib.suppress(OSError):
            if not path.exists() or path.stat().st_size < _RESERVE_BYTES:
                self._check_room(_RESERVE_BYTES)
                write_blocks(str(path), 0, [os.urandom(_RESERVE_BYTES)])  # Zeros might take no room.
            self._has_reserve = True

    def _commit(self, changes: Changes) -> None:
        gone = [(id,) for id, record in changes.objects.items() if record is None]
        new = [(id, record) for id, record in changes.objects.items() if record is not None]
        with self._index() as index:
            with index:
                index.executemany("DELETE FROM objects WHERE id = ?", gone)
                shrunk = index.executemany("DELETE FROM small WHERE id = ?", gone).rowcount > 0
                index.executemany("REPLACE INTO objects VALUES (?, ?)", new)
                index.executemany("REPLACE INTO small VALUES (?, ?)", changes.small.items())
                index.executemany("REPLACE INTO names VALUES (?, ?)", changes.names.items())
            if shrunk and self.durable:
                # If this fails, the commit still stands, and the space comes back later.
                with contextlib.suppress(sqlite3.Error):
                    index.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def read_small(self, ids: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        with self._index() as index:
            for start in range(0, len(ids), _IDS_PER_QUERY):
                some = ids[start : start + _IDS_PER_QUERY]
                slots = ",".join("?" * len(some))
                # If a page is damaged, the objects on it count as missing.
                with contextlib.suppress(sqlite3.DatabaseError):
                    found.update(index.execute(f"SELECT id, data FROM small WHERE id IN ({slots})", some))
        return [found.get(id) for id in ids]

    def path(self, file: int) -> str:
        """Where a file is, or can be made."""
        self._folder.make()
        return self._existing_path(file)

    def _existing_path(self, file: int) -> str:
        return f"{self._folder.path}{os.sep}objects{os.sep}{file}"

    def write(self, file: int, offset: int, blocks: Sequence[bytes | memoryview]) -> None:
        self._check_room(sum(map(len, blocks)))
        path = self._existing_path(file) if offset else self.path(file)
        if offset and not self.durable and not os.path.exists(path):
            # To go on would leave a hole where the first blocks were, and report the object as stored.
            raise OSError(errno.ENOENT, "a temporary file was removed while it was being written")
        if self.durable and direct.write(path, offset, blocks):
            return
        write_blocks(path, offset, blocks)

    def read_into(self, file: int, offset: int, target: memoryview) -> int:
        path = self._existing_path(file)
        if self.durable and direct.read_into(path, offset, target):
            return len(target)
        try:
            with open(path, "rb") as source:
                if _CAN_ADVISE:  # The kernel's read-ahead starts afresh with each opening.
                    os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
                source.seek(offset)
                return source.readinto(target)
        except FileNotFoundError:
            raise OSError(errno.ENOENT, "something other than this node removed its file") from None

    def map(self, file: int, size: int, owner: object, *, private: bool) -> memoryview:
        return map_path(self._existing_path(file), size, owner, private=private)

    def sync(self, file: int) -> None:
        with open(self._existing_path(file), "r+b", buffering=0) as written:
            os.fsync(written.fileno())
        sync_directory(self._folder.path / "objects")

    def remove(self, file: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._existing_path(file))

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._folder.close()


def write_blocks(path: str, offset: int, blocks: Sequence[bytes | memoryview]) -> None:
    flags = os.O_CREAT | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags, 0o600), "wb") as file:
        file.seek(offset)
        file.writelines(blocks)

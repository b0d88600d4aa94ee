"""A node's unpacked folders of code, one for each session, in the system's temporary folder."""

import os
import tempfile
from pathlib import Path

import trio

from ...concurrency import Background
from ...errors import ConfigError
from ...store.copy import Contents, RunThread
from ...store.disk import temporary
from ...store.disk.calls import cannot_write
from ...store.disk.folder_lock import FolderLock
from ...values.paths import listing
from ...wire.work import UnpackedCode

# An empty file, which is written first and never read. A cleaner that goes by age takes no file sooner.
_CANARY = "canary"


class CodeFolder:
    """One session's code on disk. No other session shares it, since a task may write there.

    Its lock makes systemd-tmpfiles spare it, and tells other nodes that it is no leftover. What another
    cleaner takes is put back before the next job. The blocking methods run in a thread, under ``busy``.
    """

    def __init__(self) -> None:
        self.busy = trio.Lock()
        self._lock: FolderLock | None = None
        self._unpacked: UnpackedCode | None = None
        self._canary = ""
        self._unpackings = 0

    def if_whole(self) -> UnpackedCode | None:
        if self._unpacked is not None and not os.access(self._canary, os.F_OK):
            self._unpacked = None
        return self._unpacked

    def unpack(self, code: Contents) -> UnpackedCode:
        """Write the files that are missing, which at first is all of them. Blocks."""
        path = self._make()
        self._canary = str(path / _CANARY)
        Path(self._canary).touch()
        files = path / temporary.CODE.contents
        files.mkdir(exist_ok=True)
        _write_missing(bytes(files), code)
        self._unpackings += 1
        self._unpacked = UnpackedCode(str(files), self._unpackings)
        return self._unpacked

    def _make(self) -> Path:
        if self._lock is None:
            self._lock = temporary.make_locked(Path(tempfile.gettempdir()), temporary.CODE)
        elif self._lock.directory_is_gone():
            # Workers have imported from this path, so it must stay. ``mkdir`` fails if another user took it.
            self._lock.path.mkdir(mode=0o700, parents=True)
            self._lock.release()
            self._lock.lock_directory(wait=True)
        if self._lock.file_is_gone():
            self._lock.lock_file()
        return self._lock.path

    def remove(self) -> None:
        """Blocks."""
        self._unpacked = None
        if self._lock is not None:
            temporary.remove_locked(self._lock)
            self._lock = None


class CodeFolders:
    """Owns the folders, by the id of the object that each was unpacked from. Every session stores its own."""

    def __init__(self, background: Background, run_thread: RunThread) -> None:
        self._background = background
        self._run_thread = run_thread
        self._folders: dict[bytes, CodeFolder] = {}

    def find(self, id: bytes) -> UnpackedCode | None:
        """None if it needs ``unpack``."""
        folder = self._folders.get(id)
        return None if folder is None else folder.if_whole()

    async def unpack(self, id: bytes, code: Contents) -> UnpackedCode:
        if code.kind != "folder":
            raise ConfigError("a task's code is not a folder")
        folder = self._folders.setdefault(id, CodeFolder())
        async with folder.busy:
            try:
                return folder.if_whole() or await self._run_thread(folder.unpack, code)
            except OSError as error:
                raise cannot_write(error) from None

    async def close(self) -> None:
        """The node's workers and tasks have ended."""
        while self._folders:
            _, folder = self._folders.popitem()
            await self._run_thread(folder.remove)


def _write_missing(root: bytes, code: Contents) -> None:
    """Nothing is synced to the disk, since the folder does not outlive the node."""
    data = memoryview(code.data)
    offset = listing.listing_size(code.meta, len(data))
    for name, entry_type, size in listing.parse(data[:offset], len(data)):
        path = os.path.join(root, name)
        if os.path.exists(path):
            os.utime(path)  # It must not be older than the canary.
        elif entry_type == listing.DIRECTORY:
            os.mkdir(path)
        else:
            _write_file(
                path, data[offset : offset + size], 0o777 if entry_type == listing.EXECUTABLE else 0o666
            )
        offset += size


def _write_file(path: bytes, data: memoryview, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
    except OSError:
        os.unlink(path)  # The next try would take half a file for a whole one.
        raise

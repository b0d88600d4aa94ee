"""A node's unpacked folders of code, one for each session, in the system's temporary folder."""

import os
import tempfile
from pathlib import Path

import trio

from ... import ulimits
from ...concurrency import Background
from ...store.copy import Contents, RunThread
from ...store.disk import temporary
from ...store.disk.folder_lock import FolderLock
from ...values.paths import listing
from ...wire.work import UnpackedCode
from ..executor.job import Job
from ..executor.sessions import ServedSession
from .deletions import DeletionWatch

_Key = tuple[ServedSession, bytes | None]  # With the id of the object that the folder is unpacked from.

# An empty file, which is written first and never read. A cleaner that goes by age takes no file sooner, so
# this tells of most cleaners even where the system's limits leave no ``DeletionWatch``.
_CANARY = "canary"


class CannotUnpackError(Exception):
    """The fault is this node's, so another may run the job."""


class CodeFolder:
    """One session's code on disk. No other session shares it, since a task may write there.

    Its lock makes systemd-tmpfiles spare it, and tells other nodes that it is no leftover. What another
    cleaner takes is put back before the next job. ``unpack`` runs under ``busy``, and ``remove`` after its last job.
    """

    def __init__(self, id: bytes) -> None:
        self.busy = trio.Lock()
        self._id = id
        self._lock: FolderLock | None = None
        self._unpacked: UnpackedCode | None = None
        self._canary = ""
        self._watch: DeletionWatch | None = None
        self._unpackings = 0

    def if_whole(self) -> UnpackedCode | None:
        if self._unpacked is None or self._watch is None:
            return None
        if self._watch.has_lost_any() or not os.access(self._canary, os.F_OK):
            self._unpacked = None
        return self._unpacked

    def unpack(self, code: Contents) -> UnpackedCode:
        """Write the files that are missing, which at first is all of them. Blocks."""
        path = self._make()
        self._canary = str(path / _CANARY)
        Path(self._canary).touch()
        files = path / temporary.CODE.contents
        files.mkdir(exist_ok=True)
        self._end_watch()
        self._watch = DeletionWatch()
        _write_missing(bytes(files), code, self._watch)
        self._unpackings += 1
        self._unpacked = UnpackedCode(str(files), self._unpackings, self._id)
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

    def _end_watch(self) -> None:
        if self._watch is not None:
            self._watch.close()

    def remove(self) -> None:
        """Blocks."""
        self._unpacked = None
        self._end_watch()
        if self._lock is not None:
            temporary.remove_locked(self._lock)
            self._lock = None


class CodeFolders:
    """Owns the folders. Each goes when its session has ended here and its workers are gone, or with the node."""

    def __init__(self, node_name: str, background: Background, run_thread: RunThread) -> None:
        self._node_name = node_name
        self._background = background
        self._run_thread = run_thread
        self._folders: dict[_Key, CodeFolder] = {}

    def find(self, job: Job) -> UnpackedCode | None:
        """None if the job's code needs ``unpack``."""
        folder = self._folders.get((job.session, job.code_id))
        return None if folder is None else folder.if_whole()

    async def unpack(self, job: Job, code: Contents) -> UnpackedCode:
        key = (job.session, job.code_id)
        folder = self._folders.get(key)
        if folder is None:
            assert job.code_id is not None
            folder = CodeFolder(job.code_id)
            self._folders[key] = folder
            job.session.cleanup.callback(self._background.start_soon, self._remove, key)
        async with folder.busy:
            try:
                return folder.if_whole() or await self._run_thread(folder.unpack, code)
            except OSError as error:
                cure = ulimits.cure(error.errno) or ": make room there, or give that node another $TMPDIR"
                raise CannotUnpackError(
                    f"node {self._node_name!r} cannot unpack code= in its temporary folder "
                    f"({error.strerror}){cure}"
                ) from None

    async def _remove(self, key: _Key) -> None:
        await self._run_thread(self._folders[key].remove)
        del self._folders[key]  # Only now, so that ``close`` still finds it if this was cancelled.

    async def close(self) -> None:
        """Call this once the node's workers and tasks have ended."""
        for key in list(self._folders):
            await self._remove(key)


def _write_missing(root: bytes, code: Contents, watch: DeletionWatch) -> None:
    """Nothing is synced to the disk, since the folder does not outlive the node."""
    data = memoryview(code.data)
    head = data[: listing.listing_size(code.meta, len(data))]
    for entry in listing.parse(code.meta, len(data), head):
        path = os.path.join(root, entry.path)
        watch.expect(path)
        if os.path.lexists(path):
            os.utime(path, follow_symlinks=False)  # It must not be older than the canary.
        elif entry.type == listing.DIRECTORY:
            os.mkdir(path)
        else:
            _write_file(path, data[entry.offset : entry.offset + entry.size], entry.mode)


def _write_file(path: bytes, data: memoryview, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
    except OSError:
        os.unlink(path)  # The next try would take half a file for a whole one.
        raise

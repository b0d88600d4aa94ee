"""Write an object to a path, all or nothing, even across a power cut.

It grows under a hidden name beside the path. Then it is synced, it is renamed, and the rename is synced.
Only after that is whatever it replaced removed.
"""

import errno
import os
import shutil
import stat
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ...errors import ConfigError
from ...records import Kind
from ..layout import corrupt
from . import durable, listing

# O_EXCL never follows a link, and no entry makes one, so nothing lands outside the hidden name.
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_THREADED_FILES = 64  # Fewer files than this are not worth a second thread.
_WRITEBACK_BYTES = 1 << 20  # The disk starts on a write of this size while we make the next.


class PathWriter:
    """Takes a payload in order, in pieces of any size. Every method blocks, and one that fails aborts.

    It owns the hidden file or folder until ``commit`` or ``abort``, and is used by one thread at a time.
    """

    def __init__(
        self, kind: Kind, meta: bytes, size: int, path: str | os.PathLike[str], *, replace: bool
    ) -> None:
        if kind not in ("bytes", "file", "folder"):
            raise TypeError(
                f"only bytes, files and folders can be written to a path, and this is of kind {kind!r}: "
                "use get()"
            )
        self._listing_left = listing.listing_size(meta, size) if kind == "folder" else 0
        mode = listing.file_mode(meta) if kind == "file" else listing.PLAIN_MODE
        self._meta = meta
        self._path = Path(path).absolute()
        self._replace = replace
        self._check_destination()
        if Path(path).name in ("", ".."):
            raise ConfigError(f"{os.fspath(path)!r} cannot be replaced: name a path inside it")

        self._size = size
        self._payload_left = size
        self._listing = bytearray()
        self._entries: deque[listing.FolderEntry] = deque()  # Those not yet created, with their full paths.
        self._descriptor: int | None = None  # The file that is being written.
        self._file_left = 0  # How many bytes that file still lacks.
        self._finished = False
        # The hidden name is not made from the destination's, which may be as long as a name can be.
        self._hidden = self._path.with_name(f".trionode-{os.urandom(8).hex()}")
        self._tree = durable.TreeSync(self._hidden)
        self._new_parents = [parent for parent in self._path.parents if not os.path.lexists(parent)]
        try:
            if self._new_parents:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            if kind == "folder":
                os.mkdir(self._hidden)
                self._tree.directories.append(bytes(self._hidden))
                self._take_listing(memoryview(b""))  # The listing of an empty folder is complete already.
            else:
                self._expect(listing.FolderEntry(bytes(self._hidden), listing.FILE, mode, size))
                self._open_next()
        except BaseException as error:
            self._fail(error)
            raise

    def write(self, data: bytes | memoryview) -> None:
        self._check_unfinished()
        view = memoryview(data)
        try:
            if len(view) > self._payload_left:
                raise corrupt(f"more than the {self._size} bytes expected")
            self._payload_left -= len(view)
            if self._listing_left:
                view = self._take_listing(view)
            while view:
                if not self._file_left:
                    view = self._write_whole_files(view)
                    self._open_next()
                    continue
                assert self._descriptor is not None  # The sizes in the listing add up.
                count = os.write(self._descriptor, view[: self._file_left])
                if count >= _WRITEBACK_BYTES:
                    durable.start_writeback(self._descriptor)
                view = view[count:]
                self._file_left -= count
                if not self._file_left:
                    self._close_file()
        except BaseException as error:
            self._fail(error)
            raise

    def commit(self) -> None:
        self._check_unfinished()
        try:
            if self._payload_left:
                raise corrupt(f"the last {self._payload_left} bytes are missing")
            self._open_next()  # This creates the empty files and directories that come last.
            self._tree.sync()
            self._check_destination()
            if self._replace:
                self._move_over()
            else:
                self._move_if_free()
            for changed in self._path, *self._new_parents:
                durable.sync_directory(changed.parent)
        except BaseException as error:
            self._fail(error)
            raise
        self._finished = True
        self._tree.close()
        _remove(self._hidden)

    def abort(self) -> None:
        """Leave no trace. Does nothing after ``commit``, so it can go in a ``finally``."""
        if self._finished:
            return
        self._finished = True
        with suppress(OSError):
            self._close_file()
        self._tree.close()
        _remove(self._hidden)
        for parent in self._new_parents:
            with suppress(OSError):
                parent.rmdir()

    def _fail(self, error: BaseException) -> None:
        self.abort()
        if isinstance(error, OSError) and error.errno:  # The hidden name would mean nothing to the user.
            name = os.fsdecode(error.filename or self._hidden)
            error.filename = name.replace(str(self._hidden), str(self._path))

    def _check_unfinished(self) -> None:
        if self._finished:
            raise ValueError("this writer was already committed or aborted")

    def _check_destination(self) -> None:
        if not self._replace and os.path.lexists(self._path):
            raise self._taken()
        with suppress(OSError):
            mode = self._path.stat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise ConfigError(f"{str(self._path)!r} is a device, a pipe or a socket: choose another path")

    def _taken(self) -> FileExistsError:
        reason = "The path exists, and replace was not asked for"
        if _is_directory(self._path):
            reason = (
                "The path is a folder: name a path inside it, since replacing it removes all that it holds"
            )
        return FileExistsError(errno.EEXIST, reason, str(self._path))

    def _take_listing(self, view: memoryview) -> memoryview:
        piece = view[: self._listing_left]
        self._listing += piece
        self._listing_left -= len(piece)
        if not self._listing_left:
            root = bytes(self._hidden) + b"/"
            for entry in listing.parse(self._meta, self._size, memoryview(self._listing)):
                if entry.target:
                    raise corrupt("the folder has a link")
                self._expect(entry._replace(path=root + entry.path))
            self._tree.prepare()
            self._listing = bytearray()
            self._open_next()
        return view[len(piece) :]

    def _expect(self, entry: listing.FolderEntry) -> None:
        self._entries.append(entry)
        if entry.type == listing.DIRECTORY:
            self._tree.directories.append(entry.path)
        else:
            self._tree.files.append(entry.path)

    def _write_whole_files(self, view: memoryview) -> memoryview:
        """Write the next files that lie wholly in ``view``, and return the rest of it.

        Creating a file takes far longer than filling a small one, and two threads nearly halve that.
        """
        files = []
        while self._entries:
            path, entry_type, mode, size, _, _ = self._entries[0]
            if size > len(view):
                break
            self._entries.popleft()
            if entry_type == listing.DIRECTORY:
                os.mkdir(path)
            else:
                files.append((path, mode, view[:size]))
                view = view[size:]
        if len(files) < _THREADED_FILES:
            _write_files(files)
            return view
        half = len(files) // 2
        with ThreadPoolExecutor(1) as thread:
            other_half = thread.submit(_write_files, files[half:])
            _write_files(files[:half])
            other_half.result()
        return view

    def _close_file(self) -> None:
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)

    def _open_next(self) -> None:
        """Create entries up to the next one that has contents."""
        self._close_file()
        while self._entries:
            path, entry_type, mode, size, _, _ = self._entries.popleft()
            self._file_left = size
            if entry_type == listing.DIRECTORY:
                os.mkdir(path)
                continue
            self._descriptor = _create(path, mode)
            if self._file_left:
                return
            self._close_file()

    def _move_if_free(self) -> None:
        try:
            os.link(self._hidden, self._path)  # Unlike a rename, this fails if someone else got there first.
        except FileExistsError:
            raise self._taken() from None
        except OSError:  # It is a folder, or the file system has no hard links.
            os.rename(self._hidden, self._path)
        else:
            _remove(self._hidden)

    def _move_over(self) -> None:
        """Put the new file or folder at the path. What remains of the old one is then at ``self._hidden``."""
        involves_folder = self._hidden.is_dir() or _is_directory(self._path)
        if not involves_folder or not os.path.lexists(self._path):
            os.replace(self._hidden, self._path)
            return
        # A rename cannot replace a folder, nor put one in a file's place.
        if durable.exchange(self._hidden, self._path):
            return
        # Here the path is empty for a moment. After a crash, this name shows where its old contents are.
        old = self._hidden.with_name(self._hidden.name + "-replaced")
        os.rename(self._path, old)
        try:
            os.rename(self._hidden, self._path)
        except BaseException:
            os.rename(old, self._path)
            raise
        self._hidden = old


def _create(path: bytes, mode: int) -> int:
    return os.open(path, _FLAGS, mode)


def _write_files(files: list[tuple[bytes, int, memoryview]]) -> None:
    for path, mode, data in files:
        descriptor = _create(path, mode)
        try:
            while data:
                written = os.write(descriptor, data)
                data = data[written:]
        finally:
            os.close(descriptor)


def _is_directory(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: Path) -> None:
    if _is_directory(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()

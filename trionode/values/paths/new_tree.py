"""Makes the entries of a listing under a hidden name, as their contents arrive.

Nothing can land outside that name. The listing has been checked, every entry is created anew, and links
are made only after all else: so not even a file system that ignores case can lead a write through one.
"""

import os
import stat
from collections import deque
from contextlib import closing, suppress
from pathlib import Path

from ... import limits
from . import durable, listing
from .listing import FolderEntry
from .new_file import SPARSE_BYTES, NewFile, write_small_file
from .old_files import OldFiles
from .threads import for_each_in_threads

_THREADED_FILES = 64  # Fewer files than this are not worth a second thread.


class NewTree:
    """The first entry, with the path ``b""``, is the root: the folder itself, or a single file.

    Call ``start``, ``write`` with all the contents, and ``finish``. However that ends, call ``close``.
    """

    def __init__(self, root: Path, entries: list[FolderEntry], old: OldFiles | None) -> None:
        self.wrote_a_file = False  # Otherwise all of them are old ones.
        self.sync = durable.TreeSync(root)
        self._root = bytes(root)
        self._old = old
        self._directories = [entry for entry in entries if entry.type == listing.DIRECTORY]
        self._files = deque(entry for entry in entries if entry.owns_bytes)  # Those not yet begun.
        self._links = [entry for entry in entries if entry.target]  # Hard ones too.
        self._file: NewFile | None = None  # One that lacks part of its contents.

    def _full(self, path: bytes) -> bytes:
        return self._root + b"/" + path if path else self._root

    def start(self) -> None:
        for entry in self._directories:
            # We must be able to fill it. Nobody else has more rights than they will have in the end.
            os.mkdir(self._full(entry.path), entry.mode | stat.S_IRWXU)
            self.sync.directories.append(self._full(entry.path))
            if self._old is not None and entry.path:
                self._old.expect_directory(entry.path)
        self.sync.files += [self._full(entry.path) for entry in self._files]
        self.sync.prepare()

    def write(self, data: memoryview) -> None:
        while data:
            if self._file is None:
                data = self._write_whole_files(data)
                if not data:
                    return
                self._file = self._begin(self._files.popleft())
            count = min(len(data), self._file.left)
            self._file.write(data[:count])
            data = data[count:]
            if not self._file.left:
                self._end(self._file)
                self._file.close()
                self._file = None

    def finish(self) -> None:
        self._write_whole_files(memoryview(b""))  # These are the empty files that come last.
        for entry in self._links:
            if entry.type == listing.FILE:
                self._add_name(entry)
        for entry in self._links:
            if entry.type == listing.LINK:
                _make_link(entry.target, self._full(entry.path))
        for entry in reversed(self._directories):
            lent = stat.S_IRWXU & ~entry.mode
            if lent:
                path = self._full(entry.path)
                os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) & ~lent)

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        self.sync.close()

    def _begin(self, entry: FolderEntry) -> NewFile:
        old = None if self._old is None else self._old.find(entry.path, entry.mode, entry.size)
        return NewFile(self._full(entry.path), entry.mode, entry.size, old)

    def _end(self, file: NewFile) -> None:
        if not file.finish():
            self.wrote_a_file = True

    def _write_whole_files(self, data: memoryview) -> memoryview:
        """Write the next files that lie wholly in ``data``, and return the rest of it.

        Creating a file takes far longer than filling a small one, and two threads nearly halve that.
        """
        files = []
        while self._files and self._files[0].size <= len(data):
            entry = self._files.popleft()
            files.append((entry, data[: entry.size]))
            data = data[entry.size :]
        if len(files) < _THREADED_FILES:
            self._write_files(files)
        else:
            half = len(files) // 2
            for_each_in_threads(self._write_files, [files[:half], files[half:]], most_threads=2)
        return data

    def _write_files(self, files: list[tuple[FolderEntry, memoryview]]) -> None:
        for entry, data in files:
            if self._old is None and entry.size < SPARSE_BYTES:
                write_small_file(self._full(entry.path), entry.mode, data)
                self.wrote_a_file = True
            else:
                with closing(self._begin(entry)) as file:
                    file.write(data)
                    self._end(file)

    def _add_name(self, entry: FolderEntry) -> None:
        first = self._full(entry.target)
        path = self._full(entry.path)
        with suppress(OSError):
            os.link(first, path)
            return
        # The file system has no hard links, or no more for this file. Any other cause fails the copy too.
        with open(first, "rb") as source, closing(NewFile(path, entry.mode, entry.size)) as copy:
            for _ in range(0, entry.size, limits.MiB):
                copy.write(memoryview(source.read(limits.MiB)))
            self._end(copy)
        self.sync.files.append(path)


def _make_link(target: bytes, path: bytes) -> None:
    try:
        os.symlink(target, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # It would name the target.

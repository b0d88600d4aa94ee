"""Write an object to a path, all or nothing, even across a power cut.

It grows under a hidden name beside the path. Then it is synced, it is renamed, and the rename is synced.
Only after that is whatever it replaced removed. If the path turns out to be right already, it is left alone.
"""

import os

from ...records import Kind
from ..layout import corrupt
from . import listing, staging
from .destination import OutputPath
from .listing import FolderEntry
from .new_tree import NewTree
from .old_files import OldFiles
from .same_tree import is_same_tree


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
        file_mode = listing.file_mode(meta) if kind == "file" else listing.PLAIN_MODE
        self._destination = OutputPath(path, is_folder=kind == "folder", replace=replace)
        self._meta = meta
        self._size = size
        self._payload_left = size
        self._listing = bytearray()
        self._staging: staging.HiddenName | None = None
        self._tree: NewTree | None = None  # It starts once the listing is complete.
        self._finished = False
        try:
            self._destination.make_parents()
            staging.clear_abandoned(self._destination.staging_directory)
            self._staging = staging.HiddenName(self._destination.staging_directory)
            if kind == "folder":
                self._take_listing(memoryview(b""))  # The listing of an empty folder is complete already.
            else:
                if not listing.has_own_mode(meta):  # It must not open up a private file by replacing it.
                    file_mode &= ~self._destination.withheld_bits()
                self._start_tree([FolderEntry(b"", listing.FILE, file_mode, size)])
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
            if self._tree is not None:
                self._tree.write(view)
        except BaseException as error:
            self._fail(error)
            raise

    def commit(self) -> None:
        self._check_unfinished()
        try:
            if self._payload_left:
                raise corrupt(f"the last {self._payload_left} bytes are missing")
            assert self._tree is not None
            assert self._staging is not None
            self._tree.finish()
            self._put_in_place(self._tree, self._staging)
        except BaseException as error:
            self._fail(error)
            raise
        self._close()

    def _put_in_place(self, tree: NewTree, hidden: staging.HiddenName) -> None:
        path = self._destination.path
        if self._destination.exists and not tree.wrote_a_file and is_same_tree(hidden.path, path):
            tree.sync.sync_at(path)  # Whoever wrote it may not have.
        else:
            tree.sync.sync()
            self._destination.take(hidden.path)

    def abort(self) -> None:
        """Leave no trace. Does nothing after ``commit``, so it can go in a ``finally``."""
        if not self._finished:
            self._close()
            self._destination.remove_new_parents()

    def _close(self) -> None:
        self._finished = True
        if self._tree is not None:
            self._tree.close()
        if self._staging is not None:
            self._staging.close()

    def _fail(self, error: BaseException) -> None:
        self.abort()
        if isinstance(error, OSError) and error.errno:  # The hidden name would mean nothing to the user.
            path = str(self._destination.path)
            if self._staging is None or not error.filename:
                error.filename = path
            else:
                error.filename = os.fsdecode(error.filename).replace(str(self._staging.path), path)

    def _check_unfinished(self) -> None:
        if self._finished:
            raise ValueError("this writer was already committed or aborted")

    def _take_listing(self, view: memoryview) -> memoryview:
        piece = view[: self._listing_left]
        self._listing += piece
        self._listing_left -= len(piece)
        if not self._listing_left:
            entries = listing.parse(self._meta, self._size, memoryview(self._listing))
            self._listing = bytearray()
            self._start_tree([FolderEntry(b"", listing.DIRECTORY, listing.folder_mode(self._meta)), *entries])
        return view[len(piece) :]

    def _start_tree(self, entries: list[FolderEntry]) -> None:
        assert self._staging is not None
        hidden = self._staging.path
        old = OldFiles(self._destination.path, hidden) if self._destination.exists else None
        self._tree = NewTree(hidden, entries, old)
        self._tree.start()

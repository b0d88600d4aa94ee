"""fsspec's interface, over the tree of names."""

import errno
import os
import posixpath
from collections.abc import Callable, Iterator
from glob import has_magic
from typing import Any, NoReturn, TypeVar

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression

from ... import Progress, Ref, blocking
from . import changes, clients
from .copying import to_bytes
from .download import download, is_made_to_receive
from .options import check_options
from .os_errors import os_error
from .reader import ReadableFile
from .source import FileSource
from .tree import Place, Tree
from .writer import Compressor, StagedObject, WritableFile

T = TypeVar("T")
Paths = Any  # A path or a glob, or a list of them.


class TrionodeFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A cluster's names, and the files inside its folder objects, as one tree.

    For example::

        with fsspec.open("trionode://runs/7/notes.txt", "w") as file:
            file.write("done")

    It connects on first use, and any thread may use it. It pickles as its options.

    Args:
        node: The address of a node. The default is ``$TRIONODE_NODE``, then ``127.0.0.1:7470``.
        options: Those that fsspec gives every file system. None has an effect, since no listing is cached.
    """

    protocol = "trionode"

    def __init__(self, node: str | None = None, **options: Any) -> None:
        check_options(options)
        super().__init__(**options)
        self.node = node

    @classmethod
    def _strip_protocol(cls, path: Paths) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return posixpath.normpath(f"/{super()._strip_protocol(path)}").lstrip("/")

    def _ask(self, path: str, work: Callable[[Tree], T]) -> T:
        return clients.call(self.node, path, lambda client: work(Tree(client)))

    def _ask_once(self, path: str, work: Callable[[Tree], None]) -> None:
        """For copies and moves. One path's target may be another's source, so a second run could differ."""
        clients.call_once(self.node, path, lambda client: work(Tree(client)))

    # Looking. fsspec's own ``exists``, ``find``, ``walk`` and so on would take a node that is down for an empty one.

    def _place(self, path: str) -> Place | None:
        path = self._strip_protocol(path)
        return self._ask(path, lambda tree: tree.find(path))

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._place(path) is not None

    def isfile(self, path: str) -> bool:
        place = self._place(path)
        return place is not None and not place.is_directory

    def isdir(self, path: str) -> bool:
        place = self._place(path)
        return place is not None and place.is_directory

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return self._ask(path, lambda tree: tree.locate(path)).details()

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        places = self._ask(path, lambda tree: tree.below(path, depth=1))
        if not places:
            raise self._ask(path, lambda tree: tree.missing(path))
        if places[0].is_directory or len(places) > 1:
            del places[0]  # A file lists as itself.
        return [place.details() if detail else place.path for place in places]

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **kwargs: Any,
    ) -> Any:
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        path = self._strip_protocol(path)
        places = self._ask(path, lambda tree: tree.below(path, maxdepth))
        found = {place.path: place for place in places if withdirs or not place.is_directory}
        found.pop("", None)  # The root has no path to give.
        if detail:
            return {path: place.details() for path, place in found.items()}
        return list(found)

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = None,
        **kwargs: Any,
    ) -> Iterator[Any]:
        yield from super().walk(path, maxdepth, topdown, on_error or _raise_unless_missing, **kwargs)

    def modified(self, path: str) -> NoReturn:
        raise NotImplementedError("trionode:// has no times: to notice a change, compare info(path)['id']")

    created = modified

    # Reading and writing.

    def _source(self, path: str) -> FileSource:
        return self._ask(path, lambda tree: FileSource(tree.client, tree.locate(path)))

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if compression is not None and "r" not in mode:
            # fsspec would return a compressor that never closes our file, and leave that to the collector.
            kwargs["compressor"] = compr[get_compression(self._strip_protocol(path), compression)]
            compression = None
        return super().open(path, mode, block_size, cache_options, compression, **kwargs)

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: Any = None,
        compressor: Compressor | None = None,
        **kwargs: Any,
    ) -> ReadableFile | WritableFile:
        path = self._strip_protocol(path)
        if mode == "rb":
            return ReadableFile(self, self._source(path))
        if mode not in ("wb", "xb", "ab"):
            raise NotImplementedError(
                f"trionode:// has the modes r, w, x and a, not {mode!r}: objects never change"
            )

        def find_start(tree: Tree) -> int:
            old = tree.check_writable(path, replace=mode != "xb")
            if mode != "ab" or old is None:
                return 0
            return FileSource(tree.client, old).place.size

        return WritableFile(self, path, mode, autocommit, self._ask(path, find_start), compressor)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        source = self._source(self._strip_protocol(path))
        start, end, _ = slice(start, end).indices(source.place.size)
        return to_bytes(source.read(start, end))

    def get(self, rpath: Paths, lpath: Paths, *args: Any, **kwargs: Any) -> None:
        AbstractFileSystem.get(_Rooted(self), _as_text(rpath), _as_text(lpath), *args, **kwargs)

    def get_file(
        self,
        rpath: str,
        lpath: Any = None,
        callback: Callback = DEFAULT_CALLBACK,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        if outfile is not None or not isinstance(lpath, str | os.PathLike):
            super().get_file(rpath, lpath, callback=callback, outfile=outfile, **kwargs)
            return
        rpath = self._strip_protocol(rpath)
        target = os.fspath(lpath)
        if is_made_to_receive(target):
            super().get_file(rpath, target, callback=callback, **kwargs)
            return

        def save(tree: Tree) -> None:
            place = tree.locate(rpath)
            if place.is_directory:
                os.makedirs(target, exist_ok=True)
            else:
                callback.set_size(place.size)
                download(tree, FileSource(tree.client, place), target, callback.absolute_update)

        self._ask(rpath, save)

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        data = memoryview(value)
        self._put(path, mode, lambda client, **naming: client.put(data, **naming))

    def put_file(
        self,
        lpath: str,
        rpath: str,
        callback: Callback = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        if os.path.isdir(lpath):
            return
        callback.set_size(os.path.getsize(lpath))

        def report(progress: Progress) -> None:
            callback.absolute_update(progress.done_bytes)

        self._put(rpath, mode, lambda client, **naming: client.put_path(lpath, progress=report, **naming))

    def _put(self, path: str, mode: str, put: Callable[..., Ref[Any]]) -> None:
        """``put`` takes a client, and ``name`` and ``replace``."""
        path = self._strip_protocol(path)
        replace = mode != "create"

        def store(client: blocking.Client) -> Ref[Any]:
            Tree(client).check_writable(path, replace=replace)
            return put(client, name=None if self._intrans else path, replace=replace)

        ref = clients.call(self.node, path, store)
        if self._intrans:
            self.transaction.files.append(StagedObject(self.node, ref, path, replace))

    # Directories. One exists while there is something in it, so these only check.

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        self.makedirs(path, exist_ok=True)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        path = self._strip_protocol(path)
        self._ask(path, lambda tree: tree.check_directory(path, exist_ok=exist_ok))

    def rmdir(self, path: str) -> None:
        place = self._place(path)
        if place is None:
            return
        if place.is_directory:
            raise os_error(errno.ENOTEMPTY, "Directory not empty: use rm with recursive=True", place.path)
        raise os_error(errno.ENOTDIR, "Not a directory", place.path)

    # Copying, moving and removing.

    def cp_file(
        self, path1: str, path2: str, _pairs: list[tuple[str, str]] | None = None, **kwargs: Any
    ) -> None:
        pair = self._strip_protocol(path1), self._strip_protocol(path2)
        if _pairs is not None:
            _pairs.append(pair)
        else:
            self._ask(pair[0], lambda tree: changes.copy(tree, [pair], skip_missing=False))

    def _pairs(self, path1: Paths, path2: Paths, recursive: bool, maxdepth: int | None) -> changes.Pairs:
        """Where each path goes, by fsspec's rules for globs and trailing slashes. Nothing is copied."""
        pairs: list[tuple[str, str]] = []
        AbstractFileSystem.copy(
            _Rooted(self), _as_text(path1), _as_text(path2), recursive, maxdepth, _pairs=pairs
        )
        return pairs

    def copy(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        pairs = self._pairs(path1, path2, recursive, maxdepth)
        skip_missing = recursive if on_error is None else on_error != "raise"
        if pairs:
            self._ask_once(pairs[0][0], lambda tree: changes.copy(tree, pairs, skip_missing=skip_missing))

    def mv(
        self, path1: Paths, path2: Paths, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(path1, list) and self.isdir(path1):
            if not isinstance(path2, list) and self._strip_protocol(path1) == self._strip_protocol(path2):
                return
            recursive = True  # As in any rename.
        pairs = self._pairs(path1, path2, recursive, maxdepth)
        if pairs:
            self._ask_once(pairs[0][0], lambda tree: changes.move(tree, pairs))

    def rm_file(self, path: str) -> None:
        path = self._strip_protocol(path)
        self._ask(path, lambda tree: changes.remove(tree, [path], recursive=False))

    def rm(self, path: Paths, recursive: bool = False, maxdepth: int | None = None) -> None:
        paths: list[str] = []
        if maxdepth is not None:
            paths = [one for one in self.expand_path(path, recursive, maxdepth) if not self.isdir(one)]
            recursive = False
        else:
            for one in self._strip_protocol([path] if isinstance(path, str | os.PathLike) else list(path)):
                paths += self.expand_path(one) if has_magic(one) else [one]
        if paths:
            self._ask(paths[0], lambda tree: changes.remove(tree, paths, recursive=recursive))


class _Rooted:
    """Stands in for the file system while fsspec works out where each path goes, and starts each with a slash.

    To copy a path into a directory, fsspec keeps what follows the last slash. Of a path that has none it keeps
    nothing, so a top-level file would take the directory's place, and a directory's files would be strewn in it.
    """

    def __init__(self, fs: TrionodeFileSystem) -> None:
        self._fs = fs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fs, name)

    def expand_path(self, *args: Any, **kwargs: Any) -> list[str]:
        return [f"/{path}" for path in self._fs.expand_path(*args, **kwargs)]


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _as_text(path: Paths) -> Paths:
    return os.fspath(path) if isinstance(path, os.PathLike) else path

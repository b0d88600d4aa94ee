"""fsspec's interface, over the tree of names."""

import errno
import os
import posixpath
from collections.abc import Callable
from glob import has_magic
from typing import Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression

from ... import ConfigError, Progress, Ref, blocking
from . import changes, clients
from .copying import to_bytes
from .os_errors import os_error
from .reader import ReadableFile
from .source import FileSource
from .tree import Place, Tree, missing
from .writer import Compressor, StagedObject, WritableFile

T = TypeVar("T")
Paths = Any  # A path or a glob, or a list of them.

# fsspec would keep these in pickles and ignore them, as it does any option that it does not know.
_REFUSED_OPTIONS = {
    "secret": "set $TRIONODE_SECRET, so that the secret is in no pickle",
    "tls": "give node= a tls:// address",
}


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
        for option, cure in _REFUSED_OPTIONS.items():
            if option in options:
                raise ConfigError(f"trionode:// has no option {option!r}: {cure}")
        super().__init__(**options)
        self.node = node

    @classmethod
    def _strip_protocol(cls, path: Paths) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return posixpath.normpath(f"/{super()._strip_protocol(path)}").lstrip("/")

    def _ask(self, path: str, work: Callable[[Tree], T]) -> T:
        return clients.call(self.node, path, lambda client: work(Tree(client)))

    # Looking. fsspec's own ``exists``, ``isfile`` and ``find`` would take a node that is down for an empty one.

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
            raise missing(path)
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
        super().copy(_as_text(path1), _as_text(path2), recursive, maxdepth, _pairs=pairs)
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
            self._ask(pairs[0][0], lambda tree: changes.copy(tree, pairs, skip_missing=skip_missing))

    def mv(
        self, path1: Paths, path2: Paths, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(path1, list) and self.isdir(path1):
            if not isinstance(path2, list) and self._strip_protocol(path1) == self._strip_protocol(path2):
                return
            recursive = True  # As in any rename.
        pairs = self._pairs(path1, path2, recursive, maxdepth)
        if pairs:
            self._ask(pairs[0][0], lambda tree: changes.move(tree, pairs))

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


def _as_text(path: Paths) -> Paths:
    return os.fspath(path) if isinstance(path, os.PathLike) else path

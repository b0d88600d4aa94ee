"""A file that is open for writing. Until it is committed, its name is untouched."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from fsspec import AbstractFileSystem

from ... import Ref, blocking
from . import clients
from .source import FileSource
from .spool import SpoolFile
from .tree import Tree

log = logging.getLogger("trionode")

Compressor = Callable[..., Any]  # One of ``fsspec.compression.compr``.


class StagedObject:
    """An object that gets its name when a transaction ends well."""

    def __init__(self, node: str | None, ref: Ref[Any], path: str, replace: bool) -> None:
        self._node = node
        self._ref = ref
        self._path = path
        self._replace = replace

    def commit(self) -> None:
        try:
            clients.call(self._node, self._path, self._publish)
        finally:
            self.discard()

    def _publish(self, client: blocking.Client) -> None:
        client.publish(self._ref, self._path, replace=self._replace)

    def discard(self) -> None:
        self._ref.release()


class WritableFile(io.BufferedIOBase):
    """Writes to a spool, which ``close`` stores and names. In a transaction, the naming waits for ``commit``.

    Half a file must never replace a whole one, so only a ``close`` that its caller meant commits. One that an
    exception or the garbage collector causes does not. Text wrappers, ``fsspec.open`` and most libraries call
    ``close`` without saying which it is, so it looks for itself.
    """

    def __init__(
        self,
        fs: AbstractFileSystem,
        path: str,
        mode: str,
        autocommit: bool,
        start: int,
        compressor: Compressor | None,
    ) -> None:
        self._spool: SpoolFile | None = None  # None once it is stored or discarded.
        self.fs = fs
        self.path = path
        self.mode = mode
        self.autocommit = autocommit
        self._position = start
        self._pid = os.getpid()
        self._handled_at_open = sys.exception()  # A file may be written inside an ``except`` block.
        self._failed = False
        self._collected = False
        self._staged: StagedObject | None = None
        self._stream: Any = None  # The spool, or a compressor that writes to it. None once this is closed.
        self._spool = SpoolFile()
        self._stream = self._spool if compressor is None else compressor(self._spool, mode="w")

    @property
    def closed(self) -> bool:
        """In a forked child it is closed, since the file is still its parent's to finish."""
        return self._stream is None or os.getpid() != self._pid

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError(f"trionode://{self.path} is closed, or was opened before a fork: open it again")
        size = memoryview(data).nbytes
        try:
            self._stream.write(data)
        except BaseException:
            self._failed = True
            raise
        self._position += size
        return size

    # The ways to end.

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.discard()
        elif sys.is_finalizing():
            self.close()
        elif not self.closed:
            self._close_as_meant()

    def close(self) -> None:
        if self.closed:
            return
        error = sys.exception()
        # Once Python is shutting down, only a finalizer can be calling, such as that of a ``ParquetWriter``.
        if self._collected or sys.is_finalizing():
            self._abandon()
        elif error is None or error is self._handled_at_open:
            self._close_as_meant()
        else:
            self.discard()
            error.add_note(
                f"trionode://{self.path} was not written, because it was closed during this exception. "
                "To keep part of a file, close it after the except block."
            )
            # In ``with`` and ``finally``, the error is on its way anyway. In ``except``, to return would be to
            # say that the file was saved.
            raise error

    def _dealloc_warn(self, wrapper: object) -> None:
        """``io.TextIOWrapper`` and ``io.BufferedWriter`` call this when they are collected, and then ``close``."""
        self._collected = True

    def __del__(self) -> None:
        if not self.closed:
            self._abandon()
        self.discard()

    def _abandon(self) -> None:
        log.warning("trionode://%s was never closed, so it was not written: use `with`", self.path)
        self.discard()

    def _close_as_meant(self) -> None:
        try:
            if self._failed:
                raise OSError(
                    f"trionode://{self.path} was not written, because an earlier write to it failed"
                )
            self._close_stream()
            if self.autocommit:
                self._store(self.path)
            elif self.mode != "ab":  # An append follows whatever is there when it is committed.
                self._staged = StagedObject(self.fs.node, self._store(None), self.path, self.mode != "xb")
        except BaseException:
            self.discard()
            raise

    def commit(self) -> None:
        """A transaction calls this, or ``discard``, when it ends."""
        if not self.closed:
            self._close_as_meant()
        try:
            if self._staged is not None:
                self._staged.commit()
            elif self._spool is not None:
                self._store(self.path)
        finally:
            self.discard()

    def discard(self) -> None:
        """Forget what was written, unless it has its name already."""
        self._staged = None
        self._release_spool()
        self._stream = None

    # Storing.

    def _close_stream(self) -> None:
        stream = self._stream
        self._stream = None
        self._handled_at_open = None
        stream.close()

    def _store(self, name: str | None) -> Ref[Any]:
        spool = self._spool
        assert spool is not None

        def put(client: blocking.Client) -> Ref[Any]:
            old = Tree(client).named(self.path) if self.mode == "ab" else None
            if old is None:
                return client.put_path(spool.finish(), name=name, replace=self.mode != "xb")
            joined = SpoolFile()
            try:
                joined.write_source(FileSource(client, old))
                joined.write_spool(spool)
                return client.put_path(joined.finish(), name=name, replace=True)
            finally:
                joined.release()

        ref = clients.call_once(self.fs.node, self.path, put)
        self._release_spool()
        return ref

    def _release_spool(self) -> None:
        if self._spool is not None:
            self._spool.release()
            self._spool = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a file that is open for writing cannot be pickled: pass its path, and open it there")

    def __repr__(self) -> str:
        return f"<trionode://{self.path}, mode {self.mode!r}>"

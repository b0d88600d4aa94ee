# Generated from the trio API by `python -m tools.generate_twins`. Do not edit.
"""The same sessions, for programs that do not use trio.

Each method is that of ``trionode.Session`` without ``await``, and raises ``TimeoutError`` after ``timeout``
seconds. A session may be used from several threads, inside an asyncio loop, and after a fork.
"""

import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, cast, overload

from ..api.actor import Actor
from ..api.checks import ErrorTypes
from ..api.context import Obj
from ..api.get_path import PathLike
from ..api.keywords import suggests_kwargs
from ..api.map import drawn_together
from ..api.progress import ProgressCallback
from ..api.put import Copies
from ..api.ref import Ref
from ..api.session import T
from ..records import Entry, ObjectInfo, PeerInfo, Statistics, TaskInfo
from ..settings import Addresses
from ..tasks.code.entries import Code
from ..values import Links
from .base import NEEDS_LOOP, ClientBase, NodeBase, SessionBase

__all__ = ["Client", "Node", "Session", "connect", "open_node"]


class Session(SessionBase):
    """A ``Node`` or a ``Client``. Wherever a method takes ``obj``, that is a ``Ref`` or a name.

    A session owns its refs, watches and inboxes, and the tasks that it submitted. They end when it closes.

    Besides the errors that each method lists, any may raise ``ClosedError`` once the session is closed,
    ``PeerUnreachableError`` when a client has lost its host, and ``TypeError`` for an argument of the wrong
    type.

    Any thread may call it. A call is cancelled by its ``timeout``, or by Ctrl-C.
    A cancelled call harms nothing, but a cancelled change may have happened.

    Use it in a ``with`` block, or ``close`` it. Otherwise it closes when it is garbage collected.
    """

    def put(
        self,
        value: T,
        *,
        name: str | None = None,
        replace: bool = False,
        copies: Copies = 1,
        copy: bool = True,
        base: Obj | None = None,
        keep: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> Ref[T]:
        """Store a value, on ``copies`` nodes, and then give it ``name``.

        Args:
            value: Bytes, an array, plain data, or anything that can be pickled. It must not change until this
                call ends.
            name: A name to give the object, once its copies are safe.
            replace: Whether to take the name if it is in use.
            copies: How many nodes keep the object before this returns, or ``"all"`` for every live one.
            copy: If false, a node serves the caller's own buffers, which must then stay unchanged.
            base: The ref or the name of an earlier object that this one resembles. A node that has that one then
                receives only what differs, as it does when a name is replaced. This node, or the client's host,
                needs a copy of it, and a name or a ref must keep it until this object has arrived.
            keep: How many of its newest versions the name keeps, up to 100. At first that is 1, and None leaves it.
            metadata: A JSON-like dict of up to 4 KiB, which ``stat``, ``ls`` and ``history`` give with this version.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A ref to the new object, which lives while a ref or a name points at it.

        Raises:
            NameTakenError: The name is in use, and ``replace`` is false.
            ObjectNotFoundError: No object has the name ``base``, or that ref was released.
            StoreFullError: Neither the memory nor the disk budget has room.
            PeerUnreachableError: There are fewer live nodes than ``copies``.
            ConfigError: The name is empty, ``copies`` or ``keep`` cannot be used, or ``keep`` or ``metadata``
                comes without a name.
            LimitError: The object, the name, ``keep`` or ``metadata`` is too large.
            PickleRefusedError: The value needs pickle, and ``allow_pickle`` is false.
            TypeError: The value cannot be pickled, or has a ref in it, or ``metadata`` is not JSON-like.
            ClosedError: The node is draining.
            TimeoutError: ``timeout`` ran out.
        """
        if (
            name is None
            and replace is False
            and copies == 1
            and base is None
            and keep is None
            and metadata is None
            and progress is None
        ):
            result = self._try_put(value, copy, timeout)
            if result is not NEEDS_LOOP:
                return result
        return self._run(
            lambda session: session.put(
                value,
                name=name,
                replace=replace,
                copies=copies,
                copy=copy,
                base=base,
                keep=keep,
                metadata=metadata,
                progress=progress,
            ),
            timeout,
        )

    def put_many(
        self, values: Iterable[T], *, progress: ProgressCallback | None = None, timeout: float | None = None
    ) -> list[Ref[T]]:
        """Store each of the values, in batches. For small values this is much faster than ``put``.

        Args:
            values: Each is what ``put`` takes.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A ref for each value, in the same order. If the call raises, none of the objects is kept.

        Raises:
            StoreFullError: Neither the memory nor the disk budget has room.
            LimitError: An object is too large.
            PickleRefusedError: A value needs pickle, and ``allow_pickle`` is false.
            TypeError: A value cannot be pickled, or has a ref in it.
            ClosedError: The node is draining.
            TimeoutError: ``timeout`` ran out.
        """
        values = self._drawn(values)
        return self._run(lambda session: session.put_many(values, progress=progress), timeout)

    def put_path(
        self,
        path: PathLike,
        *,
        name: str | None = None,
        replace: bool = False,
        copies: Copies = 1,
        base: Obj | None = None,
        keep: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        exclude: Iterable[str] = (),
        links: Links = "follow",
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> Ref[Any]:
        """Store a file or a folder, streamed.

        Permissions and empty folders are kept. One file under several names is stored once. A file that only
        grows meanwhile is stored at the size first seen.

        Args:
            path: The file or folder, on the caller's machine.
            name: A name to give the object, once its copies are safe.
            replace: Whether to take the name if it is in use.
            copies: How many nodes keep the object before this returns, or ``"all"`` for every live one.
            base: The ref or the name of an earlier object that this one resembles. A node that has that one then
                receives only what differs, as it does when a name is replaced. This node, or the client's host,
                needs a copy of it, and a name or a ref must keep it until this object has arrived.
            keep: How many of its newest versions the name keeps, up to 100. At first that is 1, and None leaves it.
            metadata: A JSON-like dict of up to 4 KiB, which ``stat``, ``ls`` and ``history`` give with this version.
            exclude: Globs for what to leave out of a folder, as in a ``.gitignore`` at its top.
            links: ``"follow"`` stores a link to a file as that file, and any other as a link. ``"keep"`` stores
                every link inside the folder as a link.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A ref to the new object.

        Raises:
            OSError: The system refuses to read the path.
            NameTakenError: The name is in use, and ``replace`` is false.
            ObjectNotFoundError: No object has the name ``base``, or that ref was released.
            StoreFullError: Neither the memory nor the disk budget has room.
            PeerUnreachableError: There are fewer live nodes than ``copies``.
            ConfigError: A file is a device, a pipe or a socket, or is rewritten while it is read; or an
                argument cannot be used.
            LimitError: The object, the name, ``keep`` or ``metadata`` is too large, or the folder has too many
                entries.
            ClosedError: The node is draining.
            TimeoutError: ``timeout`` ran out.
        """
        exclude = self._drawn(exclude)
        return self._run(
            lambda session: session.put_path(
                path,
                name=name,
                replace=replace,
                copies=copies,
                base=base,
                keep=keep,
                metadata=metadata,
                exclude=exclude,
                links=links,
                progress=progress,
            ),
            timeout,
        )

    @overload
    def get(
        self,
        obj: Ref[T],
        *,
        keys: None = None,
        rows: None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> T: ...
    @overload
    def get(
        self,
        obj: Obj,
        *,
        keys: Iterable[Any] | None = None,
        rows: slice | None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> Any: ...
    def get(
        self,
        obj: Obj,
        *,
        keys: Iterable[Any] | None = None,
        rows: slice | None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> Any:
        """The value of an object, fetched if need be. For a task's result, this waits for the task.

        With ``timeout=0``, this gives a value that is there now, and waits for no task or name.

        Args:
            obj: A ref or a name.
            keys: Fetch only these items of a dict, or these files of a folder, and give a dict of them. A lone
                string is one key.
            rows: Fetch only this slice of the first axis of an array or a tensor, or of a file's bytes. With
                ``keys``, it is taken of each item.
            wait: Whether to wait for a name that does not exist yet.
            copy: Whether to give a writable copy. Otherwise arrays are read-only, and large ones are views
                that pin their part of the store for as long as they are referred to.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            What was put, with the same type. A file gives a read-only ``memoryview``, and a folder a mapping
            from relative path to one.

        Raises:
            ObjectNotFoundError: There is no such name, or the ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            CorruptObjectError: No holder has a copy that passes its checksum.
            PeerUnreachableError: The nodes that have it are gone or silent.
            StoreFullError: There is no room for a copy here.
            KeyError: One of ``keys`` is not there. The message names the nearest.
            TypeError: The object has no keys, or no rows.
            ConfigError: ``rows`` is not a slice of whole numbers, or its step is 0.
            PickleRefusedError: The value needs pickle, and ``allow_pickle`` is false.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        result = self._try_get(obj, keys, rows, wait, copy, progress, timeout)
        if result is not NEEDS_LOOP:
            return result
        keys = self._drawn(keys)
        return self._run(
            lambda session: session.get(obj, keys=keys, rows=rows, wait=wait, copy=copy, progress=progress),
            timeout,
        )

    def contents(self, obj: Obj, *, timeout: float | None = None) -> list[Entry]:
        """List the files of a folder or the items of a dict, without fetching their data.

        A pickle has no list of its own, so it is fetched whole, and loaded.

        Args:
            obj: A ref or a name.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A row for each, in the object's order. An array or a tensor has one row, whose ``key`` is None.

        Raises:
            TypeError: The object is none of those.
            ObjectNotFoundError: There is no such name, or the ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            CorruptObjectError: No holder has a copy that passes its checksum.
            PeerUnreachableError: The nodes that have it are gone or silent.
            PickleRefusedError: It is a pickle, and ``allow_pickle`` is false.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.contents(obj), timeout)

    def get_many(
        self,
        objs: Iterable[Obj],
        *,
        copy: bool = False,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """The values of several objects, fetched together.

        With ``timeout=0``, this gives the values if they are all there now, and waits for no task.

        Args:
            objs: Refs or names.
            copy: Whether to give writable copies, as for ``get``.
            progress: Called with a ``Progress`` as tasks end, and then as bytes move. If it raises, so does this
                call. For tasks, ``peer`` is this node or the client's host, ``done_bytes`` is the size of the
                results so far, and ``total_bytes`` is an estimate that makes their ratio the share that has ended.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            What ``get`` would give for each, in the same order.

        Raises:
            TrionodeError: Whatever ``get`` would raise for one of them.
            TimeoutError: ``timeout`` ran out.
        """
        result = self._try_get_many(objs, copy, progress, timeout)
        if result is not NEEDS_LOOP:
            return result
        objs = self._drawn(objs)
        return self._run(lambda session: session.get_many(objs, copy=copy, progress=progress), timeout)

    def get_path(
        self,
        obj: Obj,
        path: PathLike,
        *,
        replace: bool = False,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> None:
        """Write bytes, a file or a folder to exactly ``path``, all or nothing.

        It is on disk when this returns, and a power cut leaves the old contents or the new. Files that are
        right already are left alone. A mount point gets its entries one by one, so a crash may leave only some.

        Args:
            obj: A ref or a name.
            path: Where to write it, on the caller's machine. Missing parent folders are made.
            replace: Whether to replace what is at ``path``. A folder there goes with all that it holds.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            FileExistsError: The path exists, and ``replace`` is false.
            OSError: The system refuses to write the path.
            ConfigError: The path is a device, a pipe, a socket or a mounted file, or has a mount point inside.
            TypeError: The object is of another kind.
            ObjectNotFoundError: There is no such name, or the ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            CorruptObjectError: No holder has a copy that passes its checksum.
            PeerUnreachableError: The nodes that have it are gone or silent.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        self._run(lambda session: session.get_path(obj, path, replace=replace, progress=progress), timeout)

    def read(
        self,
        obj: Obj,
        offset: int = 0,
        length: int | None = None,
        *,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> memoryview:
        """Part of a ``bytes`` or file object. Only the 1 MiB blocks that it touches move.

        Args:
            obj: A ref or a name.
            offset: Where to start, in bytes.
            length: How many bytes to read, or None for the rest.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A read-only view, which is cut short at the end of the object.

        Raises:
            TypeError: The object is of another kind.
            ConfigError: ``offset`` or ``length`` is not a whole number from 0 up.
            ObjectNotFoundError: There is no such name, or the ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            CorruptObjectError: No holder has a copy that passes its checksum.
            PeerUnreachableError: The nodes that have it are gone or silent.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.read(obj, offset, length, progress=progress), timeout)

    def push(
        self,
        objs: Obj | Iterable[Obj],
        to: str | Iterable[str],
        *,
        inbox: str | None = None,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> None:
        """Make objects kept on other nodes, and return when each node has verified its copies.

        A kept copy may spill to disk, but is never evicted.

        Args:
            objs: A ref or a name, or several. They reach each node in this order.
            to: A node's name, or several.
            inbox: An inbox on those nodes to deliver to. The push waits while it is full or not open.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            PushError: Some nodes failed. ``failures`` maps each to its cause; the others have their copies.
            ObjectNotFoundError: There is no such name, or a ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        objs = self._drawn(objs)
        to = self._drawn(to)
        self._run(lambda session: session.push(objs, to, inbox=inbox, progress=progress), timeout)

    def drop(
        self, objs: Obj | Iterable[Obj], nodes: str | Iterable[str], *, timeout: float | None = None
    ) -> None:
        """Undo a push: remove these nodes' copies, kept or cached. Names, refs and views stay valid.

        A node that has no copy is left as it is.

        Args:
            objs: A ref or a name, or several. A name's earlier versions go too, if enough other nodes keep them.
            nodes: A node's name, or several.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            ConfigError: An object would be left with no kept copy, or with fewer than its ``copies``. Nothing
                has been dropped, unless that came about during this call.
            ObjectNotFoundError: There is no such name, or a ref was released. Nothing has been dropped.
            PeerUnreachableError: One of the nodes is unknown or down.
            StoreFullError: A node's disk did not record the change, so a restart may bring its copy back.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        objs = self._drawn(objs)
        nodes = self._drawn(nodes)
        self._run(lambda session: session.drop(objs, nodes), timeout)

    def broadcast(
        self,
        objs: Obj | Iterable[Obj],
        *,
        progress: ProgressCallback | None = None,
        timeout: float | None = None,
    ) -> None:
        """Push to every live node. They pass on the blocks of objects of 64 KiB or more to each other.

        A node that has been silent is skipped, with a warning in the log.

        Args:
            objs: A ref or a name, or several.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            PushError: Some nodes failed. ``failures`` maps each to its cause; the others have their copies.
            ObjectNotFoundError: There is no such name, or a ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        objs = self._drawn(objs)
        self._run(lambda session: session.broadcast(objs, progress=progress), timeout)

    def open_inbox(
        self, inbox: str, *, buffer: int = 16, timeout: float | None = None
    ) -> AbstractContextManager[Iterator[Ref[Any]]]:
        """Receive what is pushed to an inbox of this node, or of the client's host.

        For example::

            with session.open_inbox("frames") as refs:
                for ref in refs:
                    print(session.get(ref))

        Args:
            inbox: The name that senders give to ``push``.
            buffer: How many objects may wait to be read. Pushes wait while it is full.
            timeout: How many seconds to wait for each ref. None is no limit. A time-out or Ctrl-C loses
                nothing, and leaves the iterator usable.

        Returns:
            A context manager that gives an iterator of refs: each object once, in each sender's order. Leaving
            the block releases what was not read.

        Raises:
            NameTakenError: The inbox is already open on this node.
            ConfigError: The name is empty, or ``buffer`` is not a whole number from 1 up.
            TimeoutError: ``timeout`` ran out.
        """
        return self._iterate(lambda session: session.open_inbox(inbox, buffer=buffer), timeout)

    def publish(
        self,
        ref: Ref[Any],
        name: str,
        *,
        replace: bool = False,
        keep: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> None:
        """Give an object a name, which keeps it alive. Every responsive node sees it before this returns.

        Args:
            ref: The object. For a task's result, this waits for the task.
            name: Unicode text of up to 1,024 bytes.
            replace: Whether to take the name if it is in use.
            keep: How many of its newest versions the name keeps, up to 100. At first that is 1, and None leaves it.
            metadata: A JSON-like dict of up to 4 KiB, which ``stat``, ``ls`` and ``history`` give with this version.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            NameTakenError: The name is in use, and ``replace`` is false.
            ObjectNotFoundError: The ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            StoreFullError: The object cannot be written to a data directory.
            ConfigError: The name is empty, or ``keep`` is not a whole number from 1 up.
            LimitError: The name, ``keep`` or ``metadata`` is too large, or the cluster has too many names.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        self._run(
            lambda session: session.publish(ref, name, replace=replace, keep=keep, metadata=metadata), timeout
        )

    def lookup(
        self, name: str, *, version: int | None = None, wait: bool = False, timeout: float | None = None
    ) -> Ref[Any]:
        """Find the object that has a name now, or one of its kept versions, without fetching it.

        Args:
            name: The name.
            version: The number of a version, as ``history`` gives it. By default, the current one.
            wait: Whether to wait for a name, or a version, that does not exist yet.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A ref, which stays readable when the name moves on or is deleted.

        Raises:
            ObjectNotFoundError: The version is no longer kept, or there is no such name or version and ``wait``
                is false.
            ConfigError: ``version`` is not a whole number from 1 up.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.lookup(name, version=version, wait=wait), timeout)

    def history(self, name: str, *, timeout: float | None = None) -> list[ObjectInfo]:
        """List the versions that a name keeps, without fetching them.

        Args:
            name: The name.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A row for each version. The current one is first, and the oldest last.

        Raises:
            ObjectNotFoundError: There is no such name.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.history(name), timeout)

    def delete(
        self,
        names: str | Iterable[str] | None = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
    ) -> None:
        """Remove names, with all their versions. An object is freed once no other name or ref points at it.

        A thousand names take about as many round trips and disk flushes as one.

        Args:
            names: A name, or several. One that is given twice counts once.
            name: One name, in place of ``names``.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            ObjectNotFoundError: Some of the names do not exist. All the others have been removed.
            ConfigError: A name is empty. Nothing has been removed.
            TimeoutError: ``timeout`` ran out.
        """
        names = self._drawn(names)
        self._run(lambda session: session.delete(names, name=name), timeout)

    def watch(self, name: str, *, timeout: float | None = None) -> AbstractContextManager[Iterator[Ref[Any]]]:
        """Follow a name as it moves from one object to the next.

        For example::

            with session.watch("model") as versions:
                for ref in versions:
                    print(session.get(ref))

        Args:
            name: The name, which need not exist yet.
            timeout: How many seconds to wait for each ref. None is no limit. A time-out or Ctrl-C loses
                nothing, and leaves the iterator usable.

        Returns:
            A context manager that gives an iterator of refs: the current version, then always the newest. A
            slow reader skips versions.

        Raises:
            ConfigError: The name is empty.
            ClosedError: The iterator is used after its block.
            TimeoutError: ``timeout`` ran out.
        """
        return self._iterate(lambda session: session.watch(name), timeout)

    def stat(self, obj: Obj, *, timeout: float | None = None) -> ObjectInfo:
        """Describe an object without fetching it.

        Args:
            obj: A ref or a name.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            Its id, size, kind, checksum, owner, holders and keepers. For a name, also its version, time and
            metadata.

        Raises:
            ObjectNotFoundError: There is no such name, or the ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.stat(obj), timeout)

    def ls(self, prefix: str = "", *, timeout: float | None = None) -> list[ObjectInfo]:
        """List the cluster's names.

        Args:
            prefix: Only the names that start with this are listed.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A row for each name, sorted.

        Raises:
            LimitError: The prefix is longer than a name can be.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.ls(prefix), timeout)

    def peers(self, *, timeout: float | None = None) -> list[PeerInfo]:
        """List the other nodes, as this node or the client's host sees them.

        Args:
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A row for each, sorted by name. One that left in good order is not listed.

        Raises:
            ClosedError: The session is closed.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.peers(), timeout)

    def statistics(self, *, timeout: float | None = None) -> Statistics:
        """Read the counters of this node, or of the client's host.

        Args:
            timeout: How many seconds this may take. None is no limit.

        Returns:
            Their values now.

        Raises:
            ClosedError: The session is closed.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.statistics(), timeout)

    @overload
    def submit(
        self,
        fn: Callable[..., Coroutine[Any, Any, T]],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        returns: None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> Ref[T]: ...
    @overload
    def submit(
        self,
        fn: Callable[..., T],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        returns: None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> Ref[T]: ...
    @overload
    def submit(
        self,
        fn: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        returns: int,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> list[Ref[Any]]: ...
    @suggests_kwargs
    def submit(
        self,
        fn: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        returns: int | None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> Ref[Any] | list[Ref[Any]]:
        """Run ``fn(*args, **kwargs)`` in a worker, and return without waiting for it.

        If the task fails, ``get`` raises its error. Dropping the refs does not cancel it.

        ``timeout`` limits this call, and not the task: that is ``time_limit``.

        Args:
            fn: The function. One from your own code travels by value, and an installed one by name. With
                ``actor.method``, this is a call of that actor, which never runs twice.
            args: Its arguments. A ref among them, at any depth, is a dependency: the task waits for it, and
                the function sees its value.
            kwargs: Its keyword arguments, which may have refs too.
            returns: How many values the function returns or yields, if each is to be an object of its own.
            retries: How often the task may run again after a crashed worker, a lost node, a lost result or an
                error in ``retry_on``.
            on: The name of the node to run on. By default, the one where it would start soonest.
            resources: What the task takes while it runs, such as ``{"gpu": 0.5}``. It also takes one ``cpu``,
                unless this says otherwise.
            name: What errors and logs call the task. By default, the function's name. It is only a label, so a
                function's own ``name`` parameter goes in ``kwargs``.
            time_limit: How many seconds each attempt may run before its worker is killed, and the task fails
                with ``TaskTimeoutError``. Time spent waiting for arguments or a worker does not count.
            retry_on: An exception type, or several, that make the task run again while it has ``retries``.
                They match as in ``except``, and may include ``TaskTimeoutError``.
            copy: Whether the function gets writable copies of its arguments. Otherwise arrays are read-only.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            A ref to the result or, with ``returns``, a list of that many refs.

        Raises:
            UnschedulableError: No node has workers, the resources, that name or this version of Python.
            TypeError: The function or an argument cannot be pickled, or the function captures a ref.
            PickleRefusedError: ``allow_pickle`` is false.
            ObjectNotFoundError: A ref among the arguments was released.
            ConfigError: One of the options cannot be used.
            LimitError: The task has too many refs or ``returns``, or its name is too long.
            TimeoutError: ``timeout`` ran out.
        """
        result = self._try_submit(
            fn, args, kwargs, returns, retries, on, resources, name, time_limit, retry_on, copy, timeout
        )
        if result is not NEEDS_LOOP:
            return result
        return cast(
            "Ref[Any] | list[Ref[Any]]",
            self._run(
                lambda session: session.submit(
                    fn,
                    *args,
                    kwargs=kwargs,
                    returns=returns,
                    retries=retries,
                    on=on,
                    resources=resources,
                    name=name,
                    time_limit=time_limit,
                    retry_on=retry_on,
                    copy=copy,
                ),
                timeout,
            ),
        )

    @overload
    def map(
        self,
        fn: Callable[..., Coroutine[Any, Any, T]],
        *iterables: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        returns: None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> list[Ref[T]]: ...
    @overload
    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        returns: None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> list[Ref[T]]: ...
    @overload
    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        returns: int,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> list[list[Ref[Any]]]: ...
    @suggests_kwargs
    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        kwargs: Mapping[str, Any] | None = None,
        returns: int | None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        name: str | None = None,
        time_limit: float | None = None,
        retry_on: ErrorTypes = (),
        copy: bool = False,
        timeout: float | None = None,
    ) -> list[Ref[Any]] | list[list[Ref[Any]]]:
        """Submit ``fn`` once for each item, in batches. For short tasks this is much faster than ``submit``.

        If this call fails or is cancelled part-way, it cancels the tasks that it has submitted.

        Args:
            fn: What ``submit`` takes. An actor's calls run in the order of the items.
            iterables: Each gives one of the positional arguments, and the shortest ends them, as with the
                builtin ``map``. An item may be or hold a ref.
            kwargs: The keyword arguments of every task.
            returns: As for ``submit``.
            retries: As for ``submit``.
            on: As for ``submit``.
            resources: What each task takes, as for ``submit``.
            name: The label of every task, as for ``submit``.
            time_limit: For each task, as for ``submit``.
            retry_on: As for ``submit``.
            copy: As for ``submit``.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            What ``submit`` would give for each task, in the order of the items.

        Raises:
            TrionodeError: Whatever ``submit`` would raise for one of them.
            TypeError: There is no iterable, or the function or an item cannot be pickled.
            TimeoutError: ``timeout`` ran out.
        """
        iterables = drawn_together(iterables)
        return cast(
            "list[Ref[Any]] | list[list[Ref[Any]]]",
            self._run(
                lambda session: session.map(
                    fn,
                    *iterables,
                    kwargs=kwargs,
                    returns=returns,
                    retries=retries,
                    on=on,
                    resources=resources,
                    name=name,
                    time_limit=time_limit,
                    retry_on=retry_on,
                    copy=copy,
                ),
                timeout,
            ),
        )

    def as_completed(
        self, refs: Iterable[Ref[T]], *, timeout: float | None = None
    ) -> AbstractContextManager[Iterator[Ref[T]]]:
        """Give each ref as its task ends, well or badly, without fetching anything.

        For example::

            with session.as_completed(session.map(work, items)) as done:
                for ref in done:
                    print(session.get(ref))

        Leaving the block early cancels no task.

        Args:
            refs: The refs. One that no task makes is given at once, and one that is listed twice is given twice.
            timeout: How many seconds to wait for each ref. None is no limit. A time-out or Ctrl-C loses
                nothing, and leaves the iterator usable.

        Returns:
            A context manager that gives an iterator of the same ``Ref`` objects.

        Raises:
            ObjectNotFoundError: A ref was released.
            ClosedError: The iterator is used after its block.
            TimeoutError: ``timeout`` ran out.
        """
        refs = self._drawn(refs)
        return self._iterate(lambda session: session.as_completed(refs), timeout)

    def wait(
        self, refs: Iterable[Ref[T]], count: int = 1, *, timeout: float | None = None
    ) -> tuple[list[Ref[T]], list[Ref[T]]]:
        """Wait until ``count`` of the refs' tasks have ended, well or badly, without fetching anything.

        With ``timeout=0``, this returns if ``count`` tasks have ended already, and otherwise raises.

        Args:
            refs: The refs. One that no task makes is ready at once.
            count: How many must be ready.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            Exactly ``count`` refs that are ready, and the rest, each in the order given.

        Raises:
            ConfigError: ``count`` is negative, or more than the number of refs.
            ObjectNotFoundError: A ref was released.
            TimeoutError: ``timeout`` ran out.
        """
        result = self._try_wait(refs, count, timeout)
        if result is not NEEDS_LOOP:
            return result
        refs = self._drawn(refs)
        return self._run(lambda session: session.wait(refs, count), timeout)

    def cancel(self, ref: Ref[Any], *, timeout: float | None = None) -> None:
        """Stop the task that makes ``ref``, killing its worker if it is running.

        Getting its result then raises ``TaskCancelledError``. A task that has ended keeps its result. An actor
        is never harmed: a call that has begun runs to its end, and its result is dropped.

        Args:
            ref: Any of the task's results.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            ObjectNotFoundError: The ref was released.
            TimeoutError: ``timeout`` ran out.
        """
        self._run(lambda session: session.cancel(ref), timeout)

    def tasks(self, *, timeout: float | None = None) -> list[TaskInfo]:
        """List the cluster's unfinished tasks and recent failures, whoever submitted them.

        What only a silent node knows is left out.

        Args:
            timeout: How many seconds this may take. None is no limit.

        Returns:
            The running ones, the longest first. Then those that are queued, those that wait, and those that failed.

        Raises:
            ClosedError: A node gave up its list, since too many long ones were being read at once.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.tasks(), timeout)

    @suggests_kwargs
    def start_actor(
        self,
        cls: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        name: str | None = None,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        restarts: int = 0,
        timeout: float | None = None,
    ) -> Actor:
        """Make ``cls(*args, **kwargs)`` in a worker of its own, and wait until its constructor has returned.

        Call it with ``submit(actor.method, *args)``. Calls run one at a time, each session's in the order
        submitted. The actor ends with this session or, if it has a name, with the node that it runs on.

        Args:
            cls: The class. It travels as a task's function does.
            args: The constructor's arguments, which may have refs, as a task's may.
            kwargs: Its keyword arguments.
            name: A name by which any session finds it, with ``lookup_actor``.
            on: The name of the node to run on. By default, the one with the fewest actors for its workers.
            resources: What it holds for as long as it lives, such as ``{"gpu": 1}``. By default, nothing. If
                they are taken, this call waits.
            restarts: How often a new instance is made, on the same node, after its worker has crashed.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            The ``Actor``.

        Raises:
            TaskError: The constructor raised.
            ActorDiedError: Its worker or its node died before the constructor returned.
            NameTakenError: Another actor has the name.
            UnschedulableError: No node has workers, the resources, that name or this version of Python.
            TypeError: The class or an argument cannot be pickled.
            PickleRefusedError: ``allow_pickle`` is false.
            ConfigError: One of the options cannot be used.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(
            lambda session: session.start_actor(
                cls, *args, kwargs=kwargs, name=name, on=on, resources=resources, restarts=restarts
            ),
            timeout,
        )

    def lookup_actor(self, name: str, *, timeout: float | None = None) -> Actor:
        """Find the actor that has a name. If its constructor is still running, calls wait for that.

        Args:
            name: The name that it was started with.
            timeout: How many seconds this may take. None is no limit.

        Returns:
            The ``Actor``.

        Raises:
            ObjectNotFoundError: No actor has the name.
            PeerUnreachableError: None was found, but a node that may have it does not answer.
            TimeoutError: ``timeout`` ran out.
        """
        return self._run(lambda session: session.lookup_actor(name), timeout)

    def stop_actor(self, actor: Actor, *, timeout: float | None = None) -> None:
        """Kill an actor's worker, and wait until its resources and its name are free. Safe to repeat.

        Its calls that have not ended raise ``ActorDiedError``, and so do all later ones.

        Args:
            actor: The actor, whichever session started it.
            timeout: How many seconds this may take. None is no limit.

        Raises:
            PeerUnreachableError: Its node is silent, so it may still be running.
            TimeoutError: ``timeout`` ran out.
        """
        self._run(lambda session: session.stop_actor(actor), timeout)


class Client(Session, ClientBase):
    """A session through a running node, its host. ``connect`` makes one.

    It has no store of its own. What it names outlives it, for as long as the host runs.

    It can be pickled, as its address and its options. The copy connects on first use, with the default
    secret of its own process.
    """


class Node(Session, NodeBase):
    """A member of the cluster, with a store of its own and links to its peers. ``open_node`` makes one.

    Its objects last until it closes, unless it drains, has a data directory, or others keep copies.

    It runs in a thread, so it answers its peers whatever the program does, short of holding the GIL.
    In a forked child, this object is a client of the parent's node.
    """

    def drain(self, *, timeout: float | None = None) -> None:
        """Stop accepting objects, and hand over the named ones that would be left with too few copies.

        It gives up when it makes no progress, and logs what is lost. From now on, a put here raises.

        Args:
            timeout: How many seconds this may take. None is no limit.

        Raises:
            ClosedError: The node is closed.
            TimeoutError: ``timeout`` ran out.
        """
        self._run_on_node("drain", lambda node: node.drain(), timeout)


def connect(
    address: str | None = None,
    *,
    secret: str | bytes | None = None,
    tls: bool | None = None,
    allow_pickle: bool = True,
    code: Code | None = None,
    env: Mapping[str, str] | None = None,
    reconnect: bool = False,
    timeout: float | None = None,
) -> Client:
    """Attach to a running node, which becomes this client's host.

    For example::

        with trionode.blocking.connect() as client:
            print(client.ls())

    Args:
        address: ``host``, ``host:port``, or a ``tcp://``, ``tls://``, ``ws://`` or ``wss://`` URL. The default
            is ``$TRIONODE_NODE``, then ``127.0.0.1:7470``.
        secret: The cluster's secret. The default is ``$TRIONODE_SECRET``, then the file
            ``$TRIONODE_SECRET_FILE``, then ``$XDG_CONFIG_HOME/trionode/secret``.
        tls: By default, a client uses TLS when its host does. True insists on it.
        allow_pickle: If false, only bytes, arrays, plain data and paths can be put and got.
        code: Packages and modules, by import name, and folders. They go to the workers as they are now, with
            their data files, less what ``.gitignore`` lists. Tasks import from them, and run in the first folder.
        env: Environment variables for this session's tasks.
        reconnect: Whether to outlive the host's restart. Calls then wait up to 30 s for it, and ``watch`` and
            ``wait=True`` without end. A change that is under way raises, and may have happened. A ref works
            again if its object still exists. The first connection is not waited for.
        timeout: How many seconds this may take. None is no limit.

    Returns:
        The ``Client``.

    Raises:
        PeerUnreachableError: No node answers at the address.
        AuthenticationError: The secrets differ.
        ProtocolError: The other side uses another transport or protocol version, or is not trionode.
        ConfigError: The address, the secret, ``code`` or ``env`` cannot be used.
        LimitError: ``code`` or ``env`` is too large.
        TimeoutError: ``timeout`` ran out.
    """
    return Client(
        address=address,
        secret=secret,
        tls=tls,
        allow_pickle=allow_pickle,
        code=code,
        env=env,
        reconnect=reconnect,
        timeout=timeout,
    )


def open_node(
    *,
    name: str | None = None,
    listen: Addresses | None = None,
    advertise: Addresses | None = None,
    peers: Addresses = (),
    secret: str | bytes | None = None,
    tls: bool = False,
    memory: int | str | None = None,
    disk: int | str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    workers: int = 0,
    resources: Mapping[str, float] | None = None,
    peer_timeout: float = 30,
    allow_pickle: bool = True,
    drain: bool = False,
    delta: bool = True,
    code: Code | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Node:
    """Run a node in this process.

    It is ready once each of ``peers`` has been tried and the names are in step. A peer that is down is
    logged, and retried in the background. For example::

        with trionode.blocking.open_node(peers="head:7470") as node:
            print(node.ls())

    An address is ``host``, ``host:port``, ``[v6]:port``, or a ``tcp://``, ``tls://``, ``ws://`` or ``wss://``
    URL. No port means 7470, and port 0 any free one. A size is a number of bytes, or text such as ``"2GiB"``.

    Args:
        name: Unique in the cluster. The default is the data directory's last, or a generated one.
        listen: One address or several. The default is a free port: on loopback, or on all interfaces if a
            peer or ``advertise`` is elsewhere.
        advertise: The address that others should dial, if not the first listener's. Port 0 means the
            listener's port.
        peers: The addresses of any nodes of the cluster. The rest are learned.
        secret: The cluster's secret, of at least 16 bytes. The default is ``$TRIONODE_SECRET``, then the file
            ``$TRIONODE_SECRET_FILE``, then ``$XDG_CONFIG_HOME/trionode/secret``.
        tls: Whether to encrypt every link, and refuse plain ones.
        memory: The budget for objects' bytes. The default is 30% of what is available, within cgroup limits.
        disk: The budget for spilled and durable objects. The default is 80% of what is free.
        data_dir: Where named objects live across restarts. Without it, objects spill to a private temporary
            folder.
        workers: How many processes run tasks. They need Linux.
        resources: What tasks may ask for, such as ``{"gpu": 1}``. By default there is a ``cpu`` for each worker.
        peer_timeout: Seconds of silence before the calls that need a peer fail.
        allow_pickle: If false, only bytes, arrays, plain data and paths can be put and got.
        drain: Whether to hand the named objects to other nodes before closing, as ``Node.drain`` does.
        delta: Whether to send and receive only what changed when a name is replaced. If false, this node makes
            no patches, asks for none and keeps no bases.
        code: Packages and modules, by import name, and folders. They go to the workers as they are now, with
            their data files, less what ``.gitignore`` lists. Tasks import from them, and run in the first folder.
        env: Environment variables for this session's tasks.
        timeout: How many seconds this may take. None is no limit.

    Returns:
        The ``Node``.

    Raises:
        ConfigError: An option cannot be used, the address or the data directory is in use, or another node
            has this name.
        AuthenticationError: A peer has another secret.
        ProtocolError: A peer uses another transport or protocol version, or is not trionode.
        LimitError: The name is too long, ``code`` or ``env`` is too large, or the cluster has too many nodes.
        TimeoutError: ``timeout`` ran out.
    """
    return Node(
        name=name,
        listen=listen,
        advertise=advertise,
        peers=peers,
        secret=secret,
        tls=tls,
        memory=memory,
        disk=disk,
        data_dir=data_dir,
        workers=workers,
        resources=resources,
        peer_timeout=peer_timeout,
        allow_pickle=allow_pickle,
        drain=drain,
        delta=delta,
        code=code,
        env=env,
        timeout=timeout,
    )

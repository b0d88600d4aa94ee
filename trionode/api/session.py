"""The methods that nodes and clients share: their signatures and documentation. The work is in the modules beside it.

``trionode.blocking`` and ``trionode.asyncio`` are generated from them: after a change, run
``python -m tools.generate_twins``.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar, overload

import trio

from ..errors import ConfigError
from ..host.interface import Host
from ..records import Entry, ObjectInfo, PeerInfo, Statistics, TaskInfo
from ..store.copy import RunThread
from ..values import Links
from ..wire import client_messages as ask
from ..wire.messages import Ok
from ..wire.metadata import encode_metadata
from . import get, parts, push, put, removal
from .actor import Actor, check_actor
from .checks import ErrorTypes, check_count, check_keep, check_many, check_name, check_node_names
from .completions import open_completions
from .context import Obj, SessionContext
from .environment import Environment
from .get_path import PathLike, get_path
from .iterators import InboxIterator, WatchIterator
from .keywords import suggests_kwargs
from .map import map_tasks, rows_of
from .progress import ProgressCallback
from .put import Copies, PutOptions
from .read import read_range
from .ref import Ref, check_live
from .submit import TaskSubmitter
from .task_list import list_tasks
from .task_options import TaskOptions

T = TypeVar("T")


class Session:
    """A ``Node`` or a ``Client``. Wherever a method takes ``obj``, that is a ``Ref`` or a name.

    A session owns its refs, watches and inboxes, and the tasks that it submitted. They end when it closes.

    Besides the errors that each method lists, any may raise ``ClosedError`` once the session is closed,
    ``PeerUnreachableError`` when a client has lost its host, and ``TypeError`` for an argument of the wrong
    type.

    Any task of the trio run that opened it may call it. Time limits are the caller's cancel scopes.
    A cancelled call harms nothing, but a cancelled change may have happened.
    """

    def __init__(
        self, host: Host, run_thread: RunThread, allow_pickle: bool, environment: Environment
    ) -> None:
        self._context = SessionContext(host, run_thread, allow_pickle, environment)
        self._host = host
        self._ask = self._context.ask
        self._tasks = TaskSubmitter(self._context)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a trio session cannot be pickled: connect in the other process, or give it a client from "
            "trionode.blocking or trionode.asyncio"
        )

    # Putting.

    async def put(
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
        """
        payload = put.encode_briefly(self._context, value)
        if payload is None:
            payload = await put.encode_big(self._context, value)
        is_unnamed = name is None and keep is None and metadata is None
        if is_unnamed and copies == 1 and base is None and progress is None:
            return await put.store(self._context, payload, borrow=not copy)
        options = PutOptions(name, replace, copies, base, progress, keep, metadata)
        ref, _ = await put.store_and_publish(self._context, payload, options, borrow=not copy)
        return ref

    async def put_many(
        self, values: Iterable[T], *, progress: ProgressCallback | None = None
    ) -> list[Ref[T]]:
        """Store each of the values, in batches. For small values this is much faster than ``put``.

        Args:
            values: Each is what ``put`` takes.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.

        Returns:
            A ref for each value, in the same order. If the call raises, none of the objects is kept.

        Raises:
            StoreFullError: Neither the memory nor the disk budget has room.
            LimitError: An object is too large.
            PickleRefusedError: A value needs pickle, and ``allow_pickle`` is false.
            TypeError: A value cannot be pickled, or has a ref in it.
            ClosedError: The node is draining.
        """
        many = check_many(values, "put_many takes a list of values")
        return await put.store_many(self._context, many, progress)

    async def put_path(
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
        """
        options = PutOptions(name, replace, copies, base, progress, keep, metadata)
        ref, _ = await put.store_path(self._context, path, exclude, links, options)
        return ref

    # Getting.

    @overload
    async def get(
        self,
        obj: Ref[T],
        *,
        keys: None = None,
        rows: None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
    ) -> T: ...
    @overload
    async def get(
        self,
        obj: Obj,
        *,
        keys: Iterable[Any] | None = None,
        rows: slice | None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Any: ...
    async def get(
        self,
        obj: Obj,
        *,
        keys: Iterable[Any] | None = None,
        rows: slice | None = None,
        wait: bool = False,
        copy: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Any:
        """The value of an object, fetched if need be. For a task's result, this waits for the task.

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
        """
        if keys is None and rows is None:
            return await get.get(self._context, obj, bool(wait), copy, progress)
        return await parts.get_part(self._context, obj, keys, rows, bool(wait), copy, progress)

    async def contents(self, obj: Obj) -> list[Entry]:
        """List the files of a folder or the items of a dict, without fetching their data.

        A pickle has no list of its own, so it is fetched whole, and loaded.

        Args:
            obj: A ref or a name.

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
        """
        return await parts.contents(self._context, obj)

    async def get_many(
        self, objs: Iterable[Obj], *, copy: bool = False, progress: ProgressCallback | None = None
    ) -> list[Any]:
        """The values of several objects, fetched together.

        Args:
            objs: Refs or names.
            copy: Whether to give writable copies, as for ``get``.
            progress: Called with a ``Progress`` as tasks end, and then as bytes move. If it raises, so does this
                call. For tasks, ``peer`` is this node or the client's host, ``done_bytes`` is the size of the
                results so far, and ``total_bytes`` is an estimate that makes their ratio the share that has ended.

        Returns:
            What ``get`` would give for each, in the same order.

        Raises:
            TrionodeError: Whatever ``get`` would raise for one of them.
        """
        objs = list(check_many(objs, "get_many takes a list of refs or names"))
        return await get.get_many(self._context, objs, copy, progress)

    async def get_path(
        self, obj: Obj, path: PathLike, *, replace: bool = False, progress: ProgressCallback | None = None
    ) -> None:
        """Write bytes, a file or a folder to exactly ``path``, all or nothing.

        It is on disk when this returns, and a power cut leaves the old contents or the new. Files that are
        right already are left alone. A mount point gets its entries one by one, so a crash may leave only some.

        Args:
            obj: A ref or a name.
            path: Where to write it, on the caller's machine. Missing parent folders are made.
            replace: Whether to replace what is at ``path``. A folder there goes with all that it holds.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.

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
        """
        await get_path(self._context, obj, path, replace, progress)

    async def read(
        self,
        obj: Obj,
        offset: int = 0,
        length: int | None = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> memoryview:
        """Part of a ``bytes`` or file object. Only the 1 MiB blocks that it touches move.

        Args:
            obj: A ref or a name.
            offset: Where to start, in bytes.
            length: How many bytes to read, or None for the rest.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.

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
        """
        return await read_range(self._context, obj, offset, length, progress)

    # Pushing.

    async def push(
        self,
        objs: Obj | Iterable[Obj],
        to: str | Iterable[str],
        *,
        inbox: str | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Make objects kept on other nodes, and return when each node has verified its copies.

        A kept copy may spill to disk, but is never evicted.

        Args:
            objs: A ref or a name, or several. They reach each node in this order.
            to: A node's name, or several.
            inbox: An inbox on those nodes to deliver to. The push waits while it is full or not open.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.

        Raises:
            PushError: Some nodes failed. ``failures`` maps each to its cause; the others have their copies.
            ObjectNotFoundError: There is no such name, or a ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
        """
        targets = check_node_names(to, "to")
        if inbox is not None:
            inbox = check_name(inbox, "name of an inbox")
        await push.push(self._context, objs, targets, inbox, progress)

    async def drop(self, objs: Obj | Iterable[Obj], nodes: str | Iterable[str]) -> None:
        """Undo a push: remove these nodes' copies, kept or cached. Names, refs and views stay valid.

        A node that has no copy is left as it is.

        Args:
            objs: A ref or a name, or several. A name's earlier versions go too, if enough other nodes keep them.
            nodes: A node's name, or several.

        Raises:
            ConfigError: An object would be left with no kept copy, or with fewer than its ``copies``. Nothing
                has been dropped, unless that came about during this call.
            ObjectNotFoundError: There is no such name, or a ref was released. Nothing has been dropped.
            PeerUnreachableError: One of the nodes is unknown or down.
            StoreFullError: A node's disk did not record the change, so a restart may bring its copy back.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
        """
        await removal.drop(self._context, objs, nodes)

    async def broadcast(self, objs: Obj | Iterable[Obj], *, progress: ProgressCallback | None = None) -> None:
        """Push to every live node. They pass on the blocks of objects of 64 KiB or more to each other.

        A node that has been silent is skipped, with a warning in the log.

        Args:
            objs: A ref or a name, or several.
            progress: Called with a ``Progress`` as bytes move. If it raises, so does this call.

        Raises:
            PushError: Some nodes failed. ``failures`` maps each to its cause; the others have their copies.
            ObjectNotFoundError: There is no such name, or a ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
        """
        await push.push(self._context, objs, to=None, inbox=None, progress=progress)

    @asynccontextmanager
    async def open_inbox(self, inbox: str, *, buffer: int = 16) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
        """Receive what is pushed to an inbox of this node, or of the client's host.

        For example::

            async with session.open_inbox("frames") as refs:
                async for ref in refs:
                    print(await session.get(ref))

        Args:
            inbox: The name that senders give to ``push``.
            buffer: How many objects may wait to be read. Pushes wait while it is full.

        Returns:
            A context manager that gives an iterator of refs: each object once, in each sender's order. Leaving
            the block releases what was not read.

        Raises:
            NameTakenError: The inbox is already open on this node.
            ConfigError: The name is empty, or ``buffer`` is not a whole number from 1 up.
        """
        message = ask.OpenInbox(check_name(inbox, "name of an inbox"), check_count(buffer, "buffer", 1))
        answer = await self._ask(message, ask.Handle)
        try:
            yield InboxIterator(self._host, answer.handle)
        finally:
            self._host.tell(ask.Drop(ids=[], handles=[answer.handle]))

    # Names.

    async def publish(
        self,
        ref: Ref[Any],
        name: str,
        *,
        replace: bool = False,
        keep: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Give an object a name, which keeps it alive. Every responsive node sees it before this returns.

        Args:
            ref: The object. For a task's result, this waits for the task.
            name: Unicode text of up to 1,024 bytes.
            replace: Whether to take the name if it is in use.
            keep: How many of its newest versions the name keeps, up to 100. At first that is 1, and None leaves it.
            metadata: A JSON-like dict of up to 4 KiB, which ``stat``, ``ls`` and ``history`` give with this version.

        Raises:
            NameTakenError: The name is in use, and ``replace`` is false.
            ObjectNotFoundError: The ref was released.
            ObjectLostError: No node has a copy, and it cannot be rebuilt.
            StoreFullError: The object cannot be written to a data directory.
            ConfigError: The name is empty, or ``keep`` is not a whole number from 1 up.
            LimitError: The name, ``keep`` or ``metadata`` is too large, or the cluster has too many names.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
        """
        name = check_name(name)
        keep = check_keep(keep)
        encoded = encode_metadata(metadata)
        async with self._context.holding([ref]) as (id,):
            message = ask.Publish(id, name, bool(replace), copies=1, keep=keep, metadata=encoded)
            await self._ask(message, ask.Copied)

    async def lookup(self, name: str, *, version: int | None = None, wait: bool = False) -> Ref[Any]:
        """Find the object that has a name now, or one of its kept versions, without fetching it.

        Args:
            name: The name.
            version: The number of a version, as ``history`` gives it. By default, the current one.
            wait: Whether to wait for a name, or a version, that does not exist yet.

        Returns:
            A ref, which stays readable when the name moves on or is deleted.

        Raises:
            ObjectNotFoundError: The version is no longer kept, or there is no such name or version and ``wait``
                is false.
            ConfigError: ``version`` is not a whole number from 1 up.
        """
        if version is not None:
            version = check_count(version, "version", 1)
        return await self._context.lookup(name, bool(wait), version)

    async def history(self, name: str) -> list[ObjectInfo]:
        """List the versions that a name keeps, without fetching them.

        Args:
            name: The name.

        Returns:
            A row for each version. The current one is first, and the oldest last.

        Raises:
            ObjectNotFoundError: There is no such name.
        """
        answer = await self._ask(ask.History(check_name(name)), ask.Infos)
        return answer.infos

    async def delete(self, names: str | Iterable[str] | None = None, *, name: str | None = None) -> None:
        """Remove names, with all their versions. An object is freed once no other name or ref points at it.

        A thousand names take about as many round trips and disk flushes as one.

        Args:
            names: A name, or several. One that is given twice counts once.
            name: One name, in place of ``names``.

        Raises:
            ObjectNotFoundError: Some of the names do not exist. All the others have been removed.
            ConfigError: A name is empty. Nothing has been removed.
        """
        await removal.delete(self._context, names, name)

    @asynccontextmanager
    async def watch(self, name: str) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
        """Follow a name as it moves from one object to the next.

        For example::

            async with session.watch("model") as versions:
                async for ref in versions:
                    print(await session.get(ref))

        Args:
            name: The name, which need not exist yet.

        Returns:
            A context manager that gives an iterator of refs: the current version, then always the newest. A
            slow reader skips versions.

        Raises:
            ConfigError: The name is empty.
            ClosedError: The iterator is used after its block.
        """
        versions = WatchIterator(self._host, check_name(name))
        await trio.lowlevel.checkpoint()
        try:
            yield versions
        finally:
            versions.closed = True

    async def stat(self, obj: Obj) -> ObjectInfo:
        """Describe an object without fetching it.

        Args:
            obj: A ref or a name.

        Returns:
            Its id, size, kind, checksum, owner, holders and keepers. For a name, also its version, time and
            metadata.

        Raises:
            ObjectNotFoundError: There is no such name, or the ref was released.
            TaskError: It is the result of a task that raised. One that did not finish gives
                ``WorkerCrashedError``, ``TaskTimeoutError``, ``TaskCancelledError`` or ``UnschedulableError``.
        """
        key = await self._context.key(obj)
        answer = await self._ask(ask.Stat(ask.wrap(key)), ask.Infos)
        return answer.infos[0]

    async def ls(self, prefix: str = "") -> list[ObjectInfo]:
        """List the cluster's names.

        Args:
            prefix: Only the names that start with this are listed.

        Returns:
            A row for each name, sorted.

        Raises:
            LimitError: The prefix is longer than a name can be.
        """
        prefix = "" if prefix == "" else check_name(prefix, "prefix")
        page = await self._ask(ask.List(prefix), ask.Infos)
        rows = page.infos
        while page.has_more:
            page = await self._ask(ask.List(prefix, after=rows[-1].name or ""), ask.Infos)
            rows += page.infos
        return rows

    async def peers(self) -> list[PeerInfo]:
        """List the other nodes, as this node or the client's host sees them.

        Returns:
            A row for each, sorted by name. One that left in good order is not listed.

        Raises:
            ClosedError: The session is closed.
        """
        answer = await self._ask(ask.AskPeers(), ask.Peers)
        return answer.peers

    async def statistics(self) -> Statistics:
        """Read the counters of this node, or of the client's host.

        Returns:
            Their values now.

        Raises:
            ClosedError: The session is closed.
        """
        answer = await self._ask(ask.AskStatistics(), ask.Counters)
        return answer.statistics

    # Tasks.

    @overload
    async def submit(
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
    ) -> Ref[T]: ...
    @overload
    async def submit(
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
    ) -> Ref[T]: ...
    @overload
    async def submit(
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
    ) -> list[Ref[Any]]: ...
    @suggests_kwargs
    async def submit(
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
    ) -> Ref[Any] | list[Ref[Any]]:
        """Run ``fn(*args, **kwargs)`` in a worker, and return without waiting for it.

        If the task fails, ``get`` raises its error. Dropping the refs does not cancel it.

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

        Returns:
            A ref to the result or, with ``returns``, a list of that many refs.

        Raises:
            UnschedulableError: No node has workers, the resources, that name or this version of Python.
            TypeError: The function or an argument cannot be pickled, or the function captures a ref.
            PickleRefusedError: ``allow_pickle`` is false.
            ObjectNotFoundError: A ref among the arguments was released.
            ConfigError: One of the options cannot be used.
            LimitError: The task has too many refs or ``returns``, or its name is too long.
        """
        self._tasks.check_callable(fn, "submit takes a function")
        options = TaskOptions(fn, kwargs, returns, retries, on, resources, name, time_limit, retry_on, copy)
        refs = await self._tasks.submit(options, args)
        return refs[0] if returns is None else refs

    @overload
    async def map(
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
    ) -> list[Ref[T]]: ...
    @overload
    async def map(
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
    ) -> list[Ref[T]]: ...
    @overload
    async def map(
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
    ) -> list[list[Ref[Any]]]: ...
    @suggests_kwargs
    async def map(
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

        Returns:
            What ``submit`` would give for each task, in the order of the items.

        Raises:
            TrionodeError: Whatever ``submit`` would raise for one of them.
            TypeError: There is no iterable, or the function or an item cannot be pickled.
        """
        self._tasks.check_callable(fn, "map takes a function")
        options = TaskOptions(fn, kwargs, returns, retries, on, resources, name, time_limit, retry_on, copy)
        return await map_tasks(self._context, self._tasks, options, rows_of(iterables))

    @asynccontextmanager
    async def as_completed(self, refs: Iterable[Ref[T]]) -> AsyncIterator[AsyncIterator[Ref[T]]]:
        """Give each ref as its task ends, well or badly, without fetching anything.

        For example::

            async with session.as_completed(await session.map(work, items)) as done:
                async for ref in done:
                    print(await session.get(ref))

        Leaving the block early cancels no task.

        Args:
            refs: The refs. One that no task makes is given at once, and one that is listed twice is given twice.

        Returns:
            A context manager that gives an iterator of the same ``Ref`` objects.

        Raises:
            ObjectNotFoundError: A ref was released.
            ClosedError: The iterator is used after its block.
        """
        refs = list(check_many(refs, "as_completed takes a list of refs"))
        async with open_completions(self._context, refs) as completions:
            yield completions

    async def wait(self, refs: Iterable[Ref[T]], count: int = 1) -> tuple[list[Ref[T]], list[Ref[T]]]:
        """Wait until ``count`` of the refs' tasks have ended, well or badly, without fetching anything.

        Args:
            refs: The refs. One that no task makes is ready at once.
            count: How many must be ready.

        Returns:
            Exactly ``count`` refs that are ready, and the rest, each in the order given.

        Raises:
            ConfigError: ``count`` is negative, or more than the number of refs.
            ObjectNotFoundError: A ref was released.
        """
        refs = list(check_many(refs, "wait takes a list of refs"))
        count = check_count(count, "count", 0)
        if count > len(refs):
            raise ConfigError(f"cannot wait for {count} of {len(refs)} refs")
        ids = await self._context.ids(refs)
        answer = await self._ask(ask.Wait(ids, count), ask.Ended)
        ended = set(answer.indices[:count])
        ready = [refs[index] for index in sorted(ended)]
        rest = [ref for index, ref in enumerate(refs) if index not in ended]
        return ready, rest

    async def cancel(self, ref: Ref[Any]) -> None:
        """Stop the task that makes ``ref``, killing its worker if it is running.

        Getting its result then raises ``TaskCancelledError``. A task that has ended keeps its result. An actor
        is never harmed: a call that has begun runs to its end, and its result is dropped.

        Args:
            ref: Any of the task's results.

        Raises:
            ObjectNotFoundError: The ref was released.
        """
        check_live(ref)
        await self._context.wait_until_known(ref)
        await self._ask(ask.CancelTask(ref._key), Ok)

    async def tasks(self) -> list[TaskInfo]:
        """List the cluster's unfinished tasks and recent failures, whoever submitted them.

        What only a silent node knows is left out.

        Returns:
            The running ones, the longest first. Then those that are queued, those that wait, and those that failed.

        Raises:
            ClosedError: A node gave up its list, since too many long ones were being read at once.
        """
        return await list_tasks(self._context)

    # Actors.

    @suggests_kwargs
    async def start_actor(
        self,
        cls: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        name: str | None = None,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
        restarts: int = 0,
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
        """
        return await self._tasks.start_actor(cls, args, kwargs, name, on, resources, restarts)

    async def lookup_actor(self, name: str) -> Actor:
        """Find the actor that has a name. If its constructor is still running, calls wait for that.

        Args:
            name: The name that it was started with.

        Returns:
            The ``Actor``.

        Raises:
            ObjectNotFoundError: No actor has the name.
            PeerUnreachableError: None was found, but a node that may have it does not answer.
        """
        name = check_name(name, "actor's name")
        answer = await self._ask(ask.LookupActor(name), ask.ActorFound)
        return Actor(answer.actor, repr(name))

    async def stop_actor(self, actor: Actor) -> None:
        """Kill an actor's worker, and wait until its resources and its name are free. Safe to repeat.

        Its calls that have not ended raise ``ActorDiedError``, and so do all later ones.

        Args:
            actor: The actor, whichever session started it.

        Raises:
            PeerUnreachableError: Its node is silent, so it may still be running.
        """
        await self._ask(ask.EndActor(check_actor(actor)._address), Ok)

"""The methods that nodes and clients share."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar, overload

import trio

from .. import limits, values
from ..errors import ConfigError, PickleRefusedError, TaskError
from ..host.base import Host
from ..net.link import M, OnProgress
from ..records import ObjectInfo, PeerInfo, Statistics
from ..store.copies import Contents, RunThread
from ..store.mapping import scratch
from ..values import Encoded, Payload
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.messages import Message, Ok
from ..wire.objects import pages
from ..wire.work import Blob
from .checks import check_copies, check_count, check_name
from .paths import write_path
from .progress import ProgressCallback, Reporting
from .ref import Ref
from .streams import Deliveries, Versions
from .submitting import TaskBuilder

T = TypeVar("T")
Obj = Ref[Any] | str
Copies = int | Literal["all"]
PathLike = str | os.PathLike[str]

_BATCH_BYTES = limits.MiB  # of small values in one call to the host
_THREAD_BYTES = 4 * limits.MiB  # decoding this much may copy for long enough to be worth a thread
_PUSH_ITEMS = 1_000_000  # ids in one message


class Session:
    """A ``Node`` or a ``Client``. Wherever a method takes ``obj``, that is a ``Ref`` or a name.

    Time limits are the caller's cancel scopes. A cancelled call harms nothing, but a cancelled change may
    have happened.
    """

    def __init__(self, host: Host, run_thread: RunThread, allow_pickle: bool) -> None:
        self._host = host
        self._run_thread = run_thread
        self._allow_pickle = allow_pickle
        self._tasks = TaskBuilder(self._store, self._keys)

    async def _ask(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        try:
            return await self._host.call(message, expect, progress)
        except TaskError as error:
            raise error from self._cause(error)

    def _cause(self, error: TaskError) -> BaseException | None:
        return values.decode_exception(error._pickled_cause, allow_pickle=self._allow_pickle)

    async def _key(self, ref: Ref[Any]) -> bytes:
        """The id of a ref at our host. One from another session is adopted, for as long as it lives."""
        if _live(ref)._host is self._host:
            return ref._key
        adopted = ref._adopted = ref._adopted or {}
        if self._host not in adopted:
            ours: Ref[Any] = Ref(self._host, (await self._ask(ask.Adopt(ref._key), Refs)).ids[0])
            ref._check_live()
            adopted = ref._adopted = (ref._adopted or {}) | {self._host: ours}
        return adopted[self._host]._key

    async def _keys(self, refs: Sequence[Ref[Any]]) -> list[bytes]:
        host = self._host
        return [
            ref._key
            if type(ref) is Ref and ref._host is host and hasattr(ref, "_live")
            else await self._key(ref)
            for ref in refs
        ]

    @asynccontextmanager
    async def _holding(self, objs: Sequence[Obj]) -> AsyncIterator[list[bytes]]:
        """Their ids. A name is looked up for the length of the block, and no traceback prolongs that."""
        looked_up: dict[str, Ref[Any]] = {}
        keys: list[bytes] = []
        try:
            for page in pages(objs):
                for obj in page:
                    if isinstance(obj, str) and obj not in looked_up:
                        looked_up[obj] = await self.lookup(obj)
                keys += await self._keys([looked_up[obj] if isinstance(obj, str) else obj for obj in page])
                if len(page) == limits.PAGE_ITEMS:
                    await trio.lowlevel.checkpoint()
            yield keys
        finally:
            for ref in looked_up.values():
                ref.release()

    # Putting.

    async def put(
        self,
        value: T,
        *,
        name: str | None = None,
        replace: bool = False,
        copies: Copies = 1,
        copy: bool = True,
        progress: ProgressCallback | None = None,
    ) -> Ref[T]:
        """Store a value, on ``copies`` nodes, and then give it ``name``.

        With ``copy=False`` a node serves the caller's own buffers, which must then stay unchanged.
        """
        payload = values.encode(value, allow_pickle=self._allow_pickle)
        if name is None and copies == 1 and progress is None:
            return await self._store(payload, not copy)
        return await self._put(payload, name, replace, copies, not copy, progress)

    async def put_many(
        self, values: Iterable[T], *, progress: ProgressCallback | None = None
    ) -> list[Ref[T]]:
        """Store each of the values, in batches. The refs are in the same order."""
        refs: list[Ref[T]] = []
        batch: list[Blob] = []
        batch_bytes = done = 0

        async def send_batch() -> None:
            nonlocal batch, batch_bytes, done
            if batch:
                refs.extend([Ref(self._host, id) for id in (await self._ask(ask.PutSmall(batch), Refs)).ids])
            batch, batch_bytes, done = [], 0, done + batch_bytes
            if report is not None:
                report(self._host.name, done, total)

        payloads: Iterable[Encoded] = map(self._encode, _many(values, "put_many takes a list of values"))
        if progress is not None:
            payloads = list(payloads)
            total = sum(payload.size for payload in payloads)
        await trio.lowlevel.checkpoint()
        try:
            with Reporting(progress) as report:
                for payload in payloads:
                    if payload.size < limits.SMALL_BYTES:
                        batch.append(Blob(payload.kind, payload.meta, payload.to_bytes()))
                    else:
                        await send_batch()
                        refs.append(await self._store(payload))
                    batch_bytes += payload.size
                    if batch_bytes >= _BATCH_BYTES or len(batch) >= limits.PAGE_ITEMS:
                        await send_batch()
                await send_batch()
        except BaseException:
            refs.clear()  # the traceback must not keep them
            raise
        return refs

    async def put_path(
        self,
        path: PathLike,
        *,
        name: str | None = None,
        replace: bool = False,
        copies: Copies = 1,
        progress: ProgressCallback | None = None,
    ) -> Ref[Any]:
        """Store a file or a folder, streamed. Follows links to files, and keeps the executable bit."""
        payload = await self._run_thread(values.open_path, path)
        try:
            return await self._put(payload, name, replace, copies, False, progress)
        finally:
            payload.close()

    def _encode(self, value: object) -> Encoded:
        return values.encode(value, allow_pickle=self._allow_pickle)

    async def _put(
        self,
        payload: Payload,
        name: str | None,
        replace: bool,
        copies: Copies,
        borrow: bool,
        progress: ProgressCallback | None,
    ) -> Ref[Any]:
        name, copies = None if name is None else check_name(name), check_copies(copies)
        if name is not None and not replace and payload.size >= limits.SMALL_BYTES:
            await self._ask(ask.CheckFree(name), Ok)
        ref = None
        try:
            with Reporting(progress) as report:
                ref = await self._store(payload, borrow, report)
                if name is not None or copies != 1:
                    await self._ask(ask.Publish(ref._key, name, bool(replace), copies), Ok, report)
        except BaseException:
            if ref is not None:
                ref.release()
            raise
        return ref

    async def _store(
        self, payload: Payload, borrow: bool = False, progress: OnProgress | None = None
    ) -> Ref[Any]:
        host = self._host
        if payload.size >= limits.SMALL_BYTES:
            return Ref(host, await host.put_large(payload, borrow, progress))
        if isinstance(payload, Encoded):
            data = payload.to_bytes()
        else:
            await self._run_thread(payload.read_into, 0, buffer := scratch(payload.size))
            data = bytes(buffer)
        ref: Ref[Any] = Ref(
            host, (await host.call(ask.PutSmall([Blob(payload.kind, payload.meta, data)]), Refs)).ids[0]
        )
        if progress is not None:
            progress(host.name, len(data), len(data))
        return ref

    # Getting.

    @overload
    async def get(
        self, obj: Ref[T], *, wait: bool = False, copy: bool = False, progress: ProgressCallback | None = None
    ) -> T: ...
    @overload
    async def get(
        self, obj: str, *, wait: bool = False, copy: bool = False, progress: ProgressCallback | None = None
    ) -> Any: ...
    async def get(
        self, obj: Obj, *, wait: bool = False, copy: bool = False, progress: ProgressCallback | None = None
    ) -> Any:
        """The value, fetched if need be. Arrays are read-only, unless ``copy``; ``wait`` waits for a name."""
        key = check_name(obj) if isinstance(obj, str) else await self._key(obj)
        contents = (await self._open([key], bool(wait), progress))[0]
        if len(contents.data) < _THREAD_BYTES:
            return self._decode(contents, copy)
        return await self._decode_large(contents, copy)

    async def get_many(self, objs: Iterable[Obj], *, progress: ProgressCallback | None = None) -> list[Any]:
        """The values, fetched together, in the same order."""
        objs = list(_many(objs, "get_many takes a list of refs or names"))
        found: list[Any] = []
        await trio.lowlevel.checkpoint()
        for part in pages(objs, 16 * limits.PAGE_ITEMS):
            keys = [check_name(obj) if isinstance(obj, str) else await self._key(obj) for obj in part]
            for contents in await self._open(keys, False, progress):
                large = len(contents.data) >= _THREAD_BYTES
                found.append(
                    await self._decode_large(contents, False) if large else self._decode(contents, False)
                )
        return found

    async def _open(
        self, keys: list[bytes | str], wait: bool, progress: ProgressCallback | None
    ) -> list[Contents]:
        try:
            with Reporting(progress) as report:
                return await self._host.get(keys, wait, report)
        except TaskError as error:
            raise error from self._cause(error)

    def _peek(self, obj: Obj, copy: bool) -> list[Any]:
        """The value, in a list, if it is at hand without the event loop. From any thread."""
        host = self._host
        if isinstance(obj, Ref) and obj._host is host and hasattr(obj, "_live") and host.pid == os.getpid():
            if (contents := host.peek(obj._key)) is not None:
                return [self._decode(contents, copy)]
        return []

    def _decode(self, contents: Contents, copy: bool) -> Any:
        return values.decode(
            contents.kind,
            contents.meta,
            contents.data,
            allow_pickle=self._allow_pickle,
            copy=copy,
            private=contents.private,
        )

    async def _decode_large(self, contents: Contents, copy: bool) -> Any:
        if copy or contents.kind in ("bytes", "plain", "folder"):
            return await self._run_thread(self._decode, contents, copy)
        return self._decode(contents, copy)

    async def get_path(
        self, obj: Obj, path: PathLike, *, replace: bool = False, progress: ProgressCallback | None = None
    ) -> None:
        """Write bytes, a file or a folder to exactly ``path``, all or nothing."""
        async with self._holding([obj]) as (key,):
            found = (await self._ask(ask.Resolve(key), ask.Resolved)).descriptor
            with Reporting(progress) as report:
                await write_path(self._host, key, found, path, replace, self._run_thread, report)

    async def read(
        self,
        obj: Obj,
        offset: int = 0,
        length: int | None = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> memoryview:
        """Part of a ``bytes`` or file object, cut short at its end. Only the blocks that it touches move."""
        offset = check_count(offset, "offset", 0)
        length = limits.OBJECT_BYTES if length is None else check_count(length, "length", 0)
        async with self._holding([obj]) as (key,):
            found = (await self._ask(ask.Resolve(key), ask.Resolved)).descriptor
            if found.kind not in ("bytes", "file"):
                raise TypeError(
                    f"read takes bytes or a file, and this object's kind is {found.kind!r}: use get"
                )
            length = max(0, min(length, found.size - offset))
            with Reporting(progress) as report:
                data = await self._host.read(key, offset, length) if length else memoryview(b"")
                if report is not None:
                    report(self._host.name, length, length)
        return data

    # Pushing.

    async def push(
        self,
        objs: Obj | Iterable[Obj],
        to: str | Iterable[str],
        *,
        inbox: str | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Make objects kept on the nodes named ``to``. Returns when each has verified its copies."""
        names = [to] if isinstance(to, str) else _many(to, "`to` is a node's name, or a list of them")
        targets = list(dict.fromkeys(check_name(name, "node's name") for name in names))
        await self._push(
            objs, targets, None if inbox is None else check_name(inbox, "name of an inbox"), progress
        )

    async def broadcast(self, objs: Obj | Iterable[Obj], *, progress: ProgressCallback | None = None) -> None:
        """Push to every live node. They relay to each other, so this takes about one copy's time."""
        await self._push(objs, None, None, progress)

    async def _push(
        self,
        objs: Obj | Iterable[Obj],
        to: list[str] | None,
        inbox: str | None,
        progress: ProgressCallback | None,
    ) -> None:
        many = (
            [objs]
            if isinstance(objs, Ref | str)
            else _many(objs, "expected a Ref, a name, or a list of them")
        )
        async with self._holding(held := list(many)) as keys:
            with Reporting(progress) as report:
                for ids in pages(keys, _PUSH_ITEMS) if held else [keys]:
                    await self._ask(ask.Push(list(ids), to, inbox), Ok, report)

    @asynccontextmanager
    async def open_inbox(self, inbox: str, *, buffer: int = 16) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
        """What is pushed to this inbox: each once, in each sender's order. Pushes wait while it is full."""
        message = ask.OpenInbox(check_name(inbox, "name of an inbox"), check_count(buffer, "buffer", 1))
        handle = (await self._ask(message, ask.Handle)).handle
        try:
            yield Deliveries(self._host, handle)
        finally:
            self._host.tell(ask.Drop([], [handle]))

    # Names.

    async def publish(self, ref: Ref[Any], name: str, *, replace: bool = False) -> None:
        """Give an object a name, which keeps it alive. Every responsive node sees it before this returns."""
        name = check_name(name)
        async with self._holding([ref]) as (key,):
            await self._ask(ask.Publish(key, name, bool(replace), 1), Ok)

    async def lookup(self, name: str, *, wait: bool = False) -> Ref[Any]:
        """A ref to what has this name now. It stays readable when the name moves on."""
        return Ref(self._host, (await self._ask(ask.Lookup(check_name(name), bool(wait)), Refs)).ids[0])

    async def delete(self, name: str) -> None:
        """Remove a name. Its object is freed once no other name or ref points at it."""
        await self._ask(ask.Delete(check_name(name)), Ok)

    @asynccontextmanager
    async def watch(self, name: str) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
        """The current version of a name, then always the newest. Stale ones are skipped."""
        versions = Versions(self._host, check_name(name))
        await trio.lowlevel.checkpoint()
        try:
            yield versions
        finally:
            versions.closed = True

    async def stat(self, obj: Obj) -> ObjectInfo:
        """Describe an object without fetching it."""
        key = check_name(obj) if isinstance(obj, str) else await self._key(obj)
        return (await self._ask(ask.Stat(ask.wrap(key)), ask.Infos)).infos[0]

    async def ls(self, prefix: str = "") -> list[ObjectInfo]:
        """A row for each name that starts with ``prefix``, sorted."""
        handle = (await self._ask(ask.List(prefix and check_name(prefix, "prefix")), ask.Handle)).handle
        rows: list[ObjectInfo] = []
        try:
            while page := (await self._ask(ask.Next(handle), ask.Infos)).infos:
                rows += page
        finally:
            self._host.end_handle(handle)
        return rows

    async def peers(self) -> list[PeerInfo]:
        """The other nodes, as this node or the client's host sees them."""
        return (await self._ask(ask.AskPeers(), ask.Peers)).peers

    async def statistics(self) -> Statistics:
        """The counters of this node, or of the client's host."""
        return (await self._ask(ask.AskStatistics(), ask.Counters)).statistics

    # Tasks.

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
    ) -> list[Ref[Any]]: ...
    async def submit(
        self,
        fn: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        returns: int | None = None,
        retries: int = 3,
        on: str | None = None,
        resources: Mapping[str, float] | None = None,
    ) -> Ref[Any] | list[Ref[Any]]:
        """Run ``fn`` in a worker, and return at once a ref, or ``returns`` refs, to what it will give.

        A ref among the arguments, at any depth, is a dependency, and the function sees its value.
        """
        if not self._allow_pickle:
            raise PickleRefusedError(
                "a task's function travels by pickle, and this session has allow_pickle=False"
            )
        message, needed = await self._tasks.build(fn, args, kwargs, returns, retries, on, resources)
        refs: list[Ref[Any]] = [Ref(self._host, id) for id in (await self._host.call(message, Refs)).ids]
        del needed
        return refs[0] if returns is None else refs

    async def wait(self, refs: Iterable[Ref[T]], count: int = 1) -> tuple[list[Ref[T]], list[Ref[T]]]:
        """Wait until ``count`` of the refs' tasks have ended, well or badly, without fetching anything.

        Returns ``count`` refs that are ready, and the rest, each in the order given.
        """
        refs = list(_many(refs, "wait takes a list of refs"))
        if (count := check_count(count, "count", 0)) > len(refs):
            raise ConfigError(f"cannot wait for {count} of {len(refs)} refs")
        ready = set((await self._ask(ask.Wait(await self._keys(refs), count), ask.Ended)).indices[:count])
        return [refs[at] for at in sorted(ready)], [ref for at, ref in enumerate(refs) if at not in ready]

    async def cancel(self, ref: Ref[Any]) -> None:
        """Stop the task that makes ``ref``, killing its worker if it is running. One that has ended stays so."""
        await self._ask(ask.CancelTask(_live(ref)._key), Ok)


def _live(ref: Ref[T]) -> Ref[T]:
    if not isinstance(ref, Ref):
        raise TypeError(f"expected a Ref or a name, not {type(ref).__name__}")
    ref._check_live()
    return ref


def _many(items: Iterable[T], expected: str) -> Iterable[T]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{expected}, not {type(items).__name__}")
    return items

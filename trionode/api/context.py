"""What all of a session's methods share: its host, its threads, and the turning of refs and names into ids."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import trio

from .. import limits, values
from ..errors import ObjectLostError, TaskError
from ..host.interface import Host
from ..net.link import M, OnProgress
from ..store.copy import RunThread
from ..tasks.code.missing import INSTALL_IT, cure_for_missing
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.messages import Message
from ..wire.objects import Descriptor, pages, public_id
from .checks import check_many, check_name
from .environment import Environment
from .outline_cache import OutlineCache
from .ref import Ref, check_live

T = TypeVar("T")

Obj = Ref[Any] | str

# This many are encoded or decoded at a time. They share the GIL, and the disk needs the other threads.
_BIG_VALUES = 4


def check_objs(objs: Obj | Iterable[Obj]) -> list[Obj]:
    """For a method that takes one object or several."""
    if isinstance(objs, Ref | str):
        return [objs]
    return list(check_many(objs, "expected a Ref, a name, or a list of them"))


def _check_cancelled() -> None:
    # The simulator's threads are not trio's, so there this raises RuntimeError.
    with suppress(RuntimeError):
        trio.from_thread.check_cancelled()


class SessionContext:
    """One for each session. It owns no objects: the host counts the session's refs.

    Its async methods run in the caller's task. The others are safe from any thread.
    """

    def __init__(
        self, host: Host, run_thread: RunThread, allow_pickle: bool, environment: Environment
    ) -> None:
        self.host = host
        self.run_thread = run_thread
        self.allow_pickle = allow_pickle
        self.environment = environment
        self.outlines = OutlineCache()
        self.path_writes = trio.CapacityLimiter(limits.PATH_WRITES)
        self._shipped_files = environment.shipped_files
        self._big_values = trio.CapacityLimiter(_BIG_VALUES)

    def with_code(self, encode: Callable[..., T], *args: Any) -> T:
        """Call ``encode`` so that what this session's ``code=`` defines is pickled by name."""
        token = values.shipped_files.set(self._shipped_files)
        try:
            return encode(*args)
        finally:
            values.shipped_files.reset(token)

    async def run_in_slices(self, work: Callable[..., T], *args: Any) -> T:
        """Encode or decode a big value in a thread. If this is cancelled, the thread has stopped too."""
        async with self._big_values:
            return await self.run_thread(values.run_in_slices, _check_cancelled, self.with_code, work, *args)

    async def ask(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        """Call the host. A task's error comes back with its cause."""
        try:
            return await self.host.call(message, expect, progress)
        except TaskError as error:
            raise error from self.cause(error)

    def cause(self, error: TaskError) -> BaseException | None:
        """The exception that the task raised, if this session may unpickle it.

        If that is a missing module, ``error`` gets a better cure than the worker could know.
        """
        cause = values.decode_exception(error._pickled_cause, allow_pickle=self.allow_pickle)
        if type(cause) is ModuleNotFoundError and isinstance(cause.name, str):
            cure = cure_for_missing(cause.name, self._shipped_files)
            error.args = (str(error).replace(f"{INSTALL_IT}\n", f"{cure}\n", 1),)
        return cause

    async def lookup(self, name: str, wait: bool = False, version: int | None = None) -> Ref[Any]:
        answer = await self.ask(ask.Lookup(check_name(name), wait, number=version), Refs)
        return Ref(self.host, answer.ids[0])

    async def describe(self, id: bytes) -> Descriptor:
        """For a task's result, this waits for the task."""
        answer = await self.ask(ask.Resolve(id), ask.Resolved)
        return answer.descriptor

    async def check_same_layout(self, id: bytes, described: Descriptor) -> None:
        """Call this after reads that relied on ``describe``.

        A task's result that was lost between the two is made again, and may then have another size or shape.
        """
        if id == described.id:  # Only a result has an id apart from its object's.
            return
        now = await self.describe(id)
        if (now.kind, now.meta, now.size) != (described.kind, described.meta, described.size):
            raise ObjectLostError(
                f"result {public_id(id)} was lost during this call, and its task gave another when it ran "
                "again: call again to read that one"
            )

    async def key(self, obj: Obj) -> bytes | str:
        """A ref's id, or a name that the host is left to resolve."""
        if isinstance(obj, str):
            return check_name(obj)
        return await self.id(obj)

    async def id(self, ref: Ref[Any]) -> bytes:
        """The id of a ref at our host. One from another session is adopted, for as long as it lives."""
        check_live(ref)
        if ref._host is self.host:
            return ref._key
        adopted = ref._adopted or {}
        ours = adopted.get(self.host)
        if ours is not None:
            return ours._key
        # A ref may outlive many sessions, and must not keep them all.
        for host in list(adopted):
            if host.closed:
                adopted.pop(host, None)
        await self.wait_until_known(ref)
        answer = await self.ask(ask.Adopt(ref._key), Refs)
        ours = Ref(self.host, answer.ids[0])
        # While we waited, the ref may have been released, or adopted by a third session.
        check_live(ref)
        ref._adopted = (ref._adopted or {}) | {self.host: ours}
        return ours._key

    async def wait_until_known(self, ref: Ref[Any]) -> None:
        """Another session may not yet have sent the task that makes this ref's object."""
        if ref._host is not self.host:
            await ref._host.burst.wait_for_confirmation(ref._key)

    def owns(self, obj: object) -> bool:
        """Whether this is a live ref of this session's."""
        return type(obj) is Ref and obj._host is self.host and hasattr(obj, "_live")

    async def ids(self, refs: Sequence[Ref[Any]]) -> list[bytes]:
        """The id of each ref. The event loop gets a turn between pages."""
        ids: list[bytes] = []
        for page in pages(refs):
            if ids:
                await trio.lowlevel.checkpoint()
            ids += [ref._key if self.owns(ref) else await self.id(ref) for ref in page]
        return ids

    @asynccontextmanager
    async def holding(self, objs: Sequence[Obj]) -> AsyncIterator[list[bytes]]:
        """The id of each object. One that is given by name is kept alive for the length of the block.

        Its ref is released explicitly, because a traceback could keep it from being collected.
        """
        looked_up: dict[str, Ref[Any]] = {}
        ids: list[bytes] = []
        try:
            for page in pages(objs):
                for obj in page:
                    if isinstance(obj, str) and obj not in looked_up:
                        looked_up[obj] = await self.lookup(obj)
                refs = [looked_up[obj] if isinstance(obj, str) else obj for obj in page]
                ids += await self.ids(refs)
                if len(page) == limits.PAGE_ITEMS:
                    await trio.lowlevel.checkpoint()
            yield ids
        finally:
            for ref in looked_up.values():
                ref.release()

"""What an asyncio session does besides passing calls on: it opens, closes, and survives a fork.

The public methods are in ``__init__.py``, which is generated from the trio ones.
"""

import asyncio
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NoReturn, Self, TypeVar, cast

from ..api.progress import ProgressCallback
from ..api.ref import Ref
from ..api.session import Session
from ..blocking.base import EXIT_S
from ..blocking.iterators import Opener
from ..blocking.pickling import NODE_REFUSAL, PicklableClient
from ..blocking.portal import Portal
from ..client.connect import Client, ClientOptions, check_client_options
from ..errors import ClosedError
from ..node import Node, check_options, run_node
from ..world import World
from . import calls
from .iterators import open_refs

T = TypeVar("T")

_Opening = AbstractAsyncContextManager[Session]


class SessionBase:
    """Owns a portal, which runs the trio session in a thread of its own.

    The portal is closed when the block of ``_opened`` ends. One that no block owns, as in a forked child or after
    unpickling, is closed by garbage collection or at exit.
    """

    def __init__(self, exit_wait_s: float | None) -> None:
        self._exit_wait_s = exit_wait_s
        self._portal: Portal | None = None
        self._closed = False
        # There is a lock for each event loop that found no portal, because a lock works in only one.
        self._opening_locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def _opening(self) -> _Opening:
        """How this process gets its session."""
        raise NotImplementedError

    def _on_open(self, session: Session) -> None:
        raise NotImplementedError

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Self]:
        await self._current_portal()
        try:
            yield self
        finally:
            self._closed = True
            portal = self._own_portal()
            if portal is not None:
                await calls.close_portal(portal)

    def _own_portal(self) -> Portal | None:
        """A forked child has neither the thread nor the link."""
        if self._portal is not None and self._portal.pid == os.getpid():
            return self._portal
        return None

    async def _current_portal(self) -> Portal:
        portal = self._own_portal()
        if portal is not None:
            return portal
        async with self._opening_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            return self._own_portal() or await self._open_portal()

    async def _open_portal(self) -> Portal:
        if self._closed:
            raise ClosedError("this session is closed: open another")
        portal = Portal(self._opening(), None)
        # Garbage collection may happen on the event loop, so only the interpreter's exit waits for the thread.
        finalizer = weakref.finalize(self, portal.close, 0)
        finalizer.atexit = False
        weakref.finalize(portal, _close_at_exit, weakref.ref(portal), self._exit_wait_s)
        try:
            await calls.open_portal(portal)
        except BaseException:
            finalizer.detach()  # The portal has been closed, and each later call may try again.
            raise
        self._on_open(portal.session)
        self._portal = portal
        return portal

    # The generated methods call these.

    async def _run(self, work: Callable[[Session], Awaitable[T]]) -> T:
        return await calls.run(await self._current_portal(), work)

    async def _run_reporting(self, work: calls.ReportingWork[T], progress: ProgressCallback | None) -> T:
        if not callable(progress):  # If it is not None either, the method says what is wrong.
            return await self._run(lambda session: work(session, progress))
        return await calls.run_reporting(await self._current_portal(), work, progress)

    def _iterate(self, opener: Opener) -> AbstractAsyncContextManager[AsyncIterator[Ref[Any]]]:
        return open_refs(self._current_portal, opener)

    @staticmethod
    def _drawn(items: T) -> T:
        """Run a generator now, on the caller's event loop, whose objects it may use."""
        if isinstance(items, Iterator):
            return cast(T, list(items))
        return items


def _close_at_exit(portal_ref: "weakref.ref[Portal]", wait_s: float | None) -> None:
    """A portal lives for as long as its thread, so one that has been collected needs nothing."""
    portal = portal_ref()
    if portal is not None:
        portal.close(wait_s)


class ClientBase(SessionBase, PicklableClient):
    def __init__(self, **options: Any) -> None:
        self._prepare(check_client_options(**options), None)

    def _prepare(self, options: ClientOptions, known_host: str | None) -> None:
        SessionBase.__init__(self, EXIT_S)
        self._options = options
        self._known_host = known_host

    def _opening(self) -> _Opening:
        return self._options.open(self._known_host)

    def _on_open(self, session: Session) -> None:
        self._known_host = cast(Client, session).host

    def __repr__(self) -> str:
        return f"<trionode.asyncio.Client of {self.host!r}>"


class NodeBase(SessionBase):
    name: str
    """Unique in the cluster."""
    address: str
    """What other nodes and clients dial."""

    def __init__(self, **options: Any) -> None:
        self._settings = check_options(**options)
        self._client_options: ClientOptions | None = None  # For a forked child, once the node runs.
        # An interpreter that exited after a fixed wait would cut a drain short.
        super().__init__(None if self._settings.drain else EXIT_S)

    def _opening(self) -> _Opening:
        if self._client_options is None:
            return run_node(self._settings, World())
        return self._client_options.open()

    def _on_open(self, session: Session) -> None:
        if isinstance(session, Node):
            self.name = session.name
            self.address = session.address
            settings = self._settings
            self._client_options = ClientOptions(
                session._local_address, settings.secret, None, settings.allow_pickle, settings.environment
            )

    async def _run_on_node(self, verb: str, work: Callable[[Node], Awaitable[T]]) -> T:
        portal = await self._current_portal()
        if not isinstance(portal.session, Node):
            raise ClosedError(f"only the process that opened a node can {verb} it")
        return await calls.run(portal, work)

    def __reduce__(self) -> NoReturn:
        raise TypeError(NODE_REFUSAL.format(module="asyncio"))

    def __repr__(self) -> str:
        return f"<trionode.asyncio.Node {self.name!r} at {self.address}>"

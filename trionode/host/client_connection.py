"""A host's end of one client: its link, its account, and the messages that only a client sends."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from .. import limits
from ..concurrency import Background
from ..mesh.cluster import Cluster
from ..mesh.router import Router
from ..net.link import Answer, Link
from ..net.stream import Stream
from ..objects.keep import progress_to
from ..tasks.owner.graph import Graph
from ..tasks.owner.task import Result
from ..upkeep.stopping import Stopper
from ..wire import client_messages as ask
from ..wire.messages import Message
from ..wire.work import LogEntry
from .account import Account, Accounts, Caller
from .downloads import Downloads
from .interface import DIALECT
from .new_objects import NewObjects
from .resolver import Resolver
from .uploads import Uploads

log = logging.getLogger("trionode")

_LISTINGS = 8  # Pages of names that are made at once for one client, since each can be a megabyte.
_OUTPUT_BYTES = 8 * limits.MiB  # So much of tasks' output waits for a slow client. More is dropped.
_LABEL_CHARACTERS = 200
_QUICK_TASK_S = 0.005  # A get on the shortcut waits so long for its task. Beyond, the usual way adds little.


class ClientConnection:
    """Owns one client's link and shortcut. All that is done for the client runs in their nurseries.

    What any session may ask goes on to ``session_router``, whose handlers the node's own session uses too.
    """

    def __init__(
        self,
        stream: Stream,
        *,
        cluster: Cluster,
        started: trio.Event,
        stopper: Stopper,
        background: Background,
        accounts: Accounts,
        graph: Graph,
        resolver: Resolver,
        session_router: Router[Caller],
        new_objects: NewObjects,
        open_downloads: Callable[[Account, Link], Downloads],
    ) -> None:
        self.link = Link(stream, DIALECT, self._handle, "a client")
        self.account = accounts.open("a client", self._print)
        self._timing = cluster.timing
        self._started = started
        self._graph = graph
        self._resolver = resolver
        self._store = new_objects.store
        self._session_router = session_router
        self._downloads = open_downloads(self.account, self.link)
        self._router = Router[Caller](
            {ask.Hello: self._on_hello, ask.AwaitStart: self._on_await_start, ask.List: self._on_list},
            {ask.AwaitExit: lambda caller, message: stopper.await_exit(stream)},
            self._downloads.routes,
            Uploads(self.account, self.link, new_objects, background).routes,
            otherwise=session_router.dispatch,
        )
        self._listing_slots = trio.Semaphore(_LISTINGS)
        self._unacknowledged_s = 0.0
        self._shortcut: Link | None = None
        # Output has been sent since the last get on the link, so the client may not have shown it yet.
        self._has_printed = False

    def tick(self) -> None:
        """A client may block for as long as it likes, but its machine still acknowledges our beats."""
        timing = self._timing
        # It grows by at most a tick that this node ran, so that a node waking from a pause blames nobody.
        self._unacknowledged_s = min(
            self._unacknowledged_s + timing.tick_s, self.link.stream.unacknowledged_s()
        )
        if self._unacknowledged_s >= timing.timeout_s:
            log.info("the machine of %s has been silent for %g s", self.link.label, timing.timeout_s)
            self.link.close()
        elif self.link.idle:
            self.link.send(ask.Beat())

    def _print(self, output: str | LogEntry) -> None:
        self._has_printed = True
        if self.link.backlog_bytes < _OUTPUT_BYTES:
            self.link.send(ask.Printed(output))

    def _handle(self, message: Message) -> Answer:
        if type(message) is ask.Get:
            self._has_printed = False
        progress = progress_to(self.link, getattr(message, "progress", 0))
        return self._router.dispatch(Caller(self.account, progress), message)

    def _on_hello(self, caller: Caller, message: ask.Hello) -> ask.Welcome:
        label = f"client {message.label[:_LABEL_CHARACTERS]}"
        self.account.label = label
        self.link.rename(label)
        segment = self._store.arena.segment
        arena = None
        if segment.fd is not None:
            arena = ask.ArenaAccess(segment.path, segment.title, segment.size, self.account.number)
        return ask.Welcome(self._timing.timeout_s, arena)

    async def _on_await_start(self, caller: Caller, message: ask.AwaitStart) -> None:
        await self._started.wait()

    async def _on_list(self, caller: Caller, message: ask.List) -> Message | None:
        async with self._listing_slots:
            listing = self._session_router.dispatch(caller, message)
            assert isinstance(listing, Awaitable)
            page = await listing
            if self.link.busy:
                await self.link.wait_for_room()
            return page

    # The client's second connection, on which a thread blocks for each answer: see ``client/shortcut.py``.
    # Whatever cannot be answered soon gets ``Ok``, which sends the client back to its link.

    async def serve_shortcut(self, stream: Stream) -> None:
        self.close_shortcut()
        router = Router[Caller](
            {ask.PutSmall: self._put_at_once, ask.Submit: self._submit_at_once, ask.Get: self._get_soon}
        )
        self._shortcut = Link(
            stream, DIALECT, partial(router.dispatch, Caller(self.account)), self.link.label
        )
        await self._shortcut.run()

    def close_shortcut(self) -> None:
        if self._shortcut is not None:
            self._shortcut.close()

    def _put_at_once(self, caller: Caller, message: ask.PutSmall) -> Answer:
        if len(message.blobs) == 1 and self._store.has_room(len(message.blobs[0].data)):
            return self._session_router.dispatch(caller, message)
        return None

    def _submit_at_once(self, caller: Caller, message: ask.Submit) -> Answer:
        if self._graph.pending < limits.QUEUED_TASKS:
            return self._session_router.dispatch(caller, message)
        return None

    def _get_soon(self, caller: Caller, message: ask.Get) -> Answer:
        if message.wait and len(message.keys) == 1 and isinstance(message.keys[0], bytes):
            result = self._graph.results.get(message.keys[0])
            if result is not None and not result.has_ended:
                return self._get_after_task(caller, message, result)
        return self._get_at_once(caller, message)

    async def _get_after_task(self, caller: Caller, message: ask.Get, result: Result) -> ask.Values | None:
        if result.refs and not result.has_ended:  # Either may have changed before this task began.
            with trio.move_on_after(_QUICK_TASK_S):
                await self._resolver.wait_for_task(result)
        return self._get_at_once(caller, message)

    def _get_at_once(self, caller: Caller, message: ask.Get) -> ask.Values | None:
        """A result must not overtake what its task printed, which travels on the link."""
        if self._has_printed:
            return None
        return self._downloads.get_small_at_once(caller, message)

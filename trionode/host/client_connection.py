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
from ..upkeep.stopping import Stopper
from ..wire import client_messages as ask
from ..wire.messages import Message
from ..wire.work import LogEntry
from .account import Account, Accounts, Caller
from .downloads import Downloads
from .interface import DIALECT
from .new_objects import NewObjects
from .uploads import Uploads

log = logging.getLogger("trionode")

_LISTINGS = 8  # Pages of names that are made at once for one client, since each can be a megabyte.
_OUTPUT_BYTES = (
    8 * limits.MiB
)  # Of tasks' output that waits for a client that does not read. More is dropped.
_LABEL_CHARACTERS = 200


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
        session_router: Router[Caller],
        new_objects: NewObjects,
        open_downloads: Callable[[Account, Link], Downloads],
    ) -> None:
        self.link = Link(stream, DIALECT, self._handle, "a client")
        self.account = accounts.open("a client", self._print)
        self._timing = cluster.timing
        self._started = started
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
        if self.link.backlog_bytes < _OUTPUT_BYTES:
            self.link.send(ask.Printed(output))

    def _handle(self, message: Message) -> Answer:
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
    # Whatever cannot be answered at once gets ``Ok``, which sends the client back to its link.

    async def serve_shortcut(self, stream: Stream) -> None:
        self.close_shortcut()
        router = Router[Caller]({ask.PutSmall: self._put_at_once, ask.Get: self._downloads.get_small_at_once})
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

"""Takes large objects from one client, which writes them in the arena or sends them as chunks."""

from functools import partial

from .. import limits
from ..concurrency import Background
from ..errors import CorruptObjectError, ProtocolError
from ..mesh.router import Routes
from ..net.link import Link
from ..store.draft import Draft
from ..transfer.chunk_sink import BadBlockError, ChunkSink, DraftTasks, Ending, InOrder, limit_of
from ..wire import client_messages as ask
from ..wire.messages import ErrorReport
from .account import Account, Caller
from .new_objects import NewObjects


class Uploads:
    """An upload is a draft, which a handle of the client's account owns from ``Begin`` until ``Seal``.

    If it fails, the draft is closed with the error, and the client learns that from its next question.
    """

    def __init__(self, account: Account, link: Link, new_objects: NewObjects, background: Background) -> None:
        self.routes: Routes[Caller] = {
            ask.ArenaMapped: self._on_arena_mapped,
            ask.Begin: self._on_begin,
            ask.AskCredit: self._on_ask_credit,
            ask.Seal: self._on_seal,
        }
        self._account = account
        self._link = link
        self._new_objects = new_objects
        self._store = new_objects.store
        self._background = background
        self._client_maps_arena = False
        self._sinks: dict[Draft, ChunkSink] = {}  # For the uploads that come as chunks.

    def _on_arena_mapped(self, caller: Caller, message: ask.ArenaMapped) -> None:
        self._client_maps_arena = True

    async def _on_begin(self, caller: Caller, message: ask.Begin) -> ask.Room:
        if message.size < limits.SMALL_BYTES:
            raise ProtocolError("a large object is not large")
        descriptor = self._new_objects.describe(message.size, message.kind, message.meta)
        draft = await self._store.reserve(descriptor, True)
        handle = self._account.add_handle(draft, partial(self._discard, draft))
        copy = draft.copy
        if self._client_maps_arena and copy.extent is not None:
            return ask.Room(handle, token=0, offset=copy.extent.offset, cold=copy.extent.cold)
        try:
            sink = ChunkSink(self._link, InOrder(draft), partial(_on_chunks_ended, draft))
            self._sinks[draft] = sink
            draft.start(DraftTasks(draft, self._background), resumable=False)
        except BaseException:
            self._account.drop_handle(handle)
            raise
        return ask.Room(handle, token=sink.token, offset=-1, cold=False)

    async def _on_ask_credit(self, caller: Caller, message: ask.AskCredit) -> ask.Credit:
        draft = self._account.handle(message.handle, Draft)
        await draft.wait_until(lambda: limit_of(draft) > message.sent)
        return ask.Credit(limit_of(draft))

    async def _on_seal(self, caller: Caller, message: ask.Seal) -> ask.Refs:
        draft = self._account.handle(message.handle, Draft)
        was_written_in_place = draft not in self._sinks
        if was_written_in_place != (message.sums is not None):
            raise ProtocolError("an upload was sealed in another way than it was written")
        if message.sums is not None:
            draft.filled(message.sums)
        await draft.wait_until(lambda: draft.complete)
        self._account.handle(message.handle, Draft)  # This raises if it was sealed or dropped meanwhile.
        descriptor = self._store.seal(draft)
        self._account.detach_handle(message.handle)
        self._sinks.pop(draft, None)
        return ask.Refs([self._new_objects.register(self._account, descriptor)])

    def _discard(self, draft: Draft) -> None:
        sink = self._sinks.pop(draft, None)
        if sink is not None:
            sink.end(None)
        draft.discard()


def _on_chunks_ended(draft: Draft, ending: Ending) -> None:
    """If the link was lost, the draft goes with the client's account."""
    if isinstance(ending, BadBlockError):
        draft.close(CorruptObjectError("the bytes of a put were damaged on their way: check the network"))
    elif isinstance(ending, ErrorReport):
        draft.close(ending.exception())

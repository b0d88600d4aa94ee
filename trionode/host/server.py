"""Serves clients: their questions go to an account, and large values through the arena or as chunks."""

import logging
from collections.abc import Awaitable

import trio
from xxhash import xxh3_64_intdigest

from .. import limits
from ..errors import LimitError, ProtocolError, TrionodeError
from ..net.link import Answer, Chunk, Link
from ..net.stream import Stream
from ..objects.keeping import progress_to
from ..store.copies import Contents
from ..store.draft import Draft
from ..store.visitor import lend
from ..wire import client_messages as ask
from ..wire.client_messages import Parcel, Parcels, Refs
from ..wire.handshake import Identity
from ..wire.messages import Dialect, Message
from ..wire.work import Blob
from .account import Account
from .resolver import Resolver
from .services import Services
from .status import Inspector

log = logging.getLogger("trionode")

DIALECT = Dialect(ask)

_PARCEL_BYTES = 8 * limits.MiB  # of small values in one answer
_READ_BLOCKS = 4
_OUTPUT_BYTES = (
    8 * limits.MiB
)  # of tasks' output waiting for a client that does not read; the rest is dropped


class Server:
    def __init__(self, services: Services, resolver: Resolver, inspector: Inspector) -> None:
        self._s, self._resolver, self._inspector = services, resolver, inspector
        self._guests: dict[int, _Guest] = {}  # by incarnation
        services.mesh.on_tick.append(self._tick)

    async def accept(self, stream: Stream, identity: Identity) -> None:
        s = self._s
        if (guest := self._guests.get(identity.incarnation)) is not None:
            await guest.serve_shortcut(stream)
            return
        if len(self._guests) >= limits.CLIENTS:
            with trio.move_on_after(limits.HANDSHAKE_TIMEOUT_S):
                await Link(stream, DIALECT, self._refuse, "a client").run()
            return
        guest = self._guests[identity.incarnation] = _Guest(s, stream, self._resolver, self._inspector)
        try:
            await guest.link.run()
        finally:
            del self._guests[identity.incarnation]
            guest.close_shortcut()
            if not s.mesh.leaving:
                await guest.account.close()
            s.departed.append(guest.account)
            self._reclaim()

    def _refuse(self, message: Message) -> Answer:
        raise LimitError(
            f"node {self._s.mesh.name!r} has {limits.CLIENTS} clients, which is the limit: close some"
        )

    def _tick(self) -> None:
        # A client may block for as long as it likes, so only the host's silence counts.
        for guest in self._guests.values():
            if guest.link.idle:
                guest.link.send(ask.Beat())
        self._reclaim()

    def _reclaim(self) -> None:
        s = self._s
        for account in list(s.departed):
            if not account.handles or not s.store.arena.segment.is_seated(account.number):
                account.drop(ask.Drop([], list(account.handles)))
                s.departed.remove(account)


class _Upload:
    def __init__(self, draft: Draft) -> None:
        self.place, self.accept = draft.place, draft.accept

    def abandon(self, error: TrionodeError) -> None:
        pass


class _Guest:
    def __init__(self, services: Services, stream: Stream, resolver: Resolver, inspector: Inspector) -> None:
        self.link = Link(stream, DIALECT, self._handle, "a client")
        self.account = Account(services, resolver, inspector, "a client", self._print)
        self._s = services
        self._seated = False
        self._shortcut: Link | None = None
        self._uploads: dict[int, int] = {}  # handle → token

    def _print(self, text: str) -> None:
        if self.link.backlog_bytes < _OUTPUT_BYTES:
            self.link.send(ask.Printed(text))

    def _handle(self, message: Message) -> Answer:
        progress = progress_to(self.link, getattr(message, "progress", 0))
        match message:
            case ask.Get(wrapped, wait):
                keys = list(map(ask.unwrap, wrapped))
                if (
                    len(keys) == 1
                    and not progress
                    and (contents := self.account.resolver.open_nowait(keys[0]))
                ):
                    return self._parcels([contents])
                return self._get(self.account.resolver.open(keys, wait, progress))
            case ask.Drop(_, handles):
                for handle in handles:
                    self._end_upload(handle)
            case ask.PutSmall():
                self.link.stay_awake()
            case ask.Begin():
                return self._begin(message)
            case ask.AskCredit():
                return self._credit(message)
            case ask.Seal():
                return self._seal(message)
            case ask.Download(handle, token):
                return self._download(self.account.handle(handle, Contents), token)
            case ask.Read():
                return self._read(message)
            case ask.Hello(label):
                self.account.label = self.link.label = f"client {label[:200]}"
                segment = self._s.store.arena.segment
                arena = ask.Arena(segment.path, segment.title, segment.size, self.account.number)
                return ask.Welcome(self._s.mesh.timing.timeout_s, None if segment.fd is None else arena)
            case ask.Seated():
                self._seated = True
                return None
        return self.account.answer(message, progress)

    # The client's second connection, on which a thread blocks for each answer.

    async def serve_shortcut(self, stream: Stream) -> None:
        self.close_shortcut()
        self._shortcut = Link(stream, DIALECT, self._answer_at_once, self.link.label)
        await self._shortcut.run()

    def close_shortcut(self) -> None:
        if self._shortcut is not None:
            self._shortcut.close()

    def _answer_at_once(self, message: Message) -> Answer:
        """``Ok`` sends the client back to its link."""
        assert self._shortcut is not None
        self._shortcut.stay_awake()
        match message:
            case ask.PutSmall([blob]):
                return self.account.answer(message, None) if self._s.store.has_room(len(blob.data)) else None
            case ask.Get([key]):
                contents = self.account.resolver.open_nowait(ask.unwrap(key))
                return self._parcels([contents]) if contents and isinstance(contents.data, bytes) else None
        raise ProtocolError(f"unexpected message {type(message).__name__} on a shortcut")

    # To the client.

    async def _get(self, opening: Awaitable[list[Contents]]) -> Parcels:
        return self._parcels(await opening)

    def _parcels(self, found: list[Contents]) -> Parcels:
        parcels, size = [], 0
        for contents in found:
            if isinstance(contents.data, bytes):
                parcels.append(Parcel(Blob(contents.kind, contents.meta, contents.data), None))
                if (size := size + len(contents.data)) > _PARCEL_BYTES:
                    break
            else:
                parcels.append(Parcel(None, lend(contents, self.account.add_handle(contents))))
        return Parcels(parcels)

    async def _download(self, contents: Contents, token: int) -> None:
        """The client gives the lease back only when it has it all, as sendfile needs."""
        data, fd = memoryview(contents.data), self._s.store.arena.segment.fd
        for index, start in enumerate(range(0, len(data), limits.BLOCK_BYTES)):
            place = (fd, contents.offset + start) if fd is not None and contents.offset >= 0 else None
            block = data[start : start + limits.BLOCK_BYTES]
            await self.link.send_chunk(Chunk(token, start, block, contents.sums[index], place))

    async def _read(self, message: ask.Read) -> None:
        step, done = _READ_BLOCKS * limits.BLOCK_BYTES, 0
        while done < message.length:
            offset = message.offset + done
            data = await self.account.resolver.read(
                message.id, offset, min(message.length - done, step - offset % step)
            )
            for start in range(0, len(data), limits.BLOCK_BYTES):
                block = data[start : start + limits.BLOCK_BYTES]
                await self.link.send_chunk(
                    Chunk(message.token, done + start, block, xxh3_64_intdigest(block))
                )
            done += len(data)

    # From the client.

    async def _begin(self, message: ask.Begin) -> ask.Room:
        if message.size < limits.SMALL_BYTES:
            raise ProtocolError("a large object is not large")
        descriptor = self.account.new_descriptor(message.size, 0, message.kind, message.meta)
        draft = await self._s.store.reserve(descriptor, True)
        handle = self.account.add_handle(draft)
        if self._seated and (extent := draft.copy.extent) is not None:
            return ask.Room(handle, 0, extent.offset, extent.cold)
        self.link.expect(_Upload(draft), token := self.link.new_token())
        self._uploads[handle] = token
        draft.start(self._s.mesh.nursery, resumable=False)
        return ask.Room(handle, token, -1, False)

    async def _credit(self, message: ask.AskCredit) -> ask.Credit:
        draft = self.account.handle(message.handle, Draft)
        await draft.wait_until(lambda: draft.limit > message.sent)
        return ask.Credit(draft.limit)

    async def _seal(self, message: ask.Seal) -> Refs:
        draft = self.account.handle(message.handle, Draft)
        if (message.sums is None) != (message.handle in self._uploads):
            raise ProtocolError("an upload was sealed in another way than it was written")
        if message.sums is not None:
            draft.filled(message.sums)
        await draft.wait_until(lambda: draft.complete)
        self.account.handle(message.handle, Draft)  # unless it was sealed or dropped meanwhile
        del self.account.handles[message.handle]
        self._end_upload(message.handle)
        return Refs([self.account.created(self._s.store.seal(draft))])

    def _end_upload(self, handle: int) -> None:
        if token := self._uploads.pop(handle, 0):
            self.link.reader.forget(token)

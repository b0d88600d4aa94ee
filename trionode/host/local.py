"""The host of a node's own session: the node itself."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar, cast

import trio

from ..mesh.router import Router
from ..net.link import M, OnProgress
from ..store.copy import Contents
from ..values import Payload
from ..wire.client_messages import Get, Resolve, wrap
from ..wire.messages import Message, Ok
from .account import Account, Caller
from .interface import Host, reporter
from .new_objects import NewObjects
from .opening import Opener

T = TypeVar("T")


class LocalHost(Host):
    """Passes messages to the same handlers as a client's, in memory. Only the bytes take a shorter way."""

    def __init__(
        self, name: str, account: Account, router: Router[Caller], new_objects: NewObjects, opener: Opener
    ) -> None:
        super().__init__(name)
        self._account = account
        self._router = router
        self._new_objects = new_objects
        self._opener = opener
        self._store = new_objects.store
        self._calls: dict[trio.CancelScope, None] = {}
        self._call_ended = trio.lowlevel.ParkingLot()

    @property
    def can_map(self) -> bool:
        return self._store.arena.segment.views is not None

    async def close(self) -> None:
        """Calls from tasks that outlive the node's block end with ``ClosedError``."""
        self.closed = True
        self.burst.close()
        for scope in self._calls:
            scope.cancel()
        while self._calls:
            await self._call_ended.park()

    async def until_closed(self, work: Awaitable[T]) -> T:
        with trio.CancelScope() as scope:
            self._calls[scope] = None
            try:
                return await work
            finally:
                del self._calls[scope]
                if self.closed:
                    self._call_ended.unpark_all()
        raise self.closed_error()

    def tell(self, message: Message, *, call_follows: bool = False) -> None:
        if not self.closed:
            self._router.dispatch(Caller(self._account), message)

    async def call(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        await self._begin()
        answer = self._router.dispatch(Caller(self._account, progress), message)
        if answer is not None and not isinstance(answer, Message):
            answer = await self.until_closed(self.watched(message, answer))
        await trio.lowlevel.cancel_shielded_checkpoint()
        return cast(M, Ok() if answer is None else answer)

    async def put_large(self, payload: Payload, borrow: bool, progress: OnProgress | None) -> bytes:
        await self._begin()
        id = await self.until_closed(self._put_large(payload, borrow, progress))
        await trio.lowlevel.cancel_shielded_checkpoint()
        return id

    async def _put_large(self, payload: Payload, borrow: bool, progress: OnProgress | None) -> bytes:
        descriptor = self._new_objects.describe(payload.size, payload.kind, payload.meta)
        report = reporter(progress, self.name, payload.size)
        if borrow:
            descriptor = await self._store.borrow(descriptor, payload)
            report(payload.size)
            return self._new_objects.register(self._account, descriptor)
        with await self._store.reserve(descriptor, kept=True) as draft:
            await draft.fill(payload, report)
            return self._new_objects.register(self._account, self._store.seal(draft))

    async def get(
        self, keys: Sequence[bytes | str], wait: bool, progress: OnProgress | None
    ) -> list[Contents]:
        await self._begin()
        if len(keys) == 1 and progress is None:
            contents = self._opener.open_nowait(keys[0])
            if contents is not None:
                await trio.lowlevel.cancel_shielded_checkpoint()
                return [contents]
        opening: Awaitable[list[Contents]] = self._opener.open(keys, wait, progress)
        if self.waits is not None:
            opening = self.watched(Get(list(map(wrap, keys)), wait), opening)
        return await self.until_closed(opening)

    async def read(self, id: bytes, offset: int, length: int) -> memoryview:
        await self._begin()
        return await self.until_closed(self.watched(Resolve(id), self._opener.read_range(id, offset, length)))

"""The host of a client that outlives its link: ``connect(reconnect=True)``."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

import trio
from msgspec import Struct, structs

from .. import limits
from ..concurrency import for_each_limited
from ..errors import (
    AuthenticationError,
    ClosedError,
    ObjectLostError,
    ObjectNotFoundError,
    PeerUnreachableError,
    TrionodeError,
)
from ..host.burst import Burst
from ..host.interface import Host
from ..net.link import M, OnProgress
from ..store.copy import Contents
from ..values import Payload
from ..wire import client_messages as ask
from ..wire.client_messages import Drop, Refs
from ..wire.messages import Message, Ok
from ..wire.objects import Descriptor, pages, public_id
from .host_link import HostLink
from .ref_counts import RefCounts
from .remote_host import RemoteHost

log = logging.getLogger("trionode")

T = TypeVar("T")
K = TypeVar("K")
S = TypeVar("S", bound=Struct)

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1.0
_ADOPTIONS = 32  # So many refs are taken again at a time, which leaves room on the link for calls.

# These change nothing, so they are asked again on the next link. Any other question counts as a change.
_READS = (
    ask.Adopt,
    ask.AskCluster,
    ask.AskCopy,
    ask.AskPeers,
    ask.AskStatistics,
    ask.BringCopy,
    ask.CheckFree,
    ask.History,
    ask.List,
    ask.ListTasks,
    ask.Lookup,
    ask.LookupActor,
    ask.OpenInbox,
    ask.ReadStack,
    ask.Resolve,
    ask.Stat,
    ask.Track,
    ask.Wait,
)

# The fields in which a question has ids.
_KEY_FIELDS = ("id", "key", "base")
_KEY_LIST_FIELDS = ("ids", "arguments")

_is_patient = ContextVar("is_patient", default=False)


class ReconnectingHost(Host):
    """Passes each call to the current link, and counts the session's refs so that it can take them again.

    A view belongs to the ``RemoteHost`` that gave it, so its end never reaches a later link. ``run`` replaces
    the link each time that it ends. Calls run in their callers' tasks.
    """

    def __init__(self, name: str, attach: Callable[[], Awaitable[RemoteHost]]) -> None:
        super().__init__(name)
        self._attach = attach
        self._link: HostLink | None = None  # The latest, which may have ended.
        self._refs = RefCounts()
        self._link_changed = trio.lowlevel.ParkingLot()
        self._failure = "it has not answered"  # Why there is no link.

    @property
    def can_map(self) -> bool:
        return self._link is not None and self._link.remote.can_map

    def has_ref(self, id: bytes) -> bool:
        link = self._link
        return link is not None and not link.has_ended and (id in self.burst.unsent or id in link.held)

    @contextmanager
    def patiently(self) -> Iterator[None]:
        token = _is_patient.set(True)
        try:
            yield
        finally:
            _is_patient.reset(token)

    # Its life.

    def use(self, remote: RemoteHost) -> None:
        link = HostLink(remote, 0 if self._link is None else self._link.number + 1)
        self._link = link
        self.burst.send()  # Its tasks have ended with their link, but their refs must be counted.
        self.burst = Burst(partial(self._submit_ahead, link), remote.call)
        self.name = remote.name
        remote.link.start_soon(remote.run_sweeper)
        remote.link.start_soon(self._take_refs_again, link)
        self._link_changed.unpark_all()

    async def try_first_link(self) -> None:
        """For a client that came from another process, whose host may be restarting. A wrong secret raises."""
        try:
            self.use(await self._attach_when_started())
        except AuthenticationError:
            raise
        except TrionodeError as error:
            self._failure = str(error)

    async def run(self) -> None:
        while True:
            if self._link is not None:
                remote = self._link.remote
                await remote.ended.wait()
                if self.closed:
                    return
                remote.close()
                log.warning("the link to the host %r ended: connecting again", self.name)
            self.use(await self._attach_patiently())
            log.info("connected to the host %r", self.name)

    async def _attach_patiently(self) -> RemoteHost:
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                return await self._attach_when_started()
            except TrionodeError as error:
                # A wrong secret, say, will not pass by itself, and a watch would wait in silence.
                if not isinstance(error, PeerUnreachableError) and str(error) != self._failure:
                    log.warning("cannot connect to the host %r, and still trying: %s", self.name, error)
                self._failure = str(error)
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _attach_when_started(self) -> RemoteHost:
        """A node takes clients before it has its peers' names, and would then miss some, or give old versions."""
        remote = await self._attach()
        self._failure = "it is still starting"
        try:
            await remote.call(ask.AwaitStart(), Ok)
        except BaseException:
            remote.close()
            raise
        self._failure = "it has not answered"
        return remote

    def close(self) -> None:
        self.closed = True
        self.burst.close()
        if self._link is not None:
            self._link.remote.close()
        self._link_changed.unpark_all()

    # Refs.

    def _count_refs(self, link: HostLink, ids: list[bytes]) -> None:
        self._refs.add(ids)
        link.hold(ids)

    def _submit_ahead(self, link: HostLink, message: ask.SubmitAhead) -> None:
        self._count_refs(link, message.ids)
        link.remote.tell(message)

    def _key_on(self, link: HostLink, key: K) -> K:
        """A published result goes by its object's id, once the link that had its task has ended."""
        if isinstance(key, bytes) and key in self._refs.published and key not in link.held:
            return cast(K, self._refs.published[key])
        return key

    async def _take_refs_again(self, link: HostLink) -> None:
        """A ref must keep its object alive again, even if no call uses it. One that fails is tried when one does."""

        async def take(id: bytes) -> None:
            with suppress(TrionodeError):
                await self._take_again(link, id)

        for page in self._refs.counts.pages():
            await for_each_limited(page, take, _ADOPTIONS)

    async def _take_again(self, link: HostLink, id: bytes) -> None:
        if id in link.held or id not in self._refs.counts:
            return
        try:
            answer = await link.remote.call(ask.Adopt(id), Refs)
        except ObjectNotFoundError:
            raise self._lost_object(id) from None
        if answer.ids == [id] and id in self._refs.counts:
            link.hold([id])
            return
        # It was released meanwhile, or is the result of a task of the session that the host has ended.
        link.remote.tell(Drop(answer.ids, []))
        raise self._lost_object(id)

    def _lost_object(self, id: bytes) -> ObjectLostError:
        return ObjectLostError(
            f"object {public_id(id)} did not outlast an earlier link to the host {self.name!r}: "
            "look up its name, or make it again"
        )

    # Calls.

    async def _wait_for_link(self, deadline: float) -> HostLink:
        with trio.move_on_at(deadline):
            while not self.closed:
                if self._link is not None and not self._link.has_ended:
                    return self._link
                await self._link_changed.park()
            raise self.closed_error()
        raise PeerUnreachableError(
            f"the host {self.name!r} was not back within {limits.RECONNECT_S:g} s "
            f"({self._failure}): call again once it is"
        )

    async def _on_link(
        self,
        work: Callable[[HostLink], Awaitable[T]],
        keys: Sequence[object],
        *,
        is_read: bool,
        is_endless: bool = False,
    ) -> T:
        """Run ``work`` once there is a link that has the refs among ``keys``. A read goes on to the next link."""
        patience_s = math.inf if is_endless or _is_patient.get() else limits.RECONNECT_S
        while True:
            await self._begin()
            since = trio.current_time()
            link = await self._wait_for_link(since + patience_s)
            patience_s -= trio.current_time() - since
            has_begun = False
            try:
                if len(link.held) < len(self._refs.counts):
                    await self._take_all_again(link, keys)
                has_begun = True
                return await work(link)
            except (PeerUnreachableError, ClosedError):
                if self.closed or not link.has_ended:
                    raise
            if has_begun and not is_read:
                raise PeerUnreachableError(
                    f"the link to the host {self.name!r} ended during this call, which may have taken effect: "
                    "check, and call again"
                )

    async def _store(self, work: Callable[[HostLink], Awaitable[T]]) -> T:
        """A host that drains refuses new objects, and is most likely about to restart. So wait for that, once."""
        try:
            return await self._on_link(work, (), is_read=False)
        except ClosedError:
            link = self._link
            if self.closed or link is None:
                raise
            with trio.move_on_after(limits.RECONNECT_S):
                await link.remote.ended.wait()
            if not link.has_ended:
                raise
        return await self._on_link(work, (), is_read=False)

    async def _take_all_again(self, link: HostLink, keys: Sequence[object]) -> None:
        for page in pages(keys):
            ids = [self._key_on(link, key) for key in page if isinstance(key, bytes) and key not in link.held]
            await for_each_limited(ids, lambda id: self._take_again(link, id), _ADOPTIONS)
            await trio.lowlevel.checkpoint()

    async def call(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        async def work(link: HostLink) -> M:
            question = link.for_host(message)
            if self._refs.published:
                question = _with_keys(question, partial(self._key_on, link))
            answer = await link.remote.call(question, expect, progress)
            if isinstance(answer, Refs | ask.Submitted):
                self._count_refs(link, answer.ids)
            elif isinstance(question, ask.Publish) and isinstance(answer, ask.Copied) and answer.published:
                self._refs.on_published(question.id, answer.published)
            return link.for_session(answer)

        if isinstance(message, ask.PutSmall):
            return await self._store(work)
        # These are asked again only to learn, once the host is back, that their handle has ended.
        reads_handle = isinstance(message, ask.Next | ask.NextCompleted)
        return await self._on_link(
            work,
            _keys_in(message),
            is_read=reads_handle or isinstance(message, _READS),
            is_endless=isinstance(message, ask.Lookup) and message.wait,
        )

    def tell(self, message: Message, *, call_follows: bool = False) -> None:
        link = self._link
        if link is None:
            return
        if isinstance(message, Drop):
            link.drop(self._refs.end(message.ids), message.handles)
        else:
            with suppress(PeerUnreachableError):  # It is about something that ended with its link.
                link.remote.tell(link.for_host(message))

    async def put_large(self, payload: Payload, borrow: bool, progress: OnProgress | None) -> bytes:
        async def work(link: HostLink) -> bytes:
            id = await link.remote.put_large(payload, borrow, progress)
            self._count_refs(link, [id])
            return id

        return await self._store(work)

    async def get(
        self, keys: Sequence[bytes | str], wait: bool, progress: OnProgress | None
    ) -> list[Contents]:
        async def work(link: HostLink) -> list[Contents]:
            return await link.remote.get([self._key_on(link, key) for key in keys], wait, progress)

        return await self._on_link(work, keys, is_read=True, is_endless=wait)

    async def read(self, id: bytes, offset: int, length: int) -> memoryview:
        async def work(link: HostLink) -> memoryview:
            return await link.remote.read(self._key_on(link, id), offset, length)

        return await self._on_link(work, [id], is_read=True)

    async def read_part(self, id: bytes, descriptor: Descriptor, offset: int, length: int) -> memoryview:
        async def work(link: HostLink) -> memoryview:
            return await link.remote.read_part(self._key_on(link, id), descriptor, offset, length)

        return await self._on_link(work, [id], is_read=True)

    def get_directly(self, key: bytes | str, *, may_wait: bool) -> Contents | None:
        """No put or submit goes directly, because refs are counted only on the event loop."""
        link = self._link
        return None if link is None else link.remote.get_directly(key, may_wait=may_wait)


def _keys_in(message: Message) -> list[object]:
    """The ids that a question has, among names and None."""
    keys = [getattr(message, field, None) for field in _KEY_FIELDS]
    for field in _KEY_LIST_FIELDS:
        keys += getattr(message, field, ())
    if isinstance(message, ask.SubmitMany):
        keys += message.first.arguments
        for task in message.further:
            keys += task.arguments
    return keys


def _with_keys(message: S, change: Callable[[Any], Any]) -> S:
    """A copy of the question, in which ``change`` has replaced each of ``_keys_in``."""
    fields = {}
    for field in message.__struct_fields__:
        if field in _KEY_FIELDS:
            fields[field] = change(getattr(message, field))
        elif field in _KEY_LIST_FIELDS:
            fields[field] = list(map(change, getattr(message, field)))
    if isinstance(message, ask.SubmitMany):
        fields["first"] = _with_keys(message.first, change)
        fields["further"] = [_with_keys(task, change) for task in message.further]
    return structs.replace(message, **fields)

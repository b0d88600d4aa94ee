"""The host of a client: a node at the other end of a link, whose memory it maps if it can."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial

import trio

from .. import limits
from ..errors import PeerUnreachableError, TrionodeError
from ..host.interface import DIALECT, Host, print_output, reporter, too_large
from ..mesh.peer import Timing
from ..mesh.router import Router
from ..net.budget import Budget
from ..net.link import Link, LinkLostError, M, OnProgress
from ..net.stream import Stream
from ..net.transports.tcp_stream import TcpStream
from ..store.block_cache import BlockCache
from ..store.copy import Contents, RunThread
from ..store.mapped import open_mapped
from ..store.memory.mapping import seal_view
from ..store.memory.segment import Segment
from ..transfer.client_outlet import ClientOutlet
from ..transfer.scheduler import Scheduler
from ..values import Payload
from ..wire import client_messages as ask
from ..wire.client_messages import CopyAtHost, Drop, Handle, Refs, Room, Values
from ..wire.handshake import Identity
from ..wire.messages import Message, Ok
from ..wire.objects import Descriptor
from ..wire.work import Blob, Mapped
from .downloader import ATTEMPTS, Downloader, keeps_failing
from .shortcut import Shortcut
from .small_value_cache import SmallValueCache
from .uploader import Uploader

Dial = Callable[[], Awaitable[tuple[Stream, Identity]]]


class RemoteHost(Host):
    """Owns a client's link, its push scheduler, its shortcut and its mapping of the host's arena.

    ``run`` serves the link, whose nursery has all the other tasks. Calls run in their callers' tasks, and
    the ``_directly`` ones in any thread. Once the link has ended, every call raises.
    """

    def __init__(self, stream: Stream, identity: Identity, run_thread: RunThread) -> None:
        super().__init__(identity.name)
        self.link = Link(
            stream,
            DIALECT,
            partial(_FROM_HOST.dispatch, self),
            f"the host {self.name!r}",
            on_unwanted=partial(_UNWANTED_ANSWERS.dispatch, self),
        )
        self.segment: Segment | None = None  # The host's arena, if this process can map it.
        self.ended = trio.Event()  # Set once the link and its tasks have.
        self._identity = identity
        self._scheduler = Scheduler()
        self._outlet = ClientOutlet(self._scheduler, self.link)
        self._uploader = Uploader(self, self._outlet, run_thread)
        self._small_values = SmallValueCache()
        self._blocks = BlockCache()
        self._put_budget = Budget()  # A host that must spill first holds small puts outside its store.
        self._shortcut: Shortcut | None = None
        self._shortcut_wanted = False  # Set by any thread, which then has the event loop set the event.
        self._shortcut_due = trio.Event()

    @property
    def can_map(self) -> bool:
        return self.segment is not None

    # Its life.

    async def run(self) -> None:
        try:
            await self.link.run()
        finally:
            self._outlet.close()
            self.ended.set()

    async def greet(self, label: str, dial_again: Dial, *, map_memory: bool) -> None:
        """Learn the host's terms, and start the tasks that depend on them. ``run`` must have been started."""
        with trio.move_on_after(limits.HANDSHAKE_TIMEOUT_S) as patience:
            welcome = await self.link.call(ask.Hello(label), ask.Welcome)
        if patience.cancelled_caught:
            raise PeerUnreachableError(
                f"the host {self.name!r} does not answer: check that its program is not blocked"
            )
        arena = welcome.arena
        if map_memory and arena is not None:
            self.segment = Segment.attach(arena.path, arena.title, arena.size, arena.client_number)
        if self.segment is not None:
            self.link.send(ask.ArenaMapped())
        timing = Timing(welcome.peer_timeout)
        self.link.start_soon(self._scheduler.run)
        self.link.start_soon(self._watch_silence, timing)
        self.link.start_soon(self._keep_shortcut, dial_again, timing)

    async def _watch_silence(self, timing: Timing) -> None:
        silence_s = 0.0
        while silence_s < timing.timeout_s:
            await trio.sleep(timing.tick_s)
            if self.link.take_heard():
                silence_s = 0.0
            else:
                silence_s += timing.tick_s
        self.link.close(f"it was silent for {timing.timeout_s:g} s")

    def close(self) -> None:
        self.closed = True
        self.burst.close()
        # Views keep the segment, and with it the lock that shows the host that we still have some.
        self.segment = None
        self._small_values = SmallValueCache()
        self._blocks = BlockCache()
        self.link.close()

    def _lost(self) -> TrionodeError:
        if self.closed:
            return self.closed_error()
        return PeerUnreachableError(f"{self.link.lost()}, then connect again")

    # Messages.

    def tell(self, message: Message, *, call_follows: bool = False) -> None:
        if isinstance(message, Drop):
            self._small_values.discard(message.ids)
        self.link.send_after_calls(message, with_next=call_follows)

    async def call(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        put_bytes = 0
        if isinstance(message, ask.PutSmall):
            put_bytes = sum([len(blob.data) for blob in message.blobs])
            await self._put_budget.take(put_bytes)
        token = 0
        try:
            await self._begin()
            if progress is not None:
                token = self.link.reader.new_token()
                message.progress = token  # type: ignore[attr-defined]
                self.link.watchers[token] = progress
            answer = await self.watched(message, self.link.call(message, expect))
        except LinkLostError:
            raise self._lost() from None
        finally:
            self.link.watchers.pop(token, None)
            if put_bytes:
                self._put_budget.give_back(put_bytes)
        if isinstance(message, ask.PutSmall) and isinstance(answer, Refs):
            for id, blob in zip(answer.ids, message.blobs, strict=True):
                self._remember(id, blob)
        return answer

    # Bytes.

    async def put_large(self, payload: Payload, borrow: bool, progress: OnProgress | None) -> bytes:
        if payload.size > limits.OBJECT_BYTES:
            raise too_large(payload.size)
        try:
            return await self._uploader.put(
                payload, self.segment, reporter(progress, self.name, payload.size)
            )
        except LinkLostError:
            raise self._lost() from None

    async def read(self, id: bytes, offset: int, length: int) -> memoryview:
        try:
            return await Downloader(self, self.link, offset, length).get_range(id)
        except LinkLostError:
            raise self._lost() from None

    async def read_part(self, id: bytes, descriptor: Descriptor, offset: int, length: int) -> memoryview:
        if self.can_map or length == 0:  # The host's own cache is near enough.
            return await self.read(id, offset, length)

        async def bring(start: int, end: int) -> memoryview:
            return await self.read(id, start, end - start)

        return seal_view(await self._blocks.read(descriptor, offset, length, bring))

    async def get(
        self, keys: Sequence[bytes | str], wait: bool, progress: OnProgress | None
    ) -> list[Contents]:
        if len(keys) == 1 and progress is None:
            contents = self._recall(keys[0])
            if contents is not None:
                await trio.lowlevel.checkpoint()
                return [contents]
        found: list[Contents] = []
        bad_copies: dict[int, int] = {}  # How many there have been, by the index of the key.
        while len(found) < len(keys):
            page = keys[len(found) : len(found) + limits.PAGE_ITEMS]
            answer = await self.call(ask.Get(list(map(ask.wrap, page)), wait), Values, progress)
            unopened = [value.mapped for value in reversed(answer.values) if value.mapped is not None]
            try:
                for key, value in zip(page, answer.values, strict=False):
                    blob = value.blob
                    if blob is not None:
                        found.append(Contents(blob.kind, blob.meta, blob.data))
                        if len(keys) == 1 and isinstance(key, bytes):
                            self._remember(key, blob)
                        continue
                    contents = await self._open(key, unopened.pop(), progress)
                    if contents is None:
                        bad_copies[len(found)] = bad_copies.get(len(found), 0) + 1
                        if bad_copies[len(found)] == ATTEMPTS:
                            raise keeps_failing(self.name)
                        break  # The host has given up that copy, so ask again from this key on.
                    found.append(contents)
            finally:
                for mapped in unopened:
                    self.end_handle(mapped.lease)
        return found

    async def _open(self, key: bytes | str, mapped: Mapped, progress: OnProgress | None) -> Contents | None:
        """Takes over the lease. None if the host's copy turns out to be bad."""
        if self.segment is not None:
            return open_mapped(self.segment, mapped, self.end_handle)
        try:
            return await Downloader(self, self.link, 0, mapped.size).get_leased(key, mapped, progress)
        except LinkLostError:
            raise self._lost() from None
        finally:
            self.end_handle(mapped.lease)

    def _remember(self, id: bytes, blob: Blob) -> None:
        if self.segment is not None:
            self._small_values.add(id, blob)

    def _recall(self, key: bytes | str) -> Contents | None:
        """A name may have moved, so only a value that is asked for by its id can be known."""
        if self.link.closed or isinstance(key, str):
            return None
        return self._small_values.get(key)

    # Without the event loop.

    def get_directly(self, key: bytes | str, *, may_wait: bool) -> Contents | None:
        contents = self._recall(key)
        if contents is not None or not may_wait:
            return contents
        # A task that waits for another must do so the usual way, which lends out its cpu.
        waits_for_task = isinstance(key, bytes) and self.waits is None
        answer = self._call_directly(ask.Get([ask.wrap(key)], waits_for_task))
        if not isinstance(answer, Values):
            return None
        blob = answer.values[0].blob
        assert blob is not None  # The host gives no lease on a shortcut.
        if isinstance(key, bytes):
            self._remember(key, blob)
        return Contents(blob.kind, blob.meta, blob.data)

    def put_directly(self, blob: Blob) -> bytes | None:
        answer = self._call_directly(ask.PutSmall([blob]))
        if not isinstance(answer, Refs):
            return None
        self._remember(answer.ids[0], blob)
        return answer.ids[0]

    def submit_directly(self, message: ask.Submit, timeout: float | None) -> list[bytes] | None:
        """The task would run twice if it were submitted again, so this waits for the answer, however late."""
        if not self.burst.is_settled:
            return None
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def check_patience() -> None:
            if self.link.closed:
                raise self._lost()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the call did not finish within {timeout} s")

        answer = self._call_directly(message, check_patience)
        return answer.ids if isinstance(answer, Refs) else None

    def _call_directly(
        self, message: Message, check_patience: Callable[[], None] | None = None
    ) -> Message | None:
        if self.link.closed:
            return None
        if self._shortcut is not None:
            return self._shortcut.call(message, check_patience)
        if not self._shortcut_wanted:
            self._shortcut_wanted = True
            self._soon(self._shortcut_due.set)
        return None

    async def _keep_shortcut(self, dial_again: Dial, timing: Timing) -> None:
        """Open it once a blocking caller wants it. Over a network or TLS, it would save too little."""
        await self._shortcut_due.wait()
        if self.segment is None or not isinstance(self.link.stream, TcpStream):
            return
        try:
            stream, identity = await dial_again()
        except TrionodeError:
            return
        with closing(stream):
            if identity != self._identity or not isinstance(stream, TcpStream):
                return
            with closing(Shortcut(stream.socket, DIALECT, self._on_late_answer)) as shortcut:
                self._shortcut = shortcut
                while True:
                    await trio.sleep(timing.tick_s)
                    shortcut.clear_late_answers()

    def _on_late_answer(self, answer: Message) -> None:
        """This runs in any thread, so it cannot use the link."""
        if isinstance(answer, Refs):
            for id in answer.ids:
                self.end_ref(id)


def _ignore(host: RemoteHost, message: Message) -> None:
    pass


def _on_printed(host: RemoteHost, message: ask.Printed) -> None:
    print_output(message.output)


def _drop_refs(host: RemoteHost, answer: Refs) -> None:
    host.link.send(Drop(answer.ids, []))


def _withdraw_tasks(host: RemoteHost, answer: ask.Submitted) -> None:
    host.link.send(ask.CancelTasks(answer.ids[::-1]))
    host.link.send(Drop(answer.ids, []))


def _drop_handle(host: RemoteHost, answer: CopyAtHost | Handle | Room) -> None:
    host.link.send(Drop([], [answer.handle]))


def _drop_leases(host: RemoteHost, answer: Values) -> None:
    host.link.send(Drop([], [value.mapped.lease for value in answer.values if value.mapped is not None]))


def _stop_actor(host: RemoteHost, answer: ask.ActorStarted) -> None:
    async def stop() -> None:
        with suppress(TrionodeError):
            await host.call(ask.EndActor(answer.actor), Ok)

    host.link.start_soon(stop)


_FROM_HOST = Router[RemoteHost]({ask.Printed: _on_printed, ask.Beat: _ignore})

# When a caller was cancelled, whatever its answer holds at the host is given back.
_UNWANTED_ANSWERS = Router[RemoteHost](
    {
        Refs: _drop_refs,
        ask.Submitted: _withdraw_tasks,
        CopyAtHost: _drop_handle,
        Handle: _drop_handle,
        Room: _drop_handle,
        Values: _drop_leases,
        ask.ActorStarted: _stop_actor,
    },
    otherwise=_ignore,
)

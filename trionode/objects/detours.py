"""Gets objects through a *go-between*: a peer that can reach a holder when this node cannot.

When the fetcher's search finds no holder, the peers are asked what lies beyond them (``scouts.py``). One that
found a copy is sent on an *errand*: it fetches some objects, and pins them until it is dismissed
(``go_between.py``). Once it answers, it is a holder like any other, and the fetcher pulls from it as usual.
A range comes in excerpts instead (``excerpts.py``).
Whatever goes wrong, the arrival goes back to the fetcher, which searches again.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Protocol

import trio

from .. import limits
from ..concurrency import Background
from ..errors import CorruptObjectError, PeerUnreachableError, StoreFullError, TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..net.link import Link, LinkLostError
from ..transfer.arrivals import Arrival, Priority, priority_of
from ..wire.messages import ErrorReport
from ..wire.objects import public_id
from ..wire.peer_messages import Bring, Brought, Dismiss
from .excerpts import Excerpts
from .registry import Record, Registry, adding
from .scouts import Scouts

_TRIES = 8  # Errands to one go-between in a row that bring no byte, before it is passed over.


_QueueKey = tuple[Peer, Priority, bool]  # The last is for long gets, which must not hold up short ones.


class Fetching(Protocol):
    """What a detour needs of the fetcher."""

    arrivals: dict[bytes, Arrival]

    async def read(self, record: Record, start: int, end: int) -> memoryview: ...

    def arrived(self, arrivals: list[Arrival], source: str) -> None: ...


class _Detour:
    """What is known of the ways to one arrival's object."""

    def __init__(self) -> None:
        self.go_betweens: list[Peer] = []  # From the latest search.
        self.tries = Counter[str]()
        self.reported = 0  # The arrival's progress when ``tries`` began to count.
        self.refusals: dict[str, str] = {}  # Why each go-between that is passed over cannot help.
        self.errand: _Errand | None = None
        self.reading = trio.CancelScope()  # Of the task that reads a range.
        self.waiting = False  # It is in a queue, or in an errand that has yet to be answered.


class _Queue:
    """The arrivals that wait for one go-between. The window bounds what is pinned there for them."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.arrivals: deque[Arrival] = deque()
        self.window_bytes = limits.WINDOW_BYTES
        self.pinned_bytes = 0
        self.changed = trio.lowlevel.ParkingLot()


class _Errand:
    """One ``Bring``. It lasts until each of its arrivals has ended, or has gone another way."""

    def __init__(self, queue: _Queue, link: Link, token: int, arrivals: list[Arrival]) -> None:
        self.token = token
        self.scope = trio.CancelScope()  # Of the wait for its answer.
        self.size = sum(arrival.descriptor.size for arrival in arrivals)
        self._queue = queue
        self._link = link
        self._remaining = len(arrivals)
        queue.pinned_bytes += self.size

    def leave(self) -> None:
        self._remaining -= 1
        if self._remaining == 0:
            self.scope.cancel()
            self._link.send(Dismiss(self.token))
            self._queue.pinned_bytes -= self.size
            self._queue.changed.unpark_all()


class Detours:
    """Owns an arrival from ``take`` until it gives it back with ``route``. Each queue has a task while in use."""

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        scouts: Scouts,
        fetcher: Fetching,
        route: Callable[[Sequence[Arrival]], None],
    ) -> None:
        self._cluster = cluster
        self._background = background
        self._registry = registry
        self._scouts = scouts
        self._fetcher = fetcher
        self._route = route
        self._detours: dict[Arrival, _Detour] = {}
        self._latest_go_between = ""  # It is preferred, since it has the bases of what came through it.
        self._queues: dict[_QueueKey, _Queue] = {}
        self._tokens = itertools.count(1)
        self._excerpts = Excerpts(registry, fetcher.read, self._tokens)

    # What the fetcher calls.

    async def search(self, arrivals: Sequence[Arrival]) -> None:
        """Find the go-betweens for arrivals that have no usable holder."""
        arrivals = [arrival for arrival in arrivals if _may_detour(arrival)]
        records = self._registry.find(arrival.descriptor.id for arrival in arrivals)
        findings = await self._scouts.search(records)
        for arrival in arrivals:
            if arrival.ended:
                continue
            id = arrival.descriptor.id
            # A node that has answered through another is not worth waiting for.
            arrival.unasked = tuple(peer for peer in arrival.unasked if peer.name not in findings.asked[id])
            if findings.go_betweens[id] or arrival in self._detours:
                self._detours.setdefault(arrival, _Detour()).go_betweens = findings.go_betweens[id]

    def take(self, arrival: Arrival) -> bool:
        """Queue an arrival for a go-between. False if none is left to try."""
        detour = self._detours.get(arrival)
        if detour is None:
            return False
        _leave_errand(detour)
        if arrival.reported > detour.reported:
            detour.reported = arrival.reported
            detour.tries.clear()
        for peer in detour.go_betweens:
            if peer.name in arrival.ruled_out or detour.tries[peer.name] >= _TRIES:
                detour.refusals.setdefault(peer.name, "it does not deliver it")
        choices = _choices(detour)
        if not choices or not _may_detour(arrival):
            return False
        peer = min(choices, key=lambda peer: (detour.tries[peer.name], peer.name != self._latest_go_between))
        self._latest_go_between = peer.name
        detour.tries[peer.name] += 1
        detour.waiting = True
        arrival.searched = False  # If this fails, what the search found is out of date.
        wanted_range = arrival.waiters[0].range  # A range has just one waiter.
        if wanted_range is not None:
            detour.reading = trio.CancelScope()
            self._background.start_soon(self._read_range, peer, arrival, detour, *wanted_range)
            return True
        is_long_get = arrival.urgent and arrival.descriptor.size > limits.WINDOW_BYTES // 2
        key = peer, priority_of(arrival), is_long_get
        if key not in self._queues:
            self._queues[key] = _Queue(peer)
            self._background.start_soon(self._run_queue, key)
        self._queues[key].arrivals.append(arrival)
        self._queues[key].changed.unpark_all()
        return True

    def forget(self, arrivals: Sequence[Arrival]) -> None:
        """These have ended, in whatever way."""
        if self._detours:
            for arrival in arrivals:
                if arrival in self._detours:
                    detour = self._detours.pop(arrival)
                    detour.reading.cancel()
                    _leave_errand(detour)

    def on_forgotten(self, peer: Peer) -> None:
        if self._latest_go_between == peer.name:
            self._latest_go_between = ""

    def explain_failure(self, arrival: Arrival) -> ErrorReport | None:
        """None unless some peer can reach a copy, and was of no help."""
        detour = self._detours.get(arrival)
        if detour is None:
            return None
        names = [peer.name for peer in detour.go_betweens if peer.name in detour.refusals]
        if not names:
            return None
        reasons = "; ".join(f"through {name!r}: {detour.refusals[name]}" for name in names)
        subject = f"object {public_id(arrival.descriptor.id)}"
        text = f"cannot fetch {subject}: this node has no link to a holder, and failed {reasons}"
        return ErrorReport.of(PeerUnreachableError(text))

    def has_alternative(self, arrival: Arrival) -> bool:
        return arrival in self._detours and any(peer.usable for peer in _choices(self._detours[arrival]))

    def is_waiting(self, id: bytes) -> bool:
        """Whether this node itself waits for a go-between to bring this object."""
        arrival = self._fetcher.arrivals.get(id)
        return arrival in self._detours and self._detours[arrival].waiting

    # Ranges.

    async def _read_range(
        self, peer: Peer, arrival: Arrival, detour: _Detour, start: int, memory: memoryview
    ) -> None:
        async def read(link: Link) -> bool:
            source = self._registry.locate(self._registry.records[arrival.descriptor.id])
            await self._excerpts.read_into(link, source, start, memory)
            return True

        link = peer.link
        is_read = None
        if link is not None and peer.usable and not arrival.ended:
            with detour.reading:
                try:
                    is_read = await peer.while_alive(read, link)
                except TrionodeError as error:
                    if not link.closed:
                        _refuse(detour, arrival, peer, ErrorReport.of(error))
        if arrival.ended:
            return
        if is_read:
            self._fetcher.arrived([arrival], peer.name)
        else:
            self._give_back([arrival])

    # Errands.

    async def _run_queue(self, key: _QueueKey) -> None:
        """One question at a time, so that objects reach the receiver in the order asked."""
        queue = self._queues[key]
        try:
            while queue.arrivals or queue.pinned_bytes:
                arrivals = _next_errand(queue)
                if arrivals:
                    await self._run_errand(queue, arrivals)
                elif queue.arrivals or queue.pinned_bytes:
                    await queue.changed.park()
        finally:
            del self._queues[key]

    async def _run_errand(self, queue: _Queue, arrivals: list[Arrival]) -> None:
        peer = queue.peer
        link = peer.link
        if link is None or not peer.usable:
            self._give_back(arrivals)
            return
        errand = _Errand(queue, link, next(self._tokens), arrivals)
        for arrival in arrivals:
            self._detours[arrival].errand = errand
        pinned_bytes = queue.pinned_bytes
        is_crowded = pinned_bytes > arrivals[0].descriptor.size
        answer = await self._ask(peer, link, errand, arrivals)
        arrivals = [arrival for arrival in arrivals if not arrival.ended]
        if answer is None:
            self._withdraw(arrivals)
            self._give_back(arrivals)
        elif answer.failure is None:
            for record in self._registry.find(arrival.descriptor.id for arrival in arrivals):
                record.holders = adding(record.holders, peer.name)
            self._give_back(arrivals)
        elif isinstance(answer.failure.exception(), StoreFullError) and is_crowded:
            self._withdraw(arrivals)
            queue.window_bytes = pinned_bytes // 2  # It may have room for fewer at a time.
            queue.arrivals.extendleft(reversed(arrivals))
        else:
            self._withdraw(arrivals)
            self._note_refusal(queue, arrivals, answer.failed, answer.failure)

    def _withdraw(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            _leave_errand(self._detours[arrival])

    async def _ask(self, peer: Peer, link: Link, errand: _Errand, arrivals: list[Arrival]) -> Brought | None:
        """None if the go-between is lost or slow, or if nobody waits any more."""
        records = self._registry.find(arrival.descriptor.id for arrival in arrivals)
        question = Bring(
            errand.token, [self._registry.locate(record) for record in records], arrivals[0].urgent
        )
        # One that is slow may only be busy. So it is left just once, and only if there is another to try.
        detours = [self._detours[arrival] for arrival in arrivals]
        may_leave = all(detour.tries[peer.name] == 1 and len(_choices(detour)) > 1 for detour in detours)
        patience_s = self._cluster.timing.suspect_s if may_leave else math.inf
        with errand.scope, trio.move_on_after(patience_s):
            try:
                return await peer.while_alive(link.call, question, Brought)
            except LinkLostError:
                return None
            except TrionodeError as error:
                return Brought(ErrorReport.of(error))
        return None

    def _note_refusal(
        self, queue: _Queue, arrivals: list[Arrival], id: bytes | None, failure: ErrorReport
    ) -> None:
        """A failure to bring one object says nothing against the others."""
        refused = [arrival for arrival in arrivals if id is None or arrival.descriptor.id == id]
        if not refused:  # It was about one that has been cancelled since.
            self._give_back(arrivals)
            return
        queue.arrivals.extendleft(
            arrival for arrival in reversed(arrivals) if id not in (None, arrival.descriptor.id)
        )
        for arrival in refused:
            _refuse(self._detours[arrival], arrival, queue.peer, failure)
        self._give_back(refused)

    def _give_back(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            self._detours[arrival].waiting = False
        self._route(arrivals)


def _may_detour(arrival: Arrival) -> bool:
    return any(fetch.may_detour for fetch in arrival.waiters)


def _choices(detour: _Detour) -> list[Peer]:
    return [peer for peer in detour.go_betweens if peer.name not in detour.refusals]


def _refuse(detour: _Detour, arrival: Arrival, peer: Peer, failure: ErrorReport) -> None:
    detour.refusals[peer.name] = failure.text
    if isinstance(failure.exception(), CorruptObjectError):
        # The holder drops that copy, so the next search will not show why it has gone.
        arrival.damaged = True


def _leave_errand(detour: _Detour) -> None:
    if detour.errand is not None:
        detour.errand.leave()
        detour.errand = None


def _next_errand(queue: _Queue) -> list[Arrival]:
    """Up to half a window, so that one errand is fetched while another is pulled. A larger object goes alone."""
    arrivals: list[Arrival] = []
    size = 0
    while queue.arrivals and len(arrivals) < limits.PAGE_ITEMS:
        if queue.arrivals[0].ended:
            queue.arrivals.popleft()
            continue
        size += queue.arrivals[0].descriptor.size
        if arrivals and size > queue.window_bytes // 2:
            break
        if queue.pinned_bytes and queue.pinned_bytes + size > queue.window_bytes:
            break
        arrivals.append(queue.arrivals.popleft())
    return arrivals

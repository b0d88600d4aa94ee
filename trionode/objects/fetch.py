"""Brings objects to this node: chooses holders, and tries others when one fails.

The node owns each transfer, and callers only wait. It stops when its last waiter leaves.
"""

from collections.abc import Callable, Sequence
from typing import Self

import trio

from ..concurrency import Background
from ..errors import CorruptObjectError, ObjectLostError, PeerUnreachableError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..net.bugs import report_failure
from ..net.link import LinkLostError, OnProgress
from ..store.draft import Draft
from ..transfer.arrivals import Arrival, Patcher
from ..transfer.chunk_sink import BadBlockError, Ending
from ..transfer.ranges import BlockRange
from ..transfer.receiver import Receiver, StalledError
from ..transfer.traffic import TrafficTable
from ..wire.messages import ErrorReport
from ..wire.objects import PIECE_KIND, public_id
from ..wire.peer_messages import Missing, SendFailed
from .detours import Detours
from .holds import Holds
from .registry import Record, RecordPins, Registry, without

_BREAKS = 8  # Links lost or blocks damaged in a row with no progress, before a holder is given up.


class Fetch:
    """One caller's wait for some objects. They stay here, cached or not, until ``close`` or ``with`` ends it."""

    def __init__(
        self,
        records: Sequence[Record],
        pins: RecordPins,
        progress: OnProgress | None,
        end_arrival: Callable[[Arrival], None],
    ) -> None:
        self.records = records
        self.arrivals: list[Arrival] = []  # For the objects that were not here when it began.
        self.remaining = 0  # How many of those have yet to arrive.
        self.done_bytes = 0
        self.total_bytes = 0
        self.may_detour = True  # False if this node is itself the go-between.
        self.range: tuple[int, memoryview] | None = None  # Where a read starts, and where its bytes go.
        self._pins = pins
        self._progress = progress
        self._end_arrival = end_arrival
        self._failure: ErrorReport | None = None
        self._failed_id = b""
        self._ended = trio.lowlevel.ParkingLot()

    @property
    def ids(self) -> list[bytes]:
        return [record.descriptor.id for record in self.records]

    @property
    def pending(self) -> bool:
        return self.remaining > 0 and self._failure is None

    async def wait(self) -> None:
        """Wait until all are here, or raise the error of the first that cannot be."""
        while self.pending:
            await self._ended.park()
        if self._failure is not None:
            raise _error_about(self._failed_id, self._failure)

    def report(self, source: str) -> None:
        """Tell the caller that the counts have changed."""
        if self._progress is not None:
            self._progress(source, self.done_bytes, self.total_bytes)
        if self.remaining == 0:
            self._ended.unpark_all()

    def fail(self, id: bytes, failure: ErrorReport) -> None:
        if self._failure is None:
            self._failure = failure
            self._failed_id = id
            self._ended.unpark_all()

    def close(self) -> None:
        if self.remaining > 0:
            for arrival in self.arrivals:
                if not arrival.ended:
                    arrival.waiters = tuple(waiter for waiter in arrival.waiters if waiter is not self)
                    if not arrival.waiters:
                        self._end_arrival(arrival)
        self.arrivals = []
        self._progress = None
        self._pins.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Fetcher:
    """Owns an ``Arrival`` for each object on its way here, and decides which holder the receiver asks for it.

    Each arrival is in one place at a time: with the receiver, in a search or a detour, or stranded. Its waiters pin
    its record. Searches and detours have tasks. All else runs in its caller, or in the receiver's reports.
    """

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        holds: Holds,
        patcher: Patcher,
        traffic: TrafficTable,
    ) -> None:
        self.arrivals: dict[bytes, Arrival] = {}  # Of whole objects, by id. Ranges are not shared.
        self.receiver = Receiver(cluster, background, registry.store, self, patcher, traffic)
        self.pulls = self.receiver.pulls
        self.detours = Detours(cluster, background, registry, holds.scouts, self, self._route)
        self._cluster = cluster
        self._background = background
        self._registry = registry
        self._holds = holds
        self._store = registry.store
        self._unsearched: list[Arrival] = []  # These have no usable holder, and wait for a search.
        # These wait for a holder, or a node that may be one, to come back.
        self.stranded: list[Arrival] = []

    def start(
        self,
        records: Sequence[Record],
        *,
        kept: bool = False,
        urgent: bool = False,
        durable: bool = False,
        progress: OnProgress | None = None,
    ) -> Fetch:
        """Begin to bring whichever of these are not here. The options are those of an ``Arrival``."""
        fetch = Fetch(records, self._registry.pin(records), progress, self._end)
        copies = self._store.copies
        waiters = (fetch,)
        new = []
        for record in records:
            descriptor = record.descriptor
            fetch.total_bytes += descriptor.size
            copy = copies.get(descriptor.id)
            if copy is not None:
                fetch.done_bytes += descriptor.size
                if kept:
                    self._store.keep(copy)
                continue
            arrival = self.arrivals.get(descriptor.id)
            if arrival is None:
                arrival = Arrival(descriptor, kept, urgent, durable, waiters)
                self.arrivals[descriptor.id] = arrival
                new.append(arrival)
            else:
                arrival.waiters += waiters
                arrival.kept |= kept
                fetch.done_bytes += arrival.reported
                if urgent and not arrival.urgent:
                    self.receiver.hurry(arrival)
            fetch.arrivals.append(arrival)
        fetch.remaining = len(fetch.arrivals)
        if progress is not None and fetch.remaining == 0:
            fetch.report(self._cluster.name)
        self._route(new)
        return fetch

    async def read(self, record: Record, start: int, end: int, *, may_detour: bool = True) -> memoryview:
        """Whole blocks of a large object, without making a copy of it here."""
        span = BlockRange(record.descriptor.size, start, end)
        with Fetch([record], self._registry.pin([record]), None, self._end) as fetch:
            arrival = Arrival(
                record.descriptor,
                kept=False,
                urgent=True,
                durable=False,
                waiters=(fetch,),
                target=span,
            )
            fetch.may_detour = may_detour
            fetch.range = start, span.memory
            fetch.arrivals = [arrival]
            fetch.remaining = 1
            self._route([arrival])
            await fetch.wait()
        return span.memory

    def arriving(self, id: bytes) -> Draft | None:
        """The room that this object is being received into, if any."""
        arrival = self.arrivals.get(id)
        if arrival is not None and isinstance(arrival.target, Draft) and arrival.target.error is None:
            return arrival.target
        return None

    def _end(self, arrival: Arrival) -> None:
        if self.arrivals.get(arrival.descriptor.id) is arrival:
            del self.arrivals[arrival.descriptor.id]
        arrival.waiters = ()
        self.receiver.cancel(arrival)
        self.detours.forget([arrival])

    # Choosing holders.

    def is_reachable(self, record: Record) -> bool:
        if record.descriptor.id in self._store.copies:
            return True
        return any(not peer.down for peer in self._cluster.among(record.holders))

    def has_alternative(self, arrival: Arrival) -> bool:
        return not arrival.ended and (
            self._choose(arrival) is not None or self.detours.has_alternative(arrival)
        )

    def usable_holders(self, arrival: Arrival) -> list[Peer]:
        return [] if arrival.ended else [peer for peer in self._candidates(arrival) if peer.usable]

    def on_peer_changed(self, peer: Peer) -> None:
        stranded = self.stranded
        self.stranded = []
        if not peer.alive and not peer.exited:  # Another node may still reach it.
            for arrival in stranded:
                arrival.searched = False
        self._route(stranded)

    def _candidates(self, arrival: Arrival) -> list[Peer]:
        holders = self._cluster.among(self._registry.records[arrival.descriptor.id].holders)
        return [peer for peer in holders if peer.name not in arrival.ruled_out]

    def _choose(self, arrival: Arrival) -> Peer | None:
        for peer in self._candidates(arrival):
            if peer.usable:
                return peer
        return None

    def _route(self, arrivals: Sequence[Arrival]) -> None:
        """Give each arrival to the receiver with a holder, or make it wait, or fail it."""
        records = self._registry.records
        previous_choices = None
        holder = None
        by_holder: dict[Peer, list[Arrival]] = {}
        for arrival in arrivals:
            if arrival.ended:
                continue
            choices = records[arrival.descriptor.id].holders, arrival.ruled_out
            if choices != previous_choices:  # Most have the same as the one before.
                previous_choices = choices
                holder = self._choose(arrival)
            if holder is not None:
                by_holder.setdefault(holder, []).append(arrival)
            elif _needs_search(arrival):
                if not self._unsearched:
                    self._background.start_soon(self._search)
                self._unsearched.append(arrival)
            elif self.detours.take(arrival):
                continue
            elif self._is_worth_waiting(arrival):
                self.stranded.append(arrival)
            else:
                failure = self.detours.explain_failure(arrival) or self._explain_failure(arrival)
                self.failed([arrival], failure)
        for holder, wanted in by_holder.items():
            self.receiver.request(wanted, holder)
        self.receiver.pump()

    def _is_worth_waiting(self, arrival: Arrival) -> bool:
        """Whether a holder may yet come back, or a node that the search could not ask."""
        if any(not peer.down for peer in self._candidates(arrival)):
            return True
        return any(peer.state == "suspect" for peer in arrival.unasked)

    async def _search(self) -> None:
        """The hints have run out, so ask everyone."""
        arrivals = [arrival for arrival in self._unsearched if not arrival.ended]
        self._unsearched = []
        try:
            await self._look_for(arrivals)
        except Exception as error:  # A peer may answer with one. No other task would ever end these arrivals.
            waiting = [arrival for arrival in arrivals if not arrival.ended]
            self.failed(waiting, report_failure(error, "the search for an object"))
        else:
            self._route(arrivals)

    async def _look_for(self, arrivals: list[Arrival]) -> None:
        records = [self._registry.records[arrival.descriptor.id] for arrival in arrivals]
        suspect_before = self._cluster.suspects()
        await self._holds.survey(records, self._cluster.alive())
        unasked = (*suspect_before, *self._cluster.suspects())
        for arrival in arrivals:
            arrival.searched = True
            arrival.unasked = unasked
        unfound = [arrival for arrival in arrivals if not arrival.ended and self._choose(arrival) is None]
        await self.detours.search(unfound)

    def _explain_failure(self, arrival: Arrival) -> ErrorReport:
        """No holder is left to try. The object is said to be lost only if no known node can still have it."""
        if arrival.holder_failure is not None:
            return arrival.holder_failure
        record = self._registry.records[arrival.descriptor.id]
        subject = f"object {public_id(arrival.descriptor.id)}"
        for peer in self._cluster.among(record.holders):
            if peer.exited and not peer.member.durable:
                continue
            if peer.down:
                return ErrorReport.of(PeerUnreachableError(f"cannot fetch {subject}: {peer.unreachable()}"))
            if not arrival.damaged:
                text = f"cannot fetch {subject}: node {peer.name!r} does not deliver it"
                return ErrorReport.of(PeerUnreachableError(text))
        if arrival.damaged or record.damaged:
            record.damaged = True  # Its holder has dropped it, and will not say so twice.
            text = f"{subject} fails its checksum or its file was removed, and no node has a good copy: put it again"
            return ErrorReport.of(CorruptObjectError(text))
        if record.holders:
            subject += f" (it was on {', '.join(map(repr, record.holders))})"
        # A node that has restarted does not know who else had the object, or that such a node exists.
        text = (
            f"no live node has {subject}: if a node that is down has it in its data directory, start that "
            "node. Otherwise put it again, with copies=2 (--copies 2) to outlive a node"
        )
        return ErrorReport.of(ObjectLostError(text))

    # The receiver's reports.

    def arrived(self, arrivals: list[Arrival], source: str) -> None:
        store = self._store
        fetches: dict[Fetch, None] = {}
        for arrival in arrivals:
            id = arrival.descriptor.id
            if arrival.ended:  # It was cancelled while the store made room for it.
                if id not in self._registry.records:
                    store.remove(id)
                continue
            arrival.ended = True
            if arrival.target is None:  # Otherwise it is a range.
                del self.arrivals[id]
                if arrival.kept:
                    copy = store.copies.get(id)
                    if copy is not None and not copy.kept:
                        store.keep(copy)
            for fetch in arrival.waiters:
                fetch.remaining -= 1
                fetch.done_bytes += arrival.descriptor.size - arrival.reported
                fetches[fetch] = None
            arrival.waiters = ()
        self.detours.forget(arrivals)
        for fetch in fetches:
            fetch.report(source)

    def advanced(self, arrival: Arrival, source: str, done: int) -> None:
        new_bytes = done - arrival.reported
        if new_bytes <= 0:  # It started again, and has yet to get as far as before.
            return
        arrival.reported = done
        arrival.breaks = 0
        arrival.searched = False
        for fetch in arrival.waiters:
            fetch.done_bytes += new_bytes
            fetch.report(source)

    def failed(self, arrivals: list[Arrival], failure: ErrorReport) -> None:
        for arrival in arrivals:
            for fetch in arrival.waiters:
                fetch.fail(arrival.descriptor.id, failure)
            self._end(arrival)

    def returned(self, arrivals: list[Arrival], source: Peer, why: Ending) -> None:
        refused = set(why.ids) if isinstance(why, Missing | SendFailed) else set()
        # A refusal of some of a batch says nothing against the others. One that names none of them was about
        # cancelled ones, or is nonsense, and must not be retried without end.
        is_explained = any(arrival.descriptor.id in refused for arrival in arrivals)
        for arrival in arrivals:
            if arrival.ended:
                continue
            if isinstance(why, Missing) and why.corrupt:
                arrival.damaged = True
            if arrival.descriptor.id in refused:
                self._note_refusal(arrival, source, why)
            elif not is_explained:
                _note_break(arrival, source, why)
        self._route(arrivals)

    def _note_refusal(self, arrival: Arrival, source: Peer, why: Ending) -> None:
        id = arrival.descriptor.id
        if isinstance(why, SendFailed):
            text = f"node {source.name!r} has object {public_id(id)}, but cannot send it: {why.failure.text}"
            arrival.holder_failure = ErrorReport(why.failure.error, text)
            _rule_out(arrival, source)
        else:
            record = self._registry.records[id]
            record.holders = without(record.holders, source.name)


def _needs_search(arrival: Arrival) -> bool:
    if arrival.descriptor.kind == PIECE_KIND:  # A search may wait for a silent node. Whole blocks need not.
        return False
    return not arrival.searched or any(peer.alive for peer in arrival.unasked)


def _note_break(arrival: Arrival, source: Peer, why: Ending) -> None:
    """A holder that stalls or sends another object is not tried again. Any other gets a few more tries."""
    if isinstance(why, StalledError):
        _rule_out(arrival, source)
    elif isinstance(why, CorruptObjectError):
        arrival.damaged = True
        _rule_out(arrival, source)
    elif isinstance(why, LinkLostError | BadBlockError | Missing | SendFailed):
        arrival.breaks += 1
        if arrival.breaks > _BREAKS:
            if isinstance(why, BadBlockError):
                arrival.damaged = True
            _rule_out(arrival, source)


def _rule_out(arrival: Arrival, source: Peer) -> None:
    arrival.ruled_out += (source.name,)
    arrival.breaks = 0


def _error_about(id: bytes, failure: ErrorReport) -> Exception:
    error = failure.exception()
    error._about = id
    return error

"""Pulls objects from the holders that it is told to, in order, with room reserved before bytes flow."""

from collections.abc import Sequence
from functools import partial

from xxhash import xxh3_64_intdigest

from .. import limits
from ..concurrency import Background
from ..errors import PeerUnreachableError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..net.bugs import report_failure
from ..store.copy_table import SmallObjects
from ..store.draft import Draft
from ..store.store import AddLater, Store
from ..wire.messages import ErrorReport
from ..wire.peer_messages import Damaged, Dealt, Has, Missing, Neighbours, SendFailed
from .arrivals import Arrival, Batch, Lane, Observer, Patcher, Priority, priority_of
from .chunk_sink import BadBlockError, ChunkSink, Ending
from .large_objects import LargeObjects
from .pulls import BlockPull, OpenPull, SmallPull
from .ranges import BlockRange
from .sources import Sources
from .traffic import TrafficTable


class StalledError(PeerUnreachableError):
    """A holder was asked, and has sent nothing for too long."""


class Receiver:
    """Owns the lanes to each holder, the open pulls, and the room reserved for what is arriving.

    A lane is a FIFO of the objects that are wanted from one holder, each an ``Arrival``.
    An object reaches the store only once it is verified. A pull belongs to its link, whose reader drives it.
    What waits for the store belongs to the object, and may span several links, so it runs in the background.
    Whatever goes wrong with one object or batch, a bug too, is reported to ``observer`` for those alone.
    """

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        store: Store,
        observer: Observer,
        patcher: Patcher,
        traffic: TrafficTable,
    ) -> None:
        self.routes: Routes[Peer] = {
            Missing: _on_refusal,
            SendFailed: _on_refusal,
            Has: _on_news,
            Neighbours: _on_news,
            Dealt: _on_news,
        }
        self._sources = Sources(cluster, background, traffic)
        self.pulls = self._sources.pulls
        self._timing = cluster.timing
        self._background = background
        self._store = store
        self._observer = observer
        self._large = LargeObjects(self._sources, store, observer, patcher, self._advance, self._start_small)
        self.downloads = self._large.downloads
        self.patching = self._large.patching
        # Each holder's, by priority, and by whether their objects have room already.
        self._lanes: dict[Peer, dict[tuple[Priority, bool], Lane]] = {}
        self._batches: dict[OpenPull, Batch] = {}
        self._due: dict[Lane, None] = {}  # The lanes that have grown since ``pump``.

    # Lanes.

    def request(self, arrivals: Sequence[Arrival], holder: Peer) -> None:
        """Queue arrivals. Nothing is sent until ``pump``, so that many can share a pull."""
        previous_sort = None
        for arrival in arrivals:
            descriptor = arrival.descriptor
            is_small = descriptor.size < limits.SMALL_BYTES
            # Small objects come by the thousand, and those of one sort share a lane.
            sort = (arrival.urgent, descriptor.kind) if is_small else None
            if sort is None or sort != previous_sort:
                previous_sort = sort
                lane = self._lane_for(arrival, holder)
                self._due[lane] = None
            arrival.lane = lane
            lane.queue.append(arrival)

    def _lane_for(self, arrival: Arrival, holder: Peer) -> Lane:
        if isinstance(arrival.target, BlockRange):
            return Lane(holder, is_urgent=True, has_window=False)
        has_room = arrival.target is not None
        key = priority_of(arrival), has_room
        lanes = self._lanes.setdefault(holder, {})
        lane = lanes.get(key)
        if lane is None:
            lane = lanes[key] = Lane(holder, is_urgent=arrival.urgent, has_window=not has_room)
        return lane

    def pump(self) -> None:
        while self._due:
            lane, _ = self._due.popitem()
            self._advance(lane)

    def hurry(self, arrival: Arrival) -> None:
        arrival.urgent = True
        if arrival.lane is not None:
            self.request([arrival], arrival.lane.peer)
        elif arrival.pull is not None:
            arrival.pull.hurry()
        elif arrival.download is not None:
            download, part = arrival.download
            download.hurry(part)
        elif arrival.on_hurry is not None:
            arrival.on_hurry()
        if arrival.turn is not None:
            arrival.turn.end()

    def cancel(self, arrival: Arrival) -> None:
        """A large transfer stops between frames. A batch of small ones arrives, and this one is dropped."""
        arrival.ended = True
        arrival.lane = None
        if arrival.scope is not None:
            arrival.scope.cancel()
        if arrival.download is not None:
            download, part = arrival.download
            download.cancel(part)
        if isinstance(arrival.target, Draft):
            arrival.target.discard()
        arrival.target = None
        arrival.pull = None

    def on_peer_changed(self, peer: Peer) -> None:
        if not peer.usable:
            for lane in self._lanes.pop(peer, {}).values():
                self._advance(lane)

    def _advance(self, lane: Lane) -> None:
        """Start as many of the lane's arrivals as its windows allow."""
        if lane.queue and not lane.peer.usable:
            self._observer.returned(lane.take_all(), lane.peer, None)
        while not lane.reserving:
            arrival = lane.head()
            if arrival is None:
                return
            if arrival.descriptor.size < limits.SMALL_BYTES:
                if not self._start_small(lane):
                    return
            else:
                if not lane.takes_large:
                    return
                self._large.start(lane)

    def check_progress(self) -> None:
        """Called at each tick of the node's clock. Ends the pulls that are not worth waiting for."""
        timing = self._timing
        self._sources.forget_old_paces()
        for pull in list(self.pulls):
            pull.tick(timing.tick_s)
            peer = pull.peer
            if not pull.is_holder:
                if not self._sources.is_prompt(peer) or pull.stalled_s >= timing.suspect_s:
                    pull.end(StalledError())
            elif not peer.alive:
                if any(map(self._observer.has_alternative, self._arrivals_of(pull)[:1])):
                    pull.end(peer.unreachable())
            elif pull.stalled_s >= timing.timeout_s:
                pull.end(StalledError(f"node {peer.name!r} has sent nothing for {timing.timeout_s:g} s"))

    def _arrivals_of(self, pull: OpenPull) -> list[Arrival]:
        """Those that still wait for it."""
        if isinstance(pull, BlockPull):
            return [] if pull.download is None else list(self.downloads.get(pull.download, ()))
        batch = self._batches.get(pull)
        return [] if batch is None else [arrival for arrival in batch.arrivals if not arrival.ended]

    def _fail(self, arrivals: list[Arrival], error: Exception) -> None:
        self._observer.failed(arrivals, report_failure(error, "the receiving of an object"))

    # Small objects: pull a batch, verify each, add them.

    def _start_small(self, lane: Lane) -> bool:
        """Start a batch from the head of the lane. False if it has to wait."""
        if lane.small_bytes >= limits.SMALL_WINDOW_BYTES or not lane.peer.usable:
            return False
        self._start_batch(Batch(lane))
        return True

    def _start_batch(self, batch: Batch) -> None:
        if batch.size == 0:  # Empty objects need no pull, but the observer must not be called from ``pump``.
            self._background.start_soon(self._add_empty, batch)
            return
        peer = batch.lane.peer
        first = batch.arrivals[0]
        pull = SmallPull(peer, batch.size, self._sources.traffic(peer), partial(self._end_pull, batch))
        self.pulls[pull] = None
        self._batches[pull] = batch
        for arrival in batch.arrivals:
            arrival.pull = pull
        pull.start([arrival.descriptor.id for arrival in batch.arrivals], first.urgent)

    def _end_pull(self, batch: Batch, pull: SmallPull, ending: Ending) -> None:
        del self.pulls[pull]
        del self._batches[pull]
        for arrival in batch.arrivals:
            arrival.pull = None
        if ending is None:
            good, objects, bad = _verify(batch, pull.span.memory)
            self._add_small(batch, good, objects)
            ending = BadBlockError() if bad else None
        else:
            batch.close()
            bad = [arrival for arrival in batch.arrivals if not arrival.ended]
        if isinstance(ending, ErrorReport):
            self._observer.failed(bad, ending)
        elif bad:
            if isinstance(ending, BadBlockError):
                pull.link.send(Damaged([arrival.descriptor.id for arrival in bad], 0))
            self._observer.returned(bad, pull.peer, ending)
        self._advance(batch.lane)

    async def _add_empty(self, batch: Batch) -> None:
        self._add_small(batch, batch.arrivals, [(arrival.descriptor, b"") for arrival in batch.arrivals])
        self._advance(batch.lane)

    def _add_small(self, batch: Batch, arrivals: list[Arrival], objects: SmallObjects) -> None:
        if not batch.turn.is_up:
            self._background.start_soon(self._add_in_turn, batch, arrivals, objects)
            return
        try:
            # A mixed batch is added as cached, and the observer then keeps those that should be kept.
            add_later = self._store.add_small(objects, kept=all(arrival.kept for arrival in arrivals))
            if add_later is not None:
                self._background.start_soon(self._add_small_later, batch, arrivals, add_later)
                return
            self._observer.arrived(arrivals, batch.lane.peer.name)
        except Exception as error:
            self._fail(arrivals, error)
        batch.close()

    async def _add_in_turn(self, batch: Batch, arrivals: list[Arrival], objects: SmallObjects) -> None:
        await batch.turn.wait()
        wanted = [pair for pair in zip(arrivals, objects, strict=True) if not pair[0].ended]
        self._add_small(batch, [arrival for arrival, _ in wanted], [one for _, one in wanted])
        self._advance(batch.lane)

    async def _add_small_later(self, batch: Batch, arrivals: list[Arrival], add_later: AddLater) -> None:
        try:
            await add_later()
            self._observer.arrived(arrivals, batch.lane.peer.name)
        except Exception as error:
            self._fail(arrivals, error)
        batch.close()
        self._advance(batch.lane)


def _on_refusal(peer: Peer, message: Missing | SendFailed) -> None:
    sink = None if peer.link is None else peer.link.reader.sinks.get(message.token)
    if isinstance(sink, ChunkSink | BlockPull):
        sink.end(message)


def _on_news(peer: Peer, message: Has | Neighbours | Dealt) -> None:
    sink = None if peer.link is None else peer.link.reader.sinks.get(message.token)
    if isinstance(sink, BlockPull) and sink.download is not None:
        sink.download.on_message(sink, message)


def _verify(batch: Batch, data: memoryview) -> tuple[list[Arrival], SmallObjects, list[Arrival]]:
    """The arrivals that match their own checksums, their bytes, and those that do not. Cancelled ones are left out."""
    good = []
    objects = []
    bad = []
    end = 0
    for arrival in batch.arrivals:
        descriptor = arrival.descriptor
        start = end
        end += descriptor.size
        if arrival.ended:
            continue
        part = data[start:end].tobytes()
        if xxh3_64_intdigest(part) == descriptor.checksum:
            good.append(arrival)
            objects.append((descriptor, part))
        else:
            bad.append(arrival)
    return good, objects, bad

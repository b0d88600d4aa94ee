"""Takes large objects from a lane to the store: reserves room, downloads them together, and seals each in turn."""

from collections.abc import Callable
from functools import partial

import trio

from .. import limits
from ..concurrency import for_each
from ..errors import CorruptObjectError
from ..mesh.peer import Peer
from ..net.bugs import report_failure
from ..store.draft import Draft
from ..store.store import Store
from ..wire.messages import ErrorReport
from ..wire.objects import PIECE_KIND
from .arrivals import Arrival, Lane, Observer, Patcher, Turn
from .chunk_sink import BadBlockError, DraftTasks
from .download import BlockDownload, Part
from .pulls import BlockTaker
from .ranges import BlockRange
from .sources import Sources

_RESUMABLE_BLOCKS = 8  # A durable object this large goes to its file as it arrives.
_SPREAD_BLOCKS = 4  # Less than this is not worth a round trip to further holders.


class _Transit:
    """An arrival that has its room, with what it takes of its lane's window."""

    def __init__(self, arrival: Arrival, room: Draft | BlockRange, lane: Lane, turn: Turn) -> None:
        self.arrival = arrival
        self.room = room
        self.lane = lane
        self.turn = turn
        self.is_on_disk = room.memory is None
        # The disk's few buffers are best spent on one object at a time.
        self.weight = limits.WINDOW_BYTES if self.is_on_disk else room.size - room.done_bytes
        lane.large_bytes += self.weight

    def lighten(self, size: int) -> None:
        self.weight -= size
        self.lane.large_bytes -= size


class LargeObjects:
    """The objects at the head of a lane, up to half a window of them, are one download. Each then has a task.

    Those that have a base are patched first, and the download brings what is still missing.
    ``advance`` is called when a lane may have room for more. ``start_small`` starts the small objects at its head,
    if it can.
    """

    def __init__(
        self,
        sources: Sources,
        store: Store,
        observer: Observer,
        patcher: Patcher,
        advance: Callable[[Lane], None],
        start_small: Callable[[Lane], bool],
    ) -> None:
        # Those that are under way, each with its arrivals that have yet to be reported.
        self.downloads: dict[BlockTaker, dict[Arrival, Part]] = {}
        self.patching: dict[Arrival, Peer] = {}  # Each with its holder.
        self._sources = sources
        self._background = sources.background
        self._store = store
        self._observer = observer
        self._patcher = patcher
        self._advance = advance
        self._start_small = start_small

    def start(self, lane: Lane) -> None:
        lane.reserving = True
        self._background.start_soon(self._gather, lane)

    async def _gather(self, lane: Lane) -> None:
        run: list[_Transit] = []
        run_bytes = 0
        try:
            while len(run) < limits.PAGE_ITEMS:
                arrival = lane.head()
                if arrival is None:
                    break
                if arrival.descriptor.size < limits.SMALL_BYTES:
                    # If each ended the run, the runs of a mixed push would be too short to be relayed.
                    if self._start_small(lane):
                        continue
                    break
                run_bytes += arrival.descriptor.size
                if run and 2 * run_bytes > limits.WINDOW_BYTES:
                    break
                transit = await self._take_room(arrival, lane)
                if transit is None:
                    continue
                # Nodes learn of a patch's pieces at different times, and only equal runs can swap blocks.
                if transit.is_on_disk or arrival.one_source or arrival.descriptor.kind == PIECE_KIND:
                    self._bring(run)
                    run = [transit]
                    break
                run.append(transit)
            self._bring(run)
        finally:
            lane.reserving = False
        self._advance(lane)

    async def _take_room(self, arrival: Arrival, lane: Lane) -> _Transit | None:
        """None if the arrival has failed, or was cancelled."""
        arrival.lane = None
        turn = arrival.turn = Turn(lane.turns)
        arrival.scope = trio.CancelScope()
        try:
            with arrival.scope:
                return _Transit(arrival, arrival.target or await self._reserve(arrival), lane, turn)
        except Exception as error:
            self._fail(arrival, error)
        turn.end()
        return None

    async def _reserve(self, arrival: Arrival) -> Draft:
        has_data_dir = self._store.disk_writer.disk.durable
        is_long = arrival.descriptor.size >= _RESUMABLE_BLOCKS * limits.BLOCK_BYTES
        write_through = has_data_dir and arrival.durable and is_long
        draft = await self._store.reserve(arrival.descriptor, arrival.kept, write_through=write_through)
        if arrival.ended:
            draft.discard()
            await trio.lowlevel.checkpoint()  # This raises, since ``cancel`` also cancelled the scope.
        arrival.target = draft
        draft.copy.has_travelled = True
        draft.start(DraftTasks(draft, self._background), resumable=has_data_dir)
        return draft

    def _bring(self, run: list[_Transit]) -> None:
        with_bases = [
            one
            for one in run
            if isinstance(one.room, Draft)
            and not one.arrival.one_source
            and self._patcher.has_base(one.arrival)
        ]
        if with_bases:
            self._background.start_soon(self._patch_and_download, with_bases, run)
        elif run:
            self._download(run)

    async def _patch_and_download(self, with_bases: list[_Transit], run: list[_Transit]) -> None:
        await for_each(with_bases, self._patch)
        self._download(run)

    async def _patch(self, transit: _Transit) -> None:
        arrival = transit.arrival
        assert isinstance(transit.room, Draft)
        if arrival.ended:
            return
        arrival.scope = trio.CancelScope()
        self.patching[arrival] = transit.lane.peer
        try:
            with arrival.scope:
                holder = transit.lane.peer
                on_block = partial(self._on_block, transit, holder.name)
                await self._patcher.patch(arrival, transit.room, holder, on_block)
        finally:
            del self.patching[arrival]

    def _download(self, run: list[_Transit]) -> None:
        holder = run[0].lane.peer
        parts = [Part(one.arrival.descriptor, one.room, partial(self._on_block, one)) for one in run]
        download = BlockDownload(self._sources, parts, holder, urgent=run[0].lane.is_urgent)
        self.downloads[download] = {}
        for transit, part in zip(run, parts, strict=True):
            transit.arrival.download = download, part
            self.downloads[download][transit.arrival] = part
            self._background.start_soon(self._finish, transit, download, part)
        first = run[0].arrival
        missing_bytes = sum(one.room.size - one.room.done_bytes for one in run)
        is_spread = missing_bytes >= _SPREAD_BLOCKS * limits.BLOCK_BYTES and not first.one_source
        is_worth_relaying = missing_bytes >= limits.RELAY_BYTES or first.descriptor.kind == PIECE_KIND
        shares = is_worth_relaying and isinstance(run[0].room, Draft) and not first.one_source
        try:
            download.start(self._other_holders(first, holder) if is_spread else [], shares=shares)
            for transit, part in zip(run, parts, strict=True):
                if transit.arrival.urgent and not transit.lane.is_urgent:  # A get came while room was found.
                    download.hurry(part)
        except Exception as error:
            for transit in run:
                self._fail(transit.arrival, error)

    def _other_holders(self, arrival: Arrival, holder: Peer) -> list[Peer]:
        others = [peer for peer in self._observer.usable_holders(arrival) if peer is not holder]
        return self._sources.random.sample(others, min(len(others), limits.MORE_HOLDERS))

    def _on_block(self, transit: _Transit, source: str, size: int) -> None:
        if not transit.room.missing_count:
            return  # The last of it counts once it is sealed.
        self._observer.advanced(transit.arrival, source, transit.room.done_bytes)
        if not transit.is_on_disk:
            transit.lighten(size)
            if transit.lane.queue and transit.lane.takes_large:
                self._advance(transit.lane)

    async def _finish(self, transit: _Transit, download: BlockDownload, part: Part) -> None:
        arrival = transit.arrival
        arrival.scope = trio.CancelScope()
        try:
            if not arrival.ended:
                with arrival.scope:
                    await part.ended.wait()
                    await transit.turn.wait()
                    arrival.download = arrival.turn = None
                    await self._report(arrival, part, download)
        except Exception as error:
            self._fail(arrival, error)
        if arrival.ended:
            arrival.download = None
        del self.downloads[download][arrival]
        if not self.downloads[download]:
            del self.downloads[download]
        transit.turn.end()
        transit.lighten(transit.weight)
        self._advance(transit.lane)

    async def _report(self, arrival: Arrival, part: Part, download: BlockDownload) -> None:
        room = part.room
        holder = download.holder
        if isinstance(part.ending, ErrorReport):
            raise part.ending.exception()
        if isinstance(room, Draft) and (room.error is not None or not room.missing_count):
            damage = await self._seal(arrival, room)
            arrival.target = None
            if damage is None:
                self._sources.note_saved(arrival.saved_bytes)
            else:
                arrival.saved_bytes = 0
            if isinstance(damage, CorruptObjectError) and part.senders != {holder.name: room.size}:
                if not arrival.one_source:
                    arrival.one_source = True
                    damage = BadBlockError()
            if damage is not None:
                self._observer.returned([arrival], holder, damage)
                return
        await trio.lowlevel.checkpoint_if_cancelled()
        if room.missing_count:
            self._observer.returned([arrival], holder, part.ending)
        else:
            self._observer.arrived([arrival], download.source)

    async def _seal(self, arrival: Arrival, draft: Draft) -> BadBlockError | CorruptObjectError | None:
        """Make the draft a copy, once its file has caught up. If its bytes are wrong, close it and say why."""
        try:
            await draft.wait_until(lambda: draft.complete)
        except CorruptObjectError:  # A node that we relay it to found that our memory has changed.
            return BadBlockError()
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._store.seal(draft, arrival.descriptor.checksum)
        except CorruptObjectError as error:
            damage = CorruptObjectError(str(error))
            draft.close(damage)
            return damage
        return None

    def _fail(self, arrival: Arrival, error: Exception) -> None:
        self._observer.failed([arrival], report_failure(error, "the receiving of an object"))

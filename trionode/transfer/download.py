"""Brings the blocks of some large objects from every node that has them."""

from collections.abc import Callable, Sequence
from functools import partial

import trio

from .. import limits
from ..mesh.peer import Peer
from ..net.bugs import report_bug
from ..net.link import LinkLostError
from ..store.draft import Draft
from ..wire.messages import ErrorReport
from ..wire.objects import PIECE_KIND, Descriptor
from ..wire.peer_messages import Damaged, Dealt, Has, Missing, Neighbours, Pull, SendFailed, Unwant
from .blocks import Numbering, runs_of, runs_of_ones
from .chunk_sink import BadBlockError, Ending
from .planner import Planner
from .pulls import BlockPull
from .ranges import BlockRange
from .sources import Sources
from .traffic import RateMeter

_EXPECTED_BLOCKS = 3  # Beside other holders, at least this many of the order are on their way at any time.
_SHARED_CREDIT = 2  # What the holder's order gets of a disk's few buffers, if other sources need them too.
_SHORTEST_REST_S = 0.005
_SWAP_S = 0.02  # Between blocks asked of a spared holder, so that neighbours can swap those that they got.
_NEWS_BEHIND_S = 0.0005
_QUICK_S = 0.03  # A neighbour that sends a block in this time keeps up in any case.


class Part:
    """One object of a download. ``ended`` is set once all its blocks are here, or no more will come."""

    def __init__(
        self, descriptor: Descriptor, room: Draft | BlockRange, on_block: Callable[[str, int], None]
    ) -> None:
        self.descriptor = descriptor
        self.room = room
        self.on_block = on_block  # It is given the download's ``source``, and each block's length.
        self.ended = trio.Event()
        self.ending: Ending = None  # Why the holder stopped, if that may be about this object.
        self.senders: dict[str, int] = {}  # The bytes that came from each node.


class BlockDownload:
    """Owns a pull to each source, and asks of them what its planner chooses. The links' readers drive it.

    The *holder* gets a standing order for all that is missing, so a transfer between two nodes needs no further
    word. Other holders, and the neighbours that the holder names, are asked block by block. So is the holder,
    once it has said that its order is at an end. A source that fails is dropped. When that is the holder, the
    download takes what the rest still have, and ends.
    """

    def __init__(self, sources: Sources, parts: Sequence[Part], holder: Peer, *, urgent: bool) -> None:
        self.parts = parts
        self.holder = holder
        self.source = holder.name  # For progress: the holder or, once it has failed, whoever sent last.
        self._sources = sources
        self._urgent = urgent
        self._numbering = Numbering([part.descriptor.size for part in parts])
        missing = bytearray().join([part.room.missing for part in parts])
        self._planner = Planner(missing, self._numbering.bytes_of, sources.random)
        # Such an object is alone in its download. One that was cancelled has no memory either.
        self._is_on_disk = len(parts) == 1 and parts[0].room.memory is None
        # A piece of a patch is too short for its order to show what pace the neighbours should keep.
        self._is_piece = parts[0].descriptor.kind == PIECE_KIND
        self._watchers = [partial(self._on_room_changed, place) for place in range(len(parts))]
        self._meter = RateMeter(sources.traffic(holder))
        self._pulls: dict[str, BlockPull] = {}  # By the source's name.
        self._order: BlockPull | None = None  # The holder's, while that is open.
        self._holder_ending: Ending = None
        self._other_holders: list[str] = []
        self._neighbours: list[str] = []
        self._dropped: list[str] = []  # The sources that failed, and are not followed again.
        self._credit = 0  # How many blocks the order may send in all.
        self._expected_from = 0  # The blocks of the order before this are not waited for again.
        self._expected_count = 0  # How many of the order's blocks the other holders were kept off.
        self._asks_holder = False  # It is now asked block by block, like any other source.
        self._placed: dict[int, BlockPull] = {}  # The pull that last began to receive a block in its place.
        self._moving = 0  # How many blocks wait to be moved to their place.
        self._began_at = trio.current_time()
        self._arrived_at = self._began_at  # When the latest block did.
        # The time from block to block of the order, once that has ended.
        self._order_pace_s: float | None = None
        self._dealt_at = 0.0  # When the holder said that its order was at an end.
        self._repeat_asked_at = 0.0  # When it was last asked for a block that it had sent to another.
        self._is_watching = False
        self._closed = False

    def start(self, other_holders: Sequence[Peer], *, shares: bool) -> None:
        for place, part in enumerate(self.parts):
            part.room.watchers.append(self._watchers[place])
            if not part.room.missing_count or part.room.error is not None:
                self._end_part(place)
        if self._planner.missing_count and self.holder.usable:
            self._credit = self._room_for_order(is_shared=bool(other_holders))
            if other_holders:
                self._credit = min(self._credit, _EXPECTED_BLOCKS)
            self._order = self._open(self.holder, runs_of_ones(self._planner.missing), shares)
            for peer in other_holders:
                self._other_holders.append(peer.name)
                self._follow(peer)
            self._expect_order()
        self._settle()

    # Sources.

    def _open(self, peer: Peer, order: list[tuple[int, int]], shares: bool) -> BlockPull:
        pull = BlockPull(peer, self, self._sources.traffic(peer), is_holder=bool(order))
        self._pulls[peer.name] = pull
        self._sources.pulls[pull] = None
        self._planner.add_source(peer.name, self._sources.pace(peer))
        objects = [(part.descriptor.id, part.descriptor.size) for part in self.parts]
        pull.start(Pull(pull.token, objects, order, self._credit if order else 0, self._urgent, shares))
        return pull

    def _follow(self, peer: Peer) -> None:
        is_new = peer.name not in self._pulls and peer.name not in self._dropped and peer is not self.holder
        if is_new and self._sources.is_prompt(peer):
            self._open(peer, [], shares=False)
            self._start_watching()

    def on_message(self, pull: BlockPull, message: Has | Neighbours | Dealt) -> None:
        if isinstance(message, Has):
            for blocks in self._numbering.ranges(message.blocks):
                self._planner.offered(pull.peer.name, blocks)
            pull.has_spoken = True
            self._ask(pull)
        elif pull is self._order:
            if isinstance(message, Dealt):
                self._dealt_at = trio.current_time()
                if pull.chunks and not self._is_piece:
                    self._order_pace_s = (self._dealt_at - self._began_at) / pull.chunks
                    self._planner.assume_wait(self._order_pace_s)
                self._start_asking_holder()
            else:
                self._set_neighbours(message.names[: limits.SMALL_SWARM])

    def _set_neighbours(self, names: list[str]) -> None:
        if not self._neighbours and not self._asks_holder:
            self._planner.forget_requests(self.holder.name)  # Others may be dealt what was expected.
        for peer in self._sources.find(names):
            self._follow(peer)
        for name in self._neighbours:
            # One that is no longer listed has moved on in the ring, or has left the swarm with all the blocks.
            is_useful = name in names or name in self._other_holders or self._planner.has_most(name)
            if not is_useful and name in self._pulls:
                self._pulls[name].end(None)
        self._neighbours = names or self._neighbours
        self._grant_credit()
        self._start_watching()
        self._settle()

    def _start_asking_holder(self) -> None:
        if self._order is not None and not self._asks_holder:
            self._asks_holder = True
            # What was expected may have been left out of the order, and then comes only if it is wanted.
            self._planner.forget_requests(self.holder.name)
            self._planner.offered(self.holder.name, range(self._numbering.count))
            self._grant_credit()
            self._start_watching()
            self._ask(self._order)

    def on_pull_ended(self, pull: BlockPull, ending: Ending) -> None:
        name = pull.peer.name
        del self._pulls[name]
        del self._sources.pulls[pull]
        self._planner.drop_source(name)
        if isinstance(ending, BadBlockError):
            place, index = self._numbering.locate(pull.block)
            pull.link.send(Damaged([self.parts[place].descriptor.id], index * limits.BLOCK_BYTES))
        if ending is not None:
            self._dropped.append(name)
        if pull is self._order or isinstance(ending, ErrorReport):
            self._holder_ending = ending
        if pull is self._order:
            self._order = None
        if isinstance(ending, ErrorReport):
            self._close()
        self._grant_credit()
        self._ask_all()

    def waits_for(self, pull: BlockPull) -> bool:
        """Whether this source owes us a block now."""
        if pull is self._order and not self._neighbours and not self._asks_holder:
            return pull.chunks < self._credit
        return self._planner.count_asked(pull.peer.name) > 0

    # Asking.

    def _ask_all(self) -> None:
        for pull in list(self._pulls.values()):
            self._ask(pull)
        self._settle()

    def _ask(self, pull: BlockPull) -> None:
        if self._closed or (pull is self._order and not self._asks_holder):
            return
        if self._is_waiting_for_disk:
            return  # Not even for late blocks: those of the order are late because it has no credit.
        most = self._numbering.count
        if self._is_on_disk:
            most = self.parts[0].room.room - self._planner.asked_count
        now = trio.current_time()
        is_spared = pull is self._order and self._spares_holder()
        if is_spared and now < self._dealt_at + self._planner.patience_s / 2:
            return  # Its last blocks may still be on their way to the neighbours.
        if is_spared and now < self._repeat_asked_at + _SWAP_S:
            return
        blocks = self._planner.choose(pull.peer.name, now, most, is_last_resort=is_spared)
        if not blocks:
            return
        pull.want(blocks)
        if is_spared:
            self._repeat_asked_at = now
        # A neighbour's blocks have been dealt, so the order leaves them out. Another holder's have not.
        if pull.peer.name in self._other_holders and self._order is not None and not self._asks_holder:
            self._order.link.send(Unwant(self._order.token, runs_of(blocks)))

    def _spares_holder(self) -> bool:
        """While some neighbour keeps up with the holder, that is asked only for what they cannot send."""
        neighbours = [pull.peer for name, pull in self._pulls.items() if name in self._neighbours]
        if self._is_piece:
            return bool(neighbours)
        holder_s = self._order_pace_s
        if holder_s is None:
            # We came too late to be dealt a block. Those that were may be slow, and have nothing to show yet.
            holder_s = self._block_s(self.holder)
            neighbours = [peer for peer in neighbours if self._planner.has_offers(peer.name)]
        return any(self._block_s(peer) < max(2 * holder_s, _QUICK_S) for peer in neighbours)

    def _block_s(self, peer: Peer) -> float:
        return self._sources.pace(peer).seconds_for(limits.BLOCK_BYTES)

    @property
    def _is_beside_holders(self) -> bool:
        """Whether the order comes in sequence, while other holders are asked for blocks of it."""
        if self._order is None or self._neighbours or self._asks_holder:
            return False
        return any(name in self._pulls for name in self._other_holders)

    def _expect_order(self) -> None:
        """Keep the other holders off the blocks that the order brings next. It gets credit for only those."""
        if self._is_beside_holders:
            depth = max(_EXPECTED_BLOCKS, self._sources.pace(self.holder).depth_bytes / limits.BLOCK_BYTES)
            while self._planner.count_asked(self.holder.name) < depth:
                block = self._planner.missing.find(1, self._expected_from)
                if block < 0:
                    break
                self._expected_count += self._planner.expect(self.holder.name, block, trio.current_time())
                self._expected_from = block + 1
        self._grant_credit()

    def _room_for_order(self, *, is_shared: bool) -> int:
        room = sum([part.room.room for part in self.parts if not part.ended.is_set()])
        return min(room, _SHARED_CREDIT) if is_shared and self._is_on_disk else room

    def _grant_credit(self) -> None:
        order = self._order
        if order is not None and self._credit < order.chunks + self._planner.missing_count:
            credit = order.chunks + self._room_for_order(is_shared=len(self._pulls) > 1)
            if self._is_beside_holders:
                credit = min(credit, self._expected_count)
            if credit > self._credit:
                self._credit = credit
                order.grant(credit)

    def _start_watching(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._sources.background.start_soon(self._watch)

    async def _watch(self) -> None:
        """Nothing says that a block is late, or that the neighbours have nothing for us. Only time does."""
        while not self._closed:
            idle_s = trio.current_time() - self._arrived_at
            await trio.sleep(max(_SHORTEST_REST_S, self._planner.patience_s / 6, idle_s / 6))
            try:
                self._ask_all()
            except Exception as error:
                self._holder_ending = report_bug(error, "the receiving of an object")
                self._close()

    def _settle(self) -> None:
        """Turn to the holder, or end, if the other sources leave nothing to wait for."""
        if self._closed:
            return
        if not self._planner.missing_count:
            if not self._moving:
                self._close()
        elif self._order is not None:
            if self._neighbours and (len(self._pulls) == 1 or self._is_starved()):
                self._start_asking_holder()
        elif isinstance(self._holder_ending, LinkLostError) and self.holder.usable:
            self._close()  # It is back, and the next download will have it.
        elif not self._planner.asked_count and (self._is_starved() or not self._may_offer_more()):
            self._close()

    def _is_starved(self) -> bool:
        return trio.current_time() - self._arrived_at >= self._sources.timing.suspect_s / 2

    def _may_offer_more(self) -> bool:
        return any(self._is_waiting_for_disk or not pull.has_spoken for pull in self._pulls.values())

    @property
    def _is_waiting_for_disk(self) -> bool:
        return self._is_on_disk and not self.parts[0].room.room

    # Blocks.

    def place(self, pull: BlockPull, block: int) -> tuple[memoryview, bool] | None:
        """Where to receive a block, and whether that is aside from its place. None if it is here already."""
        place, index = self._numbering.locate(block)
        if not self._planner.missing[block]:
            self._grant_credit()
            return None
        self._planner.began(pull.peer.name, block, trio.current_time())
        aside = block in self._placed
        self._placed.setdefault(block, pull)
        return self.parts[place].room.place(index, aside=aside), aside

    async def make_pages(self, block: int) -> None:
        place, index = self._numbering.locate(block)
        room = self.parts[place].room
        if isinstance(room, Draft):
            await room.make_pages(index)

    def bytes_of(self, block: int) -> int:
        return self._numbering.bytes_of(block)

    def accept(self, pull: BlockPull, block: int, data: memoryview, checksum: int, aside: bool) -> None:
        name = pull.peer.name
        if not self._planner.missing[block]:
            self._grant_credit()
            return
        self._arrived_at = trio.current_time()
        self._meter.note_block(len(data))
        for other in self._planner.arrived(name, block, self._arrived_at):
            self._pulls[other].link.send(Unwant(self._pulls[other].token, [(block, block + 1)]))
        rival = self._placed.pop(block)
        if aside:
            self._moving += 1
            self._sources.background.start_soon(self._move, rival, name, block, data, checksum)
        else:
            self._store(name, block, data, checksum, aside=False)
        if len(self._pulls) > 1 or self._asks_holder or self._order is None:
            self._expect_order()
            if name in self._neighbours and self._sources.pace(pull.peer).seconds_for(len(data)) > _QUICK_S:
                self._sources.background.start_soon(self._ask_after_news, pull)
            else:
                self._ask(pull)
        self._settle()

    async def _ask_after_news(self, pull: BlockPull) -> None:
        """What a neighbour got while it sent a block is told right behind that block, and is the rarest."""
        await trio.sleep(_NEWS_BEHIND_S)
        if pull.download is not None:
            self._ask(pull)

    async def _move(self, rival: BlockPull, name: str, block: int, data: memoryview, checksum: int) -> None:
        """A block won a race against a source that was receiving it in its place."""
        try:
            await rival.link.reader.give_up_place(rival.token, block * limits.BLOCK_BYTES)
            self._store(name, block, data, checksum, aside=True)
        finally:
            self._moving -= 1
            self._settle()

    def _store(self, name: str, block: int, data: memoryview, checksum: int, *, aside: bool) -> None:
        place, index = self._numbering.locate(block)
        part = self.parts[place]
        if part.ended.is_set():
            return
        part.senders[name] = part.senders.get(name, 0) + len(data)
        if self._order is None:
            self.source = name
        part.room.accept(index, data, checksum, aside=aside)
        part.on_block(self.source, len(data))
        if not part.room.missing_count:
            self._end_part(place)
            self._grant_credit()

    def _on_room_changed(self, place: int, readable: Sequence[int]) -> None:
        if self.parts[place].room.error is not None:
            self.cancel(self.parts[place])  # The receiver finds the error in the draft.
            return
        self._grant_credit()
        if self._is_on_disk and readable and self._is_watching:
            self._ask_all()

    # From the receiver.

    def hurry(self, part: Part) -> None:
        """A get waits for this object."""
        self._urgent = True
        for pull in self._pulls.values():
            pull.hurry()
        if self._order is not None and part is not self.parts[0]:
            blocks = self._numbering.blocks_of(self.parts.index(part))
            self._order.want([block for block in blocks if self._planner.missing[block]])

    def cancel(self, part: Part) -> None:
        if part.ended.is_set():
            return
        place = self.parts.index(part)
        self._end_part(place)
        if self._planner.missing_count:
            blocks = self._numbering.blocks_of(place)
            for pull in self._pulls.values():
                pull.link.send(Unwant(pull.token, [(blocks.start, blocks.stop)]))
        self._settle()

    def _end_part(self, place: int) -> None:
        part = self.parts[place]
        part.room.watchers.remove(self._watchers[place])
        part.ended.set()
        if part.room.missing_count:
            for block in self._numbering.blocks_of(place):
                self._planner.give_up(block)

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        ending = self._holder_ending  # Ending the order would overwrite it.
        for pull in list(self._pulls.values()):
            pull.end(None)
        # A refusal of some of the objects says nothing against the others.
        refused = set(ending.ids) if isinstance(ending, Missing | SendFailed) else set()
        is_explained = any(part.descriptor.id in refused for part in self.parts)
        for place, part in enumerate(self.parts):
            if not part.ended.is_set():
                part.ending = None if is_explained and part.descriptor.id not in refused else ending
                self._end_part(place)
        self._watchers.clear()
        self._placed.clear()

"""Keeps copies alive for other nodes' refs, and asks other nodes to do the same for ours.

Any of these messages may be lost with a link. So on each new link, a node repeats its holds, and tells the
peer what it keeps for it; the peer answers each with a hold or a release.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import trio

from .. import limits
from ..concurrency import Alarm, Background, for_each
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..wire.objects import pages
from ..wire.peer_messages import Copies, Have, Locate, Release
from .keeper_choice import KeptAt
from .registry import Record, RecordPins, Registry, adding, without
from .scouts import Scouts


class Holds:
    """Owns ``holds`` and ``held_at`` in every record. A peer that is owed a release always gets one."""

    def __init__(
        self, cluster: Cluster, background: Background, registry: Registry, repair_due: Alarm
    ) -> None:
        self.scouts = Scouts(cluster, registry)
        self._background = background
        self._cluster = cluster
        self._registry = registry
        self._records = registry.records
        self._copies = registry.store.copies
        self._disk_writer = registry.store.disk_writer
        self._repair_due = repair_due
        self._pruning_due = Alarm()
        self.routes: Routes[Peer] = {Locate: self._on_locate, Have: self._on_have, Release: self._on_release}

    # Our refs.

    async def confirm(self, record: Record) -> bool:
        """Hold an object wherever it is. False if no live node has it, so a free may have come first."""
        if record.confirmed:
            return True
        holders = self._cluster.among(record.holders)
        if self._registry.keeps(record.descriptor.id):
            for peer in holders:
                self.hold_at(peer, [record])
            record.confirmed = True
            return True
        kept = await self.survey([record], holders, hold=True)
        if not kept:
            others = [peer for peer in self._cluster.alive() if peer not in holders]
            kept = await self.survey([record], others, hold=True)
        is_held = bool(kept) or await self.scouts.hold(record)
        record.confirmed = is_held and record.refs > 0
        return record.confirmed or record.descriptor.id in self._copies

    def hold_at(self, peer: Peer, records: Sequence[Record]) -> None:
        """Hold without waiting for an answer."""
        for page in pages(_note_held(peer, records)):
            peer.send(Locate(list(page), hold=True))

    async def survey(
        self,
        records: Sequence[Record],
        peers: Iterable[Peer],
        *,
        hold: bool = False,
        patience_s: float = math.inf,
        draining_too: bool = False,
    ) -> dict[bytes, list[KeptAt]]:
        """Ask who has these, and correct the hints. Returns each one's keepers: by default, those that are staying."""
        keepers: defaultdict[bytes, list[KeptAt]] = defaultdict(list)

        async def ask(peer: Peer) -> None:
            for page in pages(records):
                if hold and not peer.alive:
                    self.hold_at(peer, page)
                elif hold:
                    _note_held(peer, page)
                answer = None
                with trio.move_on_after(patience_s):
                    answer = await peer.ask(Locate([record.descriptor.id for record in page], hold), Copies)
                if answer is None:
                    return
                _correct_hints(peer, page, answer)
                if hold or draining_too or not answer.draining:
                    stand_ins = set(answer.stand_ins)
                    unsettled = set(answer.unsettled)
                    for id in answer.kept:
                        keepers[id].append(
                            KeptAt(peer.member, stand_in=id in stand_ins, settled=id not in unsettled)
                        )

        await for_each(peers, ask)
        return dict(keepers)

    async def run(self) -> None:
        """Send releases, in batches."""
        registry = self._registry
        while True:
            while not registry.releases:
                await registry.released.park()
            name, ids = registry.releases.popitem()
            for page in pages(ids):
                # One that has been held again since is left out, or this would overtake that hold.
                owed = [id for id in page if not self._is_held_at(name, id)]
                peer = self._cluster.peers.get(name)
                if owed and peer is not None:
                    peer.send(Release(owed))
                await trio.lowlevel.checkpoint()

    def _is_held_at(self, name: str, id: bytes) -> bool:
        record = self._records.get(id)
        return record is not None and name in record.held_at

    def prune_soon(self) -> None:
        self._pruning_due.ring()

    async def run_pruning(self) -> None:
        """Take forgotten nodes out of the records, or each script that ever had a copy would stay in them."""
        peers = self._cluster.peers
        while True:
            await self._pruning_due.wait()
            await trio.sleep(self._cluster.timing.tick_s)  # so that one pass serves many
            self._pruning_due.reset()
            for page in self._records.pages():
                for record in page.values():
                    if record.held_at:
                        record.held_at = tuple([name for name in record.held_at if name in peers])
                        record.held_through = tuple([name for name in record.held_through if name in peers])
                    if len(record.holders) > 1:
                        # The last hint stays, so that an error can say where a lost object was.
                        known = tuple([name for name in record.holders if name in peers])
                        record.holders = known or record.holders[-1:]
                await trio.lowlevel.checkpoint()

    def repeat_holds(self, peer: Peer) -> None:
        """In one step, so that the holds reach a restarted peer before the names that would free its copies."""
        name = peer.name
        held = [record for record in self._records.values() if name in record.held_at]
        self.hold_at(peer, held)
        beyond = [record for record in held if name in record.held_through]
        if beyond and peer.link is not None:
            peer.link.start_soon(self.scouts.hold_again, peer, beyond)

    def _on_have(self, peer: Peer, message: Have) -> None:
        wanted = []
        unwanted = []
        for id in message.ids:
            record = self._records.get(id)
            if record is not None:
                record.holders = adding(record.holders, peer.name)
                if not message.held and id in self._disk_writer.marks.stand_ins:
                    self._repair_due.ring()  # our stand-in may be surplus now
            if record is not None and record.refs:
                wanted.append(record)
            elif message.held:
                unwanted.append(id)
        self.hold_at(peer, wanted)
        if unwanted:
            peer.send(Release(unwanted))

    # Their refs.

    def announce(self, records: Sequence[Record]) -> None:
        """Tell every node of new kept copies of named objects."""
        for page in pages([record.descriptor.id for record in records]):
            for peer in self._cluster.peers.values():
                peer.send(Have(list(page), held=False))

    def inherit(self, records: Sequence[Record], holds: Mapping[bytes, Sequence[str]]) -> None:
        """A page of new copies is kept for whoever held those that they came from. ``holds`` is by id."""
        new_holds: defaultdict[Peer, list[bytes]] = defaultdict(list)
        for record in records:
            for name in holds.get(record.descriptor.id, ()):
                peer = self._cluster.peers.get(name)
                if peer is not None and not peer.gone and name not in record.holds:
                    record.holds += (name,)
                    new_holds[peer].append(record.descriptor.id)
        for peer, ids in new_holds.items():
            peer.send(Have(ids, held=True))

    async def review(self, peer: Peer) -> None:
        """The peer's names are merged, so its releases can be trusted from here on."""
        peer.synced = True
        link = peer.link
        for page in self._records.pages():
            held = [id for id, record in page.items() if peer.name in record.holds]
            named = [id for id, record in page.items() if record.names and self._registry.keeps(id)]
            if held and link is not None:
                link.send(Have(held, held=True))
            if named and link is not None:
                link.send(Have(named, held=False))
            await trio.lowlevel.checkpoint()

    def _on_locate(self, peer: Peer, message: Locate) -> Copies:
        answer = Copies(kept=[], cached=[], draining=self._cluster.draining, stand_ins=[], unsettled=[])
        for id in message.ids:
            record = self._records.get(id)
            if record is None:
                continue
            if message.hold:
                record.holds = adding(record.holds, peer.name)
            copy = self._copies.get(id)
            if copy is None:
                continue
            if not copy.kept or id in self._registry.dropping:
                answer.cached.append(id)
                continue
            answer.kept.append(id)
            if id in self._disk_writer.marks.stand_ins:
                answer.stand_ins.append(id)
            unsaved = self._disk_writer.disk.durable and not copy.committed
            if not message.hold and (unsaved or not record.names):
                answer.unsettled.append(id)
        return answer

    def _on_release(self, peer: Peer, message: Release) -> None:
        # Before its names are merged, we may not know of the name that it gave before letting go.
        if peer.synced:
            self._release(peer, self._registry.find(message.ids))

    def end_holds(self, peer: Peer) -> None:
        name = peer.name
        records = [record for record in self._records.values() if name in record.holds]
        if records and (not peer.left or self._out_of_step()):
            self._background.start_soon(self._keep_until_in_step, self._registry.pin(records))
        self._release(peer, records)

    def _out_of_step(self) -> list[Peer]:
        return [
            peer
            for peer in self._cluster.peers.values()
            if not (peer.exited or (peer.usable and peer.synced))
        ]

    async def _keep_until_in_step(self, pins: RecordPins) -> None:
        """Another node may know of a name that the peer gave these, if it crashed or if we were cut off."""
        relinked_s = limits.REDIAL_MAX_S + limits.DIAL_TIMEOUT_S + self._cluster.timing.suspect_s
        with pins:
            with trio.move_on_after(relinked_s):
                while behind := self._out_of_step():
                    await behind[0].wait_changed()
            if self._cluster.alive():
                await trio.sleep(self._cluster.timing.suspect_s)  # Heartbeats show a difference in less.

    def _release(self, peer: Peer, records: Sequence[Record]) -> None:
        self.scouts.on_released(peer, records)
        only = (peer.name,)
        for record in records:
            record.holds = () if record.holds == only else without(record.holds, peer.name)
            self._registry.collect(record)


def _note_held(peer: Peer, records: Iterable[Record]) -> list[bytes]:
    """From here on, the peer is owed a release for each of these that has a ref. Returns their ids."""
    ids = []
    for record in records:
        if record.refs:
            record.held_at = adding(record.held_at, peer.name)
            ids.append(record.descriptor.id)
    return ids


def _correct_hints(peer: Peer, records: Iterable[Record], answer: Copies) -> None:
    found = {*answer.kept, *answer.cached}
    for record in records:
        if record.descriptor.id in found:
            record.holders = adding(record.holders, peer.name)
        else:
            record.holders = without(record.holders, peer.name)

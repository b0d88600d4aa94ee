"""Finds and holds objects on nodes that this one has no link to, by asking the peers that have.

A node is *beyond* another if the two have no link, but share a peer. The question goes one hop and no further.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Sequence

import trio

from ..concurrency import for_each
from ..errors import TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..wire.objects import pages
from ..wire.peer_messages import Copies, Locate, Scout, Scouted
from .registry import Record, RecordPins, RecordRefs, Registry, adding, without


class Findings:
    """What the peers found beyond this node. The tables are by id."""

    def __init__(self) -> None:
        self.go_betweens: defaultdict[bytes, list[Peer]] = defaultdict(list)  # They can reach a copy.
        self.asked: defaultdict[bytes, set[str]] = defaultdict(set)  # These said whether they have one.
        self.keepers: defaultdict[bytes, set[str]] = defaultdict(set)  # These said that theirs is kept.


class Scouts:
    """Both sides of ``Scout``. Owns ``held_through`` in every record, and the refs that stand for a peer's.

    To hold an object for a peer, this node takes a ref of its own, which holds it at the keepers as any ref
    does. That ref ends with the peer's hold here.
    """

    def __init__(self, cluster: Cluster, registry: Registry) -> None:
        self.routes: Routes[Peer] = {Scout: self._on_scout}
        self._cluster = cluster
        self._registry = registry
        self._refs_for: dict[str, dict[bytes, RecordRefs]] = {}  # By the peer's name, then by id.

    # Asking.

    async def search(self, records: Sequence[Record], *, patience_s: float = math.inf) -> Findings:
        """Ask every live peer what lies beyond it, and correct the hints."""
        findings = Findings()

        async def ask(peer: Peer) -> None:
            for page in pages(records):
                answer = await self._ask(peer, page, hold=False)
                if answer is None:
                    return
                for record in page:
                    id = record.descriptor.id
                    findings.asked[id].update(answer.asked)
                    if id in answer.holders:
                        findings.go_betweens[id].append(peer)
                        findings.keepers[id].update(answer.keepers.get(id, ()))

        if records:
            with trio.move_on_after(patience_s):
                await for_each(self._cluster.alive(), ask)
        return findings

    async def hold(self, record: Record) -> bool:
        """Hold an object through every peer that can reach a keeper. False if there is none."""

        async def ask(peer: Peer) -> None:
            await self._hold_through(peer, [record])

        await for_each(self._cluster.alive(), ask)
        return bool(record.held_through)

    async def hold_again(self, peer: Peer, records: list[Record]) -> None:
        """On a new link. The peer may have restarted, and then needs a moment to link to the keepers too."""
        timing = self._cluster.timing
        give_up_at = trio.current_time() + timing.timeout_s
        while records := await self._hold_through(peer, records):
            if trio.current_time() >= give_up_at:
                return
            await trio.sleep(timing.tick_s)

    async def _hold_through(self, peer: Peer, records: Sequence[Record]) -> list[Record]:
        """Returns those that the peer could not hold."""
        unheld = []
        for page in pages(records):
            wanted = [record for record in page if record.refs]
            if not wanted:
                continue
            for record in wanted:
                record.held_at = adding(record.held_at, peer.name)
            answer = await self._ask(peer, wanted, hold=True)
            held = set() if answer is None else set(answer.held)
            for record in wanted:
                if record.descriptor.id in held and peer.name in record.held_at:
                    record.held_through = adding(record.held_through, peer.name)
                else:
                    unheld.append(record)
        return unheld

    async def _ask(self, peer: Peer, records: Sequence[Record], *, hold: bool) -> Scouted | None:
        question = Scout(
            [self._registry.locate(record) for record in records], self._cluster.accounted_for(), hold
        )
        answer = None
        with contextlib.suppress(TrionodeError):  # One peer's trouble must not hide what the others find.
            answer = await peer.ask(question, Scouted)
        if answer is not None:
            _correct_hints(records, answer)
        return answer

    # Answering.

    def _on_scout(self, asker: Peer, message: Scout) -> Scouted | Awaitable[Scouted]:
        beyond = self._cluster.alive_except(message.skip)
        if not beyond:  # As in any full mesh.
            return Scouted(asked=[], holders={}, held=[])
        records = [self._registry.learn_located(found) for found in message.objects]
        if not message.hold:
            return self._look(asker, beyond, self._registry.pin(records), hold=False)
        for record in records:  # At once, since the asker's release may be right behind this message.
            record.holds = adding(record.holds, asker.name)
        return self._look(asker, beyond, self._registry.refer(records), hold=True)

    async def _look(
        self, asker: Peer, beyond: list[Peer], handle: RecordPins | RecordRefs, *, hold: bool
    ) -> Scouted:
        records = handle.records
        result = Scouted(asked=[], holders={}, held=[])

        async def ask(peer: Peer) -> None:
            if hold:
                for record in records:
                    record.held_at = adding(record.held_at, peer.name)
            answer = await peer.ask(Locate([record.descriptor.id for record in records], hold), Copies)
            if answer is not None:
                result.asked.append(peer.name)
                for id in answer.kept:
                    result.keepers[id] = adding(result.keepers.get(id, ()), peer.name)
                for id in (*answer.kept, *answer.cached):
                    result.holders[id] = adding(result.holders.get(id, ()), peer.name)

        with handle:
            await for_each(beyond, ask)
            _correct_hints(records, result)
            for record in records:
                if hold and record.descriptor.id in result.keepers and self._hold_for(asker, record):
                    result.held.append(record.descriptor.id)
        return result

    def _hold_for(self, asker: Peer, record: Record) -> bool:
        # Two nodes that each held an object through the other would never let go of it.
        if asker.name not in record.holds or record.held_through:
            return False
        refs = self._refs_for.setdefault(asker.name, {})
        if record.descriptor.id not in refs:
            refs[record.descriptor.id] = self._registry.refer([record], "its work as a go-between")
        return True

    def on_released(self, peer: Peer, records: Iterable[Record]) -> None:
        """The peer's holds on these have ended."""
        refs = self._refs_for.get(peer.name)
        if refs is None:
            return
        for record in records:
            if record.descriptor.id in refs:
                refs.pop(record.descriptor.id).release()
        if not refs:
            del self._refs_for[peer.name]


def _correct_hints(records: Iterable[Record], answer: Scouted) -> None:
    for record in records:
        holders = answer.holders.get(record.descriptor.id, ())
        for name in answer.asked:
            correct = adding if name in holders else without
            record.holders = correct(record.holders, name)

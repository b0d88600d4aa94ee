"""Keeps named objects at their number of copies: adds stand-ins for those that go, and drops them again."""

import logging
from collections.abc import Sequence

import trio

from .. import limits
from ..concurrency import Alarm, for_each_limited
from ..errors import TrionodeError
from ..mesh.cluster import Cluster
from ..names.service import NameService
from ..objects.holds import Holds
from ..objects.keep import Keeper
from ..objects.keeper_choice import KeptAt, Rank, count_replacements, rank, spread
from ..objects.push import Pusher
from ..objects.registry import Record, Registry
from ..wire.objects import pages

log = logging.getLogger("trionode")

_AT_ONCE = 32  # objects being copied together


class Repair:
    """One task looks over this node's copies whenever another node comes or goes, until all is well."""

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        holds: Holds,
        name_service: NameService,
        keeper: Keeper,
        pusher: Pusher,
        due: Alarm,
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._name_service = name_service
        self._keeper = keeper
        self._pusher = pusher
        self._store = registry.store
        self._stand_ins = registry.store.disk_writer.marks.stand_ins
        self._due = due

    async def run(self) -> None:
        tick_s = self._cluster.timing.tick_s
        pause_s = tick_s
        while True:
            await self._due.wait()
            await trio.sleep(tick_s)  # Let the links and names of one event settle.
            self._due.reset()
            if self._cluster.draining or await self._pass():
                pause_s = tick_s
                continue
            pause_s = min(2 * pause_s, limits.RETRY_MAX_S)
            with trio.move_on_after(pause_s):
                await self._due.wait()
            self._due.ring()

    async def _pass(self) -> bool:
        """Returns whether nothing is left to try again."""
        wanted = await self._name_service.copies_wanted(self._is_our_concern)
        finished = True
        for page in pages(list(wanted)):
            records = [record for record in self._registry.find(page) if record.names]
            finished &= await self._review(records, {id: wanted[id].copies for id in page})
        return finished

    def _is_our_concern(self, id: bytes, copies: int) -> bool:
        return (copies > 1 or id in self._stand_ins) and self._registry.keeps(id)

    async def _review(self, records: Sequence[Record], wanted: dict[bytes, int]) -> bool:
        """Drop the surplus among these, and add the copies that are missing. False if some must wait."""
        self._keeper.dispensable = {id: None for id in wanted if id in self._stand_ins}
        found = await self._holds.survey(records, self._cluster.alive())
        finished = True
        remaining = []
        for record in records:
            id = record.descriptor.id
            others = found.get(id, [])
            if not self._is_surplus(id, wanted[id], others):
                remaining.append(record)
            elif not self._drop(record):
                finished = False
            # A copy that has yet to reach its disk, or to learn its name, will not say when it has.
            if id in self._stand_ins and not all(other.settled for other in others):
                finished = False

        async def top_up(record: Record) -> None:
            nonlocal finished
            id = record.descriptor.id
            if record.names and not await self._add_copies(record, wanted[id], found.get(id, [])):
                finished = False

        await for_each_limited(remaining, top_up, _AT_ONCE)
        return finished

    def _drop(self, record: Record) -> bool:
        """False if it is in use, or if a peer has come to rely on it during the survey."""
        id = record.descriptor.id
        if id not in self._keeper.dispensable or record.refs or record.pins or record.holds:
            return False
        del self._stand_ins[id]
        self._store.stop_keeping(id)
        return True

    def _is_surplus(self, id: bytes, copies: int, others: list[KeptAt]) -> bool:
        if id not in self._stand_ins or self._cluster.draining:
            return False
        return count_replacements(id, self._cluster.me.member, others) >= copies

    async def _add_copies(self, record: Record, copies: int, others: list[KeptAt]) -> bool:
        """Returns False if a node that should have taken one could not, or a keeper could not be asked."""
        cluster = self._cluster
        id = record.descriptor.id
        me = cluster.me.member
        # A keeper that is only suspect may well come back.
        suspects = [peer for peer in cluster.among(record.holders) if peer.state == "suspect"]
        keepers = {cluster.name, *(other.member.name for other in others), *(peer.name for peer in suspects)}
        candidates = [member for member in self._pusher.candidates(record) if member.name not in keepers]
        needed = copies - len(keepers)
        if any(spread(id, other.member) < spread(id, me) for other in others):
            needed = 0  # Of the live keepers, only one acts.
        if needed <= 0 and id in self._stand_ins and rank(me) is Rank.TRANSIENT:
            # No server could take it when it came here. If one can now, it will last longer there.
            candidates = [member for member in candidates if member.server]
            needed = copies - len([other for other in others if other.member.server])
        needed = min(needed, len(candidates))
        if needed <= 0:
            return not suspects  # One may come back without its copy.
        try:
            with self._registry.refer([record], "a repair"):
                await self._pusher.top_up(record, needed, candidates, durable=True, stand_in=True)
        except TrionodeError as error:
            log.debug("could not copy a named object: %s", error)
            return False
        return True

"""Offers a draining node's objects to the nodes that will keep them longest."""

from collections import defaultdict
from collections.abc import Sequence

from ..concurrency import for_each, for_each_limited
from ..errors import ClosedError, PushError, TrionodeError
from ..mesh.cluster import Cluster
from ..names.service import Wanted
from ..objects.holds import Holds
from ..objects.keeper_choice import KeptAt
from ..objects.push import Pusher
from ..objects.registry import Record, Registry
from ..wire.objects import pages
from ..wire.peer_messages import Member

_AT_ONCE = 32  # objects being handed over together, when they go one by one


class Handover:
    """The progress of one drain. An object is done when enough nodes besides this one have agreed to keep it."""

    def __init__(self, cluster: Cluster, registry: Registry, holds: Holds, pusher: Pusher) -> None:
        self.refusal = ""  # why the latest node to turn an object down did so
        self.draining_nodes: set[str] = set()  # those that refused the latest offers because they drain too
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._pusher = pusher
        self._done: dict[bytes, int] = {}  # how many copies each object wanted when it was handed over

    def remaining(self, wanted: dict[bytes, Wanted]) -> dict[bytes, Wanted]:
        return {id: need for id, need in wanted.items() if self._done.get(id, 0) < need.copies}

    async def offer(self, wanted: dict[bytes, Wanted]) -> bool:
        """Returns whether any of them is done now."""
        progress = False
        self.draining_nodes.clear()
        for page in pages(list(wanted)):
            with self._registry.refer(self._registry.find(page), "the drain") as refs:
                for record in await self._offer_page(refs.records, wanted):
                    id = record.descriptor.id
                    self._done[id] = wanted[id].copies
                    progress = True
        return progress

    async def _offer_page(self, records: Sequence[Record], wanted: dict[bytes, Wanted]) -> list[Record]:
        """Send each node one batch, then look for other nodes for what was refused. Returns what is done."""
        found = await self._holds.survey(records, self._cluster.alive())
        plans: dict[Record, list[Member]] = {}
        batches: defaultdict[str, list[Record]] = defaultdict(list)
        short: dict[Record, None] = {}
        for record in records:
            plan = self._plan(record, found.get(record.descriptor.id, []))
            plans[record] = plan
            needed = self._needed(record, wanted)
            for target in plan[:needed]:
                batches[target.name].append(record)
            if len(plan) < needed:
                short[record] = None

        # A node that has a copy is offered it too, or it might drop its own as surplus just now.
        async def send_batch(target: str) -> None:
            try:
                await self._pusher.push(batches[target], [target], durable=True, stand_in=True)
            except TrionodeError:
                short.update(dict.fromkeys(batches[target]))

        async def send_singly(record: Record) -> None:
            needed = self._needed(record, wanted)
            try:
                await self._pusher.top_up(record, needed, plans[record], durable=True, stand_in=True)
            except PushError as error:
                for name, failure in error.failures.items():
                    self.refusal = f"for {name!r}, {failure}"
                    if isinstance(failure, ClosedError):
                        self.draining_nodes.add(name)
            except TrionodeError:
                pass  # There were too few nodes to ask.
            else:
                del short[record]

        await for_each(batches, send_batch)
        await for_each_limited(short, send_singly, _AT_ONCE)
        return [record for record in records if record not in short]

    def _needed(self, record: Record, wanted: dict[bytes, Wanted]) -> int:
        """A cached copy matters only if it is the last."""
        id = record.descriptor.id
        return wanted[id].copies if self._registry.keeps(id) else 1

    def _plan(self, record: Record, others: list[KeptAt]) -> list[Member]:
        """The nodes to offer an object to, in order. A copy that a script keeps is not counted on."""
        servers = [other.member for other in others if other.member.server]
        rest = [member for member in self._pusher.candidates(record) if member not in servers]
        return servers + rest

"""Answers ``stat`` and ``ls``, asking the other nodes who has what."""

from collections.abc import Sequence

from .. import limits
from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..names.table import NameTable
from ..objects.holds import Holds
from ..objects.registry import Record, Registry
from ..records import ObjectInfo
from ..wire import client_messages as ask
from ..wire.objects import public_id
from .account import Caller
from .resolver import Resolver


class ListingCalls:
    def __init__(
        self, cluster: Cluster, registry: Registry, resolver: Resolver, holds: Holds, table: NameTable
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.Stat: self._on_stat,
            ask.List: self._on_list,
        }
        self._cluster = cluster
        self._registry = registry
        self._resolver = resolver
        self._holds = holds
        self._table = table

    async def _on_stat(self, caller: Caller, message: ask.Stat) -> ask.Infos:
        key = ask.unwrap(message.key)
        name = key if isinstance(key, str) else None

        async def stat(records: list[Record]) -> ask.Infos:
            return await self._describe([(name, records[0])])

        return await self._resolver.using([key], stat, reads=False)

    async def _on_list(self, caller: Caller, message: ask.List) -> ask.Infos:
        page = self._table.page(message.prefix, message.after, limits.PAGE_ITEMS)
        rows = [(name, self._registry.records[version.descriptor.id]) for name, version in page]
        answer = await self._describe(rows)
        answer.has_more = len(page) == limits.PAGE_ITEMS
        return answer

    async def _describe(self, rows: Sequence[tuple[str | None, Record]]) -> ask.Infos:
        """A node that is slow to answer is taken to have what it had before."""
        cluster = self._cluster
        tick_s = cluster.timing.tick_s
        prompt = [peer for peer in cluster.alive() if peer.silence_s <= tick_s]
        await self._holds.survey([record for _, record in rows], prompt, patience_s=tick_s)
        present = {peer.name for peer in cluster.peers.values() if not (peer.down or peer.exited)}
        present.add(cluster.name)
        present |= await self._answering_beyond([record for _, record in rows])
        infos = []
        for name, record in rows:
            descriptor = record.descriptor
            holders = present.intersection(self._registry.locate(record).holders)
            info = ObjectInfo(
                id=public_id(descriptor.id),
                name=name,
                size=descriptor.size,
                kind=descriptor.kind,
                checksum=f"{descriptor.checksum:016x}",
                owner=descriptor.owner,
                holders=tuple(sorted(holders)),
            )
            infos.append(info)
        return ask.Infos(infos)

    async def _answering_beyond(self, records: list[Record]) -> set[str]:
        """Where a holder is silent or none is known, ask through the peers. Returns the nodes that answered."""
        live = set(self._cluster.live_names())
        unclear = []
        for record in records:
            holders = self._registry.locate(record).holders
            if not holders or not live.issuperset(holders):
                unclear.append(record)
        findings = await self._holds.scouts.search(unclear, patience_s=self._cluster.timing.tick_s)
        return set().union(*findings.asked.values())

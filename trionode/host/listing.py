"""Answers ``stat``, ``ls`` and ``history``, asking the other nodes who has what."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..names.history import kept_versions, message_bytes
from ..names.service import not_found
from ..names.table import NameTable
from ..objects.holds import Holds
from ..objects.registry import Record, Registry
from ..objects.scouts import Findings
from ..records import ObjectInfo
from ..wire import client_messages as ask
from ..wire.metadata import decode_metadata
from ..wire.objects import KeptVersion, public_id
from .account import Caller
from .resolver import Resolver


class Row(NamedTuple):
    """An object to describe, and the version of a name that it is described as."""

    name: str | None
    record: Record
    version: KeptVersion | None


class ListingCalls:
    def __init__(
        self, cluster: Cluster, registry: Registry, resolver: Resolver, holds: Holds, table: NameTable
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.Stat: self._on_stat,
            ask.List: self._on_list,
            ask.History: self._on_history,
        }
        self._cluster = cluster
        self._registry = registry
        self._resolver = resolver
        self._holds = holds
        self._table = table

    async def _on_stat(self, caller: Caller, message: ask.Stat) -> ask.Infos:
        key = ask.unwrap(message.key)
        if isinstance(key, str):
            current = self._history(key)[0]
            with self._registry.refer([current.record]):  # The name may move meanwhile.
                return ask.Infos(await self.describe([current]))

        async def stat(records: list[Record]) -> ask.Infos:
            version = self._version_of(records[0], message)
            return ask.Infos(await self.describe([Row(message.name, records[0], version)]))

        return await self._resolver.using([key], stat, reads=False)

    def _version_of(self, record: Record, message: ask.Stat) -> KeptVersion | None:
        current = None if message.name is None else self._table.resolve(message.name)
        if current is not None:
            for version in kept_versions(current):
                if version.descriptor.id == record.descriptor.id and message.number in (None, version.number):
                    return version
        return None

    async def _on_history(self, caller: Caller, message: ask.History) -> ask.Infos:
        return ask.Infos(await self.describe(self._history(message.name)))

    def _history(self, name: str) -> list[Row]:
        current = self._table.resolve(name)
        if current is None:
            raise not_found(self._table, name)
        return [self._row(name, version) for version in kept_versions(current)]

    def _row(self, name: str, version: KeptVersion) -> Row:
        return Row(name, self._registry.records[version.descriptor.id], version)

    async def _on_list(self, caller: Caller, message: ask.List) -> ask.Infos:
        page = self._table.page(message.prefix, message.after, limits.PAGE_ITEMS)
        rows = []
        size = 0
        for name, version in page:
            rows.append(self._row(name, version))
            size += len(name) + message_bytes(version)
            if size >= limits.PAGE_BYTES:
                break
        has_more = len(rows) < len(page) or len(page) == limits.PAGE_ITEMS
        return ask.Infos(await self.describe(rows), has_more)

    async def describe(self, rows: Sequence[Row]) -> list[ObjectInfo]:
        """A node that is slow to answer is taken to have what it had before, but is not vouched for as a keeper."""
        cluster = self._cluster
        records = [row.record for row in rows]
        tick_s = cluster.timing.tick_s
        prompt = [peer for peer in cluster.alive() if peer.silence_s <= tick_s]
        kept_at = await self._holds.survey(records, prompt, patience_s=tick_s, draining_too=True)
        present = {peer.name for peer in cluster.peers.values() if not (peer.down or peer.exited)}
        present.add(cluster.name)
        beyond = await self._search_beyond(records)
        present.update(*beyond.asked.values())
        infos = []
        for name, record, version in rows:
            descriptor = record.descriptor
            holders = present.intersection(self._registry.locate(record).holders)
            keepers = {other.member.name for other in kept_at.get(descriptor.id, ())}
            keepers.update(beyond.keepers.get(descriptor.id, ()))
            if self._registry.keeps(descriptor.id):
                keepers.add(cluster.name)
            info = ObjectInfo(
                id=public_id(descriptor.id),
                name=name,
                size=descriptor.size,
                kind=descriptor.kind,
                checksum=f"{descriptor.checksum:016x}",
                owner=descriptor.owner,
                holders=tuple(sorted(holders)),
                version=None if version is None else version.number,
                created=None if version is None else version.created,
                metadata={} if version is None else decode_metadata(version.metadata),
                keepers=tuple(sorted(keepers & holders)),
            )
            infos.append(info)
        return infos

    async def _search_beyond(self, records: list[Record]) -> Findings:
        """Where a holder is silent or none is known, ask through the peers."""
        live = set(self._cluster.live_names())
        unclear = []
        for record in records:
            holders = self._registry.locate(record).holders
            if not holders or not live.issuperset(holders):
                unclear.append(record)
        return await self._holds.scouts.search(unclear, patience_s=self._cluster.timing.tick_s)

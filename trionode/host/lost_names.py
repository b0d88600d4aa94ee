"""Finds the names whose current version no node that is up has a copy of."""

import trio

from .. import limits
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..names.table import NameTable
from ..objects.holds import Holds
from ..objects.registry import Record, Registry
from .listing import ListingCalls, Row

# A search asks every node about every name, so its result stands for a second for each this many names.
_NAMES_PER_S = 2000


class LostNameFinder:
    """A name is lost exactly if ``ls`` would list no holder. Searches run in their callers' tasks, one at a time.

    This node's hints are not enough: a holder may have restarted empty, and another may have a cached copy.
    """

    def __init__(
        self, cluster: Cluster, registry: Registry, holds: Holds, table: NameTable, listing: ListingCalls
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._table = table
        self._listing = listing
        self._lock = trio.Lock()
        self._found: dict[str, bytes] = {}  # Each name, in order, with the id of the object that it had.
        self._found_among: set[int] = set()  # The incarnations of the peers that were up during that search.
        self._expires_at = -float("inf")
        self._digest = 0  # Of the names, when ``_found`` was last checked against them.

    async def find(self) -> list[str]:
        """In order. A node that comes or goes brings a new search at once."""
        async with self._lock:
            present = {peer.member.incarnation for peer in self._present()}
            if present != self._found_among or trio.current_time() >= self._expires_at:
                self._digest = self._table.digest
                self._found = await self._search()
                self._found_among = present
                self._expires_at = trio.current_time() + self._table.count / _NAMES_PER_S
            if self._digest != self._table.digest:
                await self._drop_changed()
            return list(self._found)

    def _present(self) -> list[Peer]:
        return [peer for peer in self._cluster.peers.values() if not (peer.down or peer.exited)]

    async def _search(self) -> dict[str, bytes]:
        found = {}
        after = ""
        while page := self._table.page("", after, limits.PAGE_ITEMS):
            after, _ = page[-1]
            elsewhere = {
                name: self._registry.records[version.descriptor.id]
                for name, version in page
                if version.descriptor.id not in self._registry.store.copies
            }
            doubtful = await self._without_holder(elsewhere)
            # Only these few are worth describing, which also asks beyond the peers.
            for row, info in zip(doubtful, await self._listing.describe(doubtful), strict=True):
                if info.name is not None and not info.holders:
                    found[info.name] = row.record.descriptor.id
            await trio.lowlevel.checkpoint()
        return found

    async def _without_holder(self, records: dict[str, Record]) -> list[Row]:
        """Those that no peer has. One that does not answer is taken to have what it had."""
        prompt = [peer for peer in self._cluster.alive() if peer.silence_s <= self._cluster.timing.tick_s]
        await self._holds.survey(list(records.values()), prompt, patience_s=self._cluster.timing.tick_s)
        present = {peer.name for peer in self._present()}
        return [Row(name, it, None) for name, it in records.items() if present.isdisjoint(it.holders)]

    async def _drop_changed(self) -> None:
        """Forget the names that have since been deleted, or put again."""
        digest = self._table.digest
        for number, (name, id) in enumerate(list(self._found.items())):
            version = self._table.resolve(name)
            if version is None or version.descriptor.id != id:
                del self._found[name]
            if number % limits.PAGE_ITEMS == 0:
                await trio.lowlevel.checkpoint()
        self._digest = digest

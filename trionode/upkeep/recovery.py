"""Settles what a node finds in its data directory: copies without a name, bases, and transfers that were cut short."""

import trio

from .. import limits
from ..mesh.cluster import Cluster
from ..names.service import NameService
from ..objects.keep import Keeper
from ..objects.registry import RecordPins, Registry
from ..patches.bases import Bases
from ..wire.objects import pages


class Recovery:
    """What a restart left unsettled stays for ``HOLD_S``, since another node may know its name."""

    def __init__(
        self, cluster: Cluster, registry: Registry, keeper: Keeper, name_service: NameService, bases: Bases
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._keeper = keeper
        self._name_service = name_service
        self._bases = bases
        self._store = registry.store
        self._marks = registry.store.disk_writer.marks
        self._awaiting_name: dict[bytes, RecordPins] = {}

    async def remove_unnamed(self) -> None:
        """Only names and their bases outlive a node. A copy that awaits a name stays, since it may have been given."""
        for page in self._store.copies.pages():
            for id, copy in page.items():
                record = self._registry.records.get(id)
                if record is not None and record.names:
                    continue
                if id in self._marks.awaiting_name and copy.committed:
                    self._awaiting_name[id] = self._registry.pin([self._registry.learn(copy.descriptor)])
                elif id not in self._marks.base_of:
                    self._marks.remove(id)
                    self._store.remove(id)
            await trio.lowlevel.checkpoint()

    async def restore_bases(self) -> None:
        """Hand over what was saved for the sake of patches, or remove it if it is no longer wanted."""
        for page in pages(list(self._marks.base_of.items())):
            for id, name in page:
                record = self._registry.learn(self._store.copies[id].descriptor)
                self._bases.restore(name, record, self._name_service.current(name))
            await trio.lowlevel.checkpoint()
        if not self._bases.enabled:
            for id in list(self._store.large_cached):
                self._store.remove(id)

    async def run(self) -> None:
        """Finish the pushes that a restart cut short. The rest may be asked for, or named, for a while."""
        deadline = trio.current_time() + limits.HOLD_S
        unfinished = {id: copy.kept for id, (copy, _) in self._store.unfinished.items()}
        stand_ins = {id for id in unfinished if id in self._marks.stand_ins}
        while unfinished or self._awaiting_name:
            expired = trio.current_time() > deadline
            for id in list(self._awaiting_name):
                if expired or id not in self._marks.awaiting_name:
                    self._awaiting_name.pop(id).release()
            for id, kept in list(unfinished.items()):
                is_surplus = id in stand_ins and self._was_dropped(id)
                if is_surplus or await self._settle_transfer(id, kept, expired):
                    del unfinished[id]
            await trio.sleep(self._cluster.timing.tick_s)

    def _was_dropped(self, id: bytes) -> bool:
        """A stand-in may arrive and be dropped between two rounds. Fetched again, it would stay for good."""
        return id not in self._marks.stand_ins and id not in self._store.unfinished

    async def _settle_transfer(self, id: bytes, kept: bool, expired: bool) -> bool:
        """Returns whether there is no more to do for it."""
        store = self._store
        record = self._registry.records.get(id)
        if id in store.copies or (not kept and id not in store.unfinished):
            return True
        if kept and record is not None and record.names:
            if any(holder.usable for holder in self._cluster.among(record.holders)):
                await self._keeper.restore([record])
            return False
        if expired and id in store.unfinished:
            copy, _ = store.unfinished.pop(id)
            self._marks.remove(id)
            store.disk_writer.erase(copy)
        return expired

"""Puts cached copies into the data directory, so that the next version is a patch even after a restart."""

import contextlib

import trio

from .. import limits
from ..concurrency import Alarm
from ..errors import StoreFullError
from ..mesh.cluster import Cluster
from ..objects.registry import Record, Registry
from ..patches.bases import Bases, is_patchable
from ..patches.work import PatchWork
from ..wire.objects import pages


class BaseSaver:
    """Nothing is promised of these copies. They stay cached, and a write that fails or is in the way is given up.

    While the node runs, it saves only versions of names that have been replaced, since those are likely to be
    replaced again. As it closes, it saves those of any name.
    """

    def __init__(self, cluster: Cluster, registry: Registry, bases: Bases, work: PatchWork) -> None:
        self._timing = cluster.timing
        self._records = registry.records
        self._store = registry.store
        self._disk_writer = registry.store.disk_writer
        self._bases = bases
        self._work = work
        self.is_enabled = bases.enabled and self._disk_writer.disk.durable
        self._noted_peers = self._disk_writer.disk.had_peers  # What the data directory says.
        self._linked = Alarm()

    # Copies.

    async def run(self) -> None:
        """A copy is saved when a second round finds it. It is tried once, so one with no room is not written again."""
        rounds: dict[bytes, int] = {}  # For each copy, how many have found it.
        while True:
            await trio.sleep(limits.BASE_SETTLE_S)
            ids = [record.descriptor.id for record in await self._find_wanted() if self._is_followed(record)]
            rounds = {id: rounds.get(id, 0) + 1 for id in ids}
            for id in ids:
                if rounds[id] == 2:
                    await self._save(id)

    async def close(self) -> None:
        """Every task of the node has ended, and all that it promised is on disk."""
        if not self.is_enabled:
            return
        await self._note_peers()
        with trio.move_on_after(limits.BASE_SAVING_S):
            for record in await self._find_wanted():
                await self._save(record.descriptor.id)
        await self._store.commit()

    async def _find_wanted(self) -> list[Record]:
        """The cached copies of named objects, and the bases. The most recently used is first."""
        found: list[Record] = []
        if self._bases.has_peers:
            for page in pages(list(reversed(self._store.large_cached))):
                for id in page:
                    record = self._records.get(id)
                    if record is not None and is_patchable(record) and (record.names or self._is_base(id)):
                        found.append(record)
                await trio.lowlevel.checkpoint()
        return found

    def _is_base(self, id: bytes) -> bool:
        return id in self._disk_writer.marks.base_of

    def _is_followed(self, record: Record) -> bool:
        return record.base is not None or self._is_base(record.descriptor.id)

    async def _save(self, id: bytes) -> None:
        copy = self._store.large_cached.get(id)
        if copy is not None and not copy.committed:
            await self._work.attempt(self._store.save_cached, copy)

    # Whether there are peers to keep bases for.

    def on_linked(self) -> None:
        self._linked.ring()

    async def run_noting_peers(self) -> None:
        while True:
            with trio.move_on_after(self._timing.tick_s):
                await self._linked.wait()
            self._linked.reset()
            self._bases.drop_if_alone()  # The peers of the last run may not have come back.
            await self._note_peers()

    async def _note_peers(self) -> None:
        has_peers = self._bases.has_peers
        if has_peers != self._noted_peers:
            with contextlib.suppress(StoreFullError):
                await self._disk_writer.calls.write_or_refuse(
                    self._disk_writer.disk.remember_peers, has_peers
                )
                self._noted_peers = has_peers

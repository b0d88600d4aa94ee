"""A node's side of a drop: it gives up a copy only once enough other nodes have vouched for theirs.

The copy is marked first, and a marked copy is vouched for to nobody. So of any nodes that drop one object at
once, the last to mark it counts none of the others, and the copies that it does count all stay.
"""

from collections import Counter
from collections.abc import Awaitable, Sequence
from contextlib import suppress

import trio

from ..concurrency import for_each
from ..errors import StoreFullError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..objects.holds import Holds
from ..objects.keep import Keeper
from ..objects.registry import Record, Registry, adding
from ..objects.saving import Saver
from ..patches.bases import Bases
from ..wire.peer_messages import GivenUp, GiveUp, Vouch, Vouched


class GivingUp:
    """Owns the marks in ``Registry.dropping``. One page of copies is given up at a time, in its caller's task."""

    def __init__(
        self, cluster: Cluster, registry: Registry, holds: Holds, keeper: Keeper, saver: Saver, bases: Bases
    ) -> None:
        self.routes: Routes[Peer] = {
            GiveUp: lambda peer, message: self.give_up(message),
            Vouch: self._on_vouch,
        }
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._keeper = keeper
        self._saver = saver
        self._bases = bases
        self._copies = registry.store.copies
        self._disk_writer = registry.store.disk_writer
        self._turn = trio.StrictFIFOLock()

    async def give_up(self, message: GiveUp) -> GivenUp:
        registry = self._registry
        refused = []
        async with self._turn:
            with registry.refer(registry.find(message.needed)) as refs:
                here = [record for record in refs.records if record.descriptor.id in self._copies]
                registry.dropping.update(dict.fromkeys([record.descriptor.id for record in here]))
                try:
                    vouched = await self._ask_others(here, message.nodes)
                    for record in refs.records:
                        id = record.descriptor.id
                        if self._may_go(id, message.needed[id], vouched[id]):
                            self._bases.drop_lines_to(id)
                            registry.drop_copy(record)
                        else:
                            refused.append(id)
                finally:
                    registry.dropping.clear()
        await self._flush()
        return GivenUp(refused)

    def _may_go(self, id: bytes, needed: int, vouched: int) -> bool:
        copy = self._copies.get(id)
        if copy is None:
            return True
        if id not in self._registry.dropping:  # It has come, or been pushed or handed over, since we asked.
            return False
        return vouched >= (needed if copy.kept else 1)

    async def _ask_others(self, records: Sequence[Record], dropping_too: list[str]) -> Counter[bytes]:
        """How many nodes vouch for each. They take over the holds that are on our copies, our own included."""
        vouched = Counter[bytes]()
        message = Vouch(
            ids=[record.descriptor.id for record in records],
            named=[record.descriptor.id for record in records if record.names],
            holds={record.descriptor.id: record.holds for record in records if record.holds},
        )

        async def ask(peer: Peer) -> None:
            self._holds.hold_at(peer, records)
            answer = await peer.ask(message, Vouched)
            if answer is not None:
                vouched.update(set(answer.ids))
                for record in self._registry.find(answer.ids):
                    record.holders = adding(record.holders, peer.name)

        if records:
            await for_each([peer for peer in self._cluster.alive() if peer.name not in dropping_too], ask)
        return vouched

    async def _flush(self) -> None:
        if not self._disk_writer.disk.durable:
            return
        try:
            await self._disk_writer.flush()
        except StoreFullError as error:
            raise StoreFullError(
                f"node {self._cluster.name!r} dropped its copies, but a restart may bring them back: {error}"
            ) from None

    # Vouching for our copies.

    def _on_vouch(self, peer: Peer, message: Vouch) -> Awaitable[Vouched]:
        """The holds are taken before this returns, since their release may be right behind it."""
        named = set(message.named)
        records = [record for record in self._registry.find(message.ids) if self._will_stay(record, named)]
        for record in records:
            self._keeper.rely_on(record.descriptor.id)
        self._holds.inherit(records, message.holds)
        return self._vouch_once_saved(records)

    def _will_stay(self, record: Record, named: set[bytes]) -> bool:
        id = record.descriptor.id
        if self._cluster.draining or not self._registry.keeps(id) or id in self._registry.dropping:
            return False
        if id in named and not record.names:  # Until the name arrives, nothing here may keep it for long.
            return False
        # Repair moves a script's stand-in to a server, which may be the very one that is dropping it.
        return self._cluster.me.member.server or id not in self._disk_writer.marks.stand_ins

    async def _vouch_once_saved(self, records: list[Record]) -> Vouched:
        ids = [record.descriptor.id for record in records]
        if not self._disk_writer.disk.durable:
            return Vouched(ids)
        named = [record.descriptor.id for record in records if record.names]
        with suppress(StoreFullError):  # The answer leaves out those that are not on disk.
            await self._saver.save(named)
        unsaved = {id for id in named if not self._saver.is_saved(id)}
        return Vouched([id for id in ids if id not in unsaved])

"""Keeps named objects at their number of copies: when a holder goes, and before this node does."""

import logging
from collections.abc import Sequence

import trio

from .. import limits
from ..errors import TrionodeError
from ..mesh.mesh import Mesh, for_each
from ..mesh.peer import Peer
from ..wire.objects import pages
from .directory import Directory, Record
from .holds import Holds
from .keeping import Keeper
from .names import Naming
from .push import Pusher, hash_order

log = logging.getLogger("trionode")

_AT_ONCE = 32  # objects being handed over together


class Repair:
    def __init__(
        self, mesh: Mesh, directory: Directory, holds: Holds, naming: Naming, keeper: Keeper, pusher: Pusher
    ) -> None:
        self._mesh, self._directory, self._holds = mesh, directory, holds
        self._naming, self._keeper, self._pusher = naming, keeper, pusher
        self._copies = directory.store.copies
        self._due = trio.Event()
        mesh.on_down.append(self._schedule)
        mesh.on_linked.append(self._schedule)
        naming.on_replicated = self._on_replicated

    def _on_replicated(self, record: Record) -> None:
        """A name may arrive after the pass that followed the loss of a holder."""
        for peer in map(self._mesh.peers.get, record.holders):
            if peer is not None and (peer.exited or peer.down):
                self._schedule(peer)

    def _schedule(self, peer: Peer) -> None:
        self._due.set()

    async def run(self) -> None:
        pause_s = timing_s = self._mesh.timing.tick_s
        while True:
            await self._due.wait()
            await trio.sleep(timing_s)  # let the links and names of one event settle
            self._due = trio.Event()
            if self._mesh.draining or not await self._pass(minimum=2):
                pause_s = timing_s
                continue
            pause_s = min(2 * pause_s, 60.0)
            with trio.move_on_after(pause_s):
                await self._due.wait()
            self._due.set()

    async def drain(self) -> None:
        """Hand over every named object that would have too few copies without this node."""
        self._mesh.draining = True
        before = None
        while (short := await self._pass(minimum=1)) and len(short) != before:
            before = len(short)
        lost = sorted(name for name, keepers in short.items() if not keepers)
        if lost:
            fate = "unavailable until it restarts" if self._mesh.me.member.durable else "lost with it"
            listed = ", ".join(map(repr, lost[:20])) + (", ..." if len(lost) > 20 else "")
            log.warning(
                "no node could take over from this one, so %d named objects are %s: %s",
                len(lost),
                fate,
                listed,
            )

    async def _pass(self, minimum: int) -> dict[str, int]:
        """Returns the names that are still short, with how many other nodes keep each."""
        wanted: dict[bytes, tuple[str, int]] = {}
        for bucket in self._naming.table.listing():
            for name, version in bucket:
                copy = self._copies.get(id := version.descriptor.id)
                if (
                    version.copies >= minimum
                    and copy
                    and copy.kept
                    and version.copies > wanted.get(id, ("", 0))[1]
                ):
                    wanted[id] = name, version.copies
            await trio.lowlevel.checkpoint()
        short: dict[str, int] = {}
        for page in pages(list(wanted)):
            records = [record for id in page if (record := self._directory.records.get(id)) and record.names]
            for record in records:
                record.refs += 1
            try:
                await self._mend(records, wanted, short)
            finally:
                for record in records:
                    self._directory.unref(record)
        return short

    async def _mend(
        self, records: Sequence[Record], wanted: dict[bytes, tuple[str, int]], short: dict[str, int]
    ) -> None:
        mesh = self._mesh
        found = await self._holds.survey(records, mesh.alive())
        todo = iter(records)

        async def work(_: int) -> None:
            for record in todo:
                id = record.descriptor.id
                (name, copies), keepers = wanted[id], found.get(id, [])
                if not mesh.draining:
                    # A keeper that is only suspect may well come back. Of the live ones, one acts.
                    unsure = [
                        p.name for p in map(mesh.peers.get, record.holders) if p and p.state == "suspect"
                    ]
                    if any(hash_order(id, other) < hash_order(id, mesh.name) for other in keepers):
                        continue
                    keepers = [mesh.name, *keepers, *unsure]
                    copies = min(copies, 1 + len(mesh.alive()) + len(unsure))
                try:
                    await self._pusher.top_up(record, copies, keepers, durable=True)
                except TrionodeError as error:
                    log.debug("could not copy %r: %s", name, error)
                    short[name] = len((await self._holds.survey([record], mesh.alive())).get(id, ()))

        await for_each(range(min(_AT_ONCE, len(records))), work)

    async def resume(self) -> None:
        """Finish the pushes that a restart cut short. Others may be asked for again, for a while."""
        store, records = self._directory.store, self._directory.records
        deadline = trio.current_time() + limits.HOLD_S
        todo = {id: copy.kept for id, (copy, _) in store.unfinished.items()}
        while todo:
            for id, kept in list(todo.items()):
                record = records.get(id)
                if id in self._copies or (not kept and id not in store.unfinished):
                    del todo[id]
                elif kept and record is not None and record.names:
                    if any(peer.usable for peer in filter(None, map(self._mesh.peers.get, record.holders))):
                        await self._keeper.restore([record])
                elif trio.current_time() > deadline:
                    del todo[id]
                    if unfinished := store.unfinished.pop(id, None):
                        store.shelf.erase(unfinished[0])
            await trio.sleep(self._mesh.timing.tick_s)

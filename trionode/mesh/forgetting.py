"""Has every node forget one that is down for good.

The word of it, an ``Absence``, goes to each peer, is passed on by whoever finds it new, and is repeated on each new
link. It takes a peer out of the table only once that peer is down, so it never cuts off a node that is alive. A
node that hears of its own absence answers with one that ends it.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from msgspec.structs import replace

from ..concurrency import Background, for_each
from ..errors import ConfigError, StoreFullError
from ..store.disk.writer import DiskWriter
from ..wire.messages import Ok
from ..wire.peer_messages import Absence, Absences, AskMembers, AskSeen, Members, RecordAbsences, Seen
from .absences import is_in_force
from .cluster import Cluster
from .liveness import Liveness
from .membership import Membership
from .peer import Peer
from .router import Routes

log = logging.getLogger("trionode")


class Forgetting:
    """Owns ``Cluster.absences``, and its copy in the data directory. The node's clock calls ``tick``."""

    def __init__(
        self,
        cluster: Cluster,
        liveness: Liveness,
        membership: Membership,
        disk_writer: DiskWriter,
        background: Background,
        unix_time: Callable[[], float],
    ) -> None:
        self.routes: Routes[Peer] = {
            AskSeen: lambda peer, message: self._look_for(message.name),
            Absences: lambda peer, message: self._absorb(message.absences),
            RecordAbsences: self._on_record_absences,
        }
        self._cluster = cluster
        self._table = cluster.absences
        self._liveness = liveness
        self._membership = membership
        self._disk = disk_writer.disk
        self._disk_calls = disk_writer.calls
        self._background = background
        self._unix_time = unix_time
        self._saved_changes = 0  # ``AbsenceTable.changes``, as far as they are on disk.
        self._saving = trio.Lock()

    def load(self) -> None:
        if self._disk.absences:
            try:
                self._table.load(self._disk.absences, self._unix_time())
            except ValueError as error:
                log.warning("skipping the forgotten nodes in the data directory: %s", error)
            self._saved_changes = -1  # Some may have ended since.

    # The user's call.

    async def forget(self, name: str) -> None:
        """Raises unless some node knows of it, and it is down for every node that answers."""
        cluster = self._cluster
        if name == cluster.name:
            raise _alive_error(name, cluster.name, cluster.me)
        sightings: list[Seen] = []

        async def ask(node: Peer) -> None:
            seen = await (self._look_for(name) if node is cluster.me else node.ask(AskSeen(name), Seen))
            if seen is not None:
                if seen.state == "alive":
                    raise _alive_error(name, node.name, cluster.peers.get(name))
                sightings.append(seen)

        await for_each([cluster.me, *[peer for peer in cluster.alive() if peer.name != name]], ask)
        if all(seen.state == "unknown" for seen in sightings):
            raise cluster.no_such_node(name)
        addresses = [address for seen in sightings for address in seen.addresses]
        self._absorb([self._table.propose(name, addresses)])
        await self._tell_everyone(name)

    async def _look_for(self, name: str) -> Seen:
        if name == self._cluster.name:
            return Seen("alive", [])
        peer = self._cluster.peers.get(name)
        if peer is not None and await _is_alive(peer):
            return Seen("alive", [])
        addresses = self._addresses_of(name)
        is_known = peer is not None or bool(addresses) or self._table.is_forgotten(name)
        return Seen("down" if is_known else "unknown", addresses)

    def _addresses_of(self, name: str) -> list[str]:
        peer = self._cluster.peers.get(name)
        learned = [] if peer is None else peer.addresses
        return [str(address) for address in (*self._membership.seeds_of(name), *learned)]

    async def _tell_everyone(self, name: str) -> None:
        """Wait for the nodes that are responsive, and for their disks. The others hear of it when they are back."""
        message = RecordAbsences(self._table.describe(self._unix_time(), [name]))
        problems = []

        async def tell(node: Peer) -> None:
            try:
                await (self._save() if node is self._cluster.me else node.ask(message, Ok))
            except StoreFullError as error:
                problems.append(f"on node {node.name!r}, {error}")

        await for_each([self._cluster.me, *self._cluster.alive()], tell)
        if problems:
            raise StoreFullError(f"node {name!r} is forgotten, but a restart may undo that: {problems[0]}")

    # Passing the word on.

    def on_linked(self, peer: Peer) -> None:
        absences = self._table.describe(self._unix_time())
        if absences:
            peer.send(Absences(absences))

    def _on_record_absences(self, peer: Peer, message: RecordAbsences) -> Awaitable[None]:
        self._absorb(message.absences)
        return self._save()

    def _absorb(self, absences: list[Absence]) -> None:
        now = self._unix_time()
        news = []
        for absence in absences:
            if is_in_force(absence) and absence.name == self._cluster.name:
                absence = replace(absence, serial=absence.serial + 1, addresses=())
            if self._table.merge(absence, now):
                news.append(absence.name)
                if is_in_force(absence):
                    self._table.add_addresses(absence.name, self._addresses_of(absence.name))
        self._forget_those_down()
        if news:
            message = Absences(self._table.describe(now, news))
            for peer in self._cluster.peers.values():
                peer.send(message)

    def _forget_those_down(self) -> None:
        for name in self._table.forgotten_names():
            peer = self._cluster.peers.get(name)
            if peer is not None and _is_down(peer):
                log.info("forgetting node %r", name)
                self._liveness.forget(peer)

    def tick(self) -> None:
        self._table.expire(self._unix_time())
        self._forget_those_down()
        if self._table.forgotten_names():
            # Another node may have been given a forgotten one's address, and must be dialled there.
            linked = [peer for peer in self._cluster.peers.values() if peer.usable]
            others = [peer for peer in linked if not self._table.is_forgotten(peer.name)]
            self._table.release_addresses({str(address) for peer in others for address in peer.addresses})
        if self._is_unsaved() and not self._saving.locked():
            self._background.start_soon(self._try_to_save)

    # The data directory.

    def _is_unsaved(self) -> bool:
        return self._disk.durable and self._saved_changes != self._table.changes

    async def _save(self) -> None:
        async with self._saving:
            if self._is_unsaved():
                changes = self._table.changes
                await self._disk_calls.write_or_refuse(self._disk.remember_absences, self._table.pack())
                self._saved_changes = changes

    async def _try_to_save(self) -> None:
        with suppress(StoreFullError):  # The next tick tries again.
            await self._save()


def _is_down(peer: Peer) -> bool:
    """One that has a data directory is given no time to restart, since the user says that it will not."""
    return peer.down or peer.exited or peer.refused


async def _is_alive(peer: Peer) -> bool:
    """Waits until it answers or is down. One that died a moment ago has not been silent for long enough to tell."""
    while not _is_down(peer):
        if not peer.alive:
            await peer.wait_changed()
        elif await peer.ask(AskMembers(), Members) is not None:
            return True
    return False


def _alive_error(name: str, witness: str, node: Peer | None) -> ConfigError:
    """``node`` is None if only the witness knows it."""
    how = "" if witness == name else f", and answers {witness!r}"
    address = "ADDRESS" if node is None or not node.address else node.address
    return ConfigError(
        f"node {name!r} is alive{how}: end it first, with `trionode stop --node {address}`, which loses nothing, "
        "or by ending the program that it is part of"
    )

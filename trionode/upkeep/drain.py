"""Hands a node's named objects to others before it leaves, or says what leaves with it."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import trio

from ..errors import StoreFullError
from ..mesh.cluster import Cluster
from ..mesh.membership import Membership
from ..mesh.peer import Peer
from ..names.service import NameService, Wanted
from ..names.sync import NameSync
from ..objects.holds import Holds
from ..objects.push import Pusher
from ..objects.registry import Registry
from ..objects.saving import Saver
from ..wire.objects import pages
from ..wording import counted
from .handover import Handover

log = logging.getLogger("trionode")

_LISTED = 20  # names in a warning


class Leftovers(NamedTuple):
    """The named objects that no other node keeps safely, by what becomes of them if this one leaves."""

    lost: list[Wanted]
    unavailable: list[Wanted]
    unsaved: list[Wanted]
    advice: str

    def warn(self) -> None:
        _warn_of(self.lost, "will be lost with it", self.advice)
        _warn_of(self.unavailable, "will be unavailable until it restarts", self.advice)
        _warn_of(
            self.unsaved, "will be only in the memory of a node whose disk failed to take a copy", self.advice
        )


class Drain:
    """A named object that leaves with this node is always named in a warning. The leaving task runs this."""

    def __init__(
        self,
        cluster: Cluster,
        membership: Membership,
        registry: Registry,
        holds: Holds,
        name_service: NameService,
        name_sync: NameSync,
        pusher: Pusher,
        saver: Saver,
    ) -> None:
        self._cluster = cluster
        self._membership = membership
        self._registry = registry
        self._holds = holds
        self._name_service = name_service
        self._name_sync = name_sync
        self._pusher = pusher
        self._saver = saver
        self._store = registry.store

    async def run(self) -> None:
        leftovers = await self.hand_over()
        leftovers.warn()

    async def hand_over(self) -> Leftovers:
        """Go round until nothing new has arrived, or no more can be handed over.

        From the first line on, no node counts on this one to keep anything new.
        """
        self._cluster.draining = True
        deadline = trio.current_time() + self._cluster.timing.timeout_s
        handover = Handover(self._cluster, self._registry, self._holds, self._pusher)
        while True:
            await self._wait_for_a_server()
            await self._name_sync.share()
            remaining = handover.remaining(await self._wanted())
            if await handover.offer(remaining):
                deadline = trio.current_time() + self._cluster.timing.timeout_s
            elif remaining and trio.current_time() < deadline and self._a_server_is_restarting(handover):
                await trio.sleep(self._cluster.timing.tick_s)
            else:
                break
        advice = f"No node could take over: {handover.refusal or 'none is within reach'}"
        try:
            await self._keep_for_restart(list(remaining))
        except StoreFullError as error:
            advice += f". Saving in its own data directory failed: {error}"
        return await self._find_leftovers(remaining, self._cluster.timing.suspect_s, advice)

    async def call_off(self) -> None:
        """The node stays after all. Those that stood in for it hear of its copies again, and drop theirs."""
        self._cluster.draining = False
        for peer in self._cluster.alive():
            if peer.synced:
                await self._holds.review(peer)

    async def warn_of_last_copies(self) -> None:
        """For a node that leaves without a drain. Only a server could have kept them for long."""
        if self._cluster.draining or all(server.left for server in self._servers()):
            return
        wanted = await self._name_service.copies_wanted(self._has_copy)
        advice = "To hand them over, open it with drain=True"
        leftovers = await self._find_leftovers(wanted, self._cluster.timing.tick_s, advice)
        leftovers.warn()

    # Somewhere to hand them to.

    async def _wait_for_a_server(self) -> None:
        """A server's silence or restart must not cost the objects, or send them to a script."""
        if self._cluster.me.member.durable or self._has_a_server():
            return
        keeps_any = bool(await self._name_service.copies_wanted(self._keeps))
        if keeps_any:
            await self._membership.dial_servers()  # One may be back, and not yet have had its turn.
        while not self._has_a_server():
            expected = [server for server in self._servers() if self._is_expected(server, keeps_any)]
            if not expected:
                return
            with trio.move_on_after(self._cluster.timing.tick_s):
                await expected[0].wait_changed()

    def _a_server_is_restarting(self, handover: Handover) -> bool:
        """Whether the last offers failed because a server went, or is about to go, that should be back."""
        me = self._cluster.me.member
        if me.durable:
            return False
        if not self._has_a_server():
            return any(self._is_expected(server, keeps_any=True) for server in self._servers())
        leaving = [server for server in self._servers() if server.name in handover.draining_nodes]
        return not me.server and any(server.member.durable for server in leaving)

    def _is_expected(self, server: Peer, keeps_any: bool) -> bool:
        if server.down:
            return False
        if not server.exited:
            return True
        # It has a data directory, and may be restarting. If it said goodbye and this is a server too, the
        # whole cluster is more likely being stopped.
        return keeps_any and not (server.left and self._cluster.me.member.server)

    def _servers(self) -> list[Peer]:
        return [peer for peer in self._cluster.peers.values() if peer.member.server]

    def _has_a_server(self) -> bool:
        return any(server.alive for server in self._servers())

    # What is here.

    def _has_copy(self, id: bytes, copies: int) -> bool:
        return id in self._store.copies

    def _keeps(self, id: bytes, copies: int) -> bool:
        return self._registry.keeps(id)

    async def _wanted(self) -> dict[bytes, Wanted]:
        # These are read first, because one that gets its name during the listing might be in neither.
        marked = self._store.disk_writer.marks.awaiting_name
        awaiting = {id: Wanted("", 1) for id in marked if id in self._store.copies}
        return awaiting | await self._name_service.copies_wanted(self._has_copy)

    # What no node took.

    async def _keep_for_restart(self, ids: list[bytes]) -> None:
        """Those that are only cached here would not be in the data directory."""
        if not self._cluster.me.member.durable:
            return
        for id in ids:
            copy = self._store.copies.get(id)
            if copy is not None and not copy.kept:
                self._store.disk_writer.marks.stand_ins[id] = None
                self._store.keep(copy)
        await self._saver.save(ids)

    async def _find_leftovers(self, wanted: dict[bytes, Wanted], patience_s: float, advice: str) -> Leftovers:
        lost = []
        unavailable = []
        unsaved = []
        prompt = [peer for peer in self._cluster.alive() if peer.silence_s <= self._cluster.timing.tick_s]
        for page in pages(list(wanted)):
            records = [record for record in self._registry.find(page) if record.names]
            found = await self._holds.survey(records, prompt, patience_s=patience_s)
            for record in records:
                id = record.descriptor.id
                if id in found:
                    is_safe = self._saver.is_saved(id) or any(other.settled for other in found[id])
                    if self._cluster.draining and not is_safe:
                        unsaved.append(wanted[id])
                elif self._saver.is_saved(id):
                    unavailable.append(wanted[id])
                else:
                    lost.append(wanted[id])
        return Leftovers(lost, unavailable, unsaved, advice)


def list_labels(objects: Iterable[Wanted]) -> str:
    # The current versions come first, so that one long history does not crowd them out.
    ordered = sorted(objects, key=lambda wanted: (wanted.earlier is not None, wanted.name))
    listed = [wanted.label() for wanted in ordered[:_LISTED]]
    if len(ordered) > _LISTED:
        listed.append("...")
    return ", ".join(listed)


def _warn_of(objects: list[Wanted], fate: str, advice: str) -> None:
    if objects:
        count = counted(len(objects), "named object")
        log.warning("this node is leaving, and %s %s: %s. %s", count, fate, list_labels(objects), advice)

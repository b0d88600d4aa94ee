"""Decides when a peer is linked, suspect, down, gone and forgotten, from its link and its silence."""

import logging
from collections import deque
from typing import Protocol

import trio

from .. import limits
from ..net.link import Link
from ..wire.peer_messages import Goodbye, Heartbeat, Member
from .cluster import Cluster
from .peer import Peer
from .router import Routes

log = logging.getLogger("trionode")


class PeerEvents(Protocol):
    """What the rest of the node does about each change. ``wiring.py`` has that, in order."""

    def on_linked(self, peer: Peer) -> None: ...

    def on_unlinked(self, peer: Peer) -> None: ...

    def on_down(self, peer: Peer) -> None:
        """Calls that need it fail, and its work is done elsewhere."""

    def on_gone(self, peer: Peer) -> None:
        """It has exited, or been silent for so long that its holds end."""

    def on_forgotten(self, peer: Peer) -> None:
        """It has left the table, and nothing should refer to it any more."""

    def on_changed(self, peer: Peer) -> None:
        """Follows the others, and also a peer's becoming suspect or alive again."""

    def on_heartbeat(self, peer: Peer, message: Heartbeat) -> None: ...

    def names_digest(self) -> int: ...

    def count_foreign_jobs(self, peer: Peer) -> int:
        """How many jobs this node has from owners other than ``peer``."""


class Liveness:
    """Owns every change to the table of peers and to their states, and reports each to ``events``.

    Silence is counted in ticks that this node ran, so a node that wakes from a pause blames nobody. The node's
    clock calls ``tick``. Each link's heartbeats run in that link's own nursery.
    """

    def __init__(self, cluster: Cluster, events: PeerEvents) -> None:
        self.digest = cluster.me.member.incarnation  # of this node and its linked peers
        self.routes: Routes[Peer] = {Heartbeat: self._on_heartbeat, Goodbye: self._on_goodbye}
        self._cluster = cluster
        self._timing = cluster.timing
        self._events = events
        self._goodbyes: deque[int] = deque(maxlen=limits.PEERS)  # the latest incarnations to leave

    # The table.

    def add(self, member: Member) -> Peer:
        peers = self._cluster.peers
        if len(peers) >= 2 * limits.PEERS:
            unlinked = [peer for peer in peers.values() if peer.link is None]  # at least half of them
            self.forget(max(unlinked, key=lambda peer: peer.silence_s))
        peer = Peer(member, self._timing)
        peers[member.name] = peer
        return peer

    def forget(self, peer: Peer) -> None:
        """Take a peer out of the table. If it is alive after all, it comes back as a newcomer."""
        peer.forgotten = True
        self._end(peer)
        del self._cluster.peers[peer.name]
        self._changed(peer)
        self._events.on_forgotten(peer)

    # Links.

    def link(self, member: Member, link: Link) -> Peer:
        """Make ``link`` the one link to this member."""
        peer = self._cluster.peers.get(member.name) or self.add(member)
        if peer.member.incarnation != member.incarnation:
            self.mark_exited(peer)
        self.unlink(peer)
        if not peer.alive:
            log.info("linked to %r at %r", member.name, next(iter(member.addresses), ""))
        peer.take_link(member, link)
        self.digest ^= member.incarnation
        link.start_soon(self._send_heartbeats, peer, link)
        self._events.on_linked(peer)
        self._changed(peer)
        return peer

    def unlink(self, peer: Peer) -> None:
        link = peer.link
        if link is None:
            return
        peer.link = None
        peer.synced = False
        self.digest ^= peer.member.incarnation
        link.close()
        self._events.on_unlinked(peer)
        self._changed(peer)

    def _changed(self, peer: Peer) -> None:
        peer.notify()
        self._events.on_changed(peer)

    # Leaving.

    def mark_exited(self, peer: Peer) -> None:
        if not peer.exited:
            log.info("node %r has exited", peer.name)
            self._end(peer)

    def mark_refused(self, peer: Peer) -> None:
        """Calls that need it fail, as if it had exited. Its holds stay, in case it has not."""
        if not peer.refused and not peer.exited:
            peer.refused = True
            log.warning("%s", peer.unreachable())
            self._events.on_down(peer)
            self._changed(peer)

    def _end(self, peer: Peer) -> None:
        if not peer.exited:
            peer.exited = True
            self.unlink(peer)
            self._events.on_down(peer)
            self._events.on_gone(peer)
            self._changed(peer)

    def _on_goodbye(self, peer: Peer, message: Goodbye) -> None:
        peer.left = True
        self._goodbyes.append(peer.member.incarnation)
        self.mark_exited(peer)
        # Scripts may come and go many times a second. Only tasks wait a little for a node to be replaced.
        if not peer.member.server and not peer.member.workers:
            self.forget(peer)

    def has_left(self, member: Member) -> bool:
        """Whether it said goodbye a moment ago. A list of members that was on its way may still have it."""
        return member.incarnation in self._goodbyes

    async def leave(self) -> None:
        """Tell the peers, so that they need not wait for silence. Each closes its link in answer."""
        self._cluster.leaving = True
        peers = self._cluster.peers.values()
        listening = [peer for peer in peers if peer.usable]
        for peer in peers:
            peer.send(Goodbye())
        with trio.move_on_after(self._timing.tick_s):
            for peer in listening:
                while peer.link is not None:
                    await peer.wait_changed()

    # Silence.

    def tick(self) -> None:
        for peer in list(self._cluster.peers.values()):
            if peer.link is not None and peer.link.take_heard():
                self.hear(peer)
            else:
                self._count_silence(peer)

    def hear(self, peer: Peer) -> None:
        was_alive = peer.alive
        peer.silence_s = 0.0
        if not was_alive:
            self._changed(peer)

    def _count_silence(self, peer: Peer) -> None:
        timing = self._timing
        before_s = peer.silence_s
        peer.silence_s = round(before_s + timing.tick_s, 6)

        def has_just_reached(seconds: float) -> bool:
            return before_s < seconds <= peer.silence_s

        if has_just_reached(timing.timeout_s):
            if not peer.exited and not peer.refused:
                log.warning("%s", peer.unreachable())
            self.unlink(peer)
            self._events.on_down(peer)
            self._changed(peer)
        elif has_just_reached(timing.suspect_s):
            self._changed(peer)
        if has_just_reached(timing.gone_s):
            self._events.on_gone(peer)
        if peer.silence_s >= max(_remembered_s(peer), timing.timeout_s):
            self.forget(peer)

    async def _send_heartbeats(self, peer: Peer, link: Link) -> None:
        while True:
            await trio.sleep(self._timing.tick_s)
            if link.idle:  # otherwise the peer is hearing from us anyway
                link.send(self._heartbeat(peer, echo=peer.silence_s > 0))

    def _heartbeat(self, peer: Peer, *, echo: bool) -> Heartbeat:
        events = self._events
        return Heartbeat(self.digest, events.names_digest(), events.count_foreign_jobs(peer), echo)

    def _on_heartbeat(self, peer: Peer, message: Heartbeat) -> None:
        peer.foreign_tasks = message.tasks
        if message.echo:  # it may count silence in shorter ticks than we beat
            peer.send(self._heartbeat(peer, echo=False))
        self._events.on_heartbeat(peer, message)


def _remembered_s(peer: Peer) -> float:
    """How long a silent peer stays in the table, in case it comes back."""
    if peer.member.server:
        return limits.HOLD_S if peer.exited else limits.FORGET_S
    return 0.0 if peer.exited else limits.HOLD_S

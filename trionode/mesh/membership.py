"""Finds the other nodes, and keeps dialling those that have no link. There is no head."""

import contextlib
import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import trio

from .. import limits
from ..concurrency import Background, for_each
from ..errors import ConfigError, PeerUnreachableError, TrionodeError
from ..net.addresses import Address, is_loopback_host, parse_address
from ..net.auth.gate import Gate
from ..net.link import Link
from ..net.stream import Stream
from ..wire.handshake import Identity
from ..wire.peer_messages import AskMembers, Heartbeat, Member, Members
from .cluster import Cluster
from .joining import Joining
from .liveness import Liveness
from .peer import Peer
from .router import Router, Routes

log = logging.getLogger("trionode")

_FIRST_PAUSE_S = 0.05
_ADDRESSES = 8  # kept for each peer


class _StrangerError(PeerUnreachableError):
    """Another node has the address now. It may be of another cluster, since clusters can share a secret."""


class Membership:
    """Owns the dialling: one task for each seed and each peer, which lasts as long as that is in the table."""

    def __init__(
        self,
        cluster: Cluster,
        liveness: Liveness,
        router: Router[Peer],
        gate: Gate,
        background: Background,
        rng: random.Random,
    ) -> None:
        self.routes: Routes[Peer] = {AskMembers: self._on_ask_members}
        self._cluster = cluster
        self._liveness = liveness
        self._router = router
        self._gate = gate
        self._background = background
        self._rng = rng
        self._tried: dict[Peer, trio.Event] = {}  # the peers being kept linked, set after their first dial
        self._seeds: dict[Address, Peer | None] = {}  # each with the node that last answered there
        self._compared: dict[str, tuple[int, int]] = {}  # our digest of members and each peer's, last time
        self._comparing = False

    async def join(self, seeds: Sequence[Address]) -> None:
        """Try each seed, and each node that they know, once. Those that are down are retried later."""

        async def first_try(seed: Address) -> None:
            self._seeds[seed] = None
            if self._is_forgotten(seed):
                self._background.start_soon(self._try_forgotten_seed, seed)
                return
            try:
                await self._dial_seed(seed, _anyone)
            except PeerUnreachableError as error:
                log.warning("%s; retrying in the background", error)
            self._background.start_soon(self._keep_seed, seed)

        await for_each(seeds, first_try)
        for tried in list(self._tried.values()):
            await tried.wait()

    async def dial_servers(self) -> None:
        """Try each server and seed that has no link, once and now, without waiting for its turn."""

        async def try_seed(seed: Address) -> None:
            with contextlib.suppress(TrionodeError):
                await self._dial_seed(seed, partial(self._may_be_the_seed, seed))

        async with trio.open_nursery() as nursery:
            for peer in self._cluster.peers.values():
                if peer.member.server and peer.link is None:
                    nursery.start_soon(self._redial, peer)
            for seed, answered in self._seeds.items():
                if (answered is None or not answered.usable) and not self._is_forgotten(seed):
                    nursery.start_soon(try_seed, seed)

    def seeds_of(self, name: str) -> list[Address]:
        """Those at which this node was the last to answer."""
        return [seed for seed, answered in self._seeds.items() if answered and answered.name == name]

    async def accept(self, stream: Stream, identity: Identity) -> None:
        if identity.incarnation != self._cluster.me.member.incarnation:
            await Joining(
                self._cluster, self._liveness, self._router, stream, identity, self._on_adopted, _anyone
            ).run()

    # Dialling.

    async def _dial(self, address: Address, is_wanted: Callable[[Member], bool]) -> Peer:
        """The node that answers at ``address``, once it is linked."""
        cluster = self._cluster
        stream, identity = await self._gate.dial(address)
        if identity.incarnation == cluster.me.member.incarnation:
            stream.close()
            return cluster.me
        joining = Joining(
            cluster, self._liveness, self._router, stream, identity, self._on_adopted, is_wanted
        )
        self._background.start_soon(joining.run)
        await joining.settled.wait()
        if joining.stranger:
            raise _StrangerError(f"{address} now belongs to another node, {identity.name!r}")
        if joining.refusal is not None:
            raise ConfigError(f"the node at {address} refused this one: {joining.refusal}")
        if joining.peer is None:  # Perhaps its dial crossed ours and won, and is about to be in the table.
            await self._wait_for_link(identity.name)
        peer = cluster.peers.get(identity.name)
        if peer is None or peer.link is None or peer.member.incarnation != identity.incarnation:
            raise PeerUnreachableError(f"the node at {address} closed the link before it was set up")
        _prefer(peer, [address])
        return peer

    async def _wait_for_link(self, name: str) -> None:
        peers = self._cluster.peers
        with trio.move_on_after(self._cluster.timing.tick_s):
            while name not in peers or peers[name].link is None:
                await trio.sleep(_FIRST_PAUSE_S / 5)

    async def _dial_seed(self, seed: Address, is_wanted: Callable[[Member], bool]) -> None:
        peer = await self._dial(seed, is_wanted)
        self._seeds[seed] = peer
        if peer is not self._cluster.me:
            await self._learn_from(peer)

    def _is_forgotten(self, seed: Address) -> bool:
        absences = self._cluster.absences
        answered = self._seeds[seed]
        return (answered is None or absences.is_forgotten(answered.name)) and absences.has_address(str(seed))

    async def _try_forgotten_seed(self, seed: Address) -> None:
        """Once, and with nobody waiting, in case another node has been given the address."""
        with contextlib.suppress(TrionodeError):
            await self._dial_seed(seed, _anyone)
        await self._keep_seed(seed)

    def _may_be_the_seed(self, seed: Address, member: Member) -> bool:
        """The user gave this address for whoever listens there, but not for one that got the port by chance."""
        latest = self._seeds[seed]
        if not member.port_by_chance or (latest is not None and latest.name == member.name):
            return True
        return all(address.port != seed.port for address in _usable_addresses(member, "127.0.0.1"))

    async def _pause(self, failures: int) -> None:
        longest = min(limits.REDIAL_MAX_S, self._cluster.timing.suspect_s)
        await trio.sleep(min(longest, _FIRST_PAUSE_S * 2 ** min(failures, 20)) * self._rng.uniform(0.5, 1))

    async def _keep_seed(self, seed: Address) -> None:
        failures = 0
        complaint = ""
        was_forgotten = False
        while self._seeds[seed] is not self._cluster.me and not self._cluster.leaving:
            peer = self._seeds[seed]
            while peer is not None and peer.link is not None:
                await peer.wait_changed()
            await self._pause(failures)
            if peer is not None and peer.link is not None:
                continue
            if self._is_forgotten(seed):
                if not was_forgotten:
                    log.warning(
                        "no longer dialling %s, whose node is forgotten: take it out of --peers", seed
                    )
                was_forgotten = True
                failures += 1
                continue
            was_forgotten = False
            try:
                await self._dial_seed(seed, partial(self._may_be_the_seed, seed))
                failures = 0
            except TrionodeError as error:
                failures += 1
                if not isinstance(error, PeerUnreachableError) and str(error) != complaint:
                    complaint = str(error)
                    log.error("%s", complaint)

    def _follow(self, peer: Peer) -> None:
        if peer not in self._tried:
            self._tried[peer] = trio.Event()
            self._background.start_soon(self._keep_linked, peer)

    async def _keep_linked(self, peer: Peer) -> None:
        failures = 0
        while self._cluster.peers.get(peer.name) is peer and not self._cluster.leaving:
            if peer.link is None and (peer.member.server or not peer.exited):
                await self._redial(peer)
            self._tried[peer].set()
            while peer.link is not None:
                failures = 0
                await peer.wait_changed()
            if self._cluster.peers.get(peer.name) is peer:
                await self._pause(failures)
            failures += 1
        self._tried.pop(peer).set()

    async def _redial(self, peer: Peer) -> None:
        cluster = self._cluster
        member = peer.member
        for address in list(peer.addresses):
            replaced = False
            refused = False
            try:
                replaced = await self._dial(address, partial(_is_same_node, member)) is cluster.me
            except TrionodeError as error:
                log.debug("%s", error)
                replaced = isinstance(error, _StrangerError)
                refused = isinstance(error.__cause__, ConnectionRefusedError)
            if peer.link is not None or cluster.peers.get(peer.name) is not peer:
                return
            if address != peer.own_address or peer.member.incarnation != member.incarnation:
                continue
            # Between machines, a firewall's refusal looks the same as that of a closed port.
            if replaced or (refused and self._is_this_machine(address)):
                self._liveness.mark_exited(peer)
            elif refused:
                self._liveness.mark_refused(peer)

    def _is_this_machine(self, address: Address) -> bool:
        member = self._cluster.me.member
        own = [] if member.advertised else _usable_addresses(member, "127.0.0.1")
        return address.is_loopback or any(address.host == ours.host for ours in own)

    def _on_adopted(self, peer: Peer, link: Link) -> None:
        seen_at = link.stream.remote_host
        declared = _usable_addresses(peer.member, seen_at)
        peer.own_address = None
        if declared and not peer.member.advertised:
            first = declared[0]
            if first.host == seen_at or (first.is_loopback and is_loopback_host(seen_at)):
                peer.own_address = first
            elif not is_loopback_host(seen_at):  # it may have several interfaces, and have guessed wrong
                declared.insert(0, replace(first, host=seen_at))
        _prefer(peer, declared)
        self._follow(peer)

    # Learning of others.

    def _on_ask_members(self, asker: Peer, message: AskMembers) -> Members:
        return Members(
            [
                msgspec.structs.replace(peer.member, addresses=tuple(map(str, peer.addresses)))
                for peer in self._cluster.peers.values()
                if peer.usable
            ]
        )

    async def _learn_from(self, source: Peer) -> None:
        cluster = self._cluster
        answer = None
        with contextlib.suppress(TrionodeError):
            answer = await source.ask(AskMembers(), Members)
        if answer is None or source.link is None:
            return
        for member in answer.members[: limits.PEERS]:
            peer = cluster.peers.get(member.name)
            if member.name == cluster.name or (peer is not None and peer.link is not None):
                continue
            if self._liveness.has_left(member):
                continue
            if peer is None:
                peer = self._liveness.add(member)
            elif peer.member.incarnation != member.incarnation and not peer.member.server:
                # A new node has taken its name, and is the one to dial from now on.
                self._liveness.forget(peer)
                peer = self._liveness.add(member)
            _prefer(peer, _usable_addresses(member, source.link.stream.remote_host))
            self._follow(peer)

    def compare_anew(self) -> None:
        """A peer has been forgotten. Another node may still be linked to it, and would then tell us of it again."""
        self._compared.clear()

    def on_heartbeat(self, peer: Peer, message: Heartbeat) -> None:
        """Two nodes with different links compare their lists, once for each difference."""
        views = self._liveness.digest, message.members
        if message.members == self._liveness.digest:
            self._compared.pop(peer.name, None)
        elif peer.link is not None and not self._comparing and self._compared.get(peer.name) != views:
            self._compared[peer.name] = views
            self._comparing = True
            peer.link.start_soon(self._compare, peer)

    async def _compare(self, peer: Peer) -> None:
        try:
            await self._learn_from(peer)
            await trio.sleep(self._cluster.timing.tick_s / 2)
        except trio.Cancelled:
            self._compared.pop(peer.name, None)  # its link ended first, so compare again on the next
            raise
        finally:
            self._comparing = False


def _anyone(member: Member) -> bool:
    return True


def _is_same_node(known: Member, member: Member) -> bool:
    """An address that was learned belongs to that node. Only a server is the same node after a restart."""
    return member.name == known.name and (member.incarnation == known.incarnation or known.server)


def _prefer(peer: Peer, addresses: list[Address]) -> None:
    """Dial these first from now on."""
    peer.addresses = list(dict.fromkeys([*addresses, *peer.addresses]))[:_ADDRESSES]


def _usable_addresses(member: Member, told_by: str) -> list[Address]:
    """Another machine's loopback addresses mean nothing here."""
    addresses = []
    for text in member.addresses[:_ADDRESSES]:
        with contextlib.suppress(ConfigError):
            address = parse_address(text)
            if not address.is_loopback or is_loopback_host(told_by):
                addresses.append(address)
    return addresses

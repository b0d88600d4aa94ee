"""Serialises changes to a name, so that of two racing puts in a connected cluster one raises.

The arbiter of a name is chosen by hashing among the live servers or, with none, among all live nodes. It only
gives out turns and never applies a change itself, so a claim that reaches it late does no harm.

With each turn it gives the stamp for a new version. So a name's version vector has an entry for each arbiter
that it has had, and not for each script that wrote it.

A claim on many names joins all its lines at one arbiter in one step, and visits the arbiters in the order of
their names. So two such claims never wait for each other in a circle.
"""

import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager

import trio
from xxhash import xxh3_64_intdigest

from .. import limits
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..wire.objects import NameState, Stamp
from ..wire.peer_messages import Claim, Claimed, ClaimedMany, ClaimMany, Unclaim
from .history import state_bytes
from .service import NameService

_Ticket = tuple[Peer, int]  # who claims, and the token that it chose


class Claims:
    """Both ends: this node's claims at arbiters, and the lines of claims for the names that it arbitrates.

    A claim runs in its caller's task. A peer keeps its place in a line until its ``Unclaim``, or until it is
    suspect or unlinked.
    """

    def __init__(self, cluster: Cluster, name_service: NameService) -> None:
        self._cluster = cluster
        self._name_service = name_service
        self._tokens = itertools.count(1)
        self._writer = cluster.me.member.incarnation
        self._lines: dict[str, dict[_Ticket, trio.Event]] = {}  # the first of each has the turn
        self._names: dict[_Ticket, Sequence[str]] = {}
        self._stamps: dict[_Ticket, Stamp] = {}  # given out with turns that have not ended
        self.routes: Routes[Peer] = {
            Claim: self._on_claim,
            ClaimMany: self._on_claim_many,
            Unclaim: self._on_unclaim,
        }

    @asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[Stamp]:
        """Inside the block, this node knows all that the arbiter does of the name, and alone may change it."""
        while True:
            token = next(self._tokens)
            arbiter = self._arbiter(name)
            stamp = None
            try:
                stamp = await self._ask(arbiter, Claim(name, token))
                if stamp is not None:
                    yield stamp
                    return
            finally:
                stamped = stamp is not None and self._name_service.table.has_seen(name, stamp)
                self._end(arbiter, Unclaim(token, stamped))
            await trio.lowlevel.checkpoint()

    @asynccontextmanager
    async def claim_many(self, names: Sequence[str]) -> AsyncIterator[list[str]]:
        """Like ``claim``, with no stamps and one question to each arbiter. No name may be given twice.

        It gives those of the names that are claimed, which is at least one. The caller claims the rest again.
        """
        while True:
            token = next(self._tokens)
            groups: defaultdict[Peer, list[str]] = defaultdict(list)
            for name in names:
                groups[self._arbiter(name)].append(name)
            claimed: list[str] = []
            try:
                for arbiter in sorted(groups, key=lambda node: node.name):
                    claimed += await self._ask_many(arbiter, ClaimMany(groups[arbiter], token))
                if claimed:
                    yield claimed
                    return
            finally:
                for arbiter in groups:
                    self._end(arbiter, Unclaim(token, stamped=False))
            await trio.lowlevel.checkpoint()

    def _end(self, arbiter: Peer, ending: Unclaim) -> None:
        if arbiter is self._cluster.me:
            self._on_unclaim(arbiter, ending)
        else:
            arbiter.send(ending)

    def _arbiter(self, name: str) -> Peer:
        nodes = [self._cluster.me, *self._cluster.alive()]
        servers = [node for node in nodes if node.member.server]
        return max(servers or nodes, key=lambda node: xxh3_64_intdigest((name + node.name).encode()))

    async def _ask(self, arbiter: Peer, claim: Claim) -> Stamp | None:
        """None if the arbiter fell silent first."""
        if arbiter is self._cluster.me:
            ticket = arbiter, claim.token
            (turn,) = self._join(ticket, [claim.name])
            if not turn.is_set():
                await turn.wait()
            return self._stamp(ticket, claim.name)
        answer = await arbiter.ask(claim, Claimed)
        if answer is None:
            return None
        self._name_service.absorb(answer.known)
        return answer.stamp

    async def _ask_many(self, arbiter: Peer, claim: ClaimMany) -> list[str]:
        """The names that were granted: none, if the arbiter fell silent first."""
        if arbiter is self._cluster.me:
            answer: ClaimedMany | None = await self._on_claim_many(arbiter, claim)
        else:
            answer = await arbiter.ask(claim, ClaimedMany)
            if answer is not None:
                self._name_service.absorb(answer.known)
        return [] if answer is None else claim.names[: answer.count]

    # The arbiter's side.

    def _on_claim(self, peer: Peer, message: Claim) -> Claimed | Awaitable[Claimed]:
        ticket = peer, message.token
        (turn,) = self._join(ticket, [message.name])

        def grant() -> Claimed:
            return Claimed(self._name_service.describe_one(message.name), self._stamp(ticket, message.name))

        async def grant_later() -> Claimed:
            await turn.wait()
            return grant()

        return grant() if turn.is_set() else grant_later()

    def _on_claim_many(self, peer: Peer, message: ClaimMany) -> Awaitable[ClaimedMany]:
        """The lines are joined before this returns, since the claim's end may be right behind it."""
        turns = self._join((peer, message.token), list(dict.fromkeys(message.names)))
        return self._grant_many(message.names, turns)

    async def _grant_many(self, names: list[str], turns: list[trio.Event]) -> ClaimedMany:
        for turn in turns:
            if not turn.is_set():
                await turn.wait()
        states: list[NameState] = []
        count = 0
        size = 0
        while count < len(names) and size < limits.PAGE_BYTES:
            more = self._name_service.states_behind(names[count])
            states += more
            size += sum(map(state_bytes, more))
            count += 1
        return ClaimedMany(self._name_service.describe(states), count)

    def _join(self, ticket: _Ticket, names: Sequence[str]) -> list[trio.Event]:
        """Returns the ticket's turn in each line."""
        self._leave(ticket)
        self._names[ticket] = names
        turns = []
        for name in names:
            line = self._lines.setdefault(name, {})
            turn = trio.Event()
            line[ticket] = turn
            if len(line) == 1:
                turn.set()
            turns.append(turn)
        return turns

    def _stamp(self, ticket: _Ticket, name: str) -> Stamp:
        stamp = self._name_service.table.next_stamp(name, self._writer)
        if ticket in self._names:
            self._stamps[ticket] = stamp
        else:  # It lost its place while it waited, so we will not hear what becomes of this stamp.
            self._change_writer()
        return stamp

    def _on_unclaim(self, peer: Peer, message: Unclaim) -> None:
        ticket = peer, message.token
        if not message.stamped:
            self._stamps.pop(ticket, None)
        self._leave(ticket)

    def _leave(self, ticket: _Ticket) -> None:
        stamp = self._stamps.pop(ticket, None)  # Only a claim on one name has one.
        for name in self._names.pop(ticket, ()):
            if stamp is not None and self._may_be_in_use_unseen(name, stamp):
                self._change_writer()
            line = self._lines[name]
            line.pop(ticket).set()
            if line:
                next(iter(line.values())).set()
            else:
                del self._lines[name]

    def _may_be_in_use_unseen(self, name: str, stamp: Stamp) -> bool:
        return stamp.writer == self._writer and not self._name_service.table.has_seen(name, stamp)

    def _change_writer(self) -> None:
        """A version may exist that we stamped and have not seen.

        Its serial cannot be given out again, and a higher one would replace it unseen. Under another writer,
        the two meet as a conflict, and neither is lost.
        """
        self._writer = (self._writer + 1) % 2**64

    def on_peer_changed(self, peer: Peer) -> None:
        if not peer.usable:
            for ticket in [ticket for ticket in self._names if ticket[0] is peer]:
                self._leave(ticket)

"""Serialises changes to a name, so that of two racing puts in a connected cluster one raises.

The arbiter of a name is chosen by hashing among the live nodes. It only takes turns and never applies a
change itself, so a claim that reaches it late does no harm.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio
from xxhash import xxh3_64_intdigest

from ..mesh.mesh import Mesh
from ..mesh.peer import Peer
from ..wire.peer_messages import Claim, Names, Unclaim

_Ticket = tuple[Peer, int]


class Claims:
    def __init__(self, mesh: Mesh, describe: Callable[[str], Names]) -> None:
        self._mesh, self._describe = mesh, describe
        self._tokens = 0
        self._lines: dict[str, dict[_Ticket, trio.Event]] = {}  # the first of each has the turn
        self._names: dict[_Ticket, str] = {}
        mesh.route(Claim, self._on_claim)
        mesh.route(Unclaim, lambda peer, message: self._leave((peer, message.token)))
        mesh.on_changed.append(self._on_peer_changed)

    @asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[Names | None]:
        """Yields what the arbiter knows of the name, if that is another node."""
        mesh, key = self._mesh, name.encode()
        while True:
            self._tokens += 1
            token = self._tokens
            arbiter = max(
                [mesh.me, *mesh.alive()], key=lambda peer: xxh3_64_intdigest(key + peer.name.encode())
            )
            try:
                if arbiter is mesh.me:
                    if not (turn := self._join((arbiter, token), name)).is_set():
                        await turn.wait()
                    yield None
                    return
                if (known := await arbiter.ask(Claim(name, token), Names)) is not None:
                    yield known
                    return
            finally:
                if arbiter is mesh.me:
                    self._leave((arbiter, token))
                else:
                    arbiter.send(Unclaim(token))
            await trio.lowlevel.checkpoint()

    def _join(self, ticket: _Ticket, name: str) -> trio.Event:
        self._leave(ticket)
        self._names[ticket] = name
        line = self._lines.setdefault(name, {})
        turn = line[ticket] = trio.Event()
        if len(line) == 1:
            turn.set()
        return turn

    def _leave(self, ticket: _Ticket) -> None:
        if (name := self._names.pop(ticket, None)) is None:
            return
        line = self._lines[name]
        line.pop(ticket).set()
        if line:
            next(iter(line.values())).set()
        else:
            del self._lines[name]

    def _on_claim(self, peer: Peer, message: Claim) -> Names | Awaitable[Names]:
        turn = self._join((peer, message.token), message.name)

        async def later() -> Names:
            await turn.wait()
            return self._describe(message.name)

        return self._describe(message.name) if turn.is_set() else later()

    def _on_peer_changed(self, peer: Peer) -> None:
        if not peer.usable:
            for ticket in [ticket for ticket in self._names if ticket[0] is peer]:
                self._leave(ticket)

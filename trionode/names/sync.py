"""Brings two name tables together: on each new link, and whenever heartbeats keep disagreeing."""

from operator import attrgetter

import trio

from .. import limits
from ..concurrency import for_each
from ..errors import TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..net.link import Link
from ..objects.holds import Holds
from ..wire.messages import Ok, is_breach
from ..wire.objects import NameState
from ..wire.peer_messages import AskBuckets, AskDigests, CatchUp, Digests, Heartbeat, Names
from .history import state_bytes
from .service import NameService
from .table import BUCKETS

_DISAGREEMENTS = 3  # heartbeats in a row; fewer may be a change still on its way


class NameSync:
    """Each side pulls what it lacks, in the link's own nursery: the buckets of names whose digests differ."""

    def __init__(self, cluster: Cluster, name_service: NameService, holds: Holds) -> None:
        self._cluster = cluster
        self._name_service = name_service
        self._holds = holds
        self._table = name_service.table
        self._turn = trio.StrictFIFOLock()  # what one peer tells us, the next need not
        self._pulling: dict[Link, None] = {}
        self._disagreements: dict[Peer, int] = {}
        self.routes: Routes[Peer] = {
            AskDigests: self._on_ask_digests,
            AskBuckets: self._on_ask_buckets,
            CatchUp: self._on_catch_up,
        }

    async def wait_in_step(self) -> None:
        for peer in list(self._cluster.peers.values()):
            while peer.usable and not peer.synced:
                await peer.wait_changed()

    async def share(self) -> None:
        """Wait until each responsive node has all that this one knows."""
        await for_each(self._cluster.alive(), lambda peer: peer.ask(CatchUp(), Ok))

    async def _on_catch_up(self, peer: Peer, message: CatchUp) -> None:
        await self._pull(peer)
        await self._name_service.record(Names([], {}))

    def on_unlinked(self, peer: Peer) -> None:
        self._disagreements.pop(peer, None)

    def on_heartbeat(self, peer: Peer, message: Heartbeat) -> None:
        count = 0 if message.names == self._table.digest else self._disagreements.get(peer, 0) + 1
        self._disagreements[peer] = count % _DISAGREEMENTS
        if not peer.synced or (count == _DISAGREEMENTS and not self._turn.locked()):
            self.start(peer)

    def start(self, peer: Peer) -> None:
        if peer.link is not None and not peer.link.closed and peer.link not in self._pulling:
            self._pulling[peer.link] = None
            peer.link.start_soon(self._sync, peer, peer.link)

    async def _sync(self, peer: Peer, link: Link) -> None:
        try:
            if await self._pull(peer) and peer.link is link and not peer.synced:
                await self._holds.review(peer)
                peer.notify()
        except TrionodeError as error:
            # The next heartbeat starts it again. But after a breach that would fail for ever, with nothing logged.
            if is_breach(error):
                raise
        finally:
            del self._pulling[link]

    async def _differences(self, peer: Peer) -> list[int] | None:
        answer = await peer.ask(AskDigests(self._table.digest), Digests)
        if answer is None:
            return None
        pairs = enumerate(zip(answer.buckets, self._table.digests, strict=False))
        return [number for number, (theirs, ours) in pairs if theirs and theirs != ours]

    async def _pull(self, peer: Peer) -> bool:
        """False if the peer fell silent first."""
        buckets = await self._differences(peer)
        if not buckets:
            return buckets is not None
        waited = self._turn.locked()
        async with self._turn:
            if waited:
                buckets = await self._differences(peer)
            after = ""
            while buckets:
                answer = await peer.ask(AskBuckets(buckets, after), Names)
                if answer is None:
                    return False
                self._name_service.absorb(answer)
                after = answer.after
                del buckets[: answer.buckets if after else max(1, answer.buckets)]
        return buckets is not None

    def _on_ask_digests(self, peer: Peer, message: AskDigests) -> Digests:
        return Digests([] if message.total == self._table.digest else self._table.digests)

    def _on_ask_buckets(self, peer: Peer, message: AskBuckets) -> Names:
        """A page may end inside a bucket, since one bucket of large names could overflow a message."""
        states: list[NameState] = []
        size = 0
        buckets = message.buckets[:BUCKETS]
        for covered, number in enumerate(buckets):
            for state in sorted(self._table.bucket(number), key=attrgetter("name")):
                if not covered and state.name <= message.after:
                    continue
                states.append(state)
                size += state_bytes(state)
                if len(states) >= limits.PAGE_ITEMS or size >= limits.PAGE_BYTES:
                    return self._page(states, covered, after=state.name)
        return self._page(states, len(buckets), after="")

    def _page(self, states: list[NameState], covered: int, after: str) -> Names:
        answer = self._name_service.describe(states)
        answer.buckets = covered
        answer.after = after
        return answer

"""The names of a node's actors, and how each is kept unique in the cluster."""

import trio

from ...concurrency import for_each
from ...errors import NameTakenError
from ...mesh.cluster import Cluster
from ...mesh.peer import Peer
from ...mesh.router import Routes
from ...wire.peer_messages import ActorNameList, AskActorNames, FindActor, FoundActor
from ...wire.work import ActorAddress

_LISTED_NAMES = 100  # The most in one answer.


class _Claim:
    def __init__(self, id: bytes) -> None:
        self.id = id
        self.decided = trio.Event()  # Set once the name is this actor's, or it has given the name up.


class ActorNames:
    """A name lives only on its actor's node, so it ends with the actor, and nothing is left to clean up.

    A node notes its claim, and then asks all the others. So of two that claim a name at once, at least one hears of
    the other. The lower id wins: it waits until the higher has heard of it or has won, and never the other way round.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.routes: Routes[Peer] = {FindActor: self._on_find, AskActorNames: self._on_list}
        self._cluster = cluster
        self._claims: dict[str, _Claim] = {}

    async def claim(self, name: str, id: bytes) -> None:
        """However this ends, the caller must ``release`` the name."""
        if name in self._claims:
            raise name_taken(name, self._cluster.name)
        claim = _Claim(id)
        self._claims[name] = claim
        other = await self._ask_peers(FindActor(name, rival=id))
        if other is not None:
            raise name_taken(name, other.node)
        claim.decided.set()

    def release(self, name: str, id: bytes) -> None:
        claim = self._claims.get(name)
        if claim is not None and claim.id == id:
            del self._claims[name]
            claim.decided.set()

    async def find(self, name: str) -> ActorAddress | None:
        """Among this node and the peers that answer."""
        question = FindActor(name, rival=None)
        here = await self._on_find(self._cluster.me, question)
        return here.actor or await self._ask_peers(question)

    async def list_all(self) -> set[str]:
        """Those of this node and of the peers that answer."""
        names = set(self._on_list(self._cluster.me, AskActorNames()).names)

        async def ask(peer: Peer) -> None:
            answer = await peer.ask(AskActorNames(), ActorNameList)
            if answer is not None:
                names.update(answer.names)

        await for_each(self._peers_with_workers(), ask)
        return names

    def _on_list(self, peer: Peer, message: AskActorNames) -> ActorNameList:
        names = [name for name, claim in self._claims.items() if claim.decided.is_set()]
        return ActorNameList(names[:_LISTED_NAMES])

    def _peers_with_workers(self) -> list[Peer]:
        return [peer for peer in self._cluster.alive() if peer.member.workers]

    async def _ask_peers(self, question: FindActor) -> ActorAddress | None:
        found: list[ActorAddress] = []

        async def ask(peer: Peer) -> None:
            answer = await peer.ask(question, FoundActor)
            if answer is not None and answer.actor is not None:
                found.append(answer.actor)

        await for_each(self._peers_with_workers(), ask)
        # A partition may have left two. Every node then chooses the same one.
        return min(found, key=lambda actor: actor.id, default=None)

    async def _on_find(self, peer: Peer, message: FindActor) -> FoundActor:
        while (claim := self._claims.get(message.name)) is not None:
            beats_rival = message.rival is not None and claim.id < message.rival
            if claim.decided.is_set() or beats_rival:
                return FoundActor(ActorAddress(self._cluster.name, claim.id))
            await claim.decided.wait()
        return FoundActor(None)


def name_taken(name: str, node_name: str) -> NameTakenError:
    return NameTakenError(
        f"an actor named {name!r} runs on node {node_name!r}: use lookup_actor to reach it, or choose another name"
    )

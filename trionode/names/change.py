"""One change to a name or to several, on its way to every node, and the judgement of whether it will last."""

import logging
from collections.abc import Callable, Iterable

import trio

from ..concurrency import for_each
from ..errors import PeerUnreachableError, StoreFullError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..wire.objects import NameState
from ..wire.peer_messages import Merged
from .service import NameService

log = logging.getLogger("trionode")


class NameChange:
    """It is applied here when it is made. The ``require_`` methods raise if it might not last."""

    def __init__(
        self, cluster: Cluster, name_service: NameService, names: list[str], states: list[NameState]
    ) -> None:
        self._cluster = cluster
        self._name_service = name_service
        self._label = repr(names[0]) if len(names) == 1 else f"{names[0]!r} and {len(names) - 1} more"
        self._answers: dict[Peer, Merged] = {}
        self._old_holders: set[str] = set()
        for old in map(name_service.table.resolve, names):
            if old is not None:
                self._old_holders.update(name_service.holders_of(old))
        self._message = name_service.describe(states)
        name_service.apply(self._message)

    def send_now(self) -> None:
        """Queue it on every link, ahead of whatever is sent next."""
        for peer in self._cluster.peers.values():
            peer.send(self._message)

    async def tell_everyone(self) -> None:
        """Wait for the nodes that are responsive. The others hear of it when they are back."""
        cluster = self._cluster
        for peer in cluster.peers.values():
            if not peer.alive:
                peer.send(self._message)
        nodes = cluster.alive()
        if cluster.me.member.durable:
            nodes.append(cluster.me)
        else:
            self._answers[cluster.me] = Merged()
        await for_each(nodes, self._tell)

    async def _tell(self, node: Peer) -> None:
        if node is self._cluster.me:
            answer: Merged | None = await self._name_service.record(self._message)
        else:
            answer = await node.ask(self._message, Merged)
        if answer is not None:
            self._answers[node] = answer

    async def _wait_for(self, peers: Iterable[Peer], enough: Callable[[], bool]) -> None:
        """Tell those that have not answered as they come back, until that is ``enough``. Raises if one is down."""
        absent = [peer for peer in peers if peer not in self._answers]
        reasons: list[str] = []

        async def wait(peer: Peer) -> None:
            try:
                self._answers[peer] = await peer.call(self._message, Merged)
            except PeerUnreachableError as error:
                reasons.append(str(error))
            if enough():
                scope.cancel()

        if not enough():
            with trio.CancelScope() as scope:
                await for_each(absent, wait)
        if reasons and not enough():
            raise PeerUnreachableError(self._in_doubt(reasons[0]))

    async def require_beside(self, id: bytes, keepers: list[Peer]) -> None:
        """The name must be on a disk that has its object, or a restart would take that for unnamed."""

        def is_beside() -> bool:
            return any(id in answer.saved for answer in self._answers.values())

        await self._wait_for(keepers, is_beside)
        if not is_beside():
            problem = self._answers[keepers[0]].problem
            if not problem:
                problem = "the copy was dropped or found damaged meanwhile: push the object there again"
            raise StoreFullError(self._in_doubt(f"on node {keepers[0].name!r}, {problem}"))

    async def require_a_server(self) -> None:
        """A delete that only transient nodes know of would end with them, and the name would be back."""
        servers = [peer for peer in self._cluster.peers.values() if peer.member.server]
        expected = [server for server in servers if not server.down and not server.left]

        def has_server() -> bool:
            return any(node.member.server for node in self._answers)

        await self._wait_for(expected, has_server)
        if not has_server() and any(not server.exited or server.member.durable for server in servers):
            log.warning(
                "no server is reachable, so %s stays deleted only if this node meets one again", self._label
            )

    def require_recorded(self) -> None:
        """A bad disk does not matter if another recorded the change, or if it has no part in it."""
        if any(answer.recorded for answer in self._answers.values()):
            return
        remembered = any(node.member.server and not answer.problem for node, answer in self._answers.items())
        for node, answer in self._answers.items():
            if answer.problem and (node.name in self._old_holders or not remembered):
                raise StoreFullError(self._in_doubt(f"on node {node.name!r}, {answer.problem}"))

    def _in_doubt(self, reason: str) -> str:
        return f"the change to {self._label} was made, but a restart may undo it: {reason}"

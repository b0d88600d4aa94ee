"""Lets a session use a ref that belongs to another session, perhaps on another node."""

from ..concurrency import for_each
from ..errors import ObjectNotFoundError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..objects.holds import Holds
from ..objects.registry import Record, Registry
from ..objects.series import locate_for
from ..tasks.owner.owner import Owner
from ..wire import client_messages as ask
from ..wire.messages import Ok
from ..wire.objects import Located, incarnation_of, public_id
from ..wire.peer_messages import Abort, Describe, Described
from .account import Caller
from .resolver import Resolver


class ForeignRefs:
    """An id begins with its owner's incarnation, so that node is asked first."""

    def __init__(
        self, cluster: Cluster, registry: Registry, resolver: Resolver, holds: Holds, owner: Owner
    ) -> None:
        self.routes: Routes[Caller] = {ask.Adopt: self._on_adopt, ask.CancelTask: self._on_cancel}
        self.peer_routes: Routes[Peer] = {
            Describe: self._on_describe,
            Abort: lambda peer, message: self._cancel_here(message.id),
        }
        self._cluster = cluster
        self._registry = registry
        self._resolver = resolver
        self._holds = holds
        self._owner = owner

    def _owners(self, id: bytes) -> list[Peer]:
        peers = self._cluster.peers.values()
        return [peer for peer in peers if peer.member.incarnation == incarnation_of(id) and not peer.exited]

    async def _on_adopt(self, caller: Caller, message: ask.Adopt) -> ask.Refs:
        """The answer has the object's id at this node, which for a task's result is that of one attempt."""
        if message.id in self._owner.graph.results:
            return ask.Refs([caller.account.add_ref(message.id)])
        record = self._registry.records.get(message.id)
        if record is None:
            located = await self.ask_around(message.id)
            record = self._registry.learn_located(located)
        with self._registry.refer([record]):
            await self._holds.confirm(record)
            return ask.Refs([caller.account.add_ref(record.descriptor.id)])

    async def ask_around(self, id: bytes) -> Located:
        located = await _ask_all(self._owners(id), Describe(id))
        if located is None:
            located = await _ask_all(self._cluster.alive(), Describe(id))
        if located is None:  # It may be on a node that this one has no link to.
            located = await _ask_all(self._cluster.alive(), Describe(id, self._cluster.accounted_for()))
        if located is None:
            raise ObjectNotFoundError(
                f"no node knows object {public_id(id)}: its ref is from another cluster, or has ended"
            )
        return located

    async def _on_describe(self, peer: Peer, message: Describe) -> Described:
        if message.id not in self._owner.graph.results and message.id not in self._registry.records:
            if message.skip is None:
                return Described(None)
            return Described(await _ask_all(self._cluster.alive_except(message.skip), Describe(message.id)))

        async def describe(records: list[Record]) -> Described:
            return Described(locate_for(self._registry, peer.name, records[0]))

        return await self._resolver.using([message.id], describe)

    async def _on_cancel(self, caller: Caller, message: ask.CancelTask) -> None:
        self._cancel_here(message.id)
        for owner in self._owners(message.id):
            await owner.call(Abort(message.id), Ok)

    def _cancel_here(self, id: bytes) -> None:
        result = self._owner.graph.results.get(id)
        if result is not None and result.task is not None:
            self._owner.cancel([result.task])


async def _ask_all(peers: list[Peer], question: Describe) -> Located | None:
    found: list[Located] = []

    async def ask_one(peer: Peer) -> None:
        answer = await peer.ask(question, Described)
        if answer is not None and answer.object is not None:
            found.append(answer.object)

    await for_each(peers, ask_one)
    return next(iter(found), None)

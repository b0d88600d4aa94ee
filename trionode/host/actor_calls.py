"""Answers a session's calls that start actors, find them and stop them. Calls of their methods are tasks."""

from contextlib import suppress

import trio

from ..concurrency import Background
from ..errors import ObjectNotFoundError, PeerUnreachableError, ProtocolError
from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..objects.registry import Record
from ..tasks.actors.names import name_taken
from ..tasks.actors.table import ActorTable
from ..tasks.owner.owner import Owner
from ..tasks.owner.task import Task, TaskState
from ..wire import client_messages as ask
from ..wire.messages import Ok
from ..wire.peer_messages import StopActor
from ..wire.work import ActorAddress
from .account import Caller
from .resolver import Resolver
from .task_calls import make_task

_NAME_CHECK_S = 1.0


class ActorControl:
    def __init__(
        self, cluster: Cluster, background: Background, resolver: Resolver, owner: Owner, table: ActorTable
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.StartActor: self._on_start,
            ask.LookupActor: self._on_lookup,
            ask.EndActor: self._on_end,
        }
        self._cluster = cluster
        self._background = background
        self._resolver = resolver
        self._owner = owner
        self._table = table

    async def _on_start(self, caller: Caller, message: ask.StartActor) -> ask.ActorStarted:
        """If the caller leaves, no actor stays behind that it has no handle to."""
        start = message.spec.start
        if start is None:
            raise ProtocolError("an actor comes without its options")
        await self._check_free(start.name)
        submit = ask.Submit(message.spec, message.function, message.arguments, 0, message.on, message.python)
        task = make_task(self._resolver, caller.account, submit)
        (id,) = self._owner.submit(task)
        try:
            while not await self._has_started(id):
                if task.state is TaskState.READY:  # It may wait for what another of its name has just taken.
                    await self._check_free(start.name)
        except BaseException:
            self._abandon(task)
            raise
        finally:
            self._resolver.unref(self._resolver.subject(id))
        return ask.ActorStarted(ActorAddress(task.node_name, task.key))

    async def _check_free(self, name: str | None) -> None:
        other = None if name is None else await self._table.names.find(name)
        if name is not None and other is not None:
            raise name_taken(name, other.node)

    async def _has_started(self, id: bytes) -> bool:
        """Raises the constructor's error."""

        async def accept(records: list[Record]) -> bool:
            return True

        with trio.move_on_after(_NAME_CHECK_S):
            return await self._resolver.using([id], accept)
        return False

    def _abandon(self, task: Task) -> None:
        self._owner.cancel([task])
        if task.attempt:  # Its constructor may have returned just now.
            self._background.start_soon(self._stop_once_reachable, ActorAddress(task.node_name, task.key))

    async def _on_lookup(self, caller: Caller, message: ask.LookupActor) -> ask.ActorFound:
        actor = await self._table.names.find(message.name)
        if actor is None:
            silent = ", ".join(repr(peer.name) for peer in self._cluster.suspects() if peer.member.workers)
            if silent:
                raise PeerUnreachableError(
                    f"no node that answers has an actor named {message.name!r}, and {silent} did not answer: try again"
                )
            raise ObjectNotFoundError(
                f"no actor is named {message.name!r}: start it with start_actor(name=...)"
            )
        return ask.ActorFound(actor)

    async def _on_end(self, caller: Caller, message: ask.EndActor) -> None:
        await self._stop(message.actor)

    async def _stop(self, actor: ActorAddress) -> None:
        if actor.node == self._cluster.name:
            await self._table.stop(actor.id)
            return
        peer = self._cluster.peers.get(actor.node)
        if peer is None or peer.exited:
            return
        try:
            await peer.call(StopActor(actor.id), Ok)
        except PeerUnreachableError:
            if not peer.exited:
                raise

    async def _stop_once_reachable(self, actor: ActorAddress) -> None:
        """A node that was down may come back with the actor, and nobody else has a handle to stop it by."""
        while True:
            with suppress(PeerUnreachableError):
                await self._stop(actor)
                return
            await trio.sleep(self._cluster.timing.tick_s)

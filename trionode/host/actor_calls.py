"""Answers a session's calls that start actors, find them and stop them. Calls of their methods are tasks."""

import difflib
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
_SETTLING_S = 1.0  # It has an end, since a constructor may itself ask for its name.
_LISTED_NAMES = 10


class ActorControl:
    """Owns the starts that are under way. Each runs in its caller's task, and is undone in the background."""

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
        # The name that each start under way asks for, by an event that is set once it has succeeded or is undone.
        self._starts: dict[trio.Event, str | None] = {}

    async def _on_start(self, caller: Caller, message: ask.StartActor) -> ask.ActorStarted:
        """If the caller leaves, no actor stays behind that it has no handle to."""
        start = message.spec.start
        if start is None:
            raise ProtocolError("an actor comes without its options")
        await self._let_starts_settle(start.name)
        await self._check_free(start.name)
        submit = ask.Submit(message.spec, message.function, message.arguments, 0, message.on, message.python)
        task = make_task(self._resolver, caller.account, submit)
        (id,) = self._owner.submit(task)
        settled = trio.Event()
        self._starts[settled] = start.name
        try:
            while not await self._has_started(id):
                if task.state is TaskState.READY:  # It may wait for what another of its name has just taken.
                    await self._check_free(start.name)
        except BaseException:
            self._abandon(task, settled)
            raise
        finally:
            self._resolver.unref(self._resolver.subject(id))
        self._settle(settled)
        return ask.ActorStarted(ActorAddress(task.node_name, task.key))

    async def _let_starts_settle(self, name: str | None) -> None:
        """A caller that has just given up a start, by Ctrl-C or a time-out, must not find that actor by its name.

        Its next call may even overtake the cancellation, so this waits for starts that still look wanted too.
        """
        if name is None:
            return
        with trio.move_on_after(_SETTLING_S):
            for settled in [event for event, wanted in self._starts.items() if wanted == name]:
                await settled.wait()

    def _settle(self, settled: trio.Event) -> None:
        self._starts.pop(settled, None)
        settled.set()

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

    def _abandon(self, task: Task, settled: trio.Event) -> None:
        self._owner.cancel([task])
        if task.attempt:  # Its constructor may have returned just now.
            actor = ActorAddress(task.node_name, task.key)
            self._background.start_soon(self._stop_once_reachable, actor, settled)
        else:
            self._settle(settled)

    async def _on_lookup(self, caller: Caller, message: ask.LookupActor) -> ask.ActorFound:
        await self._let_starts_settle(message.name)
        actor = await self._table.names.find(message.name)
        if actor is None:
            silent = ", ".join(repr(peer.name) for peer in self._cluster.suspects() if peer.member.workers)
            if silent:
                raise PeerUnreachableError(
                    f"no node that answers has an actor named {message.name!r}, and {silent} did not answer: try again"
                )
            raise _not_found(message.name, await self._table.names.list_all())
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

    async def _stop_once_reachable(self, actor: ActorAddress, settled: trio.Event) -> None:
        """A node that was down may come back with the actor, and nobody else has a handle to stop it by."""
        while True:
            try:
                with suppress(PeerUnreachableError):
                    await self._stop(actor)
                    return
            finally:
                self._settle(settled)
            await trio.sleep(self._cluster.timing.tick_s)


def _not_found(name: str, running: set[str]) -> ObjectNotFoundError:
    """This is also how a user finds the name of an actor that somebody has left running."""
    text = f"no actor is named {name!r}: start it with start_actor(name=...)"
    closest = difflib.get_close_matches(name, running - {name}, n=_LISTED_NAMES, cutoff=0)
    if closest:
        text += f", or look up one that runs: {', '.join(map(repr, closest))}"
    if len(running) > _LISTED_NAMES:
        text += " and others"
    return ObjectNotFoundError(text)

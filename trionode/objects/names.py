"""Changes names across the cluster, and applies the changes that others make."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence

import trio

from .. import limits
from ..errors import LimitError, NameTakenError, ObjectNotFoundError, StoreFullError
from ..mesh.mesh import Mesh, for_each
from ..mesh.peer import Peer
from ..wire.messages import Ok
from ..wire.objects import NameState, Version
from ..wire.peer_messages import AskName, Names
from .claims import Claims
from .directory import Directory, Record
from .holds import Holds
from .name_table import NameTable, check, labels
from .signals import Signals

log = logging.getLogger("trionode")


def not_found(name: str) -> ObjectNotFoundError:
    return ObjectNotFoundError(f"no object is named {name!r}: see what is listed with ls, or wait for it")


class Naming:
    def __init__(self, mesh: Mesh, directory: Directory, holds: Holds) -> None:
        self.table = NameTable(mesh.me.member.incarnation)
        self.on_replicated: Callable[[Record], None] = lambda record: None  # named, with copies above 1
        self._mesh, self._directory, self._holds = mesh, directory, holds
        self._store = directory.store
        self._durable = self._store.shelf.disk.durable
        self._claims = Claims(mesh, self._describe_one)
        self._watchers = Signals()
        mesh.names_digest = lambda: self.table.digest
        mesh.route(Names, self._on_names)
        mesh.route(AskName, lambda peer, message: self._describe_one(message.name))

    def record_of(self, version: Version) -> Record:
        return self._directory.records[version.descriptor.id]

    async def resolve(
        self, name: str, *, wait: bool = False, unlike: tuple[int, int] | None = None
    ) -> Version:
        while (version := self.table.resolve(name)) is None or (version.writer, version.serial) == unlike:
            if not wait:
                raise not_found(name)
            await self._watchers.wait(name)
        return version

    async def is_stale(self, name: str, version: Version) -> bool:
        """Its object is gone. Ask everyone whether that is because the name has moved."""

        async def ask(peer: Peer) -> None:
            if (answer := await peer.ask(AskName(name), Names)) is not None:
                await self.absorb(answer)

        if self.table.resolve(name) == version:
            await for_each(self._mesh.alive(), ask)
        return self.table.resolve(name) != version

    # Our changes.

    def check_free(self, name: str) -> None:
        if self.table.resolve(name) is not None:
            raise NameTakenError(f"the name {name!r} is taken: replace it, delete it, or choose another")

    async def assign(self, name: str, record: Record, *, replace: bool, copies: int) -> None:
        await self.persist([record])
        async with self._claims.claim(name) as known:
            if known is not None:
                await self.absorb(known)
            if not replace:
                self.check_free(name)
            if self.table.count >= limits.NAMES and self.table.resolve(name) is None:
                raise LimitError(f"the cluster has {limits.NAMES} names, which is the limit: delete some")
            await self._commit(self.table.propose(name, record.descriptor, copies))

    async def delete(self, name: str) -> None:
        async with self._claims.claim(name) as known:
            if known is not None:
                await self.absorb(known)
            if self.table.resolve(name) is None:
                raise not_found(name)
            await self._commit(self.table.propose(name, None, 0))

    async def _commit(self, states: list[NameState]) -> None:
        message = self.describe(states)
        self.apply(message)

        async def tell(peer: Peer) -> None:
            if peer is self._mesh.me:
                await self._store.shelf.flush()
            elif peer.alive:
                await peer.ask(message, Ok)
            else:
                peer.send(message)

        await for_each([*self._mesh.peers.values(), *[self._mesh.me] * self._durable], tell)

    async def persist(self, records: Iterable[Record]) -> None:
        """With a data directory, put our kept copies of these on disk."""
        if self._durable:
            have = self._store.copies
            copies = [
                c for record in records if (c := have.get(record.descriptor.id)) and c.kept and not c.indexed
            ]
            if copies:
                await self._store.persist(copies)
                await self._store.shelf.flush()

    # Everyone's changes.

    def _describe_one(self, name: str) -> Names:
        found = self.table.find(name)
        return self.describe([self.table.state(found[0] if found else name)])

    def describe(self, states: Sequence[NameState]) -> Names:
        directory = self._directory
        holders = {
            version.descriptor.id: directory.locate(self.record_of(version)).holders
            for state in states
            for version in state.versions
        }
        return Names(list(states), holders)

    def _on_names(self, peer: Peer, message: Names) -> Awaitable[None] | None:
        done = self._begin_absorbing(message)
        return None if done.is_set() else done.wait()

    async def absorb(self, message: Names) -> None:
        await self._begin_absorbing(message).wait()

    def _begin_absorbing(self, message: Names) -> trio.Event:
        """Apply a peer's states, on disk too. It goes on even if nobody waits: a release may follow it."""
        for state in message.states:
            check(state)
        done = trio.Event()
        if not self._durable:
            self.apply(message)
            done.set()
        else:
            ids = (version.descriptor.id for state in message.states for version in state.versions)
            records = list(filter(None, map(self._directory.records.get, ids)))
            self._directory.pin(records)
            self._mesh.nursery.start_soon(self._absorb_durably, message, records, done)
        return done

    async def _absorb_durably(self, message: Names, records: list[Record], done: trio.Event) -> None:
        try:
            try:
                await self.persist(records)  # first, or a crash could lose both the old object and the new
            finally:
                self.apply(message)
            await self._store.shelf.flush()
        except StoreFullError as error:
            log.error("a change of name is not on this node's disk: %s", error)
        self._directory.unpin(records)
        done.set()

    def apply(self, message: Names, *, stored: bool = False) -> None:
        directory, unannounced = self._directory, []
        for state in message.states:
            if (change := self.table.apply(state)) is None:
                continue
            old, new = change
            if not stored:
                self._store.shelf.record_name(new)
            for label, version in labels(new).items():
                id = version.descriptor.id
                holders = message.holders.get(id, ())
                record = directory.learn(version.descriptor, holders)
                record.names += 1
                if directory.name not in holders and (copy := self._store.copies.get(id)) and copy.kept:
                    unannounced.append(record)
                if version.copies > 1:
                    self.on_replicated(record)
                self._watchers.notify(label)
            for version in old.versions:
                record = self.record_of(version)
                record.names -= 1
                directory.collect(record)
        self._holds.announce(unannounced)

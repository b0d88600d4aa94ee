"""This node's table of names: applies everyone's changes to it, and puts them on disk."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import trio

from .. import limits
from ..concurrency import Alarm, KeyedWaits, for_each
from ..errors import NameTakenError, ObjectNotFoundError, StoreFullError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..objects.holds import Holds
from ..objects.registry import Record, Registry
from ..objects.saving import Saver
from ..patches.bases import Bases
from ..wire.objects import KeptVersion, NameState, Version, pages
from ..wire.peer_messages import AskName, Merged, Names
from .history import check_new_metadata, kept_versions, state_bytes, versions_in
from .table import NameTable, check, labels, winner


def not_found(table: NameTable, name: str) -> ObjectNotFoundError:
    for under, _ in table.page(name.rstrip("/") + "/", "", 1):  # As for a dataset that fsspec wrote.
        return ObjectNotFoundError(
            f"no object is named {name!r}, but there are names under it, such as {under!r}: "
            "each is an object of its own, and `ls` lists them"
        )
    return ObjectNotFoundError(
        f"no object is named {name!r}: see `ls`. To wait for a name, give get wait=True (--wait)"
    )


def taken(name: str) -> NameTakenError:
    return NameTakenError(f"the name {name!r} is taken: replace it, delete it, or choose another")


class Wanted(NamedTuple):
    """How many copies an object should have, and the name that asks for that many."""

    name: str
    copies: int
    earlier: int | None = None  # The version's number, unless it is the current one.

    def label(self) -> str:
        return repr(self.name) if self.earlier is None else f"version {self.earlier} of {self.name!r}"


class NameService:
    """Owns the table, and ``names`` in every record: each version in the table counts once for its object.

    A change takes effect in memory at once, whatever the state of the disk, and reaches the disk after. It has
    no task: changes are applied by their caller, or by the reader of the link that brought them.
    """

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        holds: Holds,
        saver: Saver,
        bases: Bases,
        repair_due: Alarm,
    ) -> None:
        self.table = NameTable()
        self._repair_due = repair_due
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._saver = saver
        self._bases = bases
        self._store = registry.store
        self._disk_writer = registry.store.disk_writer
        self._watchers = KeyedWaits()
        self.routes: Routes[Peer] = {
            Names: self._on_names,
            AskName: lambda peer, message: self.describe_one(message.name),
        }

    def record_of(self, version: KeptVersion) -> Record:
        return self._registry.records[version.descriptor.id]

    def holders_of(self, version: Version) -> tuple[str, ...]:
        return self._registry.locate(self.record_of(version)).holders

    async def copies_wanted(self, include: Callable[[bytes, int], bool]) -> dict[bytes, Wanted]:
        """By id, for the named objects that ``include`` accepts, given an id and a number of copies."""
        wanted: dict[bytes, Wanted] = {}
        for bucket in self.table.listing():
            for name, current in bucket:
                for version in kept_versions(current):
                    id = version.descriptor.id
                    copies = version.copies
                    if include(id, copies) and (id not in wanted or wanted[id].copies < copies):
                        wanted[id] = Wanted(name, copies, None if version is current else version.number)
            await trio.lowlevel.checkpoint()
        return wanted

    def check_free(self, name: str) -> None:
        if self.table.resolve(name) is not None:
            raise taken(name)

    async def resolve(
        self, name: str, *, wait: bool = False, unlike: tuple[int, int] | None = None
    ) -> Version:
        """With ``wait``, until the name has a version whose writer and serial are not ``unlike``."""
        while True:
            version = self.table.resolve(name)
            if version is not None and (version.writer, version.serial) != unlike:
                return version
            if not wait:
                raise not_found(self.table, name)
            await self._watchers.wait(name)

    async def is_stale(self, name: str, version: Version) -> bool:
        """Its object is gone. Ask everyone whether that is because the name has moved."""

        async def ask(peer: Peer) -> None:
            answer = await peer.ask(AskName(name), Names)
            if answer is not None:
                self.absorb(answer)

        if self.table.resolve(name) == version:
            await for_each(self._cluster.alive(), ask)
        return self.table.resolve(name) != version

    def describe_one(self, name: str) -> Names:
        return self.describe(self.states_behind(name))

    def states_behind(self, name: str) -> list[NameState]:
        """The state of a name and, if a conflict is listed under it, that of the name which it came from."""
        states = [self.table.state(name)]
        found = self.table.find(name)
        if found is not None and found[0] != name:
            states.append(self.table.state(found[0]))
        return states

    def describe(self, states: Sequence[NameState]) -> Names:
        versions = [version for state in states for version in versions_in(state)]
        message = Names(list(states), {})
        for version in versions:
            found = self._registry.locate(self.record_of(version))
            message.holders[version.descriptor.id] = found.holders
            if found.base is not None:
                message.bases[version.descriptor.id] = found.base
        return message

    def tell_recent(self, peer: Peer) -> None:
        """A push may be waiting for a new link, and the peer finds its base only if it knows that the name moved."""
        states = []
        size = 0
        for name in self._bases.recent_names(limits.RECENT_NAMES):
            states.append(self.table.state(name))
            size += state_bytes(states[-1])
            if size >= limits.PAGE_BYTES:
                break
        if states:
            peer.send(self.describe(states))

    # Changes.

    def _on_names(self, peer: Peer, message: Names) -> Merged | Awaitable[Merged]:
        self.absorb(message)
        return self.record(message) if self._disk_writer.disk.durable else Merged()

    async def record(self, message: Names) -> Merged:
        """Wait until states that were applied are on this node's disk, with our copies of their objects."""
        ids = [version.descriptor.id for state in message.states for version in state.versions]
        with contextlib.suppress(StoreFullError):  # the answer says which are there
            await self._saver.save(ids)
        try:
            await self._disk_writer.flush_names()
        except StoreFullError as error:
            return Merged(problem=str(error))
        return Merged(recorded=True, saved=tuple(filter(self._saver.is_saved, ids)))

    async def load(self, states: list[NameState]) -> None:
        """Apply the states that an earlier run left on this node's disk."""
        for page in pages(states):
            self.apply(Names(list(page), {}), stored=True)
            await trio.lowlevel.checkpoint()

    def current(self, name: str) -> Record | None:
        """The object that has this name in its own right, and not as the label of a conflict."""
        version = winner(self.table.state(name))
        return None if version is None else self.record_of(version)

    def absorb(self, message: Names) -> None:
        """Apply states that came from another node."""
        for state in message.states:
            check(state)
            check_new_metadata(state, self.table)
        self.apply(message)

    def apply(self, message: Names, *, stored: bool = False) -> None:
        """With ``stored``, the states were read from this node's own disk."""
        unannounced: list[Record] = []
        for state in message.states:
            change = self.table.apply(state)
            if change is None:
                continue
            old, new = change
            if not stored:
                self._disk_writer.record_name(new)
            # The new versions are counted first, so that an object which is in both states is never freed.
            for version in versions_in(new):
                self._add_name(version, message, unannounced)
            for label in labels(new):
                self._watchers.notify(label)
            self._tell_bases(old, new)
            for version in versions_in(old):
                self._remove_name(version)
            if len(new.versions) > max(1, len(old.versions)):
                self._repair_due.ring()  # A new conflict. Its other side may have freed copies that it names.
        self._holds.announce(unannounced)

    def _add_name(self, version: KeptVersion, message: Names, unannounced: list[Record]) -> None:
        """``unannounced`` is given the record if this node keeps a copy that the sender did not know of."""
        id = version.descriptor.id
        holders = message.holders.get(id, ())
        record = self._registry.learn(version.descriptor, holders)
        record.names += 1
        record.base = record.base or message.bases.get(id)
        copy = self._store.copies.get(id)
        if copy is not None:
            self._store.end_spare(copy)
            if copy.kept:
                self._saver.on_named(copy)
                if self._registry.name not in holders:
                    unannounced.append(record)
        if version.copies > 1 and self._has_lost_a_holder(record):
            self._repair_due.ring()  # the name may have come after the repair that followed the loss

    def _remove_name(self, version: KeptVersion) -> None:
        record = self.record_of(version)
        record.names -= 1
        self._registry.collect(record)
        if not record.names:
            self._saver.on_unnamed(version.descriptor.id)

    def _tell_bases(self, old: NameState, new: NameState) -> None:
        current = winner(new)
        before = winner(old)
        if current is not None and current.earlier:
            self._bases.on_history_changed(new.name, list(map(self.record_of, kept_versions(current))))
        elif before is not None and before.earlier:
            self._bases.on_history_changed(new.name, [])
        if before is not None:
            record = None if current is None else self.record_of(current)
            self._bases.on_name_changed(new.name, self.record_of(before), record)

    def _has_lost_a_holder(self, record: Record) -> bool:
        holders = map(self._cluster.peers.get, record.holders)
        return any(peer is None or peer.exited or peer.down for peer in holders)

"""Finds out what uses a node's memory: what keeps each copy, and who has views of objects that are gone."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import trio

from ..names.history import kept_versions
from ..names.table import NameTable
from ..objects.inboxes import Inbox
from ..objects.registry import Record, Registry
from ..store.copy import Contents, Copy, FileLease
from ..tasks.executor.executor import Executor
from ..wire.objects import PIECE_KIND, attempt_id, public_id
from ..wire.status import CopyStatus, MemoryStatus, PinStatus
from ..wording import format_size
from .account import Accounts

_LISTED_NAMES = 64  # of one copy
_LISTED_READERS = 5  # in an error
_LISTED_PINS = 10
_FEW_NAMES = 20_000  # up to this many can be searched in one turn of the event loop
_OWN_PROGRAM = "this node's own program"
_FORKS = "forked processes"

_Place = tuple[str, int]  # "memory" with an offset in the arena, or "disk" with a file's number.
_Views = dict[tuple[str, _Place], int]  # The size of what each reader views at each place.


class MemoryUse:
    """Keeps no state: each answer is worked out from the store, the accounts and the workers when it is asked for."""

    def __init__(self, registry: Registry, table: NameTable, accounts: Accounts, executor: Executor) -> None:
        self._registry = registry
        self._store = registry.store
        self._table = table
        self._accounts = accounts
        self._executor = executor

    # Names.

    async def names_of(self, ids: Sequence[bytes]) -> dict[bytes, list[str]]:
        """By id, for those that have names. Nothing leads from an object to its names, so this searches them all."""
        names: dict[bytes, list[str]] = {
            record.descriptor.id: [] for record in self._registry.find(ids) if record.names
        }
        if not names:
            return names
        for bucket in self._table.listing():
            for name, current in bucket:
                for version in kept_versions(current):
                    found = names.get(version.descriptor.id)
                    if found is not None and len(found) < _LISTED_NAMES:
                        found.append(name if version is current else f"{name} (version {version.number})")
            if self._table.count > _FEW_NAMES:
                await trio.lowlevel.checkpoint()
        return names

    async def quick_names_of(self, ids: Sequence[bytes]) -> dict[bytes, str]:
        """One name for each, for a caller that asks every second. Among very many names, it finds none."""
        if self._table.count > _FEW_NAMES:
            return {}
        return {id: min(names) for id, names in (await self.names_of(ids)).items() if names}

    # The whole store.

    async def survey(self, count: int) -> tuple[MemoryStatus, list[CopyStatus]]:
        """What the memory is used for, and the ``count`` largest copies. Those in memory come first."""
        # A place is pinned if it is viewed both before and after a pass that finds no copy there.
        unclaimed = {place for _, place in self._views()}
        sizes = Counter[str]()
        largest: list[Copy] = []
        for page in self._store.copies.pages():
            for copy in page.values():
                if copy.in_memory:
                    sizes[self._use_of(copy)] += copy.descriptor.size
                if copy.extent is not None:
                    unclaimed.discard(("memory", copy.extent.offset))
                if copy.file is not None:
                    unclaimed.discard(("disk", copy.file.number))
            # The many small pieces of patches would crowd out the rest.
            candidates = [*largest, *(it for it in page.values() if it.descriptor.kind != PIECE_KIND)]
            largest = heapq.nlargest(count, candidates, key=lambda it: (it.in_memory, it.descriptor.size))
            await trio.lowlevel.checkpoint()

        used_bytes = self._store.memory_used
        views = {key: size for key, size in self._views().items() if key[1] in unclaimed}
        by_place = {place: size for (_, place), size in views.items() if place[0] == "memory"}
        pinned_bytes = sum(by_place.values()) + self._store.arena.inherited_bytes
        memory = MemoryStatus(
            kept=sizes["kept"],
            cached=sizes["cached"],
            spare=sizes["spare"],
            pinned=pinned_bytes,
            other=max(0, used_bytes - pinned_bytes - sizes.total()),
            pins=self._pins(views),
        )
        return memory, await self.explain(largest)

    def _use_of(self, copy: Copy) -> str:
        if copy.descriptor.kind == PIECE_KIND or self._is_only_a_base(copy):
            return "spare"
        return "kept" if copy.kept else "cached"

    def _is_only_a_base(self, copy: Copy) -> bool:
        """A base can be given a name or a ref again."""
        if copy.descriptor.id not in self._store.spares:
            return False
        record = self._registry.records.get(copy.descriptor.id)
        return record is None or not (record.names or record.refs or record.holds)

    # Views.

    def _leases(self) -> Iterator[tuple[str, Contents]]:
        """What other processes may be reading, each with a label for the process."""
        for account in [*self._accounts.open_accounts.values(), *self._accounts.departed]:
            for held in account.handles.values():
                if isinstance(held, Contents):
                    yield account.label, held
        executor = self._executor
        for label, workers in ("a worker", executor.pool.workers), ("an actor", executor.actors.workers()):
            for worker in workers:
                for contents in worker.leases.values():
                    yield label, contents

    def _views(self, *, with_own_work: bool = False) -> _Views:
        """The node's own work has leases too, as when it passes on an object that is still arriving."""
        views: _Views = {}
        for label, contents in self._leases():
            if contents.offset >= 0:
                views[label, ("memory", contents.offset)] = len(contents.data)
            elif isinstance(contents.lease, FileLease) and not contents.lease.closed:
                views[label, ("disk", contents.lease.number)] = len(contents.data)
        lent = {place for _, place in views}
        segment = self._store.arena.segment
        for offset, size in segment.leased_ranges() if with_own_work else segment.viewed_ranges():
            if ("memory", offset) not in lent:
                views[_OWN_PROGRAM, ("memory", offset)] = size
        return views

    def _pins(self, views: _Views) -> tuple[PinStatus, ...]:
        """By reader, the largest first. What only a forked process still reads is always a pin."""
        sizes = Counter[tuple[str, str]]()
        for (reader, (tier, _)), size in views.items():
            sizes[reader, tier] += size
        sizes[_FORKS, "memory"] = self._store.arena.inherited_bytes
        largest = sizes.most_common(_LISTED_PINS)
        return tuple(PinStatus(reader, size, tier == "memory") for (reader, tier), size in largest if size)

    def describe_readers(self) -> str:
        """Who pins the memory, for the error of a full store."""
        views = self._views(with_own_work=True)
        in_memory = {key: size for key, size in views.items() if key[1][0] == "memory"}
        parts = [f"{pin.reader}: {format_size(pin.size)}" for pin in self._pins(in_memory)[:_LISTED_READERS]]
        return f" (views held by {', '.join(parts)})" if parts else ""

    # Single copies.

    async def explain(self, copies: Sequence[Copy]) -> list[CopyStatus]:
        names = await self.names_of([copy.descriptor.id for copy in copies])
        records = self._registry.find(copy.descriptor.id for copy in copies)
        refs = self._refs_to(records)
        for actor in self._executor.actors.actors.values():
            for pinned in set(actor.pins.records).intersection(records):
                refs.setdefault(pinned, Counter())[f"actor {actor.start.spec.label}"] += 1
        readers = defaultdict[_Place, list[str]](list)
        for reader, place in self._views():
            readers[place].append("this node" if reader == _OWN_PROGRAM else reader)
        explained = []
        for copy in copies:
            descriptor = copy.descriptor
            record = self._registry.records.get(descriptor.id)
            views = []
            if copy.extent is not None:
                views += readers["memory", copy.extent.offset]
            if copy.file is not None:
                views += readers["disk", copy.file.number]
            status = CopyStatus(
                id=public_id(descriptor.id),
                size=descriptor.size,
                kind=descriptor.kind,
                kept=copy.kept,
                in_memory=copy.in_memory,
                on_disk=copy.on_disk,
                names=tuple(sorted(names.get(descriptor.id, ()))),
                refs=() if record is None else tuple(refs.get(record, ())),
                holds=() if record is None else record.holds,
                views=tuple(dict.fromkeys(views)),
                spare=self._is_only_a_base(copy),
            )
            explained.append(status)
        return explained

    def _refs_to(self, records: Sequence[Record]) -> dict[Record, Counter[str]]:
        """Who has how many of each one's refs. Those that nobody else accounts for are the task graph's."""
        refs = {record: Counter[str]() for record in records if record.refs}
        if not refs:
            return refs
        for label, held in self._other_refs():
            for record in held:
                if record in refs:
                    refs[record][label] += 1
        for record, counts in refs.items():
            id = record.descriptor.id
            as_result = attempt_id(id, 0)  # A ref to a task's result names no attempt.
            for account in self._accounts.open_accounts.values():
                count = account.refs.get(id) or account.refs.get(as_result)
                if count:
                    counts[account.label] += count
            if counts.total() < record.refs:
                counts["tasks"] += 1
        return refs

    def _other_refs(self) -> Iterator[tuple[str, Sequence[Record]]]:
        """The records that inboxes and work under way have refs to, with a label for each of those."""
        for account in self._accounts.open_accounts.values():
            for held in account.handles.values():
                if isinstance(held, Inbox):
                    yield f"the inbox {held.name!r}", held.records
        for handle, purpose in self._registry.purposes.items():
            yield purpose, handle.records

"""Finds out what keeps each of a node's copies, and who has views of its memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

import trio

from ..names.history import kept_versions
from ..names.table import NameTable
from ..objects.registry import Registry
from ..store.copy import Contents, Copy, format_size
from ..tasks.executor.pool import Pool
from ..wire.objects import attempt_id, public_id
from ..wire.status import CopyStatus
from .account import Accounts

_LISTED_NAMES = 64  # of one copy
_LISTED_READERS = 5  # in an error
FEW_NAMES = 20_000  # up to this many can be searched in one turn of the event loop


class MemoryUse:
    def __init__(self, registry: Registry, table: NameTable, accounts: Accounts, pool: Pool) -> None:
        self._registry = registry
        self._table = table
        self._accounts = accounts
        self._pool = pool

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
            if self._table.count > FEW_NAMES:
                await trio.lowlevel.checkpoint()
        return names

    def _leases(self) -> Iterator[tuple[str, Contents]]:
        """What other processes may be reading, each with a label for the process."""
        for account in [*self._accounts.open_accounts.values(), *self._accounts.departed]:
            for held in account.handles.values():
                if isinstance(held, Contents):
                    yield account.label, held
        for worker in self._pool.workers:
            for contents in worker.leases.values():
                yield "a worker", contents

    async def explain(self, copies: Sequence[Copy]) -> list[CopyStatus]:
        names = await self.names_of([copy.descriptor.id for copy in copies])
        readers: dict[int, dict[str, None]] = {}  # by offset in the arena
        for label, contents in self._leases():
            readers.setdefault(contents.offset, {})[label] = None
        explained = []
        for copy in copies:
            descriptor = copy.descriptor
            record = self._registry.records.get(descriptor.id)
            refs = self._sessions_with_refs(descriptor.id)
            if not refs and record is not None and record.refs:
                refs = ("tasks",)
            views: tuple[str, ...] = ()
            if copy.extent is not None and copy.leased:
                views = tuple(readers.get(copy.extent.offset, ["this node"]))
            # A base can be given a name or a ref again.
            is_wanted = record is not None and bool(record.names or record.refs or record.holds)
            is_base = descriptor.id in self._registry.store.spares and not is_wanted
            status = CopyStatus(
                id=public_id(descriptor.id),
                size=descriptor.size,
                kind=descriptor.kind,
                kept=copy.kept,
                in_memory=copy.in_memory,
                on_disk=copy.on_disk,
                names=tuple(sorted(names.get(descriptor.id, ()))),
                refs=refs,
                holds=() if record is None else record.holds,
                views=views,
                spare=is_base,
            )
            explained.append(status)
        return explained

    def _sessions_with_refs(self, id: bytes) -> tuple[str, ...]:
        as_result = attempt_id(id, 0)  # a ref to a task's result names no attempt
        accounts = self._accounts.open_accounts.values()
        return tuple(account.label for account in accounts if id in account.refs or as_result in account.refs)

    def describe_readers(self) -> str:
        """Who pins the memory, for the error of a full store."""
        arena = self._registry.store.arena
        leased = {(label, it.offset): len(it.data) for label, it in self._leases() if it.offset >= 0}
        sizes = Counter[str]()
        for (label, _), size in leased.items():
            sizes[label] += size
        lent = {offset for _, offset in leased}
        own = [size for offset, size in arena.segment.leased_ranges() if offset not in lent]
        sizes["this node's own program"] = sum(own)
        sizes["forked processes"] = arena.inherited_bytes
        parts = [
            f"{label}: {format_size(size)}" for label, size in sizes.most_common(_LISTED_READERS) if size
        ]
        return f" (views held by {', '.join(parts)})" if parts else ""

"""Answers a session's calls that give, look up, roll back and delete names."""

from ..errors import ObjectLostError, PeerUnreachableError
from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..names.history import Naming, check_still_kept, explain_no_copy, numbered, pushed_out, rollback_target
from ..names.publish import Publisher
from ..names.service import NameService
from ..objects.holds import Holds
from ..objects.push import Pusher
from ..objects.registry import Record, Registry
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.metadata import check_metadata
from ..wire.objects import KeptVersion, Version
from ..wire.status import Receipts
from .account import Caller
from .listing import ListingCalls, Row
from .resolver import Resolver


class NameCalls:
    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        resolver: Resolver,
        holds: Holds,
        pusher: Pusher,
        name_service: NameService,
        publisher: Publisher,
        listing: ListingCalls,
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.Publish: self._on_publish,
            ask.CheckFree: lambda caller, message: name_service.check_free(message.name),
            ask.Lookup: self._on_lookup,
            ask.RollBack: self._on_roll_back,
            ask.Delete: self._on_delete,
        }
        self._cluster = cluster
        self._registry = registry
        self._resolver = resolver
        self._holds = holds
        self._pusher = pusher
        self._name_service = name_service
        self._publisher = publisher
        self._listing = listing

    async def _on_publish(self, caller: Caller, message: ask.Publish) -> ask.Copied:
        name = message.name
        if message.metadata:
            check_metadata(message.metadata)

        async def publish(records: list[Record]) -> ask.Copied:
            record = records[0]
            record.base = message.base or record.base
            receipts: Receipts = {}
            skipped = []
            if message.copies == "all":
                skipped = sorted(peer.name for peer in self._cluster.suspects())
            copies = 1
            if message.copies != 1:
                if name is not None and not message.replace:
                    self._name_service.check_free(name)  # before the bytes move, as well as after
                replaced = None if name is None else self._name_service.table.resolve(name)
                if replaced is not None:
                    # The copies are made before the name can tell their keepers of this.
                    record.base = record.base or replaced.descriptor.id
                copies = await self._pusher.replicate(
                    record,
                    message.copies,
                    durable=name is not None,
                    progress=caller.progress,
                    receipts=receipts,
                )
            if name is not None:
                naming = Naming(copies, message.keep, message.metadata)
                await self._publisher.assign(name, record, naming, replace=message.replace)
            return ask.Copied(skipped, receipts, record.descriptor.id)

        return await self._resolver.using([message.id], publish)

    async def _on_delete(self, caller: Caller, message: ask.Delete) -> ask.Deleted:
        return ask.Deleted(await self._publisher.delete(message.names))

    async def _on_lookup(self, caller: Caller, message: ask.Lookup) -> Refs:
        """Starts again if the name moved, and its old object was freed, before our hold reached the holders."""
        names = self._name_service
        while True:
            current, version = await self._find(message)
            record = names.record_of(version)
            with self._registry.refer([record]):
                await self._holds.confirm(record)  # A cached copy here is not enough: it may be evicted.
                if record.confirmed or not await names.is_stale(message.name, current):
                    id = caller.account.add_ref(record.descriptor.id)
                    return Refs([id], (current.writer, current.serial))

    async def _find(self, message: ask.Lookup) -> tuple[Version, KeptVersion]:
        """The name's current version, and the one that is asked for."""
        name = message.name
        current = await self._name_service.resolve(name, wait=message.wait, unlike=message.unlike)
        if message.number is None:
            return current, current
        while message.wait and current.number < message.number:
            current = await self._name_service.resolve(
                name, wait=True, unlike=(current.writer, current.serial)
            )
        return current, numbered(name, current, message.number)

    async def _on_roll_back(self, caller: Caller, message: ask.RollBack) -> ask.RolledBack:
        name = message.name
        current = await self._name_service.resolve(name)
        target = rollback_target(name, current, message.number)
        record = self._name_service.record_of(target)
        with self._registry.refer([record]):
            await self._holds.confirm(record)  # If no node has it, securing it raises, and the name stays.
            naming = Naming(target.copies, metadata=target.metadata, restores=target)
            try:
                version = await self._publisher.assign(name, record, naming, replace=True)
            except (ObjectLostError, PeerUnreachableError) as error:
                if error._about != record.descriptor.id:
                    raise
                if await self._name_service.is_stale(name, current):
                    check_still_kept(name, self._name_service.table.resolve(name), target)
                others = await self._earlier_with_a_keeper(name)
                text = explain_no_copy(name, current, target, record.holders, others)
                raise type(error)(text) from error
            (info,) = await self._listing.describe([Row(name, record, version)])
        return ask.RolledBack(target.number, info, pushed_out(current, version))

    async def _earlier_with_a_keeper(self, name: str) -> list[int]:
        earlier = (await self._name_service.resolve(name)).earlier
        rows = [Row(name, self._name_service.record_of(version), version) for version in earlier]
        infos = await self._listing.describe(rows)
        return [version.number for version, info in zip(earlier, infos, strict=True) if info.keepers]

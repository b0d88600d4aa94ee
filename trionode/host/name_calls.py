"""Answers a session's calls that give, look up and delete names."""

from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..names.publish import Publisher
from ..names.service import NameService
from ..objects.holds import Holds
from ..objects.push import Pusher
from ..objects.registry import Record, Registry
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.status import Receipts
from .account import Caller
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
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.Publish: self._on_publish,
            ask.CheckFree: lambda caller, message: name_service.check_free(message.name),
            ask.Lookup: self._on_lookup,
            ask.Delete: lambda caller, message: publisher.delete(message.name),
        }
        self._cluster = cluster
        self._registry = registry
        self._resolver = resolver
        self._holds = holds
        self._pusher = pusher
        self._name_service = name_service
        self._publisher = publisher

    async def _on_publish(self, caller: Caller, message: ask.Publish) -> ask.Copied:
        name = message.name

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
                await self._publisher.assign(name, record, replace=message.replace, copies=copies)
            return ask.Copied(skipped, receipts)

        return await self._resolver.using([message.id], publish)

    async def _on_lookup(self, caller: Caller, message: ask.Lookup) -> Refs:
        """Starts again if the name moved, and its old object was freed, before our hold reached the holders."""
        names = self._name_service
        while True:
            version = await names.resolve(message.name, wait=message.wait, unlike=message.unlike)
            record = names.record_of(version)
            with self._registry.refer([record]):
                if await self._holds.confirm(record) or not await names.is_stale(message.name, version):
                    id = caller.account.add_ref(record.descriptor.id)
                    return Refs([id], (version.writer, version.serial))

"""Answers a session's calls about existing objects: taking refs, bringing copies, pushes and inboxes."""

from functools import partial

from ..mesh.cluster import Cluster
from ..mesh.router import Routes
from ..objects.fetch import Fetcher
from ..objects.inboxes import Inbox, Inboxes
from ..objects.keep import receipt_of
from ..objects.push import Pusher
from ..objects.registry import Record
from ..wire import client_messages as ask
from ..wire.client_messages import CopyAtHost, Handle, Refs
from ..wire.status import Receipts
from .account import Caller
from .resolver import Resolver


class ObjectCalls:
    def __init__(
        self, cluster: Cluster, resolver: Resolver, fetcher: Fetcher, pusher: Pusher, inboxes: Inboxes
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.Resolve: self._on_resolve,
            ask.BringCopy: self._on_bring_copy,
            ask.Push: self._on_push,
            ask.OpenInbox: self._on_open_inbox,
            ask.Next: self._on_next,
            ask.Taken: self._on_taken,
        }
        self._cluster = cluster
        self._resolver = resolver
        self._fetcher = fetcher
        self._pusher = pusher
        self._inboxes = inboxes

    async def _on_resolve(self, caller: Caller, message: ask.Resolve) -> ask.Resolved:
        async def describe(records: list[Record]) -> ask.Resolved:
            descriptor = records[0].descriptor
            copy = self._resolver.local_copy(descriptor.id)
            return ask.Resolved(descriptor, in_memory=copy is not None and copy.in_memory)

        return await self._resolver.using([message.id], describe, reads=False)

    async def _on_bring_copy(self, caller: Caller, message: ask.BringCopy) -> CopyAtHost:
        async def bring(records: list[Record]) -> CopyAtHost:
            with self._fetcher.start(records, urgent=True, progress=caller.progress) as fetch:
                await fetch.wait()
                lasting = self._fetcher.start(records)  # it keeps the copy here until the handle is dropped
                return CopyAtHost(caller.account.add_handle(lasting, lasting.close), receipt_of(fetch))

        return await self._resolver.using([message.id], bring)

    async def _on_push(self, caller: Caller, message: ask.Push) -> ask.Copied:
        async def push(records: list[Record]) -> ask.Copied:
            targets = message.to
            skipped = []
            if targets is None:
                targets = self._cluster.live_names()
                skipped = sorted(peer.name for peer in self._cluster.suspects())
            receipts: Receipts = {}
            await self._pusher.push(
                records, targets, inbox=message.inbox, progress=caller.progress, receipts=receipts
            )
            return ask.Copied(skipped, receipts)

        return await self._resolver.using(message.ids, push)

    def _on_open_inbox(self, caller: Caller, message: ask.OpenInbox) -> Handle:
        inbox = self._inboxes.open(message.inbox, message.buffer)
        return Handle(caller.account.add_handle(inbox, partial(self._inboxes.close, inbox)))

    async def _on_next(self, caller: Caller, message: ask.Next) -> Refs:
        record = await self._inboxes.first(caller.account.handle(message.handle, Inbox))
        return Refs([caller.account.add_ref(record.descriptor.id)])

    def _on_taken(self, caller: Caller, message: ask.Taken) -> None:
        inbox = caller.account.handles.get(message.handle)
        if isinstance(inbox, Inbox):
            self._inboxes.remove_first(inbox)

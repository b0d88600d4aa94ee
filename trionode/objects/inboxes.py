"""Inboxes: pushed objects handed to a reader, each once, in each sender's order."""

from collections import deque
from collections.abc import Awaitable

import trio
from msgspec.structs import replace

from ..concurrency import KeyedWaits
from ..errors import ClosedError, NameTakenError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..net.link import OnProgress
from ..wire.objects import Located
from ..wire.peer_messages import Deliver, Delivered, Kept, SerialKept
from ..wire.status import Receipt
from .keep import Keeper, progress_to
from .registry import Record, Registry


class Inbox:
    """One reader's buffer, from when it is opened until it is closed."""

    def __init__(self, name: str, capacity: int) -> None:
        self.name = name
        self.free = capacity  # a place is taken before the bytes flow, so the buffer bounds memory too
        self.records: deque[Record] = deque()  # each with a ref
        self.closed = False


class Inboxes:
    """Owns the open inboxes, and how far each sender has got in each.

    A sender numbers its objects, and repeats a delivery whose answer was lost. The numbers tell which of those
    the reader has had already.
    """

    def __init__(self, cluster: Cluster, registry: Registry, keeper: Keeper) -> None:
        self._cluster = cluster
        self._registry = registry
        self._keeper = keeper
        self._open: dict[str, Inbox] = {}
        self._delivered: dict[str, dict[str, int]] = {}  # sender → inbox → the next serial
        self._changed = KeyedWaits()
        self.routes: Routes[Peer] = {Deliver: self._on_deliver, Delivered: self.forget_serial}

    def on_linked(self, peer: Peer) -> None:
        for inbox in self._delivered.get(peer.name, ()):
            peer.send(SerialKept(inbox))

    def forget_sender(self, peer: Peer) -> None:
        self._delivered.pop(peer.name, None)

    def forget_serial(self, sender: Peer, message: Delivered) -> None:
        self._delivered.get(sender.name, {}).pop(message.inbox, None)

    def open(self, name: str, capacity: int) -> Inbox:
        if name in self._open:
            raise NameTakenError(
                f"the inbox {name!r} is already open on this node: it has one reader at a time"
            )
        inbox = Inbox(name, capacity)
        self._open[name] = inbox
        self._changed.notify(name)
        return inbox

    def close(self, inbox: Inbox) -> None:
        inbox.closed = True
        del self._open[inbox.name]
        while inbox.records:
            self._registry.unref(inbox.records.popleft())
        self._changed.notify(inbox.name)

    async def first(self, inbox: Inbox) -> Record:
        while not inbox.records:
            if inbox.closed:
                raise ClosedError(f"the inbox {inbox.name!r} is closed")
            await self._changed.wait(inbox.name)
        return inbox.records[0]

    def remove_first(self, inbox: Inbox) -> None:
        if inbox.records:
            self._registry.unref(inbox.records.popleft())
            inbox.free += 1
            self._changed.notify(inbox.name)

    def _on_deliver(self, peer: Peer, message: Deliver) -> Awaitable[Kept]:
        self._keeper.hold_for(peer, message.keep)
        return self.deliver(peer, message, progress_to(peer.link, message.keep.progress))

    async def deliver(self, sender: Peer, message: Deliver, progress: OnProgress | None) -> Kept:
        """Take the objects in as the inbox has room for them."""
        objects = message.keep.objects
        next_serials = self._delivered.setdefault(sender.name, {})
        receipt = Receipt()

        def count_delivered() -> int:
            return max(0, next_serials.get(message.inbox, 0) - message.serial)

        while (start := count_delivered()) < len(objects):
            inbox = self._open.get(message.inbox)
            if inbox is None or not inbox.free:
                await self._changed.wait(message.inbox)
                continue
            part = objects[start : start + inbox.free]
            records = [self._registry.learn_located(found) for found in part]
            report = _report_part(progress, objects, start)
            inbox.free -= len(part)
            with self._registry.pin(records):
                try:
                    kept = await self._keeper.keep(sender, replace(message.keep, objects=part), report)
                    receipt += kept.receipt
                    await trio.lowlevel.checkpoint_if_cancelled()  # Its serial may have been forgotten since.
                finally:
                    inbox.free += len(part)
                    self._changed.notify(inbox.name)
                if not inbox.closed and count_delivered() == start:
                    next_serials[message.inbox] = message.serial + start + len(part)
                    self._append(inbox, records)
        return Kept(receipt)

    def _append(self, inbox: Inbox, records: list[Record]) -> None:
        for record in records:
            self._registry.ref(record)
        inbox.records += records
        inbox.free -= len(records)


def _report_part(progress: OnProgress | None, objects: list[Located], start: int) -> OnProgress | None:
    """Turns the progress of the part that begins at ``start`` into that of all the objects."""
    if progress is None:
        return None
    before = sum(found.descriptor.size for found in objects[:start])
    total = sum(found.descriptor.size for found in objects)
    return lambda peer, done, part_total: progress(peer, before + done, total)

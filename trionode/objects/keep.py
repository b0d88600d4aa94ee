"""The receiving end of a push: fetch, keep, and hold for the sender."""

import contextlib
from collections.abc import Awaitable, Sequence
from functools import partial

import trio

from ..concurrency import Alarm, Background
from ..errors import ClosedError, TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..net.link import Link, OnProgress
from ..store.copy import Copy
from ..wire.messages import Advanced
from ..wire.peer_messages import Keep, Kept
from ..wire.status import Receipt
from .fetch import Fetch, Fetcher
from .holds import Holds
from .registry import Record, RecordPins, Registry, adding
from .saving import Saver

_QUIET_BYTES = 4096  # Behind a longer backlog, a report of progress is skipped. A later one replaces it.


class Keeper:
    """Answers a push only when the copy is here, on disk if it is named, and held for the sender.

    Each push runs in the nursery of the link that it came on.
    """

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        holds: Holds,
        fetcher: Fetcher,
        saver: Saver,
        repair_due: Alarm,
    ) -> None:
        self._background = background
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._fetcher = fetcher
        self._saver = saver
        self._copies = registry.store.copies
        self._disk_writer = registry.store.disk_writer
        self._repair_due = repair_due
        # The stand-ins that repair is thinking of dropping. One that a peer now relies on is taken out.
        self.dispensable: dict[bytes, None] = {}
        self.routes: Routes[Peer] = {Keep: self._on_keep}

    def _on_keep(self, peer: Peer, message: Keep) -> Awaitable[Kept]:
        records = self.hold_for(peer, message)
        self._check_accepting()
        return self._keep_records(peer, message, records, progress_to(peer.link, message.progress))

    def hold_for(self, sender: Peer, message: Keep) -> list[Record]:
        """Called as the message is read, since the sender's release may be right behind it."""
        records = [self._registry.learn_located(found) for found in message.objects]
        for record in records:
            record.holds = adding(record.holds, sender.name)
        return records

    def keep(self, sender: Peer, message: Keep, progress: OnProgress | None) -> Awaitable[Kept]:
        """The transfers are queued before this returns, so that pushes keep their order."""
        self._check_accepting()
        records = [self._registry.learn_located(found) for found in message.objects]
        return self._keep_records(sender, message, records, progress)

    def _keep_records(
        self, sender: Peer, message: Keep, records: list[Record], progress: OnProgress | None
    ) -> Awaitable[Kept]:
        for record in records:
            self._note_purpose(record, message.stand_in)
        new_here = []
        if message.durable:
            new_here = [record for record in records if not self._registry.keeps(record.descriptor.id)]
        durable = message.durable or any(record.names for record in records)
        fetch = self._fetcher.start(records, kept=True, durable=durable, progress=progress)
        return self._finish(fetch, message, sender.link, new_here)

    def rely_on(self, id: bytes) -> None:
        """Some node is about to count on our copy, so a repair or a drop that is under way must leave it."""
        self.dispensable.pop(id, None)
        self._registry.dropping.pop(id, None)

    def _note_purpose(self, record: Record, stand_in: bool) -> None:
        """A copy is a stand-in only for as long as no user has asked for it to be here."""
        id = record.descriptor.id
        self.rely_on(id)
        if stand_in:
            here = self._copies.get(id) or self._fetcher.arrivals.get(id)
            if here is None or not here.kept:
                self._disk_writer.marks.stand_ins[id] = None
        elif id in self._disk_writer.marks.stand_ins:
            del self._disk_writer.marks.stand_ins[id]
            copy = self._copies.get(id)
            if copy is not None:
                self._disk_writer.record_again(copy)

    def _check_accepting(self) -> None:
        if self._cluster.draining:
            raise ClosedError(f"node {self._cluster.name!r} is draining, and takes no more objects")

    async def _finish(self, fetch: Fetch, message: Keep, link: Link | None, new_here: list[Record]) -> Kept:
        try:
            await fetch.wait()
            await self._take_charge(fetch.records, message)
            return Kept(receipt_of(fetch))
        except TrionodeError:
            self._make_stand_ins(new_here)
            raise
        finally:
            if message.stand_in:
                self._repair_due.ring()
            if fetch.pending and link is not None and link.closed and not self._cluster.leaving:
                self._background.start_soon(self._outlast_link, fetch)
            else:
                fetch.close()

    async def _take_charge(self, records: Sequence[Record], message: Keep) -> None:
        """The bytes are here. Save them, and tell those who may rely on them."""
        named = [record for record in records if record.names]
        if message.durable:
            for record in records:
                copy = self._copies.get(record.descriptor.id)
                if copy is not None:
                    self._saver.await_name(copy)
        to_save = records if message.durable else named
        await self._saver.save(record.descriptor.id for record in to_save)
        self._check_accepting()  # A drain that began meanwhile may not have seen these.
        if message.holds:
            self._holds.inherit(records, message.holds)
        self._holds.announce(named)

    def _make_stand_ins(self, records: list[Record]) -> None:
        """The push failed, so the sender will choose another node. What arrived here may then be surplus."""
        for record in records:
            copy = self._copies.get(record.descriptor.id)
            if copy is not None:
                self._disk_writer.marks.stand_ins[record.descriptor.id] = None
                self._disk_writer.record_again(copy)
                self._repair_due.ring()

    async def _outlast_link(self, fetch: Fetch) -> None:
        """The sender will ask again on its next link, and should find the transfer where it was."""
        with fetch, trio.move_on_after(self._cluster.timing.timeout_s), contextlib.suppress(TrionodeError):
            await fetch.wait()

    async def restore(self, records: Sequence[Record]) -> bool:
        """Fetch copies that this node should have, and no longer has whole."""
        try:
            with self._fetcher.start(records, kept=True, durable=records[0].names > 0) as fetch:
                await fetch.wait()
                named = [record for record in records if record.names]
                await self._saver.save(record.descriptor.id for record in named)
                self._holds.announce(named)
        except TrionodeError:
            return False
        return True

    def on_damage(self, copy: Copy) -> None:
        record = self._registry.records.get(copy.descriptor.id)
        if record is None:
            return
        record.damaged = True
        if copy.kept:
            self._background.start_soon(self._replace, record, self._registry.pin([record]))

    async def _replace(self, record: Record, pin: RecordPins) -> None:
        with pin:
            if await self.restore([record]):
                record.damaged = False


def receipt_of(fetch: Fetch) -> Receipt:
    """For a fetch that has succeeded, and is still open."""
    arrivals = dict.fromkeys(fetch.arrivals)  # An object that was asked for twice came once.
    size = sum([arrival.descriptor.size for arrival in arrivals])
    saved_bytes = sum([arrival.saved_bytes for arrival in arrivals])
    return Receipt(size - saved_bytes, saved_bytes)


def progress_to(link: Link | None, token: int) -> OnProgress | None:
    """Reports progress to whoever asked for it over ``link``."""
    return partial(_send_progress, link, token) if token and link is not None else None


def _send_progress(link: Link, token: int, peer: str, done: int, total: int) -> None:
    if link.idle or done == total or link.backlog_bytes < _QUIET_BYTES:
        link.send(Advanced(token, peer, done, total))

"""The sending end of a push: offers objects to other nodes, which then pull them from a holder.

Targets that pull together form a swarm, so the holder sends one copy and they pass its blocks on.
"""

import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal

import trio
from msgspec.structs import replace

from .. import limits
from ..concurrency import for_each, for_each_limited
from ..errors import PeerUnreachableError, PushError, TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer, Watch
from ..mesh.router import Routes
from ..net.link import OnProgress
from ..wire.messages import ErrorReport
from ..wire.objects import pages
from ..wire.peer_messages import Deliver, Delivered, Keep, Kept, Member, SerialKept
from ..wire.status import Receipt, Receipts
from .inboxes import Inboxes
from .keep import Keeper
from .keeper_choice import Rank, by_preference, rank
from .push_log import OfferedPage, PushLog
from .registry import Record, Registry, adding
from .series import locate_for

_PAGES_IN_FLIGHT = 3  # one being described, one moving, one being acknowledged


class _Line:
    """The pushes from this node to one inbox, which take turns. It lasts as long as it has users."""

    def __init__(self) -> None:
        self.lock = trio.StrictFIFOLock()
        self.users = 0


class Pusher:
    """Each push runs in its caller's task, a page of objects to a message. Pushes to one inbox take turns."""

    def __init__(self, cluster: Cluster, registry: Registry, keeper: Keeper, inboxes: Inboxes) -> None:
        self.log = PushLog()
        self._cluster = cluster
        self._registry = registry
        self._keeper = keeper
        self._inboxes = inboxes
        self._numbers = itertools.count(1)
        self._serial = 0  # of the next object to go to any inbox
        self._lines: dict[tuple[str, str], _Line] = {}
        self._queued: dict[str, int] = {}  # objects on offer to each target
        self._room = trio.lowlevel.ParkingLot()
        self.routes: Routes[Peer] = {SerialKept: self._on_serial_kept}

    async def push(
        self,
        records: Sequence[Record],
        targets: Sequence[str],
        *,
        inbox: str | None = None,
        durable: bool = False,
        stand_in: bool = False,
        progress: OnProgress | None = None,
        receipts: Receipts | None = None,
    ) -> None:
        """The caller has a ref to each record. One target's failure does not stop the others.

        With ``durable``, the objects are named or about to be, so a target with a data directory saves them.
        With ``stand_in``, no user asked for these copies, so a target may drop them once they are surplus.
        Each target that succeeds is entered in ``receipts``, even if others fail.
        """
        offer = Keep(objects=[], holds={}, durable=durable, progress=0, stand_in=stand_in)
        failures: dict[str, ErrorReport] = {}

        async def push_to(name: str) -> None:
            tally = _Tally(name, records, progress)
            try:
                target = self._cluster.find(name)
                send = partial(self._send, target, offer, inbox, tally)
                if inbox is None:
                    await for_each_limited(pages(records), send, _PAGES_IN_FLIGHT)
                else:
                    async with self._in_line(target, inbox):
                        for page in pages(records):
                            await send(page)
                if receipts is not None:
                    receipts[name] = tally.receipt
            except TrionodeError as error:
                failures[name] = ErrorReport.of(error)

        await for_each(targets, push_to)
        if failures:
            raise PushError({name: failures[name].exception() for name in sorted(failures)})

    @asynccontextmanager
    async def _in_line(self, target: Peer, inbox: str) -> AsyncIterator[None]:
        line = self._lines.setdefault((target.name, inbox), _Line())
        line.users += 1
        try:
            async with line.lock:
                yield
        finally:
            line.users -= 1
            if not line.users:
                del self._lines[target.name, inbox]
                if target is self._cluster.me:
                    self._inboxes.forget_serial(target, Delivered(inbox))
                else:
                    target.send(Delivered(inbox))

    def _on_serial_kept(self, target: Peer, message: SerialKept) -> None:
        if (target.name, message.inbox) not in self._lines:
            target.send(Delivered(message.inbox))

    async def _send(
        self, target: Peer, offer: Keep, inbox: str | None, tally: "_Tally", page: Sequence[Record]
    ) -> None:
        name = target.name
        while self._queued.get(name, 0) + len(page) > max(limits.QUEUED_PUSHES, len(page)):
            await self._room.park()
        offered = OfferedPage(name, page)
        progress = tally.page(offered)
        watch = Watch(next(self._numbers), progress)
        # A large object's progress also shows that a call is getting somewhere, over links that keep failing.
        wants_progress = tally.wanted or page[0].descriptor.size > limits.BLOCK_BYTES
        keep = replace(
            offer,
            objects=[locate_for(self._registry, name, record) for record in page],
            holds={record.descriptor.id: record.holds for record in page if record.holds},
            progress=watch.token if wants_progress else 0,
        )
        message = keep if inbox is None else Deliver(keep, inbox, self._serial)
        self._serial += len(page)
        counted = len(page) if inbox is None else 0  # A push that waits for an inbox holds up no other.
        self._count_queued(name, counted)
        try:
            if target is not self._cluster.me:
                with self.log.track(offered):
                    kept = await self._call(target, page, message, watch)
            elif isinstance(message, Deliver):
                kept = await self._inboxes.deliver(target, message, progress)
            else:
                kept = await self._keeper.keep(target, message, progress)
            tally.receipt += kept.receipt
        finally:
            self._count_queued(name, -counted)
            self._room.unpark_all()

    async def _call(
        self, target: Peer, page: Sequence[Record], message: Keep | Deliver, watch: Watch
    ) -> Kept:
        for record in page:
            record.held_at = adding(record.held_at, target.name)
        kept = await target.call(message, Kept, watch=watch)
        for record in page:
            record.holders = adding(record.holders, target.name)
        return kept

    def _count_queued(self, target: str, change: int) -> None:
        count = self._queued.pop(target, 0) + change
        if count:
            self._queued[target] = count

    async def keep_here(self, record: Record) -> None:
        """Make this node a keeper of an object that is about to be named."""
        offer = Keep(objects=[self._registry.locate(record)], holds={}, durable=True, progress=0)
        await self._keeper.keep(self._cluster.me, offer, None)

    def candidates(self, record: Record) -> list[Member]:
        """The live nodes that might keep an object, the best first."""
        cluster = self._cluster
        nodes = cluster.alive() if cluster.draining else [cluster.me, *cluster.alive()]
        holders = self._registry.locate(record).holders
        return by_preference(record.descriptor.id, [node.member for node in nodes], holders)

    async def replicate(
        self,
        record: Record,
        copies: int | Literal["all"],
        *,
        durable: bool,
        progress: OnProgress | None = None,
        receipts: Receipts | None = None,
    ) -> int:
        """Make ``copies`` nodes keep an object that was put here, or all live ones. Returns how many do."""
        cluster = self._cluster
        everyone = cluster.live_names()
        if copies == "all":
            await self.push([record], everyone, durable=durable, progress=progress, receipts=receipts)
            return len(everyone)
        if copies > len(everyone):
            raise PeerUnreachableError(
                f"{copies} copies need {copies} live nodes, and there are {len(everyone)}: "
                "start more, or ask for fewer"
            )
        base = None if record.base is None else self._registry.records.get(record.base)
        with_base = () if base is None else base.holders

        def order(member: Member) -> tuple[bool, Rank, bool]:
            # This node goes first, whatever its rank: it has its copy already, so no bytes move for it.
            # Among equals, one that has the base needs only a patch.
            return member.name != cluster.name, rank(member), member.name not in with_base

        candidates = sorted(self.candidates(record), key=order)
        await self.top_up(record, copies, candidates, durable=durable, progress=progress, receipts=receipts)
        return copies

    async def top_up(
        self,
        record: Record,
        needed: int,
        candidates: Sequence[Member],
        *,
        durable: bool,
        stand_in: bool = False,
        progress: OnProgress | None = None,
        receipts: Receipts | None = None,
    ) -> None:
        """Push to the first ``needed`` of the candidates, passing over those that fail."""
        failures: dict[str, TrionodeError] = {}
        while needed > 0 and candidates:
            chosen = [member.name for member in candidates[:needed]]
            candidates = candidates[needed:]
            needed -= len(chosen)
            # A draining node may come back with its own copy. Its drain may have begun since the last round.
            stand_in = stand_in or self._cluster.draining
            try:
                await self.push(
                    [record], chosen, durable=durable, stand_in=stand_in, progress=progress, receipts=receipts
                )
            except PushError as error:
                failures |= error.failures
                needed += len(error.failures)
        if needed > 0 and failures:
            raise PushError(failures)
        if needed > 0:
            raise PeerUnreachableError("there are too few live nodes")


class _Tally:
    """Adds up the progress and the receipts of one target's pages."""

    def __init__(self, target: str, records: Sequence[Record], progress: OnProgress | None) -> None:
        self.wanted = progress is not None
        self.receipt = Receipt()
        self._target = target
        self._progress = progress
        self._done = 0
        self._total = sum(record.descriptor.size for record in records) if progress else 0

    def page(self, offered: OfferedPage) -> OnProgress:
        def note(source: str, done: int, total: int) -> None:
            if done < offered.done_bytes:
                return
            self._done += done - offered.done_bytes
            offered.done_bytes = done
            if self._progress is not None:
                self._progress(self._target, self._done, self._total)

        return note

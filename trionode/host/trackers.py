"""Tells a session which of its tasks have ended, at a cost for each that does not grow with their number."""

from contextlib import suppress

import trio

from .. import limits
from ..concurrency import Background
from ..errors import ClosedError, ObjectNotFoundError, TrionodeError
from ..mesh.router import Routes
from ..tasks.owner.task import Result
from ..wire import client_messages as ask
from .account import Caller
from .foreign_refs import ForeignRefs
from .resolver import Resolver

_QUESTIONS_AT_A_TIME = 100  # Starting this many takes a few milliseconds.


class Tracker:
    """Lists the places of a session's ids, in the order in which their tasks end. It keeps no result alive."""

    def __init__(self) -> None:
        self.closed = False
        self.places: list[int] = []
        self.changed = trio.lowlevel.ParkingLot()
        self.asking = trio.CancelScope()  # Around the questions to other nodes.
        self._waiting: dict[Result, list[int]] = {}  # With its places, since a list may repeat it.
        self._results = 0  # How many of the ids stand for a task's result.
        self._made = 0  # How many of those tasks have ended, well or badly.
        self._made_bytes = 0
        self._has_failure = False

    def add_result(self, place: int, result: Result) -> None:
        self._results += 1
        if result.has_ended:
            self._count(place, result)
        elif result in self._waiting:
            self._waiting[result].append(place)
        else:
            self._waiting[result] = [place]
            result.watchers += (self._on_end,)

    def add_ended(self, place: int) -> None:
        self.places.append(place)
        if self.changed:
            self.changed.unpark_all()

    def _on_end(self, result: Result) -> None:
        self._unwatch(result)
        for place in self._waiting.pop(result):
            self._count(place, result)

    def _unwatch(self, result: Result) -> None:
        result.watchers = tuple([other for other in result.watchers if other != self._on_end])

    def _count(self, place: int, result: Result) -> None:
        self._made += 1
        if result.record is not None:
            self._made_bytes += result.record.descriptor.size
        if result.failure is not None:
            self._has_failure = True
        self.add_ended(place)

    def since(self, seen: int) -> ask.Completed:
        places = self.places[seen : seen + limits.PAGE_ITEMS]
        return ask.Completed(places, self._results, self._made, self._made_bytes, self._has_failure)

    def close(self) -> None:
        self.closed = True
        self.asking.cancel()
        self.changed.unpark_all()

    def unwatch_page(self) -> bool:
        """Returns whether more are left."""
        for _ in range(min(len(self._waiting), limits.PAGE_ITEMS)):
            result, _ = self._waiting.popitem()
            self._unwatch(result)
        return bool(self._waiting)


class TrackerCalls:
    """A tracker is a handle of its session's account."""

    def __init__(self, background: Background, resolver: Resolver, foreign_refs: ForeignRefs) -> None:
        self.routes: Routes[Caller] = {ask.Track: self._on_track, ask.NextCompleted: _on_next}
        self._background = background
        self._resolver = resolver
        self._foreign_refs = foreign_refs

    async def _on_track(self, caller: Caller, message: ask.Track) -> ask.Handle:
        tracker = Tracker()
        foreign: dict[bytes, list[int]] = {}
        try:
            for place, id in enumerate(message.ids):
                try:
                    subject = self._resolver.subject(id)
                except ObjectNotFoundError:
                    foreign.setdefault(id, []).append(place)
                else:
                    if isinstance(subject, Result):
                        tracker.add_result(place, subject)
                    else:
                        tracker.add_ended(place)
                if (place + 1) % limits.PAGE_ITEMS == 0:
                    await trio.lowlevel.checkpoint()
        except BaseException:
            self._close(tracker)
            raise
        if foreign:
            self._background.start_soon(self._follow_foreign, tracker, foreign)
        return ask.Handle(caller.account.add_handle(tracker, lambda: self._close(tracker)))

    async def _follow_foreign(self, tracker: Tracker, foreign: dict[bytes, list[int]]) -> None:
        """The owner of a result describes it once its task has ended. Any error is left for ``get`` to raise."""

        async def follow(id: bytes) -> None:
            with suppress(TrionodeError):
                await self._foreign_refs.ask_around(id)
            for place in foreign[id]:
                tracker.add_ended(place)

        with tracker.asking:
            async with trio.open_nursery() as nursery:
                for count, id in enumerate(foreign, 1):
                    nursery.start_soon(follow, id)
                    if count % _QUESTIONS_AT_A_TIME == 0:
                        await trio.lowlevel.checkpoint()

    def _close(self, tracker: Tracker) -> None:
        tracker.close()
        if tracker.unwatch_page():
            self._background.start_soon(_unwatch_rest, tracker)


async def _unwatch_rest(tracker: Tracker) -> None:
    while tracker.unwatch_page():
        await trio.lowlevel.cancel_shielded_checkpoint()


async def _on_next(caller: Caller, message: ask.NextCompleted) -> ask.Completed:
    tracker = caller.account.handle(message.handle, Tracker)
    while len(tracker.places) <= message.seen:
        if tracker.closed:
            raise ClosedError("as_completed was closed while this call waited")
        await tracker.changed.park()
    return tracker.since(message.seen)

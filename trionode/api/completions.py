"""Follows tasks as they end, for ``as_completed`` and for the progress of ``get_many``."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import trio

from .. import limits
from ..errors import ClosedError, TrionodeError
from ..host.interface import Host
from ..wire.client_messages import Completed, Handle, NextCompleted, Track
from ..wire.objects import pages
from .context import Obj, SessionContext
from .progress import ProgressCallback, Reporting
from .ref import Ref, check_live


class Tracking:
    """The host lists the places of the refs as their tasks end. We say how many we have, so none is ever lost."""

    def __init__(self, host: Host, handle: int) -> None:
        self.seen = 0
        self._host = host
        self._handle = handle

    async def next(self) -> Completed:
        answer = await self._host.call(NextCompleted(self._handle, self.seen), Completed)
        self.seen += len(answer.places)
        return answer


async def _ids_of(context: SessionContext, refs: Sequence[Ref[Any]]) -> list[bytes]:
    """A ref of another session is not adopted, since that could wait for its task."""
    ids: list[bytes] = []
    for page in pages(refs):
        if ids:
            await trio.lowlevel.checkpoint()
        for ref in page:
            if not context.owns(ref):
                await context.wait_until_known(check_live(ref))
            ids.append(ref._key)
    return ids


@asynccontextmanager
async def _track(context: SessionContext, refs: Sequence[Ref[Any]]) -> AsyncIterator[Tracking]:
    host = context.host
    answer = await host.call(Track(await _ids_of(context, refs)), Handle)
    try:
        yield Tracking(host, answer.handle)
    finally:
        host.end_handle(answer.handle)


class CompletionIterator:
    """It lets go of each ref as it gives it, so that a long run need not keep every result."""

    def __init__(self, tracking: Tracking, refs: list[Ref[Any]]) -> None:
        self._tracking = tracking
        self._running = dict(enumerate(refs))
        self._ended: deque[Ref[Any]] = deque()
        self._closed = False
        self._one_reader = trio.StrictFIFOLock()  # Two tasks that asked at once would be told the same.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Ref[Any]:
        await trio.lowlevel.checkpoint()
        while not self._ended:
            async with self._one_reader:
                await self._wait_for_more()
        return self._ended.popleft()

    async def _wait_for_more(self) -> None:
        if self._closed:
            raise ClosedError("as_completed is closed: use its iterator only inside its `with` block")
        if self._ended:
            return
        if not self._running:
            raise StopAsyncIteration
        answer = await self._tracking.next()
        if not self._closed:
            self._ended.extend(map(self._running.pop, answer.places))

    def take_ended(self) -> deque[Ref[Any]]:
        """Those that it could give without waiting, for a caller in another thread to take together."""
        ended = self._ended
        self._ended = deque()
        return ended

    def close(self) -> None:
        self._closed = True
        self._running.clear()
        self._ended.clear()


@asynccontextmanager
async def open_completions(
    context: SessionContext, refs: list[Ref[Any]]
) -> AsyncIterator[CompletionIterator]:
    """Empties ``refs``."""
    async with _track(context, refs) as tracking:
        completions = CompletionIterator(tracking, refs)
        refs.clear()
        try:
            yield completions
        finally:
            completions.close()


async def report_tasks(context: SessionContext, objs: Sequence[Obj], progress: ProgressCallback) -> None:
    """Report results as they are made, until all are or a task fails. Errors are left for the ``get`` to raise.

    Until the end, the total is an estimate: a result that is still to come counts as the mean of the others. So
    the share of the bytes that is done is the share of the tasks that have ended.
    """
    with Reporting(progress) as report, suppress(TrionodeError):
        assert report is not None
        refs: list[Any] = []
        for page in pages(objs):
            refs += filter(context.owns, page)
            if len(page) == limits.PAGE_ITEMS:
                await trio.lowlevel.checkpoint()
        if not refs:
            return
        async with _track(context, refs) as tracking:
            while tracking.seen < len(refs):
                state = await tracking.next()
                if state.has_failure:
                    return
                if state.made_bytes:
                    total_bytes = -(-state.made_bytes * state.results // state.made)
                    report(context.host.name, state.made_bytes, total_bytes)
                if state.made == state.results:
                    return

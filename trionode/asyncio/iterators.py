"""``watch``, ``open_inbox`` and ``as_completed`` under asyncio.

The session's thread leaves the next refs in a slot, where they stay if the wait is cancelled. So none is lost.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..api.ref import Ref
from ..blocking.iterators import Opener, SlotFiller
from ..blocking.portal import Portal
from ..errors import ClosedError
from . import calls


class _Refs(AsyncIterator[Ref[Any]]):
    def __init__(self, portal: Portal, filler: SlotFiller) -> None:
        self._portal = portal
        self._filler = filler

    async def __anext__(self) -> Ref[Any]:
        while True:
            if self._filler.slot.refs:
                # A long run of them must not starve other tasks, or its own time limit.
                await asyncio.sleep(0)
            else:
                await calls.run(self._portal, self._filler.fill)
                if self._filler.is_exhausted:
                    raise StopAsyncIteration
            ref = next(self._filler.slot.taker, None)
            if ref is not None:  # The slot is empty if another task was quicker.
                return ref


@asynccontextmanager
async def open_refs(
    find_portal: Callable[[], Awaitable[Portal]], opener: Opener
) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
    portal = await find_portal()
    filler = SlotFiller(opener)
    del opener  # It may hold refs.
    try:
        await calls.run(portal, filler.open)
        yield _Refs(portal, filler)
    finally:
        try:
            with suppress(ClosedError):
                await calls.run(portal, filler.close)
        except BaseException:
            portal.post(filler.close)  # A cancellation may have cut the closing short.
            raise

"""``watch`` and ``open_inbox`` under asyncio.

The session's thread leaves the next ref in a slot, where it stays if the wait is cancelled. So none is lost.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..api.ref import Ref
from ..blocking.iterators import NEXT, Opener, SlotFiller
from ..blocking.portal import Portal
from ..errors import ClosedError
from . import calls


class _Refs(AsyncIterator[Ref[Any]]):
    def __init__(self, portal: Portal, filler: SlotFiller) -> None:
        self._portal = portal
        self._filler = filler

    async def __anext__(self) -> Ref[Any]:
        while True:
            await calls.run(self._portal, self._filler.fill)
            ref = self._filler.slot.pop(NEXT, None)
            if ref is not None:  # The slot is empty if another task was quicker.
                return ref


@asynccontextmanager
async def open_refs(
    find_portal: Callable[[], Awaitable[Portal]], opener: Opener
) -> AsyncIterator[AsyncIterator[Ref[Any]]]:
    portal = await find_portal()
    filler = SlotFiller(opener)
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

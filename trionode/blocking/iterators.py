"""``watch`` and ``open_inbox`` for callers that block. No time-out or Ctrl-C loses a ref.

Ctrl-C can land in any line of Python that the caller's thread runs, so that thread never carries a ref in
Python. The session's thread leaves the next ref in a slot, where it stays however the wait ends. Iterators
that are written in C then take it out and return it, with no line of Python in between.
"""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from itertools import repeat
from typing import Any

import trio

from ..api.ref import Ref
from ..api.session import Session
from ..errors import ClosedError
from .portal import Portal

Opener = Callable[[Session], AbstractAsyncContextManager[AsyncIterator[Ref[Any]]]]
_Slot = dict[str, Ref[Any]]

NEXT = "next"


class SlotFiller:
    """Owns the async iterator, and moves its refs into the slot, one at a time.

    It runs in the session's thread. An interrupted call may still be under way when the next one begins, so
    each method is safe beside the others.
    """

    def __init__(self, opener: Opener) -> None:
        self.slot: _Slot = {}
        self._opener = opener
        self._closed = False
        self._stack = AsyncExitStack()
        self._opening = trio.Lock()
        self._filling = trio.Lock()

    async def open(self, session: Session) -> None:
        async with self._opening:
            if not self._closed:
                self._refs = await self._stack.enter_async_context(self._opener(session))

    async def fill(self, session: Session) -> None:
        # An uncontended lock is taken without a turn of the event loop.
        if self._filling.locked():
            await self._filling.acquire()
        else:
            self._filling.acquire_nowait()
        try:
            if not self.slot:
                self.slot[NEXT] = await anext(self._refs)
        finally:
            self._filling.release()

    async def close(self, session: Session) -> None:
        self._closed = True
        async with self._opening:
            self.slot.clear()
            await self._stack.aclose()


class _FullSlots(Iterator[_Slot]):
    """Gives the slot each time that it has a ref."""

    def __init__(self, portal: Portal, filler: SlotFiller, timeout: float | None) -> None:
        self._portal = portal
        self._filler = filler
        self._timeout = timeout

    def __next__(self) -> _Slot:
        if not self._filler.slot:
            self._portal.run(self._filler.fill, self._timeout)
        return self._filler.slot


@contextmanager
def open_iterator(
    find_portal: Callable[[], Portal], opener: Opener, timeout: float | None
) -> Iterator[Iterator[Ref[Any]]]:
    """``find_portal`` holds the blocking session, which therefore stays open for the length of the block."""
    portal = find_portal()
    filler = SlotFiller(opener)
    full_slots = _FullSlots(portal, filler, timeout)
    # Each step of this is ``next(full_slots).pop(NEXT, None)``, all in C.
    taken: Iterator[Ref[Any] | None] = map(dict.pop, full_slots, repeat(NEXT), repeat(None))
    # Ctrl-C may cut the closing below short, or keep it from starting.
    close_anyway = weakref.finalize(full_slots, portal.post, filler.close)
    try:
        portal.run(filler.open, None)
        yield filter(None, taken)  # The slot is empty if another thread was quicker.
    finally:
        try:
            with suppress(ClosedError):
                portal.run(filler.close, None)
        finally:
            close_anyway()

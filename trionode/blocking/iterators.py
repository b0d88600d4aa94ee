"""``watch``, ``open_inbox`` and ``as_completed`` for callers that block. No time-out or Ctrl-C loses a ref.

Ctrl-C can land in any line of Python that the caller's thread runs, so that thread never carries a ref in
Python. The session's thread leaves the next refs in a slot, where they stay however the wait ends. Iterators
that are written in C then take one out and return it, with no line of Python in between.
"""

import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
    suppress,
)
from itertools import repeat
from typing import Any, NoReturn

import trio

from ..api.completions import CompletionIterator
from ..api.ref import Ref
from ..api.session import Session
from ..errors import ClosedError
from .portal import Portal

Opener = Callable[[Session], AbstractAsyncContextManager[AsyncIterator[Ref[Any]]]]


class Slot:
    """The refs that one hand-over between the threads has brought."""

    def __init__(self, refs: deque[Ref[Any]]) -> None:
        self.refs = refs
        # Each step of this takes a ref out, all in C. It ends with the last, however many threads take them.
        self.taker: Iterator[Ref[Any]] = map(deque.popleft, repeat(refs, len(refs)))


class SlotFiller:
    """Owns the async iterator, and moves its refs into the slot: one, or all that it has at hand.

    It runs in the session's thread. An interrupted call may still be under way when the next one begins, so
    each method is safe beside the others.
    """

    def __init__(self, opener: Opener) -> None:
        self.slot = Slot(deque())
        self.is_exhausted = False
        self._opener: Opener | None = opener
        self._stack = AsyncExitStack()
        self._opening = trio.Lock()
        self._filling = trio.Lock()

    async def open(self, session: Session) -> None:
        async with self._opening:
            if self._opener is not None:
                self._refs = await self._stack.enter_async_context(self._opener(session))
                self._opener = None  # It may hold refs.

    async def fill(self, session: Session) -> None:
        # An uncontended lock is taken without a turn of the event loop.
        if self._filling.locked():
            await self._filling.acquire()
        else:
            self._filling.acquire_nowait()
        try:
            if not self.slot.refs:
                refs = deque([await anext(self._refs)])
                if isinstance(self._refs, CompletionIterator):
                    refs += self._refs.take_ended()
                self.slot = Slot(refs)
        except StopAsyncIteration:
            self.is_exhausted = True
        finally:
            self._filling.release()

    async def close(self, session: Session) -> None:
        self._opener = None
        async with self._opening:
            self.slot = Slot(deque())
            await self._stack.aclose()


class _FullSlots(Iterator[Iterator[Ref[Any]]]):
    """Gives the slot's taker each time that it has a ref."""

    def __init__(self, portal: Portal, filler: SlotFiller, timeout: float | None) -> None:
        self._portal = portal
        self._filler = filler
        self._timeout = timeout

    def __next__(self) -> Iterator[Ref[Any]]:
        if not self._filler.slot.refs:
            self._portal.run(self._filler.fill, self._timeout)
            if self._filler.is_exhausted:
                raise StopIteration
        return self._filler.slot.taker


class UnopenedIterator(AbstractContextManager[Iterator[Ref[Any]]]):
    """Tells a caller who leaves out the ``with``, as ``concurrent.futures.as_completed`` has taught them to."""

    def __init__(self, opening: AbstractContextManager[Iterator[Ref[Any]]]) -> None:
        self._opening = opening

    def __enter__(self) -> Iterator[Ref[Any]]:
        return self._opening.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._opening.__exit__(*exception)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "this call needs a block: write `with ... as refs:`, and inside it `for ref in refs:`"
        )


@contextmanager
def open_iterator(
    find_portal: Callable[[], Portal], opener: Opener, timeout: float | None
) -> Iterator[Iterator[Ref[Any]]]:
    """``find_portal`` holds the blocking session, which therefore stays open for the length of the block."""
    portal = find_portal()
    filler = SlotFiller(opener)
    del opener  # It may hold refs.
    full_slots = _FullSlots(portal, filler, timeout)
    # Each step of this is ``next(next(full_slots), None)``, all in C.
    taken: Iterator[Ref[Any] | None] = map(next, full_slots, repeat(None))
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

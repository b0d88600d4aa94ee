"""Lets the encoding or decoding of a big value be moved to a thread, interleaved with others, and stopped.

One call into msgpack or pickle holds the GIL to its end, so long work is cut into slices, and reports each
with ``spend``. What happens then depends on how the work was started:

- ``run_briefly`` gives up once the value has proved big, and its caller starts again in a thread.
- ``run_in_slices`` is for that thread. Between slices, it lets others run, and sees whether to stop.
- Started directly, as in a worker, the work just runs.

Work is counted in items. One item is about what a short string in a list costs, a third of a microsecond.
"""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

SLICE_ITEMS = 4096
BYTES_PER_ITEM = 512  # Copying this much into fresh memory is one item of work.
FLAT_PER_ITEM = 4  # So many atoms are one item of work, when a single call into C takes a run of them.
_BRIEF_ITEMS = 8 * SLICE_ITEMS  # This is about 10 ms, beside which starting again in a thread costs little.
_BRIEF_COPY_BYTES = 4 << 20  # Copies get less time, since they are made again if the work proves too long.


class TooBig(BaseException):
    """Not an ``Exception``, so that neither the pickler nor the user's reducers take it for their failure."""


class _Brief:
    """The pace of work on the event loop, which has a fixed allowance."""

    left = _BRIEF_ITEMS

    def spend(self, items: int) -> None:
        self.left -= items
        if self.left < 0:
            raise TooBig


class _Sliced:
    """The pace of work in a thread, which may take as long as it needs."""

    def __init__(self, check_stop: Callable[[], None]) -> None:
        self._check_stop = check_stop

    def spend(self, items: int) -> None:
        self._check_stop()
        time.sleep(0)  # Otherwise a thread that waits for the GIL would wait 5 ms each time.


_pace: ContextVar[_Brief | _Sliced | None] = ContextVar("pace", default=None)


def spend(items: int) -> None:
    pace = _pace.get()
    if pace is not None:
        pace.spend(items)


def tally(count: int, items_each: int) -> None:
    """Report the work of a loop, which has just taken step number ``count``, whenever it makes a slice."""
    if count % (SLICE_ITEMS // items_each) == 0:
        spend(SLICE_ITEMS)


def paced(steps: Iterable[T], items_each: int) -> Iterator[T]:
    """The same steps, for a loop in which each costs this many items of work."""
    for count, step in enumerate(steps, 1):
        yield step
        tally(count, items_each)


def pause() -> None:
    """End a slice whose work is counted elsewhere, or need not be."""
    spend(0)


def expect(items: int) -> None:
    """This much work lies ahead. If it is too much to do briefly, none of it is wasted."""
    pace = _pace.get()
    if isinstance(pace, _Brief) and items > pace.left:
        raise TooBig


def will_copy(size: int) -> None:
    """Count a copy that lies ahead. It lets other threads run, so it matters only to brief work."""
    pace = _pace.get()
    if isinstance(pace, _Brief):
        pace.spend(size * _BRIEF_ITEMS // _BRIEF_COPY_BYTES)


def copy_items(source: Mapping[Any, Any], target: dict[Any, Any]) -> None:
    """``target.update(source)``, a slice at a time."""
    expect(len(source) // FLAT_PER_ITEM)
    items = iter(source.items())
    target.update(islice(items, SLICE_ITEMS))
    for _ in range(len(source) // SLICE_ITEMS):
        pause()
        target.update(islice(items, SLICE_ITEMS))


def is_sliced() -> bool:
    return isinstance(_pace.get(), _Sliced)


def run_briefly(work: Callable[..., T], *args: Any) -> T | None:
    """None if the work is too long for an event loop."""
    try:
        # A blocking caller runs this in its own thread, where Ctrl-C could come before a variable is reset.
        return copy_context().run(_run_with_allowance, work, args)
    except TooBig:
        return None


def _run_with_allowance(work: Callable[..., T], args: tuple[Any, ...]) -> T:
    _pace.set(_Brief())
    return work(*args)


def run_in_slices(check_stop: Callable[[], None], work: Callable[..., T], *args: Any) -> T:
    """``check_stop`` is called between slices, and stops the work by raising."""
    token = _pace.set(_Sliced(check_stop))
    try:
        with _no_full_collections:
            return work(*args)
    finally:
        _pace.reset(token)


class _NoFullCollections:
    """Puts off the garbage collector's passes over the whole heap, while any sliced work runs.

    Decoding millions of containers would start one after another, each longer than the last, and each holds
    the GIL. The short passes over new objects go on.
    """

    _NEVER = 1 << 30

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._threshold = 0  # The program's own threshold for full passes, to be restored.

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            young, middle, full = gc.get_threshold()
            if full != self._NEVER:
                self._threshold = full
                gc.set_threshold(young, middle, self._NEVER)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore()

    def _restore(self) -> None:
        young, middle, full = gc.get_threshold()
        if full == self._NEVER:  # If not, the program has set its own meanwhile.
            gc.set_threshold(young, middle, self._threshold)

    def after_fork(self) -> None:
        """The threads that were at work are not in the child."""
        self._lock = threading.Lock()
        self._users = 0
        self._restore()


_no_full_collections = _NoFullCollections()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_no_full_collections.after_fork)

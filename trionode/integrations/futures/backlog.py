"""The calls that have yet to be sent, and which of them share a task.

A task costs far more than a quick call, so the calls of a ``map`` go in batches once they have proved quick.
"""

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from . import small_values
from .worker import BATCH_S, Arguments

_MOST_CALLS = 256
# A slow call holds up the rest of its batch. So a batch grows by one only after this many quick calls in a row.
_QUICK_CALLS_PER_STEP = 16


def can_be_shared(fn: object) -> bool:
    """Whether several calls may use one copy of ``fn``, because it has no state that they could change."""
    if type(fn) is functools.partial:
        bound = [*fn.args, *fn.keywords.values()]
        return can_be_shared(fn.func) and all(
            isinstance(one, str | bytes | int | float | None) for one in bound
        )
    if isinstance(fn, BuiltinFunctionType):
        return isinstance(fn.__self__, ModuleType | type | None)
    return isinstance(fn, FunctionType | type)


class BatchSize:
    """How many calls of one ``map`` go in its next task."""

    def __init__(self) -> None:
        self.calls = 1
        self._quick_in_a_row = 0

    def learn(self, sent: int, finished: int, seconds: float) -> None:
        if finished < sent or seconds > BATCH_S:
            self._quick_in_a_row = 0
            self.calls = 1
            return
        self._quick_in_a_row += finished
        fitting = int(BATCH_S / 2 * finished / max(seconds, 1e-9))
        self.calls = max(1, min(fitting, self._quick_in_a_row // _QUICK_CALLS_PER_STEP, _MOST_CALLS))


@dataclass(slots=True, eq=False)
class PendingCall:
    """One call of the executor, from ``submit`` until its future is done.

    A call that goes in a batch may come back to the backlog without having run. So its future stays pending
    while it is out. Nobody can tell, since only ``map`` makes batches, and it keeps its futures to itself.
    """

    future: Future[Any]
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    batch_size: BatchSize | None  # It is shared by the calls that may go together.
    packed: bytes | None = None

    def pack(self) -> bool:
        self.packed = self.packed or small_values.pack((self.args, self.kwargs))
        return self.packed is not None

    def arguments(self) -> bytes | Arguments:
        return self.packed or (self.args, self.kwargs)

    def begin(self) -> bool:
        """Whether it is still wanted. If so, the future of a lone call can no longer be cancelled."""
        if self.batch_size is None:
            return self.future.set_running_or_notify_cancel()
        return not self.future.cancelled()

    def succeed(self, result: object) -> None:
        if self._may_end():
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        if self._may_end():
            self.future.set_exception(error)

    def cancel(self) -> None:
        self.future.cancel()
        self.future.set_running_or_notify_cancel()  # Until then, ``wait`` does not count it as done.

    def _may_end(self) -> bool:
        return self.future.running() or self.future.set_running_or_notify_cancel()


class CallBacklog:
    """A queue, in the order of submission. Its user guards it with a lock, so it runs no future's callbacks."""

    def __init__(self) -> None:
        self._calls: deque[PendingCall] = deque()

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, call: PendingCall) -> None:
        self._calls.append(call)

    def give_back(self, calls: list[PendingCall]) -> None:
        self._calls.extendleft(reversed(calls))

    def take_all(self) -> list[PendingCall]:
        calls = list(self._calls)
        self._calls.clear()
        return calls

    def take_batch(self) -> list[PendingCall]:
        """The calls of the next task, or none."""
        while self._calls:
            first = self._calls.popleft()
            if first.begin():
                return [first, *self._take_companions(first)]
        return []

    def _take_companions(self, first: PendingCall) -> list[PendingCall]:
        size = first.batch_size
        companions: list[PendingCall] = []
        if size is None or size.calls == 1 or not first.pack():
            return companions
        while self._calls and len(companions) + 1 < size.calls:
            following = self._calls[0]
            if following.batch_size is not size or not following.pack():
                break
            self._calls.popleft()
            if following.begin():
                companions.append(following)
        return companions

"""Calls a user's progress callback without letting it harm the node."""

from collections.abc import Callable
from types import TracebackType

import trio

from ..net.link import OnProgress
from ..records import Progress

ProgressCallback = Callable[[Progress], object]


class Reporting:
    """The callback runs in the node's own tasks. If it raises, the call is cancelled and raises that instead."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"progress is a function that takes a Progress, not {type(callback).__name__}")
        self._callback = callback
        self._error: BaseException | None = None

    def __enter__(self) -> OnProgress | None:
        if self._callback is None:
            return None
        self._scope = trio.CancelScope().__enter__()
        self._latest: dict[str, tuple[int, int]] = {}
        return self._report

    def _report(self, peer: str, done: int, total: int) -> None:
        before = self._latest.get(peer, (-1, total))
        if self._callback is None or self._error is not None or (total == before[1] and done <= before[0]):
            return
        self._latest[peer] = done, total
        try:
            self._callback(Progress(peer, done, total))
        except BaseException as error:
            self._error = error
            self._scope.cancel()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._callback is not None:
            self._callback = None
            self._scope.__exit__(kind, error, traceback)
            if self._error is not None:
                raise self._error from None

"""Runs a session in a thread of its own, for callers that block."""

import contextlib
import logging
import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import trio

from ..errors import ClosedError, ConfigError
from .session import Session

log = logging.getLogger("trionode")

T = TypeVar("T")

_EXIT_S = 5.0  # how long closing may keep the interpreter from exiting


class Call(Generic[T]):
    """Work for the session's thread. Its time limit runs there, so a result is never both made and lost."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise ConfigError(f"timeout is a number of seconds or None, not {timeout!r}")
        self.scope = trio.CancelScope(relative_deadline=math.inf if timeout is None else timeout)
        self._timeout = timeout
        self._outcome: deque[Any] = deque()
        self._failed = False
        self._done = threading.Lock()
        self._done.acquire()

    def end(self, outcome: object, *, failed: bool) -> None:
        self._outcome.append(outcome)
        self._failed = failed
        self._done.release()

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"the call did not finish within {self._timeout} s")

    def wait(self) -> None:
        with self._done:
            pass

    def abandon(self) -> None:
        """Nobody will take the result, and a traceback that holds this call must not pin it."""
        self._outcome = deque(maxlen=0)

    @property
    def failed(self) -> bool:
        return self._failed

    def result(self) -> T:
        if self._failed:
            raise self._outcome.pop()
        return self._outcome.pop()  # type: ignore[no-any-return]


class Portal:
    def __init__(self, opening: AbstractAsyncContextManager[Session], timeout: float | None) -> None:
        self.pid = os.getpid()
        self._calls: dict[Call[Any], None] = {}
        self._accepting = True
        self._crash: BaseException | None = None
        self._lock = threading.RLock()  # finalizers may close a portal at any moment
        self._token: trio.lowlevel.TrioToken | None = None
        self._opened = opened = Call[Session](timeout)
        self._thread = threading.Thread(target=self._run, args=(opening,), name="trionode", daemon=True)
        self._thread.start()
        try:
            opened.wait()
        except BaseException:
            self.close(wait_s=0)
            raise
        self.session = opened.result()

    def _run(self, opening: AbstractAsyncContextManager[Session]) -> None:
        self._calls[self._opened] = None
        try:
            trio.run(self._serve, opening)
        except BaseException as error:
            self._crash = error
            if self._opened not in self._calls:
                log.exception("a session ended with an error")
        with self._lock:
            self._accepting = False
        while self._calls:
            call, _ = self._calls.popitem()
            call.end(self._crash or call.timed_out() if call is self._opened else self._closed(), failed=True)

    def _closed(self) -> ClosedError:
        error = ClosedError("this session is closed: open another")
        error.__cause__ = self._crash
        return error

    async def _serve(self, opening: AbstractAsyncContextManager[Session]) -> None:
        with self._lock:
            self._token = trio.lowlevel.current_trio_token()
            if not self._accepting:
                return
        with self._opened.scope as scope:
            async with opening as session, trio.open_nursery() as self._nursery:
                scope.deadline = math.inf
                await trio.lowlevel.checkpoint_if_cancelled()  # the time may have run out just before
                del self._calls[self._opened]
                self._opened.end(session, failed=False)
                await trio.sleep_forever()

    def _soon(self, action: Callable[..., object], *args: Any) -> None:
        if self._token is not None:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(action, *args)

    def start(self, work: Callable[[Any], Awaitable[T]], timeout: float | None) -> Call[T]:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a progress callback cannot call the session that it reports on")
        if os.getpid() != self.pid:
            raise ClosedError("a watch or an inbox does not carry over a fork: open it again in the child")
        call: Call[T] = Call(timeout)
        with self._lock:
            if not self._accepting:
                raise self._closed()
            self._calls[call] = None
        self._soon(self._spawn, call, work)
        return call

    def _spawn(self, call: Call[T], work: Callable[[Any], Awaitable[T]]) -> None:
        if not self._opened.scope.cancel_called and not self._nursery.cancel_scope.cancel_called:
            self._nursery.start_soon(self._perform, call, work, name="call")

    async def _perform(self, call: Call[T], work: Callable[[Any], Awaitable[T]]) -> None:
        outcome: object
        try:
            with call.scope:
                outcome = await work(self.session)
            if failed := call.scope.cancelled_caught:
                outcome = call.timed_out()
        except BaseException as error:
            # The session is closing. Work that has a nursery reports that in a group.
            if BaseExceptionGroup("", [error]).subgroup(trio.Cancelled):
                raise
            outcome, failed = error, True
        del self._calls[call]
        call.end(outcome, failed=failed)
        del outcome

    def wait(self, call: Call[Any]) -> None:
        try:
            call.wait()
        except BaseException:  # Ctrl-C
            self._soon(call.scope.cancel)
            raise

    def run(self, work: Callable[[Any], Awaitable[T]], timeout: float | None) -> T:
        call = self.start(work, timeout)
        try:
            self.wait(call)
        except BaseException:
            call.abandon()
            raise
        return call.result()

    def close(self, wait_s: float | None = _EXIT_S) -> None:
        if os.getpid() != self.pid:  # a forked child has no such thread
            return
        with self._lock:
            self._accepting = False
        self._soon(self._opened.scope.cancel)
        if threading.current_thread() is not self._thread:
            self._thread.join(wait_s)

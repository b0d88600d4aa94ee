"""Runs a session in a thread of its own, for callers that block and for those under asyncio.

Ctrl-C can land between any two steps of a caller. So a caller takes no lock that another needs, and all that
it starts is inside a ``try`` that withdraws it.
"""

import contextlib
import errno
import logging
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import trio

from .. import ulimits
from ..api.session import Session
from ..errors import ClosedError, ConfigError, LimitError

log = logging.getLogger("trionode")

T = TypeVar("T")


class PortalCall(Generic[T]):
    """Work for the session's thread. Its time limit runs there, so a result is never both made and lost."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is None:
            self.scope = trio.CancelScope()
        elif isinstance(timeout, int | float) and timeout >= 0:
            self.scope = trio.CancelScope(relative_deadline=timeout)
        else:
            raise ConfigError(f"timeout is a number of seconds or None, not {timeout!r}")
        self._timeout = timeout
        # The result or the error, until it is taken. ``abandon`` swaps in a deque that keeps nothing.
        self._outcome: deque[Any] = deque()
        self._failed = False
        self.ended = False
        # This is held until the call ends. An Event is written in Python, so Ctrl-C could leave it locked.
        self._done = threading.Lock()
        self._done.acquire()
        self.on_end: Callable[[], object] | None = None  # For a caller that cannot block in ``wait``.

    def end(self, outcome: object, *, failed: bool) -> None:
        self._outcome.append(outcome)
        self._failed = failed
        self.ended = True
        self._done.release()
        if self.on_end is not None:
            self.on_end()

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"the call did not finish within {self._timeout} s")

    def wait(self) -> None:
        self._done.acquire()

    def abandon(self) -> None:
        """Nobody will take the result, and a traceback that holds this call must not pin it."""
        self._outcome = deque(maxlen=0)

    def result(self) -> T:
        if self._failed:
            raise self._outcome.pop()
        return self._outcome.pop()  # type: ignore[no-any-return]


class Portal:
    """Owns a thread that runs trio, and the session in it. Each call is a task in that thread.

    Every call that was accepted ends, at the latest with the thread, so no caller waits for ever. Its public
    methods are for callers' threads. ``open`` and ``run`` block, and ``start`` and ``begin`` are their first halves.

    Making one starts nothing, so that its owner can arrange to ``close`` it before it calls ``open``.
    """

    session: Session

    def __init__(self, opening: AbstractAsyncContextManager[Session], timeout: float | None) -> None:
        self.pid = os.getpid()
        # The calls that callers wait for, as an ordered set.
        self._calls: dict[PortalCall[Any], None] = {}
        self._accepting = True
        self._crash: BaseException | None = None
        self._token: trio.lowlevel.TrioToken | None = None
        # The opening of the session. Its scope goes on round the open session, so cancelling it closes that.
        self.opened = PortalCall[None](timeout)
        self.finished = PortalCall[None](None)  # It ends as the thread does.
        self._thread = threading.Thread(
            target=self._thread_main, args=(opening,), name="trionode", daemon=True
        )

    def start(self) -> None:
        if sys.is_finalizing():  # A thread would never run, and its starter would wait for it.
            raise ClosedError(
                "Python is shutting down, so no session can open: do this before the program ends"
            )
        try:
            self._thread.start()
        except RuntimeError as error:
            raise LimitError(f"{error}{ulimits.cure(errno.EAGAIN)}") from None

    def open(self) -> None:
        try:
            self.start()
            self.opened.wait()
            self.opened.result()
        except BaseException:
            self.close(wait_s=0)
            raise

    def _thread_main(self, opening: AbstractAsyncContextManager[Session]) -> None:
        self._calls[self.opened] = None
        try:
            trio.run(self._serve, opening)
        except BaseException as error:
            self._crash = error
            if self.opened not in self._calls:
                log.exception("a session ended with an error")
        # A caller adds its call before it reads this, so either it is in the list or the caller is refused.
        self._accepting = False
        for call in list(self._calls):
            if call is not self.opened:
                call.end(self._closed_error(), failed=True)
            elif self._crash is not None:
                call.end(self._crash, failed=True)
            else:
                call.end(call.timed_out(), failed=True)
        self._calls.clear()
        self.finished.end(None, failed=False)

    def _closed_error(self) -> ClosedError:
        error = ClosedError("this session is closed: open another")
        error.__cause__ = self._crash
        return error

    async def _serve(self, opening: AbstractAsyncContextManager[Session]) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if not self._accepting:  # ``close`` came too early to find the token.
            return
        with self.opened.scope as scope:
            async with opening as self.session, trio.open_nursery() as self._nursery:
                scope.deadline = math.inf
                await trio.lowlevel.checkpoint_if_cancelled()  # The time may have run out just before.
                del self._calls[self.opened]
                self.opened.end(None, failed=False)
                await trio.sleep_forever()

    def _soon(self, action: Callable[..., object], *args: Any) -> None:
        if self._token is not None:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(action, *args)

    def check_caller(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a progress callback cannot call the session that it reports on")

    def run(self, work: Callable[[Any], Awaitable[T]], timeout: float | None) -> T:
        """Run ``work(session)`` in the session's thread, and wait for it."""
        self.check_caller()
        call: PortalCall[T] = PortalCall(timeout)
        try:
            self.begin(call, work)
            call.wait()
            return call.result()
        except BaseException:
            if not call.ended:  # Ctrl-C interrupted the wait.
                self._soon(self._withdraw, call)
            call.abandon()
            raise

    def begin(self, call: PortalCall[T], work: Callable[[Any], Awaitable[T]]) -> None:
        """Unless this raises, the call is sure to end."""
        if os.getpid() != self.pid:
            raise ClosedError("a watch or an inbox does not carry over a fork: open it again in the child")
        self._calls[call] = None
        if not self._accepting:
            self._calls.pop(call, None)
            raise self._closed_error()
        self._soon(self._spawn, call, work)

    def cancel(self, call: PortalCall[Any]) -> None:
        """The call still ends, once its work has stopped."""
        self._soon(call.scope.cancel)

    def post(self, work: Callable[[Any], Awaitable[object]]) -> None:
        """Start work that nobody waits for. Safe in a finalizer."""
        if os.getpid() == self.pid:
            self._soon(self._spawn, PortalCall(None), work)

    def _withdraw(self, call: PortalCall[Any]) -> None:
        call.scope.cancel()
        self._calls.pop(call, None)

    def _spawn(self, call: PortalCall[T], work: Callable[[Any], Awaitable[T]]) -> None:
        if self.opened.scope.cancel_called or self._nursery.cancel_scope.cancel_called:
            return  # The session is closing, and the end of the thread fails the call.
        self._nursery.start_soon(self._perform, call, work, name="call")

    async def _perform(self, call: PortalCall[T], work: Callable[[Any], Awaitable[T]]) -> None:
        outcome: object
        try:
            with call.scope:
                outcome = await work(self.session)
            failed = call.scope.cancelled_caught
            if failed:
                outcome = call.timed_out()
        except BaseException as error:
            # The session is closing. Work that has a nursery reports that in a group.
            if BaseExceptionGroup("", [error]).subgroup(trio.Cancelled):
                raise
            outcome = error
            failed = True
        self._calls.pop(call, None)
        call.end(outcome, failed=failed)
        del outcome  # An error's traceback has this frame, so they would keep each other alive.

    def close(self, wait_s: float | None) -> None:
        """Close the session, and wait up to ``wait_s`` for its thread to end. Safe to repeat."""
        if os.getpid() != self.pid:  # A forked child has no such thread.
            return
        self._accepting = False
        self._soon(self.opened.scope.cancel)
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join(wait_s)

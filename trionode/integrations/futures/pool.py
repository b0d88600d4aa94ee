"""The thread behind an executor. It runs a trio session, and turns calls into tasks and tasks into results."""

import contextlib
import logging
import math
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import trio

from ... import Ref, Session, connect, open_node
from ...errors import ClosedError, PeerUnreachableError, TaskError, WorkerCrashedError
from .._cluster import chosen_address, count_workers, own_node_settings
from .._errors import as_itself
from . import small_values
from .backlog import CallBacklog, PendingCall
from .worker import BatchReport, BatchRunner, Failure, ManagerKey, Setup

log = logging.getLogger("concurrent.futures")

_RECOUNT_S = 2.0  # While calls wait, the cluster's workers are counted this often, since nodes come and go.

_open_pools: set["CallPool"] = set()
_exiting = False


class CallPool:
    """Owns a thread, the session in it, and every call that has not ended.

    Every call that ``add`` accepts ends, at the latest with the thread. Few are sent at a time, so that the rest can
    be cancelled and take no room in the store. The public methods are for any thread.
    """

    _session: Session

    def __init__(
        self, address: str | None, options: dict[str, Any], max_workers: int | None, setup: Setup | None
    ) -> None:
        self._address = chosen_address(address)
        self._options = options
        self._max_workers = max_workers
        self._setup = setup
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._thread_main, name="TrionodeExecutor", daemon=True)
        self._opened: Future[None] = Future()
        self._ended = threading.Event()  # Ctrl-C in ``Thread.join`` can mark a live thread as ended.
        self._token: trio.lowlevel.TrioToken | None = None

        # The lock guards these. It is reentrant, since the garbage collector may call ``close`` anywhere.
        self._lock = threading.RLock()
        self._backlog = CallBacklog()
        self._closing = False
        self._cancelling = False
        self._breakage: tuple[str, BaseException | None] | None = None  # Why it is broken, and the cause.

        # Only the pool's thread changes these.
        self._scope = trio.CancelScope()
        self._changed = trio.Event()
        self._sent: dict[PendingCall, list[PendingCall]] = {}  # The calls of each task, by the first.
        self._window = 1  # How many tasks may be out.
        self._recount_at = -math.inf
        self._setups_sent = 0

    def open(self) -> None:
        if _exiting:
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        self._thread.start()
        try:
            self._opened.result()
        except BaseException:
            self.close()
            raise

    def add(self, call: PendingCall) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("an executor does not carry over a fork: make another in the child")
        with self._lock:
            if self._breakage is not None:
                raise self._broken_error()
            if self._closing:
                after = "interpreter shutdown" if _exiting else "shutdown"
                raise RuntimeError(f"cannot schedule new futures after {after}")
            self._backlog.add(call)
            if len(self._backlog) == 1:  # With more, the thread knows already.
                self._soon(self._wake)

    def close(self, cancel: bool = False) -> None:
        """Accept no more calls, and end after the last. With ``cancel``, those that wait for a worker never run."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._closing = True
            self._cancelling |= cancel
            unsent = self._backlog.take_all() if cancel else []
            # A call that there is room for has as good as begun, even if the thread has yet to see it.
            room = max(0, self._window - len(self._sent))
            self._backlog.give_back(unsent[:room])
        for call in unsent[room:]:
            call.cancel()
        self._soon(self._wake)

    def interrupt(self) -> None:
        """End now. Ctrl-C at a terminal reaches the workers of a ``ProcessPoolExecutor``, but not a node's."""
        if os.getpid() == self._pid:
            self.close(cancel=True)
            self._soon(lambda: self._break("the executor was interrupted", None))

    def join(self) -> None:
        if os.getpid() != self._pid:
            return
        if threading.current_thread() is self._thread:
            raise RuntimeError("a future's callback cannot wait for its executor: use shutdown(wait=False)")
        try:
            self._ended.wait()
        except KeyboardInterrupt:
            self.interrupt()
            raise
        self._thread.join()

    def _soon(self, action: Callable[[], None]) -> None:
        if self._token is not None:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(action)

    def _broken_error(self) -> BrokenProcessPool:
        assert self._breakage is not None
        reason, cause = self._breakage
        error = BrokenProcessPool(f"{reason}, so it runs no more calls: make another")
        error.__cause__ = cause
        return error

    # The rest runs in the pool's thread.

    def _thread_main(self) -> None:
        _open_pools.add(self)
        try:
            trio.run(self._serve)
        except BaseException as error:
            if self._opened.done():
                self._note_breakage("the executor's session has failed", error)
            else:
                self._opened.set_exception(error)
        try:
            left = [call for calls in self._sent.values() for call in calls if not call.future.done()]
            with self._lock:
                left += self._backlog.take_all()
            for call in left:
                call.fail(self._broken_error())
        finally:
            self._sent.clear()
            self._setup = None
            _open_pools.discard(self)
            self._ended.set()

    async def _serve(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        opening: contextlib.AbstractAsyncContextManager[Session]
        if self._address is None:
            opening = open_node(**own_node_settings(self._max_workers, self._options))
        else:
            opening = connect(self._address, **self._options)
        async with opening as self._session:
            self._opened.set_result(None)
            with self._scope:
                async with trio.open_nursery() as nursery:
                    await self._dispatch(nursery)

    def _wake(self) -> None:
        self._changed.set()

    def _note_breakage(self, reason: str, cause: BaseException | None) -> None:
        while isinstance(cause, ExceptionGroup):  # Several tasks meet the same end of a link.
            cause = cause.exceptions[0]
        with self._lock:
            self._breakage = self._breakage or (reason, cause)

    def _break(self, reason: str, cause: BaseException | None) -> None:
        """Closing the session stops its tasks, and the end of the thread fails their calls."""
        self._note_breakage(reason, cause)
        self._scope.cancel()

    async def _dispatch(self, nursery: trio.Nursery) -> None:
        while not self._is_finished():
            if self._backlog and trio.current_time() >= self._recount_at:
                await self._size_window()
            elif self._backlog and len(self._sent) < self._window:
                await self._send_next(nursery)
            else:
                with trio.move_on_at(self._recount_at if self._backlog else math.inf):
                    await self._changed.wait()
                self._changed = trio.Event()

    def _is_finished(self) -> bool:
        with self._lock:
            return self._closing and not self._backlog and not self._sent

    async def _size_window(self) -> None:
        """Each worker has a second task ready, unless more than ``max_workers`` might then run at once."""
        workers = count_workers(await self._session.statistics(), await self._session.peers())
        self._recount_at = trio.current_time() + _RECOUNT_S
        if self._max_workers == 1:
            self._window = 1  # Programs rely on these calls running in order.
        elif self._max_workers is not None and (self._max_workers < workers or self._address is not None):
            self._window = min(self._max_workers, 2 * workers)
        else:
            self._window = 2 * workers

    async def _send_next(self, nursery: trio.Nursery) -> None:
        with self._lock:
            calls = self._backlog.take_batch()
        if not calls:
            return
        self._sent[calls[0]] = calls
        # The initializer's arguments may be large. So they go only with the first tasks, and when asked for.
        with_setup = self._setups_sent < self._window
        self._setups_sent += with_setup
        try:
            ref = await self._submit(calls, with_setup)
        except Exception as error:
            await self._fail(calls, error)
        else:
            nursery.start_soon(self._collect, calls, ref)

    async def _submit(self, calls: list[PendingCall], with_setup: bool) -> Ref[Any]:
        runner = BatchRunner(calls[0].fn, self._setup is not None, self._manager_key())
        arguments = [call.arguments() for call in calls]
        setup = self._setup if with_setup else None
        return await self._session.submit(runner, arguments, setup, retries=0, copy=True)

    def _manager_key(self) -> ManagerKey | None:
        """It is the program's secret, so only the workers of a private node get it."""
        is_private = self._address is None and not self._options.get("peers")
        if not is_private or "multiprocessing.managers" not in sys.modules:
            return None
        return ManagerKey(bytes(multiprocessing.current_process().authkey))

    async def _collect(self, calls: list[PendingCall], ref: Ref[Any]) -> None:
        try:
            report = await self._report(ref)
            if report.needs_setup:
                report = await self._report(await self._submit(calls, with_setup=True))
        except Exception as error:
            await self._fail(calls, error)
            return
        if report.setup_failure is None:
            self._deliver(calls, report)
            return
        log.critical("Exception in initializer:\n%s", report.setup_failure[1])
        self._break("the executor's initializer has failed", _exception(report.setup_failure))

    async def _report(self, ref: Ref[Any]) -> BatchReport:
        try:
            return BatchReport(*await self._session.get(ref, copy=True))
        finally:
            ref.release()  # An error's traceback would keep it.

    def _deliver(self, calls: list[PendingCall], report: BatchReport) -> None:
        ended = len(report.results) + (report.failure is not None)
        if calls[0].batch_size is not None:
            calls[0].batch_size.learn(len(calls), len(report.results), report.seconds)
        if report.failure is not None:
            calls[ended - 1].fail(_exception(report.failure))
        # ``map`` waits for the first, so that ends last, and wakes it only once. Each result is popped, since
        # whoever takes one may expect it to be freed when they drop it.
        for call in reversed(calls[: len(report.results)]):
            call.succeed(_value(report.results.pop()))
        with self._lock:
            cancelling = self._cancelling
            if not cancelling:
                self._backlog.give_back(calls[ended:])
        if cancelling:
            for call in calls[ended:]:
                call.cancel()
        self._forget(calls)

    async def _fail(self, calls: list[PendingCall], error: Exception) -> None:
        """The task as a whole has failed."""
        if isinstance(error, PeerUnreachableError | ClosedError):
            await self._session.statistics()  # If it is the host that has gone, this ends the session.
        raised = _as_in_a_process_pool(error)
        _drop_tracebacks(raised)
        for call in calls:
            call.fail(raised)
        self._forget(calls)

    def _forget(self, calls: list[PendingCall]) -> None:
        del self._sent[calls[0]]
        self._wake()


def _value(result: bytes | tuple[Any]) -> Any:
    return small_values.unpack(result) if isinstance(result, bytes) else result[0]


def _exception(failure: Failure) -> BaseException:
    error, trace = failure
    if error is None:
        return TaskError(f"the call raised an exception that cannot be pickled\n\nOn the worker:\n{trace}")
    error.__cause__ = TaskError(f"on the worker:\n{trace}")
    return error


def _as_in_a_process_pool(error: Exception) -> BaseException:
    if not isinstance(error, WorkerCrashedError):
        return as_itself(error)
    crash = BrokenProcessPool(f"{error}. The executor's other calls go on")
    crash.__cause__ = error
    return crash


def _drop_tracebacks(error: BaseException) -> None:
    """Their frames are the executor's own, and would keep a call's arguments for as long as its future."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        link.__traceback__ = None
        link = link.__cause__ or link.__context__


def _finish_at_exit() -> None:
    global _exiting
    _exiting = True
    pools = list(_open_pools)
    for pool in pools:
        pool.close()
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
            pool.interrupt()
    for pool in pools:
        pool.join()


# CPython's executors use this hook too. By the time of ``atexit``, a session can start no threads.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]

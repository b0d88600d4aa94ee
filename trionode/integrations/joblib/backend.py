"""What joblib calls. Each of its batches is a task, which a thread submits and waits for."""

import contextlib
import operator
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from .._cluster import chosen_address, count_workers
from .._errors import as_itself
from .._sessions import BlockingSession, shared_session
from .._task_group import TaskGroup
from .arguments import LargeArgument, LargeArguments, with_refs


class TrionodeBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Serves every ``Parallel`` inside one ``parallel_config``, and owns a ``_Run`` while any of them is under way.

    Those that overlap, as generators may, share the run. A ``Parallel`` inside a task uses threads, as it does
    under joblib's own processes.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, address: str | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._address = address
        self._options = options
        self._n_jobs = 1
        self._lock = threading.RLock()  # The garbage collector may end a call, by closing its generator.
        self._calls = 0
        self._run: _Run | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        if n_jobs > 0:
            return n_jobs
        with self._session() as session:
            workers = count_workers(session.statistics(), session.peers())
        # Given 1, joblib would run the calls in this process.
        return max(2, workers + 1 + n_jobs)

    def configure(self, n_jobs: int = 1, parallel: object = None, **_: Any) -> int:
        self.parallel = parallel
        self._n_jobs = self.effective_n_jobs(n_jobs)
        return self._n_jobs

    def start_call(self) -> None:
        with self._lock:
            if self._run is None:
                self._run = _Run(self._session(), self._n_jobs)
            self._calls += 1

    def stop_call(self) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls or self._run is None:
                return
            run = self._run
            self._run = None
        run.end()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def submit(self, func: Any, callback: Callable[[Future[Any]], object]) -> Future[Any] | None:
        run = self._run
        return None if run is None else run.start(func, callback)

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        error = future.exception()
        if error is not None:
            raise as_itself(error)
        return future.result()

    def _session(self) -> contextlib.AbstractContextManager[BlockingSession]:
        return shared_session(chosen_address(self._address), self._options)


class _Run:
    """Owns a use of a session, the batches under way and their large arguments."""

    def __init__(self, opening: contextlib.AbstractContextManager[BlockingSession], n_jobs: int) -> None:
        self._exits = contextlib.ExitStack()
        self._session = self._exits.enter_context(opening)
        self._threads = ThreadPoolExecutor(n_jobs, "trionode-joblib")
        self._tasks = TaskGroup(self._session)
        self._large = LargeArguments(self._session)

    def start(self, batch: Any, callback: Callable[[Future[Any]], object]) -> Future[Any] | None:
        held = self._large.hold(batch.items)
        try:
            future = self._threads.submit(self._compute, batch, held)
        except RuntimeError:
            self._large.release(held)
            if self._tasks.cancelled:
                return None  # Another thread has just ended the call.
            raise
        # The callback dispatches the next batch, which then finds the arguments still stored.
        future.add_done_callback(callback)
        future.add_done_callback(lambda _: self._large.release(held))
        return future

    def end(self) -> None:
        """After an error, or a generator that was closed early, this stops the batches that are left."""
        with self._exits:
            self._tasks.cancel()
            self._threads.shutdown(wait=False)

    def _compute(self, batch: Any, held: dict[int, LargeArgument]) -> Any:
        self._tasks.check()
        batch.items = with_refs(batch.items, held)
        fn = batch.items[0][0]
        name = str(getattr(fn, "__name__", type(fn).__name__))
        with self._tasks.running(operator.call, batch, name=name, copy=True) as ref:
            return self._session.get(ref, copy=True)

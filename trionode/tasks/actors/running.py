"""One actor's life on its node: its worker, its constructor, its calls and its restarts."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import trio

from ... import limits
from ...errors import ActorDiedError, ConfigError, TrionodeError, WorkerCrashedError
from ...objects.registry import Registry
from ...store.reading import Reading
from ...wire.messages import ErrorReport
from ...wire.peer_messages import JobEnding, Outcome
from ..code.folders import CannotUnpackError, CodeFolders
from ..executor.job import Job, JobStage
from ..executor.pool import Pool
from ..executor.process import Launcher
from ..executor.reports import Reports
from ..executor.reservations import Reservation
from ..executor.results import ResultWriter
from ..executor.setting import setting_for
from ..executor.worker_link import Worker, start_process
from ..failures import failure_from
from .calls import ActorCalls
from .names import ActorNames
from .self_wait import SelfWaitWarning

log = logging.getLogger("trionode")


@dataclass(frozen=True)
class Surroundings:
    """What all of a node's actors use."""

    registry: Registry
    reading: Reading
    code_folders: CodeFolders
    launcher: Launcher
    pool: Pool
    results: ResultWriter
    reports: Reports
    names: ActorNames
    end_job: Callable[[Job, Outcome], None]  # The executor's, which tells the job's owner.


class RunningActor:
    """Owns an actor's worker, its name, and the pins on what a restart needs. It hears the worker's events.

    ``start`` is the job that its owner sent. For each restart, a copy of that job is made which no owner knows of.
    ``run`` is a task in the node's background, from the moment that the constructor's arguments are here.
    """

    def __init__(self, start: Job, reservation: Reservation, around: Surroundings) -> None:
        assert start.spec.start is not None
        self.id = start.key
        self.start = start
        self.name = start.spec.start.name
        self.reservation = reservation
        self.calls = ActorCalls(around.end_job)
        self.worker: Worker | None = None
        self.restarts_left = start.spec.start.restarts
        self.death: str | None = None  # Why it has ended for good, as the rest of a sentence about it.
        self.gone = trio.Event()  # Set once its process is gone, and its resources are free.
        self.pins = around.registry.pin()
        self._around = around
        self._constructor: Job | None = start  # Until it has returned or failed.
        self._waiting = trio.CancelScope()  # Round the wait for its name and its resources.
        self._self_wait = SelfWaitWarning(around.registry.name, around.reports)

    def died(self, how: str, cure: str = "Start another") -> ErrorReport:
        node_name = self._around.registry.name
        return ErrorReport.of(
            ActorDiedError(f"actor {self.start.spec.label} on node {node_name!r} {how}. {cure}")
        )

    def stop(self, why: str) -> None:
        """End it for good. Safe to repeat."""
        if self.death is not None:
            return
        self.death = why
        if self.name is not None:
            self._around.names.release(self.name, self.id)
        self._waiting.cancel()
        if self.start.stage is JobStage.STAGING and self.start.staging_scope is not None:
            self.start.staging_scope.cancel()
        self.calls.fail_waiting(self.died(why))
        if self.worker is not None:
            self.worker.kill()

    def count_waiting(self) -> int:
        """Its calls that have not begun, and its constructor if that has not."""
        queued = self.calls.queue.count()
        if self.worker is None:
            return queued + 1 if self._constructor is self.start else queued
        return queued + max(0, len(self.worker.jobs) - 1)

    def schedule(self) -> None:
        if self.worker is not None and self._constructor is None:
            self.calls.feed(self.worker, self.start.code)

    async def run(self) -> None:
        try:
            self._pin_for_later()
            with self._waiting:
                if self.name is not None and self.death is None:
                    await self._around.names.claim(self.name, self.id)
                if not await self._around.pool.wait_until_vacant(self.reservation):
                    self.on_constructor_ended(self.start.not_started())  # Its owner places it again.
            while self.death is None:
                await self._run_instance()
        except Exception as error:
            failure = failure_from(error, self.start.spec, self._around.registry.name)
            self.stop(f"could not start: {failure.text}")
            if self._constructor is not None:
                self.on_constructor_ended(self._constructor.failed(failure))
        finally:
            self.pins.release()
        if self._constructor is not None:
            assert self.death is not None
            self.on_constructor_ended(self._constructor.failed(self.died(self.death)))

    def _pin_for_later(self) -> None:
        """A restart needs the constructor's arguments, and a repair of its folder needs its ``code=``."""
        ids = [argument.descriptor.id for argument in self.start.request.arguments]
        if not self.restarts_left:
            ids = [id for id in ids if id == self.start.code_id]
        self.pins.extend(self._around.registry.find(ids))

    # One instance.

    async def _run_instance(self) -> None:
        around = self._around
        job = self._constructor or await self._job_for_restart()
        if self.death is not None:
            return
        setting = setting_for(job, tuple(self.reservation.shares) or None)
        try:
            process = start_process(around.launcher, setting)
        except ConfigError as error:
            self.on_failed_start(job, str(error))
            return
        worker = Worker(process, setting, around.registry.name, around.results, around.reports, self)
        self.worker = worker
        worker.start(job)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._look_after, worker)
            how_it_ended = await worker.run()
            nursery.cancel_scope.cancel()
            self.worker = None
            if self.death is None:
                self._on_crashed(how_it_ended)

    async def _job_for_restart(self) -> Job:
        start = self.start
        job = Job(start.session, start.request, start.function)
        job.code = start.code
        self._constructor = job
        ids = [argument.descriptor.id for argument in start.request.arguments]
        job.arguments = await self._around.reading.open_all([id for id in ids if id != start.code_id])
        return job

    def _on_crashed(self, how_it_ended: str) -> None:
        how = f"died: its worker {how_it_ended}"
        if self.restarts_left:
            self.restarts_left -= 1
            log.warning("actor %s %s; starting it again", self.start.spec.label, how)
            self.calls.fail_waiting(self.died(how, "Later calls go to a new instance"))
        else:
            how += self._why_no_restart()
            log.warning("actor %s %s", self.start.spec.label, how)
            self.stop(how)

    def _why_no_restart(self) -> str:
        """A sentence to append. It is empty unless the actor had restarts, and has none left."""
        assert self.start.spec.start is not None
        restarts = self.start.spec.start.restarts
        return f". It has used up restarts={restarts}" if restarts and not self.restarts_left else ""

    async def _look_after(self, worker: Worker) -> None:
        while True:
            await trio.sleep(limits.WORKER_TIDY_S / 2)
            if worker.idle and worker.idle_s >= limits.WORKER_TIDY_S:
                worker.tidy()
            self._self_wait.review(worker, self.calls.queue)
            code_id = self.start.code_id
            if code_id is not None and self._around.code_folders.find(self.start) is None:
                await self._restore_code(code_id)

    async def _restore_code(self, code_id: bytes) -> None:
        """An actor lives long enough to meet a cleaner of temporary files. On a full disk, it does without."""
        try:
            (code,) = await self._around.reading.open_all([code_id])
            with code:
                self.start.code = await self._around.code_folders.unpack(self.start, code)
        except (CannotUnpackError, TrionodeError) as error:
            log.info("actor %s lacks some of its code=: %s", self.start.spec.label, error)

    # How jobs end.

    def on_constructor_ended(self, outcome: Outcome) -> None:
        job = self._constructor
        assert job is not None
        self._constructor = None
        if outcome.ending is not JobEnding.DONE:
            cause = "it was cancelled" if outcome.failure is None else outcome.failure.text
            self.stop(f"could not start: {cause}")
        if job is self.start:
            self._around.end_job(job, outcome)
        else:
            job.release_work()

    # ``WorkerEvents``.

    def on_ready(self) -> None:
        pass

    def on_waiting(self, worker: Worker) -> None:
        """An actor lends nothing, since it has no place in the pool."""
        self._self_wait.on_waiting(worker)

    def on_failed(self, job: Job, outcome: Outcome) -> None:
        failure = outcome.failure
        if failure is not None and outcome.ending is JobEnding.CRASHED:
            may_restart = self.restarts_left and job is not self._constructor
            cure = "Later calls go to a new instance" if may_restart else "Start another"
            how = f"died in {job.spec.label}: {failure.text}{self._why_no_restart()}"
            outcome = job.failed(self.died(how, cure))
        if job is self._constructor:
            self.on_constructor_ended(outcome)
        else:
            self._around.end_job(job, outcome)

    def on_failed_start(self, job: Job, cause: str) -> None:
        node_name = self._around.registry.name
        error = WorkerCrashedError(f"node {node_name!r} cannot start a worker: {cause}")
        self.on_constructor_ended(job.not_set_up(error))

    def on_unstarted(self, jobs: list[Job]) -> None:
        """After a recall, or from a worker that is gone. Then ``run`` sees to what becomes of them."""
        self.calls.put_back([job for job in jobs if job is not self._constructor])
        if self.death is not None:
            self.calls.fail_waiting(self.died(self.death))
        self.schedule()

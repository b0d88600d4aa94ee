"""Gives jobs to workers, first in, first out, as their resources allow.

A worker runs one job at a time, and only jobs with its own setting. If no such worker is idle, one is started.
Jobs that their owner expects to be quick may also be *pipelined*: sent to a busy worker, to wait inside it. If
the one ahead turns out to be slow, they are recalled and queued here again.

A job that waits for other tasks lends out its place and its ``cpu``. It takes them back the moment that its wait
ends, even if they are in use: to hold it up could deadlock, since the borrower may be waiting for it in turn.
"""

import logging
from collections.abc import Callable

import trio

from ...concurrency import Background
from ...errors import ConfigError, WorkerCrashedError
from ...wire.peer_messages import Member, Outcome
from ...wire.work import Resources
from ..capacity import ROUNDING, total_resources
from .devices import Devices, Shares, find_devices
from .idle_workers import IdleWorkers
from .job import Job, JobStage
from .job_queue import JobQueue, Line
from .nesting import Admission
from .process import Launcher
from .reports import Reports
from .reservations import Reservation, Reservations
from .results import ResultWriter
from .sessions import ServedSession
from .setting import Setting, setting_for
from .waiting import WaitingJobs, kept_while_waiting
from .worker_link import PIPELINE_JOBS, Worker, start_process

log = logging.getLogger("trionode")

_PATIENCE_S = 0.02  # Then the jobs behind a slow one are recalled, and an unwanted one's worker is killed.
_FAILED_STARTS = 3  # For one job. Then it goes back, unless a running job may yet free what a worker needs.
_START_AGAIN_S = 0.1  # Times the number of failed starts, up to that many.


class Pool:
    """Owns the workers, and the queue of jobs whose arguments are ready.

    A job starts only if the running ones leave it one of the node's ``workers``, and they and the actors its resources.
    Each worker has a task in the node's background. ``schedule`` never waits, so any task may call it.
    """

    def __init__(
        self,
        member: Member,
        background: Background,
        launcher: Launcher,
        results: ResultWriter,
        reports: Reports,
        end_job: Callable[[Job, Outcome], None],
        announce_spare: Callable[[], None],
    ) -> None:
        self.workers: list[Worker] = []  # Oldest first. One stays here until its process is gone.
        self.queue = JobQueue()
        self.waiting = WaitingJobs(member.name, reports)
        self.idle = IdleWorkers(self.workers, member.workers)
        self._node_name = member.name
        self._size = member.workers
        totals = total_resources(member)
        gpu = totals.get("gpu")
        self._devices = Devices(gpu, find_devices(gpu)) if gpu else None
        self.reservations = Reservations(totals, self._devices)
        self._waiting_actor_count = 0
        self._waiting_actors = trio.lowlevel.ParkingLot()  # For running jobs to leave their resources.
        self._background = background
        self._launcher = launcher
        self._results = results
        self._reports = reports
        self._end_job = end_job
        self._announce_spare = announce_spare
        self._needs_watching = trio.lowlevel.ParkingLot()  # Woken when a job is pipelined or withdrawn.

    # A worker's life.

    async def start(self) -> None:
        """Start one worker and end it, so that a node which can have none says so at once."""
        if not self._size:
            return
        self._background.keep_running(self._watch_slow_jobs)
        self._background.keep_running(self.idle.run)
        nobody = ServedSession(self._node_name, 0)
        nobody.end()
        try:
            worker = self._make_worker(Setting(nobody, env=(), code=None, threads=1, devices=None))
        except ConfigError as error:
            raise ConfigError(f"a worker could not start: {error}") from None
        how_it_ended = await worker.run()
        if not worker.was_ready:
            raise ConfigError(f"a worker could not start: {worker.startup_output}it {how_it_ended}")

    def _make_worker(self, setting: Setting) -> Worker:
        process = start_process(self._launcher, setting)
        return Worker(process, setting, self._node_name, self._results, self._reports, self)

    def _add_worker(self, setting: Setting) -> Worker:
        worker = self._make_worker(setting)
        self.workers.append(worker)
        setting.session.add_user()
        self._background.start_soon(self._run_worker, worker)
        return worker

    async def _run_worker(self, worker: Worker) -> None:
        try:
            how_it_ended = await worker.run()
        finally:
            self.workers.remove(worker)
            worker.setting.session.remove_user()
        if worker.was_ready and not worker.killed:
            log.warning("a worker %s", how_it_ended)
        self.schedule()

    def _start_again_later(self, job: Job, cause: str) -> None:
        """Meanwhile the job is out of the queue, so that one session's bad ``env`` holds up no other."""
        log.warning("a worker could not start: %s", cause[-500:])
        job.failed_starts += 1
        self.idle.end_spare()  # They may have the processes, descriptors or memory that it lacked.
        if job.failed_starts >= _FAILED_STARTS and not self._may_get_worker(job):
            error = WorkerCrashedError(f"node {self._node_name!r} cannot start a worker: {cause}")
            self._end_job(job, job.not_set_up(error))
            return
        job.stage = JobStage.STAGING
        job.staging_scope = trio.CancelScope()
        self._background.start_soon(self._requeue_after_pause, job, job.staging_scope)

    def _may_get_worker(self, job: Job) -> bool:
        return any(worker.ready and worker.setting.session is job.session for worker in self.workers)

    async def _requeue_after_pause(self, job: Job, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(_START_AGAIN_S * min(job.failed_starts, _FAILED_STARTS))
        self.on_unstarted([job])

    # Giving out jobs.

    def enqueue(self, job: Job) -> None:
        job.stage = JobStage.QUEUED
        if self._is_kept_out(job):
            self._end_job(job, job.not_started())
        else:
            self.queue.append(job)

    def schedule(self) -> None:
        """Give queued jobs to workers, oldest first.

        A job whose resources are taken is passed over, and later jobs that need other resources go ahead of it.
        """
        if self._waiting_actors:
            self._waiting_actors.unpark_all()
        held_up: set[Line] = set()
        job = self.queue.oldest(held_up)
        if job is None:
            return
        free_places, free = self._count_free()
        to_flush: dict[Worker, None] = {}
        admission = self._admission() if self.waiting.jobs else None
        while job is not None:
            if admission is not None and not admission.admits(job.spec.depth):
                self._hold_back(job, admission, held_up)
                job = self.queue.oldest(held_up)
                continue
            lacking = _lacking(job, free) if free_places else []
            shares: Shares | None = None
            if free_places and not lacking and "gpu" in job.needs:
                shares = self._free_devices_for(job)
                if shares is None:
                    lacking = ["gpu"]
            if free_places and not lacking:
                self.queue.remove(job)
                worker = self._start_job(job, shares or {})
                if worker is not None:
                    to_flush[worker] = None
                    free_places -= 1
                    _take_resources(job.spec.resources, free)
                    if admission is not None:
                        admission.on_started(job.spec.depth)
            else:
                # Not past a job or an actor that is held up, or a pipeline could keep taking what it waits for.
                pipeline = None if held_up or self._waiting_actor_count else self._pipeline_for(job)
                if pipeline is not None:
                    self.queue.remove(job)
                    pipeline.start(job)
                    to_flush[pipeline] = None
                elif not free_places:
                    break
                else:
                    held_up.add(job.line)
                    # What is left of the resources that it lacks is kept for it, or others could starve it.
                    for resource in lacking:
                        free[resource] = 0.0
            job = self.queue.oldest(held_up)
        for worker in to_flush:
            worker.flush()

    def _count_free(self) -> tuple[int, Resources]:
        """The places among the node's ``workers``, and the resources, that no running job or actor has."""
        places = self._size
        resources = dict(self.reservations.left)
        for worker in self.workers:
            if worker.busy:
                if not worker.is_waiting:
                    places -= 1
                _take_resources(_resources_in_use(worker), resources)
        return max(0, places), resources  # Jobs that have ceased to wait may be too many.

    def _admission(self) -> Admission:
        depths = [worker.jobs[0].spec.depth for worker in self.workers if worker.jobs]
        return Admission(self._size, len(self.waiting.jobs), depths)

    def _hold_back(self, job: Job, admission: Admission, held_up: set[Line]) -> None:
        if admission.refuses(job.spec.depth):
            self.queue.remove(job)
            self._end_job(job, job.failed(self.waiting.too_many(job)))
        else:
            held_up.add(job.line)

    def tick(self) -> None:
        job = self.queue.oldest(())
        if job is not None and self.waiting.jobs:
            if all(worker.is_waiting for worker in self.workers if worker.busy):
                self.waiting.warn_if_stuck(job)

    def _start_job(self, job: Job, shares: Shares) -> Worker | None:
        """Returns the worker that has the job now, or None if one was needed and could not start."""
        setting = setting_for(job, tuple(shares) or None)
        try:
            worker = self.idle.find(setting) or self._add_worker(setting)
        except ConfigError as error:
            self._start_again_later(job, str(error))
            return None
        worker.resources = job.spec.resources
        worker.shares = shares
        worker.start(job)
        if not worker.was_ready:  # It is new, so some other may now be one too many.
            self.idle.trim()
        return worker

    def _free_devices_for(self, job: Job) -> Shares | None:
        """None while they are taken, or while the workers that were ended to free their memory are not gone."""
        assert self._devices is not None
        taken = [*self._shares_in_use(), *self.reservations.shares()]
        preference = self.idle.device_preference(job.session)
        shares = self._devices.choose(job.spec.resources["gpu"], taken, preference)
        if shares is None:
            return None
        return shares if self.idle.clear_devices(shares, but=job.session) else None

    def _shares_in_use(self) -> list[Shares]:
        return [worker.shares for worker in self.workers if worker.busy]

    def _pipeline_for(self, job: Job) -> Worker | None:
        """Of the busy workers inside which this job may wait, the one with the fewest jobs."""
        if not job.request.may_pipeline or job.has_large_arguments:
            return None
        slow_before = trio.current_time() - _PATIENCE_S
        best = None
        fewest_jobs = PIPELINE_JOBS
        for worker in self.workers:
            if not (0 < len(worker.jobs) < fewest_jobs and worker.available) or worker.is_waiting:
                continue
            if worker.job_began_at > slow_before and _may_follow(job, worker.jobs[0]):
                best = worker
                fewest_jobs = len(worker.jobs)
        if best is not None:
            self._needs_watching.unpark_all()
        return best

    # What actors hold.

    def reserve(self, job: Job) -> Reservation | None:
        """Set aside what this actor needs. None if the others leave too little."""
        preference = self.idle.device_preference(None)
        return self.reservations.add(job.spec.resources, self._shares_in_use(), preference)

    def give_back_kept_out(self) -> None:
        """A queued job could wait for an actor or a waiting task for ever, so its owner places it again."""
        for job in self.queue.all():
            if self._is_kept_out(job):
                self.withdraw(job)

    def _is_kept_out(self, job: Job) -> bool:
        return self.reservations.keeps_out(job.spec.resources)

    async def wait_until_vacant(self, reservation: Reservation) -> bool:
        """False if a waiting task holds what the actor needs, since it may be waiting for that actor."""
        self._waiting_actor_count += 1
        try:
            while not self._is_vacant(reservation):
                if self.reservations.is_blocked_by_waiting(reservation):
                    return False
                await self._waiting_actors.park()
            return True
        finally:
            self._waiting_actor_count -= 1

    def _is_vacant(self, reservation: Reservation) -> bool:
        running = [_resources_in_use(worker) for worker in self.workers if worker.busy]
        if not self.reservations.is_vacant(reservation, running, self._shares_in_use()):
            return False
        return self.idle.clear_devices(reservation.shares, but=None)

    def release(self, reservation: Reservation) -> None:
        self.reservations.remove(reservation)
        self.schedule()

    # Taking jobs back.

    def withdraw(self, job: Job) -> None:
        """End a job that has not begun. One that has is stopped only if it is unwanted."""
        if job.stage is JobStage.QUEUED:
            self.queue.remove(job)
            self._end_job(job, job.not_started())
            return
        worker = next(worker for worker in self.workers if job in worker.jobs)
        if job.unwanted and not job.request.may_pipeline:
            worker.kill()
        else:
            # A quick job will likely end by itself sooner than another worker could start.
            worker.recall()
            self._needs_watching.unpark_all()

    async def _watch_slow_jobs(self) -> None:
        """Acts when a job that was expected to be quick is not."""
        while True:
            while not any(len(worker.jobs) > 1 or worker.runs_unwanted_job for worker in self.workers):
                await self._needs_watching.park()
            await trio.sleep(_PATIENCE_S)
            for worker in self.workers:
                if trio.current_time() - worker.job_began_at <= _PATIENCE_S:
                    continue
                if worker.runs_unwanted_job:
                    worker.kill()
                else:
                    worker.recall()

    # ``WorkerEvents``.

    def on_ready(self) -> None:
        self.schedule()

    def on_waiting(self, worker: Worker) -> None:
        job = worker.jobs[0]
        if worker.is_waiting:
            self.waiting.add(job, worker.shares)
            worker.recall()
        else:
            self.waiting.remove(job)
        if kept_while_waiting(job.spec.resources):
            self.reservations.set_held_by_waiting(self.waiting.held())
            self._announce_spare()
            self.give_back_kept_out()
        self.schedule()

    def on_failed(self, job: Job, outcome: Outcome) -> None:
        self._end_job(job, outcome)

    def on_failed_start(self, job: Job, cause: str) -> None:
        self._start_again_later(job, cause)

    def on_unstarted(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            if job.unwanted or job.recalled or self._is_kept_out(job):
                self._end_job(job, job.not_started())
            else:
                job.stage = JobStage.QUEUED
                self.queue.append_first(job)
        self.schedule()


def _resources_in_use(worker: Worker) -> Resources:
    """Only its first job takes any. Those behind it need the same, and take them over in turn."""
    return kept_while_waiting(worker.resources) if worker.is_waiting else worker.resources


def _lacking(job: Job, free: Resources) -> list[str]:
    needs = job.spec.resources
    return [resource for resource in job.needs if needs[resource] > free[resource] + ROUNDING]


def _take_resources(resources: Resources, free: Resources) -> None:
    for resource, amount in resources.items():
        if amount:
            free[resource] -= amount


def _may_follow(job: Job, running: Job) -> bool:
    """A pipeline's jobs share one set of resources, and one setting."""
    return (
        running.request.may_pipeline
        and running.session is job.session
        and running.spec.resources == job.spec.resources
        and running.spec.depth == job.spec.depth
        and running.spec.env == job.spec.env
        and running.code_id == job.code_id
    )

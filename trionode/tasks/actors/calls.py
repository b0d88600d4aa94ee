"""One actor's calls, from their arrival at its node until its worker has them."""

from collections.abc import Callable

from ...wire.messages import ErrorReport
from ...wire.peer_messages import Outcome
from ...wire.work import UnpackedCode
from ..executor.job import Job, JobStage
from ..executor.worker_link import PIPELINE_JOBS, Worker
from .call_queue import CallQueue


class ActorCalls:
    """Each call that it is given goes to the worker, or ends without having run.

    A call that ends here for want of its arguments may be sent again by its owner. So the calls behind it in its
    line go back too, or they would overtake it.
    """

    def __init__(self, end_job: Callable[[Job, Outcome], None]) -> None:
        self.queue = CallQueue()
        self._end_job = end_job

    def feed(self, worker: Worker, code: UnpackedCode | None) -> None:
        """Give the worker its next calls. Those inside it are all one session's, which so gets what they print."""
        if not worker.available:
            return
        if not worker.jobs:
            first = self.queue.take_next()
            if first is None:
                return
            first.code = code
            worker.start(first)
        session = worker.jobs[0].session
        self.queue.end_turn(session)
        if self.queue.has_ready_call_of_other(session):
            worker.recall()
        else:
            while len(worker.jobs) < PIPELINE_JOBS and (job := self.queue.take_small_of(session)) is not None:
                worker.start(job)
        worker.flush()

    def put_back(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            if job.unwanted:
                self._end_job(job, job.not_started())
            else:
                job.stage = JobStage.QUEUED
                self.queue.put_back(job)

    def on_not_staged(self, job: Job, outcome: Outcome) -> None:
        followers = self.queue.behind(job)
        self.queue.remove(job)
        job.came_back = True
        self._end_job(job, outcome)
        for follower in followers:
            follower.came_back = True
            self.end_waiting(follower, follower.not_started())

    def fail_waiting(self, failure: ErrorReport) -> None:
        for job in self.queue.all():
            self.end_waiting(job, job.failed(failure))

    def end_waiting(self, job: Job, outcome: Outcome) -> None:
        self.queue.remove(job)
        if job.stage is JobStage.QUEUED:
            self._end_job(job, outcome)
        else:
            assert job.staging_scope is not None
            job.outcome_once_stopped = outcome
            job.staging_scope.cancel()

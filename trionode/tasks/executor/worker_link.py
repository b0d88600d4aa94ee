"""A node's end of one worker: hands it jobs, leases it their arguments, and hears how they end."""

import math
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Protocol

import trio

from ...errors import ProtocolError
from ...mesh.router import Router
from ...net.link import Link
from ...store.copy import Contents
from ...store.mapped import describe_mapped
from ...wire import worker_messages
from ...wire.messages import Dialect, ErrorReport
from ...wire.objects import pages
from ...wire.peer_messages import JobEnding, Outcome
from ...wire.work import Blob, Mapped
from ...wire.worker_messages import (
    SMALL_VALUES,
    Arguments,
    Execute,
    Raised,
    Ready,
    Recalled,
    Reserve,
    Reserved,
    Results,
    Returned,
    Unlease,
    Written,
)
from ..capacity import DEFINED_FUNCTIONS
from .job import Job, JobStage
from .process import Process
from .reports import Reports
from .results import ResultWriter

_DIALECT = Dialect(worker_messages)


class WorkerEvents(Protocol):
    """What a worker tells its pool."""

    def on_ready(self) -> None: ...

    def on_failed(self, job: Job, outcome: Outcome) -> None:
        """The job raised, or the worker died while it ran."""

    def on_unstarted(self, jobs: list[Job]) -> None:
        """The worker gives these back, since it was recalled or has died."""

    def on_startup_output(self, text: str) -> None:
        """It printed this before it had any job."""


class Worker:
    """Owns one worker process, its link, and the leases on what it may be reading.

    Each job that it is given leaves ``jobs`` exactly once: to the result writer, as failed, or as unstarted.
    A lease is closed only once the process has given it back or is gone. A task may keep a view after it has
    returned, so a lease can outlast its job. The pool's task for this worker runs ``run``.
    """

    def __init__(
        self, process: Process, node_name: str, results: ResultWriter, reports: Reports, events: WorkerEvents
    ) -> None:
        self.jobs: deque[Job] = deque()  # The first is running, and the others wait inside the process.
        self.job_began_at = 0.0  # When the first of those began.
        self.leases: dict[int, Contents] = {}  # By the number that the process knows each by.
        self.ready = False
        self.was_ready = False  # It started properly, whatever became of it since.
        self.killed = False  # By this node, to stop an unwanted job.
        self._process = process
        self._node_name = node_name
        self._results = results
        self._reports = reports
        self._events = events
        handle = partial(_ROUTER.dispatch, self)
        # The backlog holds one job's arguments, which are in memory anyway.
        self._link = Link(process.stream, _DIALECT, handle, "a worker", backlog_limit=math.inf)
        self._recalling = False
        self._serial = 0  # Of the last job that it was sent.
        self._next_lease_number = 1
        self._defined: set[bytes] = set()  # The keys of the functions that the process has.
        self._output_job: Job | None = None  # What the process prints goes to this job's submitter.
        # These arrive ahead of the message that ends the running job.
        self._first_results: list[Written] = []
        self._unleased: list[int] = []

    @property
    def available(self) -> bool:
        """The answer to a recall gives back all that it has not begun, so until then it gets no more jobs."""
        return self.ready and not self._recalling

    @property
    def runs_unwanted_job(self) -> bool:
        return bool(self.jobs) and self.jobs[0].unwanted

    async def run(self) -> str:
        """Serve until the process dies, and say how it did."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._relay_output)
                await self._link.run()
                nursery.cancel_scope.cancel()
            self._drain_output()
        finally:
            self.ready = False
            how_it_ended = await self._process.finish()
            # Only now: until the process was gone, it could read what it had leased.
            for job in self.jobs:
                self._return_leases(job)
            self._close_leases(list(self.leases))
        # If we killed it for a job that has ended since, the one that is first now is not to blame.
        if self.jobs and (self.runs_unwanted_job or not self.killed):
            job = self.jobs.popleft()
            self._events.on_failed(job, job.crashed(f"its worker on node {self._node_name!r} {how_it_ended}"))
        self._give_back(list(self.jobs))
        return how_it_ended

    # Giving it jobs, and taking them back.

    def start(self, job: Job) -> None:
        """Queue a job's messages. They are sent by ``flush``, so that many jobs share one system call."""
        if not self.jobs:
            self.job_began_at = trio.current_time()
            self._output_job = job
        self._serial += 1
        job.serial = self._serial
        job.stage = JobStage.IN_WORKER
        self.jobs.append(job)

        small, large = self._lease_arguments(job)
        for page in pages(small[:-SMALL_VALUES], SMALL_VALUES):
            self._link.send_with_next(Arguments(list(page)))

        forget = len(self._defined) >= DEFINED_FUNCTIONS
        if forget:
            self._defined.clear()
        key = _function_key(job)
        function = None if key in self._defined else job.function
        self._defined.add(key)
        last_page = small[-SMALL_VALUES:]
        self._link.send_with_next(
            Execute(job.serial, job.spec, function, forget, key, last_page, large, job.code)
        )

    def flush(self) -> None:
        self._link.flush()

    def recall(self) -> None:
        """Ask for the jobs that wait behind the running one."""
        if len(self.jobs) > 1 and not self._recalling:
            self._recalling = True
            self._process.recall(self._serial)

    def kill(self) -> None:
        self.killed = True
        self.ready = False
        self._process.kill()

    def _give_back(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.jobs.remove(job)
            self._return_leases(job)
        self._events.on_unstarted(jobs)

    # Leases.

    def _lease_arguments(self, job: Job) -> tuple[list[Blob | None], list[Mapped]]:
        """The small arguments, with a gap for each large one, and where the large ones are."""
        small: list[Blob | None] = []
        large = []
        first_number = self._next_lease_number
        for contents in job.arguments:
            if isinstance(contents.data, bytes):
                small.append(Blob(contents.kind, contents.meta, contents.data))
            else:
                small.append(None)
                large.append(describe_mapped(contents, self._next_lease_number))
                self.leases[self._next_lease_number] = contents
                self._next_lease_number += 1
        job.lease_numbers = range(first_number, self._next_lease_number)
        return small, large

    def _return_leases(self, job: Job) -> None:
        """The process skipped this job or is gone. The leases stay open, since the job may go to another."""
        for number in job.lease_numbers:
            self.leases.pop(number, None)

    def _close_leases(self, numbers: list[int]) -> None:
        for number in numbers:
            contents = self.leases.pop(number, None)
            if contents is not None:
                contents.close()

    # What the process says.

    def _on_ready(self, message: Ready) -> None:
        self.ready = True
        self.was_ready = True
        self._events.on_ready()

    def _on_reserve(self, message: Reserve) -> Awaitable[Reserved]:
        if not self.jobs:
            raise ProtocolError("a worker asked for room when it had no job")
        return self._results.reserve(self.jobs[0], message)

    def _on_results(self, message: Results) -> None:
        self._first_results += message.results

    def _on_unlease(self, message: Unlease) -> None:
        # They are closed with the ending that follows. If the process is killed first, its job needs them again.
        self._unleased += message.leases

    def _on_returned(self, message: Returned) -> None:
        job = self._take_ended_job()
        job.stage = JobStage.STORING
        results = self._first_results + message.results
        self._first_results = []
        self._results.store(job, results, message.seconds)

    def _on_raised(self, message: Raised) -> None:
        job = self._take_ended_job()
        failure = ErrorReport(message.error, message.text, message.cause)
        ending = JobEnding.RETRYABLE if message.retryable else JobEnding.FAILED
        self._events.on_failed(job, Outcome(job.key, ending, message.seconds, failure=failure))

    def _take_ended_job(self) -> Job:
        if not self.jobs:
            raise ProtocolError("a worker ended a job that it did not have")
        self._drain_output()  # What a task printed reaches its submitter before its result does.
        job = self.jobs.popleft()
        self.job_began_at = trio.current_time()
        job.arguments = []  # The job must not close leases that the process has kept. They are ours now.
        if self._unleased:
            self._close_leases(self._unleased)
            self._unleased = []
        return job

    def _on_recalled(self, message: Recalled) -> None:
        self._recalling = False
        self._give_back([job for job in self.jobs if job.serial > message.started])

    # What the process prints.

    def _drain_output(self) -> None:
        text = self._process.read_output()
        if not text:
            return
        if self._output_job is None:
            self._events.on_startup_output(text)
        else:
            self._reports.send_output(self._output_job, text)

    async def _relay_output(self) -> None:
        """While the submitter's link is busy the pipe is not read, which holds back a task that prints a lot."""
        while True:
            await self._process.wait_output()
            self._drain_output()
            if self._output_job is not None:
                await self._reports.wait_for_output_room(self._output_job)


_ROUTER = Router[Worker](
    {
        Ready: Worker._on_ready,
        Reserve: Worker._on_reserve,
        Results: Worker._on_results,
        Unlease: Worker._on_unlease,
        Returned: Worker._on_returned,
        Raised: Worker._on_raised,
        Recalled: Worker._on_recalled,
    }
)


def _function_key(job: Job) -> bytes:
    """A small function's digest, or the id of the object that a large one is stored as."""
    function = job.spec.function
    if isinstance(function, bytes):
        return function
    return job.request.arguments[function].descriptor.id

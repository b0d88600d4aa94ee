"""A node's end of one worker: hands it jobs, leases it their arguments, and hears how they end."""

import math
import signal
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Protocol

import msgspec
import trio

from ... import ulimits
from ...errors import ConfigError, ProtocolError
from ...mesh.router import Router
from ...net.link import Link
from ...store.copy import Contents
from ...store.mapped import describe_mapped
from ...wire import worker_messages
from ...wire.messages import Dialect, ErrorReport
from ...wire.objects import pages
from ...wire.peer_messages import JobEnding, Outcome
from ...wire.work import Blob, Mapped, Resources
from ...wire.worker_messages import (
    SMALL_VALUES,
    TIME_LIMIT_SIGNAL,
    Arguments,
    Execute,
    Logged,
    Raised,
    Ready,
    Recalled,
    Reserve,
    Reserved,
    Results,
    Returned,
    Tidied,
    Tidy,
    Unlease,
    Waiting,
    Written,
)
from ..capacity import DEFINED_FUNCTIONS
from .devices import Shares
from .job import Job, JobStage
from .process import Launcher, Process
from .reports import Reports
from .results import ResultWriter
from .sessions import ServedSession
from .setting import Setting

PIPELINE_JOBS = 64  # The most inside one worker. Each saves a round trip.

_DIALECT = Dialect(worker_messages)
_STARTUP_OUTPUT_CHARACTERS = 2000


def start_process(launcher: Launcher, setting: Setting) -> Process:
    try:
        return launcher.start(setting.env, setting.threads, setting.devices, setting.is_nested)
    except OSError as error:
        raise ConfigError(f"{error}{ulimits.cure(error.errno)}") from None


class WorkerEvents(Protocol):
    """What a worker tells its pool, or its actor."""

    def on_ready(self) -> None: ...

    def on_failed(self, job: Job, outcome: Outcome) -> None:
        """The job raised, or the worker died while it ran."""

    def on_waiting(self, worker: "Worker") -> None:
        """Its first job has begun to wait for other tasks, or has ceased to."""

    def on_unstarted(self, jobs: list[Job]) -> None:
        """The worker gives these back, since it was recalled or has died."""

    def on_failed_start(self, job: Job, cause: str) -> None:
        """The worker that was started for this job died before it was ready."""


class Worker:
    """Owns one worker process, its link, and the leases on what it may be reading.

    Each job that it is given leaves ``jobs`` exactly once: to the result writer, as failed, or as unstarted.
    A lease is closed only once the process has given it back or is gone. A task may keep a view after it has
    returned, so a lease can outlast its job. The pool's task for this worker runs ``run``.
    """

    def __init__(
        self,
        process: Process,
        setting: Setting,
        node_name: str,
        results: ResultWriter,
        reports: Reports,
        events: WorkerEvents,
    ) -> None:
        self.setting = setting
        self.jobs: deque[Job] = deque()  # The first is running, and the others wait inside the process.
        self.job_began_at = 0.0  # When the first of those began or, with none, when the last one ended.
        # What it takes of the node while it is busy.
        self.resources: Resources = {}
        self.shares: Shares = {}
        self.leases: dict[int, Contents] = {}  # By the number that the process knows each by.
        self.is_waiting = False  # Its first job waits for other tasks.
        self.ready = False
        self.was_ready = False  # It started properly, whatever became of it since.
        self.killed = False  # On purpose: it was not needed, or its job was unwanted or out of time.
        self.startup_output = ""  # What it printed before it was ready, which says why a start failed.
        # These two are known once it is ready.
        self.pid = 0
        self.stack_fd = -1
        self.reading_stack = trio.Lock()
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
        self._is_tidy = True  # It has run no job since it was last asked to tidy.
        # These arrive ahead of the message that ends the running job.
        self._first_results: list[Written] = []
        self._unleased: list[int] = []

    @property
    def available(self) -> bool:
        """The answer to a recall gives back all that it has not begun, so until then it gets no more jobs."""
        return self.ready and not self._recalling

    @property
    def busy(self) -> bool:
        """Unless it is waiting, such a one is among the ``workers`` that the node may run at once."""
        return bool(self.jobs) or self._recalling

    @property
    def idle(self) -> bool:
        return self.ready and not self.jobs and not self._recalling

    @property
    def idle_s(self) -> float:
        return trio.current_time() - self.job_began_at

    def memory_bytes(self) -> int:
        """What its end would free: its own memory, and the objects of which it has kept views."""
        return self._process.memory_bytes() + sum(len(contents.data) for contents in self.leases.values())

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
        finally:
            self.ready = False
            self._drain_output()
            status = await self._process.finish()
            # Only now: until the process was gone, it could read what it had leased.
            for job in self.jobs:
                self._return_leases(job)
            self._close_leases(list(self.leases))
        self._drain_output()
        self._set_waiting(False)
        how_it_ended = _describe_exit(status)
        if self.jobs and not self.killed:
            self._blame_first_job(status, how_it_ended)
        self._give_back(list(self.jobs))
        return how_it_ended

    def _blame_first_job(self, status: int, how_it_ended: str) -> None:
        job = self.jobs.popleft()
        if not self.was_ready:
            self._events.on_failed_start(job, f"{self.startup_output}it {how_it_ended}")
        elif status == -TIME_LIMIT_SIGNAL and job.spec.time_limit is not None:
            self.killed = True
            self._events.on_failed(job, job.timed_out(self._node_name))
        else:
            self._events.on_failed(job, job.crashed(f"its worker on node {self._node_name!r} {how_it_ended}"))

    # Giving it jobs, and taking them back.

    def start(self, job: Job) -> None:
        """Queue a job's messages. They are sent by ``flush``, so that many jobs share one system call."""
        if not self.jobs:
            self.job_began_at = trio.current_time()
            self._is_tidy = False
        job.stage = JobStage.IN_WORKER
        self.jobs.append(job)
        if self.was_ready:  # Otherwise it waits here, so that a failed start is sure not to have run it.
            self._send(job)

    def _send(self, job: Job) -> None:
        self._serial += 1
        job.serial = self._serial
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

    def tidy(self) -> None:
        if not self._is_tidy:
            self._is_tidy = True
            self._link.send(Tidy())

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
        self._drain_output()
        if self.killed:
            return
        self.ready = True
        self.was_ready = True
        self.pid = message.pid
        self.stack_fd = message.stack_fd
        if not self.jobs:  # It was started only to see that a worker can.
            self.kill()
            return
        self.job_began_at = trio.current_time()
        self._send(self.jobs[0])
        self.flush()
        self._events.on_ready()

    def _on_reserve(self, message: Reserve) -> Awaitable[Reserved]:
        if not self.jobs:
            raise ProtocolError("a worker asked for room when it had no job")
        return self._results.reserve(self.jobs[0], message)

    def _on_waiting(self, message: Waiting) -> None:
        if not self.jobs:
            raise ProtocolError("a worker waits when it has no job")
        self._set_waiting(message.is_waiting)

    def _set_waiting(self, is_waiting: bool) -> None:
        if is_waiting != self.is_waiting:
            self.is_waiting = is_waiting
            self._events.on_waiting(self)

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
        self._set_waiting(False)
        job = self.jobs.popleft()
        self.job_began_at = trio.current_time()
        job.arguments = []  # The job must not close leases that the process has kept. They are ours now.
        if self._unleased:
            self._close_leases(self._unleased)
            self._unleased = []
        return job

    def _on_tidied(self, message: Tidied) -> None:
        self._close_leases(message.leases)

    def _on_recalled(self, message: Recalled) -> None:
        self._recalling = False
        self._give_back([job for job in self.jobs if job.serial > message.started])

    # What the process prints.

    @property
    def _audience(self) -> ServedSession:
        """An actor runs the jobs of several sessions."""
        return self.jobs[0].session if self.jobs else self.setting.session

    def _drain_output(self) -> None:
        text = self._process.read_output()
        if not text:
            return
        if self.was_ready:
            self._reports.send_output(self._audience, text)
        else:
            self.startup_output = (self.startup_output + text)[-_STARTUP_OUTPUT_CHARACTERS:]

    def _on_logged(self, message: Logged) -> None:
        self._drain_output()  # What it printed first arrives first.
        text = f"[task {message.label} on node {self._node_name!r}] {message.entry.text}"
        self._reports.send_log_entry(self._audience, msgspec.structs.replace(message.entry, text=text))

    async def _relay_output(self) -> None:
        """While the submitter's link is busy the pipe is not read, which holds back a task that prints a lot."""
        while True:
            await self._process.wait_output()
            self._drain_output()
            await self._reports.wait_for_output_room(self._audience)


_ROUTER = Router[Worker](
    {
        Ready: Worker._on_ready,
        Reserve: Worker._on_reserve,
        Waiting: Worker._on_waiting,
        Results: Worker._on_results,
        Unlease: Worker._on_unlease,
        Returned: Worker._on_returned,
        Raised: Worker._on_raised,
        Recalled: Worker._on_recalled,
        Tidied: Worker._on_tidied,
        Logged: Worker._on_logged,
    }
)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    number = -status
    if number == TIME_LIMIT_SIGNAL:
        return "was killed when a time_limit ran out"
    hint = ", perhaps for running out of memory" if number == signal.SIGKILL else ""
    return f"was ended by signal {number} ({signal.strsignal(number)}){hint}"


def _function_key(job: Job) -> bytes:
    """A small function's digest, or the id of the object that a large one is stored as."""
    function = job.spec.function
    if isinstance(function, bytes):
        return function
    return job.request.arguments[function].descriptor.id

"""One attempt at a task, on the node that runs it."""

import enum

import trio

from ...errors import TaskTimeoutError, TrionodeError, WorkerCrashedError
from ...objects.fetch import Fetch
from ...objects.registry import RecordPins
from ...store.copy import Contents
from ...store.draft import Draft
from ...wire.messages import ErrorReport
from ...wire.peer_messages import JobEnding, JobRequest, Outcome
from ...wire.work import Blob, UnpackedCode
from .sessions import ServedSession


class JobStage(enum.Enum):
    STAGING = enum.auto()  # Its arguments are being fetched or read from disk, or a worker could not start.
    QUEUED = enum.auto()  # It waits in the pool for a worker.
    IN_WORKER = enum.auto()  # It runs, or waits inside a worker. From there it may be queued again.
    STORING = enum.auto()  # It has run, and its results are going into the store.
    ENDED = enum.auto()


class Job:
    """Owns what one job takes of its node: pins and leases on its arguments, and room for its results.

    Every job ends exactly once, in ``Executor.end_job``, which calls ``release_work``. Its results stay pinned
    after that, until the owner has held them and says to forget the job.
    """

    __slots__ = (
        "arguments", "came_back", "code", "drafts", "failed_starts", "fetch", "function", "key", "lease_numbers",
        "line", "needs", "outcome", "outcome_once_stopped", "owner", "recalled", "request", "result_pins",
        "serial", "session", "spec", "stage", "staging_scope", "unwanted",
    )  # fmt: skip

    def __init__(self, session: ServedSession, request: JobRequest, function: Blob | None) -> None:
        self.session = session
        self.owner = session.owner  # The name of the node that sent it.
        self.request = request
        self.spec = request.spec
        self.key = request.results[0]
        self.function = function  # None if it is large, and so among the arguments.
        self.needs = tuple([name for name, amount in self.spec.resources.items() if amount])
        self.line = (self.spec.depth, self.needs)  # See ``JobQueue``.
        self.stage = JobStage.STAGING
        self.failed_starts = 0  # How many workers were started for it, and never became ready.
        self.recalled = False  # The owner wants it back, if it has not started.
        self.unwanted = False  # The owner no longer wants it at all.
        self.fetch: Fetch | None = None  # Pins the arguments, also once they have arrived.
        self.staging_scope: trio.CancelScope | None = None  # Set if the arguments had to be waited for.
        self.arguments: list[Contents] = []  # Without its code, which a worker reads from disk.
        self.code: UnpackedCode | None = None
        self.serial = 0  # Its number among the jobs that its worker was sent.
        self.lease_numbers = range(0)  # By which that worker knows its large arguments.
        self.drafts: dict[int, Draft] = {}  # The large results that are being written, by index.
        self.result_pins: RecordPins | None = None
        self.outcome: Outcome | None = None
        # These two are for calls of actors.
        self.came_back = False  # It never ran and may be sent again, so the calls that follow it must wait.
        self.outcome_once_stopped: Outcome | None = None  # Set if it was ended while it was being staged.

    @property
    def has_large_arguments(self) -> bool:
        return any(not isinstance(contents.data, bytes) for contents in self.arguments)

    @property
    def code_id(self) -> bytes | None:
        index = self.spec.code
        return None if index is None else self.request.arguments[index].descriptor.id

    def not_started(self) -> Outcome:
        return Outcome(self.key, JobEnding.NOT_STARTED)

    def not_set_up(self, error: TrionodeError) -> Outcome:
        return Outcome(self.key, JobEnding.NOT_SET_UP, failure=ErrorReport.of(error))

    def failed(self, failure: ErrorReport, seconds: float = 0.0) -> Outcome:
        return Outcome(self.key, JobEnding.FAILED, seconds, failure=failure)

    def crashed(self, cause: str) -> Outcome:
        return Outcome(self.key, JobEnding.CRASHED, failure=ErrorReport.of(WorkerCrashedError(cause)))

    def timed_out(self, node_name: str) -> Outcome:
        seconds = self.spec.time_limit
        assert seconds is not None
        error = TaskTimeoutError(
            f"task {self.spec.label} ran for longer than its time_limit of {seconds:g} s on node "
            f"{node_name!r}, and was stopped: raise the limit, or split the task"
        )
        return self.failed(ErrorReport.of(error), seconds)

    def release_work(self) -> None:
        """Give up the arguments, which no worker may still be reading, and any result that is incomplete."""
        for contents in self.arguments:
            contents.close()
        self.arguments = []
        if self.fetch is not None:
            self.fetch.close()
        while self.drafts:
            _, draft = self.drafts.popitem()
            draft.discard()

    def release_results(self) -> None:
        if self.result_pins is not None:
            self.result_pins.release()

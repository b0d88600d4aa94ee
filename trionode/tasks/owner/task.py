"""A task and its results, as their owner sees them.

The garbage collector ignores both, so that a long queue causes no pause. The graph must undo their cycles.
"""

import enum
from collections.abc import Callable

from msgspec import Struct

from ...objects.registry import Record
from ...wire.messages import ErrorReport
from ...wire.objects import attempt_id
from ...wire.work import Blob, Spec

Watcher = Callable[["Result"], None]

# About what these take in memory.
_TASK_BYTES = 500
_RESULT_BYTES = 200
_INPUT_BYTES = 8


class TaskState(enum.Enum):
    WAITING = enum.auto()  # For other tasks, or for room in a store.
    READY = enum.auto()  # It is queued in placement, for a node.
    RUNNING = enum.auto()  # It has a job at a node, which need not have begun.
    ENDED = enum.auto()  # It may yet run again, to rebuild a result.


class Result(Struct, gc=False, eq=False):
    """What a ref from ``submit`` stands for. Each attempt at the task makes another object for it."""

    id: bytes
    task: "Task | None"  # None once it can no longer be made.
    record: Record | None = None  # The object, to which it has a ref.
    failure: ErrorReport | None = None
    refs: int = 1  # Those of sessions, and of tasks that have not ended.
    uses: int = 0  # How often its bytes were handed out. If ever, a rebuild must give the same ones.
    checksum: int | None = None  # Of the last object that was made for it, even if that is gone.
    dependants: "list[Task] | None" = None  # The tasks that wait for it.
    watchers: tuple[Watcher, ...] = ()  # Called each time that its task ends.

    def __repr__(self) -> str:
        """Not its fields: they lead to the whole graph, and would print each task once for every path."""
        return f"<Result {self.id.hex()} of {self.task!r}, refs={self.refs}, settled={self.settled}>"

    @property
    def settled(self) -> bool:
        return self.record is not None or self.failure is not None

    @property
    def has_ended(self) -> bool:
        """Whether its task has ended once. It may be running again, to rebuild it."""
        return self.checksum is not None or self.settled


class Task(Struct, gc=False, eq=False):
    """One call of ``submit``, through all its attempts."""

    spec: Spec
    function: Blob | None  # None if it is large, and so among the inputs.
    inputs: tuple[Result | Record, ...]  # A ``Record`` is an object that no task of this owner can make.
    retries: int  # How many are left.
    on: str | None
    python: str
    submitter: int  # The number of its session's account.
    results: tuple[Result, ...] = ()
    awaited: tuple[Result, ...] = ()  # The inputs that other tasks make. It has refs to them until it ends.
    state: TaskState = TaskState.WAITING
    blockers: int = 0  # How many of those it still waits for.
    wanted: int = 0  # Counts its results that have refs, and their readers that may yet run.
    rebuilding: bool = False  # It has ended once, and was opened again for a lost result.
    attempt: int = 0  # How many jobs it has had.
    failed_fetches: int = 0  # How many of those could not fetch an argument.
    ran_s: float = 0.0  # How long its latest job ran.
    # The rest is for placement.
    refused_by: tuple[str, ...] = ()  # The nodes that could not set it up, or had no room for its arguments.
    serial: int = 0  # The order in which tasks first became ready.
    total_bytes: int = 0  # Of its arguments.
    bytes_at: dict[str, int] | None = None  # How many of those bytes each node has.
    key: bytes = b""  # Of its latest job.
    node_name: str = ""  # Where that job went.
    recalled: bool = False  # That node has been asked to give the job back.

    def __repr__(self) -> str:
        return f"<Task {self.spec.label}, {self.state.name}, attempt={self.attempt}, wanted={self.wanted}>"

    def attempt_ids(self) -> list[bytes]:
        """The ids of the objects that its latest job makes."""
        return [attempt_id(result.id, self.attempt) for result in self.results]

    def input_records(self) -> list[Record]:
        """Its arguments, less any that have been lost since it became ready."""
        if not self.inputs:
            return []
        records = [input.record if isinstance(input, Result) else input for input in self.inputs]
        return [record for record in records if record is not None]

    @property
    def weight_bytes(self) -> int:
        """About how much memory it takes, without its function."""
        weight = _TASK_BYTES + _RESULT_BYTES * len(self.results) + _INPUT_BYTES * len(self.inputs)
        if self.spec.function_label is not None:  # Otherwise all of a function's tasks have one label.
            weight += len(self.spec.label)
        if isinstance(self.spec.call, Blob):
            weight += len(self.spec.call.data)
        return weight

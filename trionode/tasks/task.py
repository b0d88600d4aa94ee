"""A task and its results, as their owner sees them."""

import enum
from collections.abc import Callable, Sequence
from typing import Protocol

from ..objects.directory import Record
from ..wire.messages import Failure
from ..wire.work import Blob, Spec


class Submitter(Protocol):
    number: int
    tasks: dict["Task", None]  # those that have not ended

    def print(self, text: str) -> None: ...


class State(enum.Enum):
    WAITING = enum.auto()  # for other tasks
    READY = enum.auto()  # for a node
    RUNNING = enum.auto()
    ENDED = enum.auto()


class Result:
    __slots__ = ("checksum", "dependants", "failure", "id", "record", "refs", "task", "uses", "watchers")

    def __init__(self, id: bytes, task: "Task") -> None:
        self.id = id
        self.task: Task | None = task  # None once it can no longer be made
        self.record: Record | None = None  # the object, which it has a ref to
        self.failure: Failure | None = None
        self.refs = 1  # sessions, and tasks that have not ended
        self.uses = 0  # how often its bytes were handed out; then a rebuild must give the same ones
        self.checksum: int | None = None
        self.dependants: list[Task] | None = None
        self.watchers: dict[Callable[[Result], None], None] | None = None

    @property
    def settled(self) -> bool:
        return self.record is not None or self.failure is not None


class Task:
    __slots__ = (
        "attempt", "awaited", "blockers", "bytes_at", "function", "inputs", "key", "on", "python", "rebuilding",
        "recalled", "results", "retries", "serial", "setbacks", "site", "spec", "state", "submitter",
        "total_bytes", "wanted",
    )  # fmt: skip

    def __init__(
        self,
        spec: Spec,
        function: Blob | None,
        inputs: list[Result | Record],
        retries: int,
        on: str | None,
        python: str,
        submitter: Submitter,
    ) -> None:
        self.spec, self.function, self.inputs = spec, function, inputs
        self.retries, self.on, self.python, self.submitter = retries, on, python, submitter
        self.results: list[Result] = []
        self.awaited: Sequence[Result] = ()  # the inputs that other tasks make; held until it ends
        self.state = State.WAITING
        self.blockers = 0
        self.wanted = 0  # its results that have refs, and the tasks with lineage that read them
        self.rebuilding = False
        self.attempt = self.setbacks = self.serial = self.total_bytes = 0
        self.key = b""  # of its current job
        self.site = ""
        self.bytes_at: dict[str, int] | None = None
        self.recalled = False

    @property
    def weight_bytes(self) -> int:
        """About how much memory it takes, without its function."""
        call = self.spec.call
        return (
            500
            + 200 * len(self.results)
            + 8 * len(self.inputs)
            + (len(call.data) if isinstance(call, Blob) else 0)
        )

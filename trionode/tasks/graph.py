"""The tasks that this node owns: what each waits for, and the lineage to rebuild its results from.

No I/O, and no recursion: a chain may be as deep as memory allows.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Protocol

from .. import limits
from ..errors import ObjectLostError
from ..objects.directory import Directory, Record
from ..wire.messages import Failure
from ..wire.objects import public_id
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
        "attempt", "blockers", "bytes_at", "function", "inputs", "key", "on", "python", "rebuilding", "recalled",
        "results", "retries", "serial", "setbacks", "site", "spec", "state", "submitter", "total_bytes", "wanted",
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
        call = self.spec.call
        return (
            500
            + 200 * len(self.results)
            + 8 * len(self.inputs)
            + (len(call.data) if isinstance(call, Blob) else 0)
        )


class Graph:
    def __init__(
        self, directory: Directory, on_ready: Callable[[Task], None], on_end: Callable[[Task], None]
    ):
        self.results: dict[bytes, Result] = {}  # those that have refs
        self.pending = self.done = self.failed = 0
        self._directory, self._on_ready, self._on_end = directory, on_ready, on_end
        self._lineage: dict[
            Task, int
        ] = {}  # ended tasks that can run again, oldest first, with their weights
        self._lineage_bytes = 0

    def add(self, task: Task) -> list[bytes]:
        """Returns the ids of its results, with one ref to each."""
        for _ in range(task.spec.returns or 1):
            result = Result(self._directory.new_id(), task)
            self.results[result.id] = result
            task.results.append(result)
        task.wanted = len(task.results)
        for input in task.inputs:
            if type(input) is Record:
                input.refs += 1
            elif isinstance(input, Result) and input.task is not None:
                input.task.wanted += 1
        ids = [result.id for result in task.results]
        self._activate(task)
        self.await_inputs(task)
        return ids

    def hold(self, result: Result) -> None:
        result.refs += 1
        if result.refs == 1:
            self.results[result.id] = result
            if result.task is not None:
                result.task.wanted += 1

    def release(self, result: Result) -> None:
        result.refs -= 1
        if not result.refs:
            del self.results[result.id]
            self._set_record(result, None)
            if (task := result.task) is not None:
                task.wanted -= 1
                if not task.wanted and task.state is State.ENDED:
                    self._retire(task)

    def _set_record(self, result: Result, record: Record | None) -> None:
        old, result.record = result.record, record
        if record is not None:
            record.refs += 1
        if old is not None:
            self._directory.unref(old)

    def _activate(self, task: Task) -> None:
        task.state = State.WAITING
        task.submitter.tasks[task] = None
        self.pending += 1
        for input in task.inputs:
            if isinstance(input, Result):
                self.hold(input)

    def await_inputs(self, first: Task) -> None:
        """Make a task ready, or make it wait, running again the tasks whose results it lacks."""
        first.state = State.WAITING
        todo = [first]
        while todo:
            task = todo.pop()
            if task.state is not State.WAITING:
                continue
            results = [input for input in task.inputs if isinstance(input, Result)]
            for result in results:
                if not result.settled and (producer := self._reopen(result)):
                    todo.append(producer)
            if failure := next((result.failure for result in results if result.failure), None):
                self.fail(task, failure)
                continue
            task.blockers = 0
            for result in results:
                if result.record is None:
                    result.dependants = result.dependants or []
                    result.dependants.append(task)
                    task.blockers += 1
            if not task.blockers:
                task.state = State.READY
                self._on_ready(task)

    def _reopen(self, result: Result) -> Task | None:
        """The task that has to run again for this result, unless it is under way already."""
        task = result.task
        if task is None:
            result.failure = _lost(result, "its task has no retries left, or its lineage was dropped")
        elif task.state is State.ENDED:
            self._lineage_bytes -= self._lineage.pop(task)
            task.rebuilding, task.setbacks = True, 0
            self._activate(task)
            return task
        return None

    def lose(self, result: Result, record: Record) -> bool:
        """``record`` cannot be fetched. False if there is nothing else to hope for."""
        if result.record is not record:
            return True
        if result.task is None:
            return False
        self._set_record(result, None)
        if task := self._reopen(result):
            task.retries -= 1
            self.await_inputs(task)
        return True

    def finish(self, task: Task, records: Sequence[Record], *, inline: bool) -> None:
        """All its results now come from this attempt, unless that would contradict what was used."""
        pairs = list(zip(task.results, records, strict=True))
        if any(result.uses and result.checksum != record.descriptor.checksum for result, record in pairs):
            why = f"task {task.spec.label} gave different results when it ran again, and the first were already used"
            return self.fail(task, _lost(task.results[0], why))
        self.done += 1
        for result, record in pairs:
            result.checksum = record.descriptor.checksum
            if result.refs:
                self._set_record(result, record)
        # A result that is here in memory cannot be lost with another node.
        dependants = self._end(task, keep_lineage=task.retries > 0 and not inline)
        for dependant in dependants:
            dependant.blockers -= 1
            if not dependant.blockers and dependant.state is State.WAITING:
                self.await_inputs(dependant)
        return None

    def fail(self, first: Task, failure: Failure) -> None:
        """End a task badly, and all that wait for it."""
        todo = [(first, failure)]
        while todo:
            task, failure = todo.pop()
            if task.state is State.ENDED:
                continue
            self.failed += 1
            if task.rebuilding and failure.error != ObjectLostError.__name__:
                failure = _lost(
                    task.results[0], f"task {task.spec.label} failed when it ran again: {failure.text}"
                )
            for result in task.results:
                if result.record is None:
                    result.failure = failure
            todo += [(dependant, failure) for dependant in self._end(task, keep_lineage=False)]

    def _end(self, task: Task, *, keep_lineage: bool) -> list[Task]:
        """Returns a dependant for each of its results that it waited for."""
        self._on_end(task)
        task.state = State.ENDED
        del task.submitter.tasks[task]
        self.pending -= 1
        dependants: list[Task] = []
        for result in task.results:
            dependants += result.dependants or ()
            result.dependants = None
            for watcher in list(result.watchers or ()):
                watcher(result)
        held = [input for input in task.inputs if isinstance(input, Result)]
        if keep_lineage and task.wanted:
            for index, input in enumerate(task.inputs):
                # A small result that cannot be made again is kept, like an input that was put.
                if isinstance(input, Result) and input.task is None and (record := input.record):
                    if record.descriptor.size < limits.SMALL_BYTES:
                        record.refs += 1
                        task.inputs[index] = record
            self._lineage[task] = weight = task.weight_bytes
            self._lineage_bytes += weight
        else:
            self._retire(task)
        for result in held:
            self.release(result)
        while self._lineage_bytes > limits.LINEAGE_BYTES:
            self._retire(next(iter(self._lineage)))
        return dependants

    def _retire(self, first: Task) -> None:
        """A task will never run again, so let go of its inputs and of the lineage behind them."""
        todo = [first]
        while todo:
            task = todo.pop()
            self._lineage_bytes -= self._lineage.pop(task, 0)
            for result in task.results:
                result.task = None
            inputs, task.inputs, task.results, task.function = task.inputs, [], [], None
            for input in inputs:
                if isinstance(input, Record):
                    self._directory.unref(input)
                elif (producer := input.task) is not None:
                    producer.wanted -= 1
                    if not producer.wanted and producer.state is State.ENDED:
                        todo.append(producer)


def _lost(result: Result, why: str) -> Failure:
    return Failure.of(
        ObjectLostError(
            f"result {public_id(result.id)} was lost and cannot be rebuilt, since {why}. Submit it again"
        )
    )

"""The tasks that this node owns: what each waits for, and the lineage to rebuild its results from.

No I/O, and no recursion: a chain may be as deep as memory allows.
"""

from collections.abc import Callable, Sequence
from itertools import chain

from ... import limits
from ...errors import ObjectLostError, TaskCancelledError
from ...objects.registry import Record, Registry
from ...store.id_table import IdTable
from ...wire.messages import ErrorReport
from ...wire.objects import public_id
from ...wire.work import Blob
from .lineage import Lineage
from .task import Result, Task, TaskState

_SHARED_FUNCTIONS = 256
_REVIEWED_INPUTS = 4  # As a task joins the lineage, beyond one for each that it brings.


class Graph:
    """Owns every task and result, and their refs to records.

    A task has refs to the results that it awaits until it ends. After that it is either in the lineage, and
    keeps only the inputs that were put, or it is *retired*: it will never run again, and keeps nothing. A result
    has an object only while it has refs. ``on_ready`` is told of each task that can be placed, and ``on_end`` of
    each that ends, before its state changes.
    """

    def __init__(
        self, registry: Registry, on_ready: Callable[[Task], None], on_end: Callable[[Task], None]
    ) -> None:
        self.results = IdTable[Result]()  # Those that have refs.
        self.lineage = Lineage()
        # Counts of tasks.
        self.pending = 0
        self.done = 0
        self.failed = 0
        self.cancelled = 0  # These are among the failed.
        self._registry = registry
        self._on_ready = on_ready
        self._on_end = on_end
        self._unended: dict[int, dict[Task, None]] = {}  # By submitter, oldest first.
        # Recent functions, by digest. Otherwise each of a client's tasks would keep a copy of its own.
        self._functions: dict[bytes | int, Blob] = {}
        self._unwanted: list[Task] = []  # Rebuilds under way that nobody needs any more.

    def add(self, task: Task, ids: list[bytes] | None = None) -> list[bytes]:
        """Returns the ids of its results, with one ref to each. They are new, unless they are given."""
        if ids is None:
            ids = [self._registry.new_id() for _ in range(task.spec.returns or 1)]
        task.results = tuple([Result(id, task) for id in ids])
        for result in task.results:
            self.results[result.id] = result
        task.wanted = len(task.results)
        if task.function is not None:
            if len(self._functions) > _SHARED_FUNCTIONS:
                self._functions.clear()
            task.function = self._functions.setdefault(task.spec.function, task.function)
        for input in task.inputs:
            if isinstance(input, Record):
                self._registry.ref(input)
            elif input.task is not None:
                input.task.wanted += 1
        self._activate(task)
        self.await_inputs(task)
        return ids

    def add_refused(self, id: bytes, failure: ErrorReport) -> None:
        """The result, with one ref, of a task that could not be added."""
        self.results[id] = Result(id, None, failure=failure)
        self.failed += 1

    def tasks_of(self, submitter: int) -> list[Task]:
        """Those that have not ended, oldest first."""
        return list(self._unended.get(submitter, ()))

    def unended(self) -> list[Task]:
        return list(chain.from_iterable(self._unended.values()))

    def has_tasks_of(self, submitter: int) -> bool:
        return submitter in self._unended

    def close(self) -> None:
        """Undo the cycles of the tasks that are left."""
        for task in chain(self.lineage.tasks, *self._unended.values()):
            for result in task.results:
                result.task = None
                result.dependants = None
            task.inputs = ()
            task.results = ()
            task.awaited = ()

    def ref(self, result: Result) -> None:
        result.refs += 1
        if result.refs == 1:
            self.results[result.id] = result
            if result.task is not None:
                result.task.wanted += 1

    def unref(self, result: Result) -> None:
        result.refs -= 1
        if result.refs:
            return
        self.results.pop(result.id)
        self._set_record(result, None)
        task = result.task
        if task is not None and self._want_less(task):
            self._retire(task)

    def _want_less(self, task: Task) -> bool:
        """One reason to keep the task has gone. Returns whether it can now be retired."""
        task.wanted -= 1
        if task.wanted:
            return False
        if task.state is TaskState.ENDED:
            return True
        if task.rebuilding:
            self._unwanted.append(task)
        return False

    def drop_unwanted(self) -> None:
        """Stop the rebuilds whose results have lost their refs, since nobody could cancel them.

        A first run goes on without refs: someone may be waiting for its side effects.
        """
        while self._unwanted:
            self.fail(self._unwanted.pop(), ErrorReport.of(TaskCancelledError("nobody needs its results")))

    def _set_record(self, result: Result, record: Record | None) -> None:
        old = result.record
        result.record = record
        if record is not None:
            self._registry.ref(record)
        if old is not None:
            self._registry.unref(old)

    def _activate(self, task: Task) -> None:
        task.state = TaskState.WAITING
        self._unended.setdefault(task.submitter, {})[task] = None
        self.pending += 1
        if task.inputs:
            task.awaited = tuple([input for input in task.inputs if isinstance(input, Result)])
        for result in task.awaited:
            self.ref(result)

    def await_inputs(self, first: Task) -> None:
        """Make a task ready, or make it wait, running again the tasks whose results it lacks."""
        first.state = TaskState.WAITING
        todo = [first]
        while todo:
            task = todo.pop()
            if task.state is not TaskState.WAITING:
                continue
            failure = None
            for result in task.awaited:
                if not result.settled:
                    producer = self._reopen(result)
                    if producer is not None:
                        todo.append(producer)
                if failure is None:
                    failure = result.failure
            if failure is None:
                self._block_or_make_ready(task)
            else:
                self.fail(task, failure)

    def _block_or_make_ready(self, task: Task) -> None:
        task.blockers = 0
        for result in task.awaited:
            if result.record is None:
                if result.dependants is None:
                    result.dependants = []
                result.dependants.append(task)
                task.blockers += 1
        if not task.blockers:
            task.state = TaskState.READY
            self._on_ready(task)

    def _reopen(self, result: Result) -> Task | None:
        """The task that has to run again for this result, unless it is under way already."""
        task = result.task
        if task is None:
            result.failure = _lost(result, "its task has no retries left, or its lineage was dropped")
        elif task.state is TaskState.ENDED:
            self.lineage.remove(task)
            task.rebuilding = True
            task.failed_fetches = 0
            self._activate(task)
            return task
        return None

    def lose(self, result: Result, record: Record) -> bool:
        """``record`` cannot be fetched, so have the result made again. False if that is impossible."""
        if result.record is not record:
            return True
        if result.task is None:
            return False
        self._set_record(result, None)
        task = self._reopen(result)
        if task is not None:
            task.retries -= 1
            self.await_inputs(task)
        return True

    def finish(self, task: Task, records: Sequence[Record], *, inline: bool) -> None:
        """All its results now come from this attempt, unless that would contradict what was used."""
        pairs = list(zip(task.results, records, strict=True))
        if any(result.uses and result.checksum != record.descriptor.checksum for result, record in pairs):
            why = (
                f"task {task.spec.label} gave different results when it ran again, "
                "and the first were already used"
            )
            self.fail(task, _lost(task.results[0], why))
            return
        self.done += 1
        for result, record in pairs:
            result.checksum = record.descriptor.checksum
            if result.refs:
                self._set_record(result, record)
        # An inline result is on this node, so it cannot be lost with another, and needs no lineage.
        dependants = self._end(task, keep_lineage=task.retries > 0 and not inline)
        for dependant in dependants:
            dependant.blockers -= 1
            if not dependant.blockers and dependant.state is TaskState.WAITING:
                self.await_inputs(dependant)

    def fail(self, first: Task, failure: ErrorReport) -> None:
        """End a task badly, and all that wait for it."""
        todo = [(first, failure)]
        while todo:
            task, failure = todo.pop()
            if task.state is TaskState.ENDED:
                continue
            self.failed += 1
            if failure.error == TaskCancelledError.__name__:
                self.cancelled += 1
            if task.rebuilding and failure.error != ObjectLostError.__name__:
                why = f"task {task.spec.label} failed when it ran again: {failure.text}"
                failure = _lost(task.results[0], why)
            for result in task.results:
                if result.record is None:
                    result.failure = failure
            for dependant in self._end(task, keep_lineage=False):
                todo.append((dependant, failure))

    def _end(self, task: Task, *, keep_lineage: bool) -> list[Task]:
        """Returns the tasks that waited for it, each once for every result that it waited for."""
        self._on_end(task)
        task.state = TaskState.ENDED
        del self._unended[task.submitter][task]
        if not self._unended[task.submitter]:
            del self._unended[task.submitter]
        self.pending -= 1
        dependants: list[Task] = []
        for result in task.results:
            dependants += result.dependants or ()
            result.dependants = None
            for watcher in result.watchers:
                watcher(result)
        awaited = task.awaited
        task.awaited = ()
        if keep_lineage and task.wanted:
            if awaited:
                task.inputs = tuple(map(self._input_for_lineage, task.inputs))
            self.lineage.review(_REVIEWED_INPUTS + len(task.inputs))
            self.lineage.add(task)
        else:
            self._retire(task)
        for result in awaited:
            self.unref(result)
        self.trim_lineage()
        return dependants

    def _input_for_lineage(self, input: Result | Record) -> Result | Record:
        """A small result that cannot be made again is kept, like an input that was put."""
        if isinstance(input, Record) or input.task is not None:
            return input
        record = input.record
        if record is None or record.descriptor.size >= limits.SMALL_BYTES:
            return input
        self._registry.ref(record)
        return record

    def trim_lineage(self) -> None:
        while self.lineage.size_bytes > limits.LINEAGE_BYTES:
            for task in self.lineage.past_limit():
                self._retire(task)

    def give_up_lineage(self, needed_bytes: int, helps: Callable[[Record], bool]) -> bool:
        """Free the oldest inputs that only lineage keeps, and that ``helps`` accepts. False if there are none."""
        tasks = self.lineage.oldest_spare(needed_bytes, helps)
        for task in tasks:
            self._retire(task)
        return bool(tasks)

    def _retire(self, first: Task) -> None:
        """A task will never run again, so let go of its inputs and of the lineage behind them."""
        todo = [first]
        while todo:
            task = todo.pop()
            self.lineage.remove(task)
            for result in task.results:
                result.task = None
            inputs = task.inputs
            task.inputs = ()
            task.results = ()
            task.function = None
            for input in inputs:
                if isinstance(input, Record):
                    self._registry.unref(input)
                elif input.task is not None and self._want_less(input.task):
                    todo.append(input.task)


def _lost(result: Result, why: str) -> ErrorReport:
    return ErrorReport.of(
        ObjectLostError(
            f"result {public_id(result.id)} was lost and cannot be rebuilt, since {why}. Submit it again"
        )
    )

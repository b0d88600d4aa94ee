"""The latest failures among this node's tasks, for ``tasks()`` and the status page."""

from collections import deque
from itertools import islice

import trio

from ... import limits
from ...errors import TaskCancelledError
from ...records import TaskInfo
from ...wire.objects import public_id
from ...wire.status import FailureStatus
from .task import Task

_ERROR_CHARACTERS = 500
_LABEL_CHARACTERS = 80  # An error begins with its task's name, which must leave room for the cause.


class FailureLog:
    def __init__(self) -> None:
        # Each with the time at which it failed. The newest is first.
        self._failures: deque[tuple[float, TaskInfo]] = deque(maxlen=limits.LISTED_FAILURES)

    def latest(self, most: int | None = None) -> list[FailureStatus]:
        now = trio.current_time()
        return [FailureStatus(task, now - failed_at) for failed_at, task in islice(self._failures, most)]

    def on_ended(self, task: Task) -> None:
        """Cancelled tasks are left out. So are the dependants of a failed one, which would crowd it out."""
        failure = task.results[0].failure
        if failure is None or failure.error == TaskCancelledError.__name__:
            return
        if any(result.failure is failure for result in task.awaited):
            return
        summary = failure.text.partition("\n")[0]
        label = task.spec.label
        if len(label) > _LABEL_CHARACTERS:
            summary = summary.replace(label, f"{label[:_LABEL_CHARACTERS]}...{label[0]}")
        error = f"{failure.error}: {summary}"[:_ERROR_CHARACTERS]
        id = public_id(task.results[0].id)
        node = task.node_name or None
        row = TaskInfo(id, task.spec.name, "failed", node, None, task.ran_s, error)
        self._failures.appendleft((trio.current_time(), row))

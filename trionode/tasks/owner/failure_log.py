"""The latest failures among this node's tasks, for ``tasks()`` and the status page."""

from collections import deque

from ... import limits
from ...errors import TaskCancelledError
from ...records import TaskInfo
from ...wire.objects import public_id
from .task import Task

_ERROR_CHARACTERS = 500


class FailureLog:
    def __init__(self) -> None:
        self.latest: deque[TaskInfo] = deque(maxlen=limits.LISTED_FAILURES)  # The newest is first.

    def on_ended(self, task: Task) -> None:
        """Cancelled tasks are left out. So are the dependants of a failed one, which would crowd it out."""
        failure = task.results[0].failure
        if failure is None or failure.error == TaskCancelledError.__name__:
            return
        if any(result.failure is failure for result in task.awaited):
            return
        summary = failure.text.partition("\n")[0]
        error = f"{failure.error}: {summary}"[:_ERROR_CHARACTERS]
        id = public_id(task.results[0].id)
        node = task.node_name or None
        self.latest.appendleft(TaskInfo(id, task.spec.name, "failed", node, None, task.ran_s, error))

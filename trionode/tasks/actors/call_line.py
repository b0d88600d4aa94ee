"""One session's calls to one actor, at their owner. No I/O and no clock."""

import heapq

from ... import limits
from ..owner.task import Task, TaskState

_SENT_CALLS = 256  # The most that are at the actor's node at once.
_SENT_LARGE_CALLS = 2  # For a call with large arguments, which take room there while it waits.


class CallLine:
    """Lets calls go strictly in the order submitted, each when its arguments are ready.

    A call that was sent can come back without having run, when an argument is missing or a link is lost. Each call
    names the one that it follows, so the actor's node gives back all the later ones too. The line then sends
    nothing until it has heard of every call that is out.
    """

    def __init__(self, node_name: str) -> None:
        self.node_name = node_name
        self.unended = 0
        self.sent: dict[Task, None] = {}  # Oldest first.
        self._unsent: list[tuple[int, Task]] = []  # A heap, by serial. Those that end are skipped at its top.
        self._is_draining = False

    def add(self, task: Task) -> None:
        self.unended += 1
        heapq.heappush(self._unsent, (task.serial, task))

    def unsent(self) -> list[Task]:
        """Oldest first."""
        return [task for _, task in sorted(self._unsent) if task.state is not TaskState.ENDED]

    def next_to_send(self) -> Task | None:
        if self._is_draining and self.sent:
            return None
        self._is_draining = False
        while self._unsent and self._unsent[0][1].state is TaskState.ENDED:
            heapq.heappop(self._unsent)
        if not self._unsent:
            return None
        _, task = self._unsent[0]
        most = _SENT_LARGE_CALLS if task.total_bytes >= limits.SMALL_BYTES else _SENT_CALLS
        if task.state is not TaskState.READY or len(self.sent) >= most:
            return None
        return task

    def on_sent(self) -> bytes | None:
        """The task from ``next_to_send`` has a job. Returns the key of the job that it follows, if that is out."""
        previous = next(reversed(self.sent), None)
        _, task = heapq.heappop(self._unsent)
        self.sent[task] = None
        return None if previous is None else previous.key

    def on_came_back(self, task: Task) -> None:
        del self.sent[task]
        heapq.heappush(self._unsent, (task.serial, task))
        self._is_draining = True

    def on_ended(self, task: Task) -> None:
        self.sent.pop(task, None)
        self.unended -= 1

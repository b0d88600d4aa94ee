"""Keeps tasks away from the nodes that could not set them up. No I/O and no clock."""

from ... import limits
from .task import Task
from .worker_node import WorkerNode


class AvoidedNodes:
    """Owns the nodes that each session avoids for now.

    A node that fails at once looks idle, and would otherwise draw nearly every task. Avoiding is only a
    preference: a task with nowhere else to go still tries the node, which may have been mended.
    """

    def __init__(self) -> None:
        self.until: dict[tuple[int, str], float] = {}  # By the session's number and the node's name.

    def add(self, submitter: int, name: str, now: float) -> bool:
        """True unless the session avoids that node already."""
        is_new = (submitter, name) not in self.until
        self.until[submitter, name] = now + limits.AVOID_NODE_S
        return is_new

    def expire(self, now: float) -> None:
        if self.until:
            self.until = {key: until for key, until in self.until.items() if until > now}

    def preferred(self, task: Task, eligible: list[WorkerNode]) -> list[WorkerNode]:
        untried = [node for node in eligible if node.name not in task.refused_by]
        healthy = [node for node in untried if (task.submitter, node.name) not in self.until]
        return healthy or untried or eligible

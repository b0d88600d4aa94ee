"""A node with workers, as one owner sees it.

Load is counted in *rounds*: one round is as many jobs as the node can run at once.
"""

from ...wire.peer_messages import Member
from ..capacity import ROUNDING, fits, total_resources
from .task import Task


class WorkerNode:
    """Owns the table of this owner's jobs there, and the sum of the resources that they need."""

    def __init__(self, member: Member) -> None:
        self.name = member.name
        self.member = member
        self.usable = False  # It can be sent jobs now.
        self.foreign_jobs = 0  # Those of other owners, as of its last heartbeat.
        self.jobs: dict[bytes, Task] = {}  # By the job's key.
        self.progressed_at = 0.0  # When one of our jobs last ended there, or the first was sent.
        self.totals = total_resources(member)
        self.spare = self.totals  # What its actors leave for a job.
        self.actor_count = 0  # Whoever started them.
        self.actor_jobs: dict[bytes, Task] = {}  # Our constructors and calls, which count as no load.
        self._committed = dict.fromkeys(self.totals, 0.0)

    def task_of(self, key: bytes) -> Task | None:
        return self.jobs.get(key) or self.actor_jobs.get(key)

    def all_jobs(self) -> dict[bytes, Task]:
        return self.jobs | self.actor_jobs

    def has_spare_for(self, task: Task) -> bool:
        """The measures of load below are only for a task that passes this."""
        return not self.actor_count or fits(task.spec.resources, self.spare)

    def add_job(self, task: Task, now: float) -> None:
        if task.spec.is_for_actor:
            self.actor_jobs[task.key] = task
            return
        if not self.jobs:
            self.progressed_at = now
        self.jobs[task.key] = task
        self._commit(task, +1)

    def remove_job(self, task: Task, now: float) -> None:
        if task.spec.is_for_actor:
            del self.actor_jobs[task.key]
            return
        del self.jobs[task.key]
        self._commit(task, -1)
        self.progressed_at = now

    def _commit(self, task: Task, sign: int) -> None:
        for resource, amount in task.spec.resources.items():
            if amount:
                committed = self._committed[resource] + sign * amount
                # Rounded, or the errors of adding and taking away fractions would build up. That is slow.
                self._committed[resource] = committed if committed.is_integer() else round(committed, 9)

    def own_rounds(self, task: Task) -> float:
        """How many rounds of our jobs are ahead of this task, in workers or in a resource that it needs."""
        rounds = len(self.jobs) / self.member.workers
        for resource, amount in task.spec.resources.items():
            if amount:
                rounds = max(rounds, self._committed[resource] / self.spare[resource])
        return rounds

    def all_rounds(self, task: Task, own_rounds: float) -> float:
        """How many rounds of anyone's jobs are ahead of this task. Below 1, it can start at once."""
        if own_rounds < 1 and not self._has_resources_for(task):
            own_rounds = 1
        return own_rounds + self.foreign_jobs / self.member.workers

    def _has_resources_for(self, task: Task) -> bool:
        for resource, amount in task.spec.resources.items():
            if amount and self._committed[resource] + amount > self.spare[resource] + ROUNDING:
                return False
        return True

    def is_idle_for(self, task: Task) -> bool:
        return self.usable and self.has_spare_for(task) and self.all_rounds(task, self.own_rounds(task)) < 1

    @property
    def may_have_queue(self) -> bool:
        """Whether it has more jobs than it can run at once."""
        if len(self.jobs) + self.foreign_jobs > self.member.workers:
            return True
        return any(self._committed[resource] > total + ROUNDING for resource, total in self.spare.items())

    def bytes_to_move(self, task: Task) -> int:
        if not task.bytes_at:
            return task.total_bytes
        return task.total_bytes - task.bytes_at.get(self.name, 0)

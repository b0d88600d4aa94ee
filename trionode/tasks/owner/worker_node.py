"""A node with workers, as one owner sees it.

Load is counted in *rounds*: one round is as many jobs as the node can run at once.
"""

from ...wire.peer_messages import Member
from ..capacity import ROUNDING, fits, total_resources
from .load import Load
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
        self.spare = self.totals  # What its actors and its waiting tasks leave for a job.
        self.is_reduced = False  # That is less than its totals.
        self.actor_count = 0  # Whoever started them.
        self.actor_jobs: dict[bytes, Task] = {}  # Our constructors and calls, which count as no load.
        # Those of ``jobs`` that wait for other tasks, and are no load either.
        self.waiting: dict[bytes, Task] = {}
        self.load_count = 0  # How many the rest are.
        self._loads: dict[int, Load] = {}  # Of those, by depth.

    def task_of(self, key: bytes) -> Task | None:
        return self.jobs.get(key) or self.actor_jobs.get(key)

    def all_jobs(self) -> dict[bytes, Task]:
        return self.jobs | self.actor_jobs

    def has_spare_for(self, task: Task) -> bool:
        """The measures of load below are only for a task that passes this."""
        return not self.is_reduced or fits(task.spec.resources, self.spare)

    def add_job(self, task: Task, now: float) -> None:
        if task.spec.is_for_actor:
            self.actor_jobs[task.key] = task
            return
        if not self.jobs:
            self.progressed_at = now
        self.jobs[task.key] = task
        self._count(task, +1)

    def remove_job(self, task: Task, now: float) -> None:
        if task.spec.is_for_actor:
            del self.actor_jobs[task.key]
            return
        del self.jobs[task.key]
        if task.key in self.waiting:
            del self.waiting[task.key]
        else:
            self._count(task, -1)
        self.progressed_at = now

    def set_waiting(self, keys: list[bytes]) -> None:
        for task in self.waiting.values():
            self._count(task, +1)
        self.waiting = {key: self.jobs[key] for key in keys if key in self.jobs}
        for task in self.waiting.values():
            self._count(task, -1)

    def _count(self, task: Task, sign: int) -> None:
        depth = task.spec.depth
        load = self._loads.get(depth)
        if load is None:
            load = self._loads[depth] = Load(self.totals)
        load.change(task.spec.resources, sign)
        self.load_count += sign
        if depth and not load.count:
            del self._loads[depth]

    def own_rounds(self, task: Task) -> float:
        """How many rounds of our jobs of its depth are ahead of this task, in workers or in a resource that it needs.

        The node may be holding back those of another depth until this one has run.
        """
        load = self._loads.get(task.spec.depth)
        if load is None:
            return 0.0
        rounds = load.count / self.member.workers
        for resource, amount in task.spec.resources.items():
            if amount:
                rounds = max(rounds, load.committed[resource] / self.spare[resource])
        return rounds

    def all_rounds(self, task: Task, own_rounds: float) -> float:
        """How many rounds of anyone's jobs are ahead of this task. Below 1, it can start at once."""
        load = self._loads.get(task.spec.depth)
        other_jobs = self.foreign_jobs + self.load_count - (0 if load is None else load.count)
        if own_rounds < 1 and not self._has_resources_for(task):
            own_rounds = 1
        return own_rounds + other_jobs / self.member.workers

    def _committed(self, resource: str) -> float:
        committed = 0.0
        for load in self._loads.values():
            committed += load.committed[resource]
        return committed

    def _has_resources_for(self, task: Task) -> bool:
        for resource, amount in task.spec.resources.items():
            if amount and self._committed(resource) + amount > self.spare[resource] + ROUNDING:
                return False
        return True

    def is_idle_for(self, task: Task) -> bool:
        return self.usable and self.has_spare_for(task) and self.all_rounds(task, self.own_rounds(task)) < 1

    @property
    def may_have_queue(self) -> bool:
        """Whether it has more jobs than it can run at once."""
        if self.load_count + self.foreign_jobs > self.member.workers:
            return True
        return any(self._committed(resource) > total + ROUNDING for resource, total in self.spare.items())

    def bytes_to_move(self, task: Task) -> int:
        if not task.bytes_at:
            return task.total_bytes
        return task.total_bytes - task.bytes_at.get(self.name, 0)

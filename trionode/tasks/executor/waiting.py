"""The jobs that have begun and now wait for other tasks, and who is told of them."""

import trio

from ...errors import LimitError
from ...wire.messages import ErrorReport
from ...wire.work import Resources
from ..logs import warning_entry
from .devices import Shares
from .job import Job
from .reports import Reports

_PATIENCE_S = 10.0  # With no job beginning or ceasing to wait. Then those that are held back may be stuck.


class WaitingJobs:
    """A job that is here has lent out its place and its ``cpu``. Its owner hears of each change."""

    def __init__(self, node_name: str, reports: Reports) -> None:
        self.jobs: dict[Job, Shares] = {}  # Each with its devices.
        self._node_name = node_name
        self._reports = reports
        self._warn_at: float | None = None  # None once it has warned, until the next change.

    def add(self, job: Job, shares: Shares) -> None:
        self.jobs[job] = shares
        self._on_change(job.owner)

    def remove(self, job: Job) -> None:
        del self.jobs[job]
        self._on_change(job.owner)

    def _on_change(self, owner: str) -> None:
        self._warn_at = trio.current_time() + _PATIENCE_S
        self.tell(owner)

    def tell(self, owner: str) -> None:
        self._reports.send_waiting(owner, [job.key for job in self.jobs if job.owner == owner])

    def count_but(self, owner: str) -> int:
        return len([job for job in self.jobs if job.owner != owner])

    def held(self) -> list[tuple[Resources, Shares]]:
        """What they have not lent."""
        kept = [(kept_while_waiting(job.spec.resources), shares) for job, shares in self.jobs.items()]
        return [(resources, shares) for resources, shares in kept if resources]

    def too_many(self, job: Job) -> ErrorReport:
        return ErrorReport.of(
            LimitError(
                f"task {job.spec.label} cannot start on node {self._node_name!r}, where {len(self.jobs)} tasks "
                "wait for other tasks, each in a process of its own, which is the limit: nest tasks less "
                "deeply, or pass refs as arguments instead of waiting for them"
            )
        )

    def warn_if_stuck(self, held_back: Job) -> None:
        """They may wait for something slow, so this is no error."""
        if self._warn_at is None or trio.current_time() < self._warn_at:
            return
        self._warn_at = None
        text = (
            f"task {held_back.spec.label} is held back on node {self._node_name!r}, where {len(self.jobs)} "
            "tasks already wait. It starts when one of them ends. If they wait for it, submit it before them"
        )
        self._reports.send_log_entry(held_back.session, warning_entry(text))


def kept_while_waiting(resources: Resources) -> Resources:
    return {name: amount for name, amount in resources.items() if amount and name != "cpu"}

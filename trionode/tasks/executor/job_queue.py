"""The jobs that wait for a worker."""

import itertools
from collections import OrderedDict
from collections.abc import Container

from .job import Job

# The depth of a line's jobs, and the names of the resources that they need.
Line = tuple[int, tuple[str, ...]]


class JobQueue:
    """Has a line for each depth and set of resources, whatever their amounts, so the lines are few.

    A job that cannot start holds up the later ones that need the same resources, or small jobs could starve a
    large one. So only the first of each line is ever looked at.
    """

    def __init__(self) -> None:
        self._lines: dict[Line, OrderedDict[Job, int]] = {}  # Each job has its place in the whole queue.
        self._places = itertools.count(1)

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def all(self) -> list[Job]:
        return [job for jobs in self._lines.values() for job in jobs]

    def append(self, job: Job) -> None:
        self._line_for(job)[job] = next(self._places)

    def append_first(self, job: Job) -> None:
        jobs = self._line_for(job)
        jobs[job] = -next(self._places)
        jobs.move_to_end(job, last=False)

    def _line_for(self, job: Job) -> OrderedDict[Job, int]:
        if job.line not in self._lines:
            self._lines[job.line] = OrderedDict()
        return self._lines[job.line]

    def remove(self, job: Job) -> None:
        jobs = self._lines[job.line]
        del jobs[job]
        if not jobs:
            del self._lines[job.line]

    def oldest(self, held_up: Container[Line]) -> Job | None:
        """The first job that is in none of these lines."""
        oldest = None
        oldest_place = 0
        for line, jobs in self._lines.items():
            if line not in held_up:
                job = next(iter(jobs))
                if oldest is None or jobs[job] < oldest_place:
                    oldest = job
                    oldest_place = jobs[job]
        return oldest

"""The calls that wait for one actor, at its node. No I/O and no clock."""

from collections import deque

from ..executor.job import Job, JobStage
from ..executor.sessions import ServedSession


class CallQueue:
    """Has a line for each session, in the order in which its calls came. Sessions take turns.

    A call is in its line while its arguments are fetched, so that the later ones wait for it.
    """

    def __init__(self) -> None:
        # The next to have its turn is first. No line is empty.
        self._lines: dict[ServedSession, deque[Job]] = {}

    def all(self) -> list[Job]:
        return [job for line in self._lines.values() for job in line]

    def count(self) -> int:
        return sum(map(len, self._lines.values()))

    def append(self, job: Job) -> None:
        self._lines.setdefault(job.session, deque()).append(job)

    def put_back(self, job: Job) -> None:
        self._lines.setdefault(job.session, deque()).appendleft(job)

    def remove(self, job: Job) -> None:
        line = self._lines[job.session]
        line.remove(job)
        if not line:
            del self._lines[job.session]

    def behind(self, job: Job) -> list[Job]:
        line = list(self._lines[job.session])
        return line[line.index(job) + 1 :]

    def has_ready_call_of_other(self, session: ServedSession) -> bool:
        return any(
            other is not session and line[0].stage is JobStage.QUEUED for other, line in self._lines.items()
        )

    def take_next(self) -> Job | None:
        """The first call that is ready, of the session that has waited longest."""
        for session, line in self._lines.items():
            if line[0].stage is JobStage.QUEUED:
                return self._take_from(session)
        return None

    def take_small_of(self, session: ServedSession) -> Job | None:
        """This session's next call, if it is ready and may wait inside the worker."""
        line = self._lines.get(session)
        if line is None or line[0].stage is not JobStage.QUEUED or line[0].has_large_arguments:
            return None
        return self._take_from(session)

    def end_turn(self, session: ServedSession) -> None:
        if session in self._lines:
            self._lines[session] = self._lines.pop(session)

    def _take_from(self, session: ServedSession) -> Job:
        job = self._lines[session][0]
        self.remove(job)
        return job

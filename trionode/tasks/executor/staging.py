"""Makes a job's arguments readable on this node: in memory, or mapped from disk. Unpacks its code."""

from collections.abc import Callable
from typing import Protocol

import trio

from ...concurrency import Background
from ...errors import CorruptObjectError, ObjectLostError, PeerUnreachableError, StoreFullError
from ...objects.fetch import Fetcher
from ...objects.registry import Registry, adding
from ...store.reading import Reading
from ...wire.messages import ErrorReport
from ...wire.objects import Located
from ...wire.peer_messages import JobEnding, Outcome
from ..code.folders import CannotUnpackError, CodeFolders
from ..failures import failure_from
from .job import Job


class StagedJobs(Protocol):
    """Where a job goes once its arguments are open: the pool, or the table of actors."""

    def enqueue(self, job: Job) -> None: ...

    def schedule(self) -> None: ...


class ArgumentStaging:
    """Each job that it is given either is queued with all its arguments open, or ends.

    A job outlives the link that brought it, so the wait for its arguments runs in the node's background.
    """

    def __init__(
        self,
        background: Background,
        registry: Registry,
        fetcher: Fetcher,
        reading: Reading,
        code_folders: CodeFolders,
        staged: StagedJobs,
        end_job: Callable[[Job, Outcome], None],
    ) -> None:
        self._background = background
        self._registry = registry
        self._fetcher = fetcher
        self._reading = reading
        self._code_folders = code_folders
        self._staged = staged
        self._end_job = end_job

    def start(self, job: Job) -> None:
        """A job whose arguments are in memory is queued at once, and the caller must then ``schedule``."""
        arguments = job.request.arguments
        if job.spec.code is not None and job.spec.start is None:  # An actor keeps the object, for repairs.
            job.code = self._code_folders.find(job)
            if job.code is not None:
                arguments = arguments[:-1]  # It is on disk, so the object is not needed.
        try:
            is_ready = not arguments or self._open_nowait(job, arguments)
        except Exception as error:
            self._end_job(job, job.failed(failure_from(error, job.spec, self._registry.name)))
            return
        if is_ready:
            self._staged.enqueue(job)
        else:
            job.staging_scope = trio.CancelScope()
            self._background.start_soon(self._wait_and_open, job, job.staging_scope)

    def _open_nowait(self, job: Job, needed: list[Located]) -> bool:
        """Start to fetch the arguments. True if they are all in memory already, and so have been opened."""
        records = list(map(self._registry.learn_located, needed))
        if job.owner != self._registry.name:
            # Our copies stay cached for as long as the owner has refs. Most records can share one tuple.
            only_owner = (job.owner,)
            for record in records:
                record.holds = adding(record.holds, job.owner) if record.holds else only_owner
        job.fetch = self._fetcher.start(records)
        if job.fetch.pending or _lacks_code(job):
            return False
        arguments = self._reading.open_all_nowait(job.fetch.ids)
        if arguments is None:
            return False
        job.arguments = arguments
        return True

    async def _wait_and_open(self, job: Job, scope: trio.CancelScope) -> None:
        assert job.fetch is not None
        try:
            with scope:
                await job.fetch.wait()
                job.arguments = await self._reading.open_all(job.fetch.ids)
                if _lacks_code(job):
                    with job.arguments.pop() as code:
                        job.code = await self._code_folders.unpack(job, code)
        except CannotUnpackError as error:
            self._end_job(job, job.not_set_up(StoreFullError(str(error))))
        except (ObjectLostError, PeerUnreachableError, CorruptObjectError) as error:
            failure = ErrorReport.of(error)
            missing = error._about or None
            self._end_job(job, Outcome(job.key, JobEnding.ARGUMENT_MISSING, failure=failure, missing=missing))
        except Exception as error:
            self._end_job(job, job.failed(failure_from(error, job.spec, self._registry.name)))
        else:
            if scope.cancel_called:
                self._end_job(job, job.not_started())
            else:
                self._staged.enqueue(job)
                self._staged.schedule()


def _lacks_code(job: Job) -> bool:
    return job.spec.code is not None and job.code is None

"""Runs other nodes' jobs, and this one's.

Run ─▶ staging.py ─▶ pool.py ─▶ worker_link.py ─▶ results.py ─▶ end_job ─▶ reports.py ─▶ Finished
"""

from collections import defaultdict
from collections.abc import Iterable

import trio

from ...concurrency import Background
from ...errors import ProtocolError, WorkerCrashedError
from ...mesh.cluster import Cluster
from ...mesh.peer import Peer
from ...mesh.router import Routes
from ...objects.fetch import Fetcher
from ...objects.registry import Registry
from ...store.reading import Reading
from ...wire.messages import ErrorReport
from ...wire.peer_messages import Expect, Forget, JobEnding, JobRequest, Outcome, Recall, Run, SessionEnded
from ...wire.work import Blob
from ..actors.table import ActorTable
from ..capacity import why_unable
from ..code.folders import CodeFolders
from .job import Job, JobStage
from .pool import Pool
from .process import Launcher
from .reports import Reports
from .results import ResultWriter
from .sessions import SessionTable
from .staging import ArgumentStaging
from .worker_link import Worker


class Executor:
    """Owns every job that this node has accepted, until its owner says to forget it or is down.

    An outcome is kept that long too, with its results pinned, so a lost link loses nothing. The handlers run in
    the task that reads the owner's link, and ``run`` is one of the node's loops.
    """

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        fetcher: Fetcher,
        reading: Reading,
        code_folders: CodeFolders,
        launcher: Launcher,
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._reports = Reports(cluster)
        results = ResultWriter(background, registry, self.end_job)
        self.pool = Pool(
            cluster.me.member,
            background,
            launcher,
            results,
            self._reports,
            self.end_job,
            self._announce_spare,
        )
        self._staging = ArgumentStaging(
            background, registry, fetcher, reading, code_folders, self.pool, self.end_job
        )
        self.actors = ActorTable(
            cluster,
            background,
            registry,
            fetcher,
            reading,
            code_folders,
            launcher,
            self.pool,
            self._reports,
            self.end_job,
        )
        self._sessions = SessionTable(self._on_sessions_ended)
        # These four tables are by the owner's name.
        self.active: defaultdict[str, int] = defaultdict(int)  # Its jobs in the pool that have not ended.
        self._jobs: defaultdict[str, dict[bytes, Job]] = defaultdict(dict)  # By key.
        self._functions: defaultdict[str, dict[bytes, Blob]] = defaultdict(dict)  # By digest.
        # Jobs stopped for their owner's silence. If it still waits for them, it must count them as attempts.
        self._abandoned: dict[str, set[bytes]] = {}
        self._job_ended = trio.lowlevel.ParkingLot()
        self.routes: Routes[Peer] = {
            Run: self._on_run,
            Forget: self._on_forget,
            Recall: self._on_recall,
            Expect: self._on_expect,
            SessionEnded: self._on_session_ended,
            **self.actors.routes,
        }

    def all_workers(self) -> list[Worker]:
        """Those of the pool, and then those of actors."""
        return self.pool.workers + self.actors.workers()

    def count_foreign_jobs(self, peer: Peer) -> int:
        """How many jobs of other owners than ``peer`` have not ended, and do not wait for other tasks."""
        count = sum(self.active.values()) - self.active.get(peer.name, 0)
        return count - self.pool.waiting.count_but(peer.name)

    def _announce_spare(self) -> None:
        self.actors.announce()

    async def run(self) -> None:
        """Refill the workers and report outcomes, once for all the jobs that ended in one turn of the loop."""
        while True:
            self.pool.schedule()
            self.actors.schedule()
            self._reports.send_outcomes()
            await self._job_ended.park()

    # A job's beginning and end.

    def _on_run(self, peer: Peer, message: Run) -> None:
        jobs = self._jobs[peer.name]
        functions = self._functions[peer.name]
        functions.update(message.functions)
        for request in message.jobs:
            if not self._is_acceptable(request, jobs, functions):
                raise ProtocolError("a job is malformed, or not one that this node can run")
            digest = request.spec.function
            function = functions[digest] if isinstance(digest, bytes) else None
            job = Job(self._sessions.find(peer, request.submitter), request, function)
            job.session.add_user()
            jobs[job.key] = job
            if request.spec.method is not None:
                self.actors.accept_call(job, jobs.get(request.follows or b""))
            elif request.spec.start is not None:
                self.actors.accept_start(job)
            else:
                self.active[peer.name] += 1
                self._staging.start(job)
        if message.forget:
            functions.clear()
        self.pool.schedule()
        self.actors.schedule()

    def _is_acceptable(
        self, request: JobRequest, jobs: dict[bytes, Job], functions: dict[bytes, Blob]
    ) -> bool:
        spec = request.spec
        if len(request.results) != (spec.returns or 1):
            return False
        if request.results[0] in jobs or any(id in self._registry.records for id in request.results):
            return False
        for part in spec.function, spec.call:
            if isinstance(part, int) and part >= len(request.arguments):
                return False
        if spec.code not in (None, len(request.arguments) - 1):
            return False
        if isinstance(spec.function, bytes) and spec.function not in functions:
            return False
        if spec.start is not None and (spec.method is not None or spec.returns is not None):
            return False
        member = self._cluster.me.member
        return why_unable(member, spec.resources, member.python) is None

    def end_job(self, job: Job, outcome: Outcome) -> None:
        job.release_work()
        job.stage = JobStage.ENDED
        job.outcome = outcome
        if job.spec.is_for_actor:
            self.actors.on_job_ended(job)
        else:
            self.active[job.owner] -= 1
            if not self.active[job.owner]:
                del self.active[job.owner]
        if job.unwanted:
            job.release_results()
        else:
            self._reports.add(job.owner, outcome)
        job.session.remove_user()
        if job.session.ended:
            self.pool.idle.trim()
        self._job_ended.unpark_all()

    # An owner changes its mind.

    def _on_forget(self, peer: Peer, message: Forget) -> None:
        self._forget(peer.name, message.keys)

    def _forget(self, owner: str, keys: Iterable[bytes]) -> None:
        jobs = self._jobs[owner]
        for key in keys:
            job = jobs.pop(key, None)
            if job is None:
                continue
            job.unwanted = True
            if job.stage is JobStage.ENDED:
                job.release_results()
            else:
                self._withdraw(job)

    def _on_recall(self, peer: Peer, message: Recall) -> None:
        jobs = self._jobs[peer.name]
        for key in message.keys:
            job = jobs.get(key)
            if job is not None and job.stage is not JobStage.ENDED:
                job.recalled = True
                self._withdraw(job)

    def _withdraw(self, job: Job) -> None:
        if job.spec.is_for_actor:
            self.actors.withdraw(job)
        elif job.stage is JobStage.STAGING:
            assert job.staging_scope is not None
            job.staging_scope.cancel()
        elif job.stage is not JobStage.STORING:  # That one is about to end anyway.
            self.pool.withdraw(job)

    def _on_session_ended(self, peer: Peer, message: SessionEnded) -> None:
        self._sessions.end(peer, message.submitter)

    def _on_sessions_ended(self) -> None:
        self.pool.idle.trim()
        self.actors.on_sessions_ended()

    # An owner comes back, or goes.

    def _on_expect(self, peer: Peer, message: Expect) -> None:
        owner = peer.name
        jobs = self._jobs[owner]
        expected = set(message.keys)
        self._functions.pop(owner, None)
        self._forget(owner, [key for key in jobs if key not in expected])
        self._sessions.end_all(peer, but=set(message.submitters))
        abandoned = self._abandoned.pop(owner, set()) & expected
        if abandoned:  # Our answer may be lost with this link too.
            self._abandoned[owner] = abandoned
        stopped = ErrorReport.of(
            WorkerCrashedError(f"node {self._cluster.name!r} stopped it, having lost touch with its owner")
        )
        self._reports.discard(owner)  # Those that it still waits for are added again here.
        for key in message.keys:
            job = jobs.get(key)
            if key in abandoned:
                self._reports.add(owner, Outcome(key, JobEnding.CRASHED, failure=stopped))
            elif job is None:  # It was lost with the link.
                self._reports.add(owner, Outcome(key, JobEnding.NOT_STARTED))
            elif job.outcome is not None:
                self._reports.add(owner, job.outcome)
        if expected:
            self.pool.waiting.tell(owner)
        self._reports.send_outcomes()

    def on_down(self, peer: Peer) -> None:
        owner = peer.name
        keys = list(self._jobs[owner])
        self._forget(owner, keys)
        del self._jobs[owner]
        self._sessions.end_all(peer)
        self._functions.pop(owner, None)
        self._reports.discard(owner)
        abandoned = self._abandoned.pop(owner, set()).union(keys)
        if abandoned and not peer.exited:
            self._abandoned[owner] = abandoned

"""The actors that run on this node: accepts them and their calls, and tells every owner what they hold."""

from collections import OrderedDict
from collections.abc import Callable

from ...concurrency import Background
from ...mesh.cluster import Cluster
from ...mesh.peer import Peer
from ...mesh.router import Routes
from ...objects.fetch import Fetcher
from ...objects.registry import Registry
from ...store.reading import Reading
from ...wire.messages import ErrorReport
from ...wire.peer_messages import ActorLoad, Outcome, StopActor
from ..code.folders import CodeFolders
from ..executor.job import Job, JobStage
from ..executor.pool import Pool
from ..executor.process import Launcher
from ..executor.reports import Reports
from ..executor.results import ResultWriter
from ..executor.staging import ArgumentStaging
from ..executor.worker_link import Worker
from ..failures import lost_actor
from .names import ActorNames
from .running import RunningActor, Surroundings

_REMEMBERED_DEATHS = 256  # So that a late call learns what became of its actor.


class ActorTable:
    """Is to the jobs of actors what ``Pool`` is to the rest. Each job that it accepts ends through ``end_job``.

    An actor stays in the table, and holds its resources, until its process is gone.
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
        pool: Pool,
        reports: Reports,
        end_job: Callable[[Job, Outcome], None],
    ) -> None:
        self.actors: dict[bytes, RunningActor] = {}  # By id.
        self.names = ActorNames(cluster)
        self.routes: Routes[Peer] = {**self.names.routes, StopActor: self._on_stop}
        self._cluster = cluster
        self._background = background
        self._pool = pool
        self._end_job = end_job
        results = ResultWriter(background, registry, self._on_stored)
        self._around = Surroundings(
            registry, reading, code_folders, launcher, pool, results, reports, self.names, end_job
        )
        self._staging = ArgumentStaging(
            background, registry, fetcher, reading, code_folders, self, self._on_not_staged
        )
        self._deaths: OrderedDict[bytes, ErrorReport] = OrderedDict()  # By id, oldest first.
        self._changed: dict[RunningActor, None] = {}  # Those that may have a call for their worker.

    def workers(self) -> list[Worker]:
        """Those of the actors that have a process. They are not in the pool."""
        return [actor.worker for actor in self.actors.values() if actor.worker is not None]

    # Jobs come.

    def accept_start(self, job: Job) -> None:
        reservation = self._pool.reserve(job)
        if reservation is None:  # Its owner has heard by now what the other actors hold, and will wait.
            self._end_job(job, job.not_started())
            return
        self.actors[job.key] = RunningActor(job, reservation, self._around)
        job.session.add_user()  # Its code= stays on disk for as long as the actor lives.
        self.announce()
        self._pool.give_back_kept_out()
        self._staging.start(job)

    def accept_call(self, job: Job, previous: Job | None) -> None:
        """``previous`` is the job that it follows, if this node has that."""
        assert job.spec.method is not None
        id = job.spec.method.actor
        actor = self.actors.get(id)
        if actor is None or actor.death is not None:
            self._end_job(job, job.failed(self._why_absent(job, id)))
        elif job.request.follows is not None and (previous is None or previous.came_back):
            job.came_back = True
            self._end_job(job, job.not_started())
        else:
            actor.calls.queue.append(job)
            self._staging.start(job)

    def _why_absent(self, job: Job, id: bytes) -> ErrorReport:
        actor = self.actors.get(id)
        if actor is not None and actor.death is not None:
            return actor.died(actor.death)
        cause = f"it has ended, or node {self._cluster.name!r} has restarted"
        return self._deaths.get(id) or ErrorReport.of(lost_actor(job.spec, cause))

    def _actor_of(self, job: Job) -> RunningActor | None:
        return self.actors.get(job.key if job.spec.method is None else job.spec.method.actor)

    # ``StagedJobs``.

    def enqueue(self, job: Job) -> None:
        job.stage = JobStage.QUEUED
        actor = self._actor_of(job)
        assert actor is not None
        if job.spec.method is None:
            self._background.start_soon(self._run_actor, actor)
        else:
            self._changed[actor] = None

    def schedule(self) -> None:
        while self._changed:
            actor, _ = self._changed.popitem()
            actor.schedule()

    # Jobs go.

    def on_job_ended(self, job: Job) -> None:
        """The caller must soon ``schedule``."""
        actor = self._actor_of(job)
        if actor is not None:
            self._changed[actor] = None

    def _on_not_staged(self, job: Job, outcome: Outcome) -> None:
        if job.outcome_once_stopped is not None:
            self._end_job(job, job.outcome_once_stopped)
            return
        actor = self._actor_of(job)
        assert actor is not None
        if job.spec.method is None:
            actor.on_constructor_ended(outcome)
            self._remove(actor)
        else:
            actor.calls.on_not_staged(job, outcome)

    def _on_stored(self, job: Job, outcome: Outcome) -> None:
        if job.spec.method is not None:
            self._end_job(job, outcome)
            return
        actor = self.actors[job.key]
        actor.on_constructor_ended(outcome)
        actor.schedule()

    def withdraw(self, job: Job) -> None:
        """Its owner no longer wants it. A call that has begun runs to its end, since the actor must not be harmed."""
        actor = self._actor_of(job)
        if actor is None or job.outcome_once_stopped is not None:
            return
        if job.spec.method is None:
            actor.stop("was cancelled as it started")
        elif job.stage is JobStage.IN_WORKER:
            assert actor.worker is not None
            actor.worker.recall()
        elif job.stage is not JobStage.STORING:
            actor.calls.end_waiting(job, job.not_started())

    # Actors go.

    async def _run_actor(self, actor: RunningActor) -> None:
        await actor.run()
        self._remove(actor)

    def _remove(self, actor: RunningActor) -> None:
        assert actor.death is not None
        del self.actors[actor.id]
        self._deaths[actor.id] = actor.died(actor.death)
        if len(self._deaths) > _REMEMBERED_DEATHS:
            self._deaths.popitem(last=False)
        actor.start.session.remove_user()
        self._pool.release(actor.reservation)
        self.announce()
        actor.gone.set()

    async def stop(self, id: bytes) -> None:
        actor = self.actors.get(id)
        if actor is not None:
            actor.stop("was stopped")
            await actor.gone.wait()

    async def _on_stop(self, peer: Peer, message: StopActor) -> None:
        await self.stop(message.id)

    def on_sessions_ended(self) -> None:
        for actor in list(self.actors.values()):
            if actor.name is None and actor.start.session.ended:
                actor.stop("ended with the session that started it, since it had no name")

    # What owners need to know.

    def tell_load(self, peer: Peer) -> None:
        if self._cluster.me.member.workers:
            peer.send(ActorLoad(len(self.actors), self._pool.reservations.spare))

    def announce(self) -> None:
        for peer in self._cluster.me, *self._cluster.peers.values():
            self.tell_load(peer)

"""Sends this node's ready tasks to the nodes that have workers, and hears how they end.

submit ─▶ graph.py ─▶ placement.py ─▶ outbox.py ─▶ Run ... Finished ─▶ outcomes.py ─▶ graph.py
"""

from collections.abc import Callable, Iterator, Sequence

import trio

from ...concurrency import Background
from ...errors import LimitError, TaskCancelledError, TrionodeError, WorkerCrashedError
from ...mesh.cluster import Cluster
from ...mesh.peer import Peer
from ...mesh.router import Routes
from ...objects.fetch import Fetcher
from ...objects.holds import Holds
from ...objects.registry import Registry, adding
from ...objects.series import locate_for
from ...wire.messages import ErrorReport
from ...wire.peer_messages import ActorLoad, Finished, JobRequest, JobsWaiting, Outcome, Output, Recall
from ...wire.work import Capacity, LogEntry
from ..actors.dispatch import ActorDispatch
from ..actors.shortage import ShortageWarnings
from .failure_log import FailureLog
from .graph import Graph
from .lineage_keeper import LineageKeeper
from .node_tracker import NodeTracker
from .outbox import Outbox
from .outcomes import Outcomes
from .placement import REVIEW_S, Placement
from .sessions import SessionTracker
from .task import Task, TaskState
from .worker_node import WorkerNode

_UNSENT_FORGETS = 256  # An executor may keep this many outcomes for us until the next tick.


class Owner:
    """Owns the tasks that this node's sessions submit. There is no other scheduler.

    A task is ``RUNNING`` exactly while it is in one node's table of jobs, and that node is told to forget the
    job when it leaves. Nothing here waits but ``run``, which is one of the node's loops.
    """

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        holds: Holds,
        fetcher: Fetcher,
        count_foreign_jobs: Callable[[Peer], int],
        print_output: Callable[[int, str | LogEntry], None],
    ) -> None:
        self.graph = Graph(registry, self._on_ready, self._on_end)
        self.lineage_keeper = LineageKeeper(cluster, registry, self.graph)
        self.sessions = SessionTracker(cluster, self.graph)
        self.failures = FailureLog()
        self.room = trio.lowlevel.ParkingLot()  # Submitters wait here while too many tasks have not ended.
        self._cluster = cluster
        self._registry = registry
        self._fetcher = fetcher
        self._print_output = print_output  # Takes the submitter's number, and what its task printed.
        self._placement = Placement(cluster.name)
        self._nodes = NodeTracker(cluster, self._placement, self._on_node_lost, count_foreign_jobs)
        self._actors = ActorDispatch(cluster, self.graph, self._placement, self._nodes)
        self._shortages = ShortageWarnings(self._placement, print_output)
        self._outbox = Outbox(cluster, self._on_too_large)
        self._outcomes = Outcomes(
            background,
            registry,
            holds,
            self.graph,
            self._placement,
            self.lineage_keeper,
            self._take_back_job,
            self.dispatch,
        )
        self._task_ready = trio.lowlevel.ParkingLot()
        self.routes: Routes[Peer] = {
            Finished: self._on_finished,
            Output: self._on_output,
            JobsWaiting: self._on_jobs_waiting,
            ActorLoad: self._on_actor_load,
        }

    def submit(self, task: Task, ids: list[bytes] | None = None) -> list[bytes]:
        """Returns the ids of its results, with one ref to each. Raises if no node could run it."""
        if task.spec.method is None:
            self._nodes.check(task)
        else:
            self._actors.add_call(task)
        ids = self.graph.add(task, ids)
        if self._placement.has_news or self._actors.has_news:
            # A busy node gets it with the next batch, and not in a message of its own.
            self.dispatch(ahead=False)
        return ids

    def capacities(self) -> tuple[Capacity, ...]:
        """Of the nodes that can be sent a task now. Equal ones are given once."""
        nodes = [node for node in self._placement.nodes.values() if node.usable]
        kinds = {(node.member.python, *node.totals.items()): node for node in nodes}
        return tuple(Capacity(node.member.python, node.totals) for node in kinds.values())

    def cancel(self, tasks: Sequence[Task]) -> None:
        """A rebuild is left alone: its task has ended once, and it stops when nobody wants its results."""
        for task in tasks:
            if not task.rebuilding:
                error = TaskCancelledError(f"task {task.spec.label} was cancelled")
                self.graph.fail(task, ErrorReport.of(error))
        self._outbox.send_forgets()
        self.dispatch()

    def count_queued(self) -> int:
        """The tasks that no node has been sent: they wait for other tasks, or for a node with room."""
        sent = sum(len(node.jobs) + len(node.actor_jobs) for node in self._placement.nodes.values())
        return self.graph.pending - sent

    # Peers.

    def on_linked(self, peer: Peer) -> None:
        node = self._nodes.update(peer)
        if node is not None:
            self._outbox.restart(peer.name, list(node.all_jobs()), self.sessions.known_to(peer.name))

    def on_peer_changed(self, peer: Peer) -> None:
        self._nodes.update(peer)
        self._actors.on_peer_changed()
        self.dispatch()

    def on_down(self, peer: Peer) -> None:
        self._nodes.lose(peer)

    def on_forgotten(self, peer: Peer) -> None:
        self._outbox.forget_node(peer.name)
        self.sessions.forget_node(peer.name)

    def _on_actor_load(self, peer: Peer, message: ActorLoad) -> None:
        node = self._placement.nodes.get(peer.name)
        if node is not None:
            self._placement.set_actor_load(node, message.count, message.spare)
            self.dispatch()

    def _on_jobs_waiting(self, peer: Peer, message: JobsWaiting) -> None:
        node = self._placement.nodes.get(peer.name)
        if node is not None:
            node.set_waiting(message.keys)
            self.dispatch()

    def _on_node_lost(self, node: WorkerNode, peer: Peer) -> None:
        # Newest first, since each goes to the front of its queue.
        for task in reversed(node.all_jobs().values()):
            self._outcomes.on_crashed(task, str(peer.unreachable()))

    # Decisions that time can change.

    def tick(self) -> None:
        self.lineage_keeper.tick()
        self._placement.avoided.expire(trio.current_time())
        self._outbox.send_forgets()
        self.sessions.announce_ends()
        self._shortages.review(
            [*self._actors.starts, *self._placement.first_in_queues()], trio.current_time()
        )

    async def run(self) -> None:
        while True:
            while not self._placement.busy and not self._actors.busy:
                await self._task_ready.park()
            await trio.sleep(REVIEW_S)
            self.graph.drop_unwanted()
            self._fail_unplaceable()
            self._outbox.send_forgets()
            self._nodes.update_foreign_jobs()
            self.dispatch()
            self._recall_stuck()

    def _fail_unplaceable(self) -> None:
        for task in self._placement.take_unplaceable():
            error: TrionodeError = self._nodes.unschedulable(task)
            if task.attempt:
                error = WorkerCrashedError(f"its node was lost, and {error}")
            self.graph.fail(task, ErrorReport.of(error))

    def _recall_stuck(self) -> None:
        now = trio.current_time()
        for node in self._placement.nodes.values():
            if now - node.progressed_at > REVIEW_S:
                keys = [task.key for task in self._placement.take_stuck(node, now)]
                if keys:
                    self._cluster.find(node.name).send(Recall(keys))

    # Sending.

    def _on_ready(self, task: Task) -> None:
        if task.inputs:
            self._count_argument_bytes(task)
        if task.spec.is_for_actor:
            self._actors.on_ready(task)
        else:
            self._placement.enqueue(task)
        if self._task_ready:
            self._task_ready.unpark_all()

    def _count_argument_bytes(self, task: Task) -> None:
        """Note how many bytes of its arguments each node has."""
        copies = self._registry.store.copies
        bytes_here = 0
        # Many arguments have the same holders, so they are added up by those first.
        bytes_by_holders: dict[tuple[str, ...], int] = {}
        records = task.input_records()
        if task.spec.code is not None:
            records.pop()  # It goes to each node once, so it is no reason to prefer one.
        for record in records:
            size = record.descriptor.size
            bytes_by_holders[record.holders] = bytes_by_holders.get(record.holders, 0) + size
            if record.descriptor.id in copies:
                bytes_here += size
        bytes_at = {}
        if bytes_here:
            bytes_at[self._cluster.name] = bytes_here
        for holders, size in bytes_by_holders.items():
            for name in holders:
                bytes_at[name] = bytes_at.get(name, 0) + size
        task.total_bytes = sum(bytes_by_holders.values())
        task.bytes_at = bytes_at or None  # A million queued tasks should not each have an empty dict.

    def dispatch(self, *, ahead: bool = True) -> None:
        """Send the ready tasks that some node can take now. With ``ahead``, busy nodes are given batches."""
        now = trio.current_time()
        if self._actors.busy:
            self._start_jobs(self._actors.assignments(), now)
        self._start_jobs(self._placement.assignments(now, ahead=ahead), now)
        self._outbox.send_jobs()

    def _start_jobs(self, assignments: Iterator[tuple[Task, WorkerNode]], now: float) -> None:
        for task, node in assignments:
            if not task.awaited or self._has_reachable_inputs(task):
                self._start_job(task, node, now)
            else:
                self.graph.await_inputs(task)

    def _has_reachable_inputs(self, task: Task) -> bool:
        """Those that cannot be fetched are given up as lost, to be made again."""
        for result in task.awaited:
            if result.record is not None and not self._fetcher.is_reachable(result.record):
                self.graph.lose(result, result.record)
        return all(result.record is not None for result in task.awaited)

    def _start_job(self, task: Task, node: WorkerNode, now: float) -> None:
        task.attempt += 1
        task.state = TaskState.RUNNING
        ids = task.attempt_ids()
        task.key = ids[0]
        self._placement.start(task, node, now)
        for result in task.awaited:
            result.uses += 1
        records = task.input_records()
        if node.name != self._cluster.name:
            # It caches the arguments for as long as we have refs. Most records can share one tuple.
            only_there = (node.name,)
            for record in records:
                record.held_at = adding(record.held_at, node.name) if record.held_at else only_there
        # When a worker is killed, the jobs queued in it go back, and one of them may just have begun. So a task
        # that must never run twice is not pipelined.
        may_pipeline = task.retries > 0 and self._placement.is_quick(task)
        arguments = [locate_for(self._registry, node.name, record) for record in records]
        follows = None if task.spec.method is None else self._actors.on_call_sent(task)
        job = JobRequest(ids, task.spec, arguments, task.submitter, may_pipeline, follows)
        self.sessions.on_job_sent(task.submitter, node.name)
        self._outbox.add(node.name, job, task.function)

    def _on_too_large(self, name: str, job: JobRequest, error: LimitError) -> None:
        task = self._placement.nodes[name].task_of(job.results[0])
        assert task is not None
        self.graph.fail(task, ErrorReport.of(error))

    # Endings.

    def _on_end(self, task: Task) -> None:
        if task.state is TaskState.RUNNING:
            self._close_job(task)
        self.failures.on_ended(task)
        if task.spec.is_for_actor:
            self._actors.on_ended(task)
        if self.room:
            self.room.unpark()

    def _take_back_job(self, task: Task) -> None:
        self._close_job(task)
        self._actors.on_came_back(task)

    def _close_job(self, task: Task) -> None:
        """The caller must at once give the task another state."""
        self._outbox.forget(task.node_name, task.key)
        self._placement.stop(task, trio.current_time())

    def _on_finished(self, peer: Peer, message: Finished) -> None:
        node = self._placement.nodes.get(peer.name)
        for outcome in message.outcomes:
            task = None if node is None else node.task_of(outcome.key)
            if task is not None:
                task.ran_s = outcome.seconds
                self._outcomes.apply(peer, task, outcome)
            else:
                self._outbox.forget(peer.name, outcome.key)
        self.dispatch()
        if self._should_forget_now(peer, message.outcomes):
            self._outbox.send_forgets()

    def _should_forget_now(self, peer: Peer, outcomes: list[Outcome]) -> bool:
        """An executor pins stored results until it may forget them. Inline ones can wait for the next tick."""
        if any(outcome.inline is None for outcome in outcomes):
            return True
        return self._outbox.count_unsent_forgets(peer.name) >= _UNSENT_FORGETS

    def _on_output(self, peer: Peer, message: Output) -> None:
        self._print_output(message.submitter, message.output)

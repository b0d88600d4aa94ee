"""Lists the tasks that a node owns and the jobs that it runs, for a session of any node."""

import itertools
from collections import OrderedDict

import trio

from .. import limits
from ..errors import ClosedError, ObjectNotFoundError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..records import TaskInfo
from ..tasks.executor.executor import Executor
from ..tasks.executor.stacks import read_stacks
from ..tasks.executor.worker_link import Worker
from ..tasks.owner.owner import Owner
from ..tasks.owner.task import Task, TaskState
from ..wire import client_messages as ask
from ..wire.objects import public_id
from ..wire.peer_messages import AskStack, AskTasks, StackText, TaskRows
from ..wire.status import TaskStatus
from .account import Caller

_IN_STATUS = 5  # This many running tasks, and as many failures.
_SNAPSHOTS = 8
_SNAPSHOT_S = 30.0  # One that is not read for this long is dropped.


class TaskListing:
    """Only its owner knows that a task waits, and only its executor that it runs. The session joins the two.

    A long list is read in pages, from a snapshot of the tasks that had not ended when the first was asked for.
    """

    def __init__(self, cluster: Cluster, owner: Owner, executor: Executor) -> None:
        self.routes: Routes[Caller] = {ask.ListTasks: self._on_list, ask.ReadStack: self._on_read_stack}
        self.peer_routes: Routes[Peer] = {AskTasks: self._on_ask_tasks, AskStack: self._on_ask_stack}
        self._cluster = cluster
        self._owner = owner
        self._executor = executor
        # By number, each with the time of its last use. The least recently used is first.
        self._snapshots: OrderedDict[int, tuple[float, list[Task]]] = OrderedDict()
        self._numbers = itertools.count(1)

    def tick(self) -> None:
        for number, (used_at, _) in list(self._snapshots.items()):
            if trio.current_time() - used_at > _SNAPSHOT_S:
                del self._snapshots[number]

    def status(self) -> TaskStatus:
        """It is asked for every second, so it looks at workers and actors, and never at each queued task."""
        graph = self._owner.graph
        pool = self._executor.pool
        actors = self._executor.actors
        running = len([worker for worker in pool.workers if worker.jobs])
        waiting_tasks = max(0, sum(self._executor.active.values()) - running)
        waiting_calls = sum(actor.count_waiting() for actor in actors.actors.values())
        return TaskStatus(
            workers=self._cluster.me.member.workers,
            running=running,
            waiting=waiting_tasks + waiting_calls,
            pending=graph.pending,
            done=graph.done,
            failed=graph.failed,
            queued=self._owner.count_queued(),
            cancelled=graph.cancelled,
            blocked=len([worker for worker in pool.workers if worker.jobs and worker.is_waiting]),
            actors=len(actors.actors),
            running_calls=len([worker for worker in actors.workers() if worker.jobs]),
            longest=tuple(self.running()[:_IN_STATUS]),
            failures=tuple(self._owner.failures.latest(_IN_STATUS)),
        )

    def running(self) -> list[TaskInfo]:
        """The longest first."""
        now = trio.current_time()
        rows = []
        for worker in self._working():
            job = worker.jobs[0]
            id = public_id(job.key)
            seconds = now - worker.job_began_at
            rows.append(TaskInfo(id, job.spec.name, "running", self._cluster.name, worker.pid, seconds, None))
        return sorted(rows, key=lambda row: -row.seconds)

    def _working(self) -> list[Worker]:
        return [worker for worker in self._executor.all_workers() if worker.ready and worker.jobs]

    # Lists.

    async def _on_list(self, caller: Caller, message: ask.ListTasks) -> ask.TaskPage:
        peer = self._cluster.find(message.node)
        question = AskTasks(message.snapshot, message.start)
        if peer is self._cluster.me:
            answer: TaskRows | None = self._on_ask_tasks(peer, question)
        else:
            answer = await peer.ask(question, TaskRows)
        if answer is None:
            raise peer.unreachable()
        return ask.TaskPage(answer.tasks, answer.snapshot, answer.next)

    def _on_ask_tasks(self, peer: Peer, message: AskTasks) -> TaskRows:
        rows: list[TaskInfo] = []
        number = message.snapshot
        if not number:
            number = next(self._numbers)
            tasks = self._owner.graph.unended()
            rows += self.running()
            rows += [failure.task for failure in self._owner.failures.latest()]
        elif number in self._snapshots:
            _, tasks = self._snapshots.pop(number)
        else:
            raise ClosedError("the list of tasks was read too slowly, or by too many at once: ask again")
        if len(tasks) > limits.PAGE_ITEMS:
            self._snapshots[number] = (trio.current_time(), tasks)
            if len(self._snapshots) > _SNAPSHOTS:
                self._snapshots.popitem(last=False)
        end = message.start + limits.PAGE_ITEMS
        rows += [_describe(task) for task in tasks[message.start : end] if task.state is not TaskState.ENDED]
        return TaskRows(rows, number, end if end < len(tasks) else None)

    # Stacks.

    async def _on_read_stack(self, caller: Caller, message: ask.ReadStack) -> ask.Stack:
        peer = self._cluster.find(message.node)
        question = AskStack(message.task)
        if peer is self._cluster.me:
            answer = await self._on_ask_stack(peer, question)
        else:
            answer = await peer.call(question, StackText)
        return ask.Stack(answer.text)

    async def _on_ask_stack(self, peer: Peer, message: AskStack) -> StackText:
        for worker in self._working():
            job = worker.jobs[0]
            if public_id(job.key) == message.task:
                async with worker.reading_stack:
                    text = await read_stacks(worker.pid, worker.stack_fd) if worker.ready else ""
                if worker.ready and worker.jobs and worker.jobs[0] is job:
                    return StackText(text)
        raise ObjectNotFoundError(f"task {message.task} has just ended")


def _describe(task: Task) -> TaskInfo:
    state = "waiting" if task.state is TaskState.WAITING else "queued"
    node = task.node_name if task.state is TaskState.RUNNING else None
    return TaskInfo(public_id(task.results[0].id), task.spec.name, state, node, None, 0.0, None)

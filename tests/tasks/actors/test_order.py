"""Both ends of an actor's calls, with every message and every step of staging in a random order."""

from collections import Counter, deque
from random import Random
from types import SimpleNamespace

import trio

from trionode.tasks.actors.call_line import CallLine
from trionode.tasks.actors.calls import ActorCalls
from trionode.tasks.actors.table import ActorTable
from trionode.tasks.executor.job import Job, JobStage
from trionode.tasks.executor.sessions import ServedSession
from trionode.tasks.owner.task import Task, TaskState
from trionode.wire.peer_messages import JobEnding, JobRequest, Outcome
from trionode.wire.work import MethodCall, Spec

ACTOR = b"actor"
SPEC = Spec("call", b"", 0, None, {}, method=MethodCall(ACTOR, "method"))


class Node(ActorTable):
    """The real table and calls. It stands in for the executor, the staging and the worker around them."""

    def __init__(self):
        self.calls = ActorCalls(self._end_job)
        self.actors = {ACTOR: SimpleNamespace(death=None, calls=self.calls, worker=self)}
        self._changed = {}
        self._staging = SimpleNamespace(start=self._start_staging)
        self.accepted = {}  # By key, until they are forgotten.
        self.staging = []
        self.jobs = deque()  # In the worker.
        self.available = True
        self.ran = []

    def _actor_of(self, job):
        return self.actors[ACTOR]

    def _end_job(self, job, outcome):
        assert job.outcome is None
        job.stage = JobStage.ENDED
        job.outcome = outcome
        if not job.unwanted:
            job.session.caller.outcomes.append(outcome)

    def on_run(self, session, request):
        job = Job(session, request, None)
        self.accepted[job.key] = job
        self.accept_call(job, self.accepted.get(request.follows))

    def on_forget(self, key):
        job = self.accepted.pop(key, None)
        if job is not None:
            job.unwanted = True
            if job.stage is not JobStage.ENDED:
                self.withdraw(job)

    def on_expect(self, session, keys):
        for job in list(self.accepted.values()):
            if job.session is session and job.key not in keys:
                self.on_forget(job.key)
        session.caller.outcomes.clear()
        for key in keys:
            job = self.accepted.get(key)
            if job is None or job.outcome is not None:
                session.caller.outcomes.append(job.outcome if job else Outcome(key, JobEnding.NOT_STARTED))

    def _start_staging(self, job):
        job.staging_scope = trio.CancelScope()
        self.staging.append(job)

    def stage_one(self, rng, miss_rate):
        if self.staging:
            job = self.staging.pop(rng.randrange(len(self.staging)))
            if job.staging_scope.cancel_called or rng.random() < miss_rate:
                self._on_not_staged(job, Outcome(job.key, JobEnding.ARGUMENT_MISSING))
            else:
                job.stage = JobStage.QUEUED

    def start(self, job):
        job.stage = JobStage.IN_WORKER
        self.jobs.append(job)

    def flush(self):
        pass

    def recall(self):
        self.available &= len(self.jobs) < 2

    def work(self, rng):
        self.calls.feed(self, None)
        if self.jobs and rng.random() < 0.5:
            job = self.jobs.popleft()
            self.ran.append(job.key)
            self._end_job(job, Outcome(job.key, JobEnding.DONE))
        elif not self.available:
            self.available = True
            self.calls.put_back(list(self.jobs))
            self.jobs.clear()


class Caller:
    """The real line. It stands in for the owner around that, and for its link."""

    def __init__(self, number, node):
        self.line = CallLine("node")
        self.tasks = []
        self.cancelled = set()
        self.came_back = 0
        self.messages = deque()
        self.outcomes = deque()
        self._number = number
        self._node = node
        self._session = ServedSession("owner", number)
        self._session.caller = self

    def submit(self):
        task = Task(SPEC, None, (), 0, "node", "", self._number, serial=len(self.tasks))
        self.tasks.append(task)
        self.line.add(task)

    def make_ready(self, rng):
        waiting = [task for task in self.tasks if task.state is TaskState.WAITING]
        if waiting:
            rng.choice(waiting[:3]).state = TaskState.READY
        while (task := self.line.next_to_send()) is not None:
            task.state = TaskState.RUNNING
            task.attempt += 1
            task.key = b"%d %d %d" % (self._number, task.serial, task.attempt)
            request = JobRequest([task.key], SPEC, [], self._number, False, self.line.on_sent())
            self.messages.append((self._node.on_run, self._session, request))

    def cancel(self, rng):
        unended = [task for task in self.tasks if task.state is not TaskState.ENDED]
        if unended:
            task = rng.choice(unended)
            self.cancelled.add(task.serial)
            self._end(task)

    def _end(self, task):
        if task.state is TaskState.RUNNING:
            self.messages.append((self._node.on_forget, task.key))
        task.state = TaskState.ENDED
        self.line.on_ended(task)

    def lose_link(self):
        self.outcomes.clear()
        self.messages = deque([(self._node.on_expect, self._session, [task.key for task in self.line.sent])])

    def deliver(self):
        if self.messages:
            handle, *arguments = self.messages.popleft()
            handle(*arguments)

    def hear(self):
        outcome = self.outcomes.popleft() if self.outcomes else None
        for task in [task for task in self.line.sent if outcome and task.key == outcome.key]:
            if outcome.ending is JobEnding.DONE:
                self._end(task)
            else:
                self.came_back += 1
                self.messages.append((self._node.on_forget, task.key))
                task.state = TaskState.WAITING
                self.line.on_came_back(task)


def play(seed):
    rng = Random(seed)
    node = Node()
    callers = [Caller(number, node) for number in range(2)]
    for turn in range(400):
        caller = rng.choice(callers)
        is_stormy = turn < 300
        if is_stormy:
            if rng.random() < 0.15:
                caller.submit()
            if rng.random() < 0.03:
                caller.cancel(rng)
            if rng.random() < 0.03:
                caller.lose_link()
        match rng.randrange(5):
            case 0:
                caller.make_ready(rng)
            case 1:
                caller.deliver()
            case 2:
                caller.hear()
            case 3:
                node.stage_one(rng, miss_rate=0.2 * is_stormy)
            case 4:
                node.work(rng)
    while any(caller.line.unended or caller.messages for caller in callers):
        turn += 1
        assert turn < 5000, f"seed {seed}: some call never ends"
        for caller in callers:
            caller.make_ready(rng)
            caller.deliver()
            caller.hear()
        node.stage_one(rng, miss_rate=0)
        node.work(rng)
    return node, callers


async def test_each_sessions_calls_run_in_order_and_once_however_often_they_come_back():
    counts = Counter()
    for seed in range(60):
        node, callers = play(seed)
        ran = [tuple(map(int, key.split())) for key in node.ran]
        for number, caller in enumerate(callers):
            serials = [serial for whose, serial, _ in ran if whose == number]
            assert serials == sorted(set(serials)), seed
            assert set(serials) | caller.cancelled == set(range(len(caller.tasks))), seed
            counts.update(came_back=caller.came_back, ran=len(serials))
        assert not node.accepted, seed
    assert counts["came_back"] > 300 and counts["ran"] > 1000

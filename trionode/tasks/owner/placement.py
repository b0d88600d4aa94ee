"""Chooses a node for each ready task. No I/O and no clock.

A task goes where it would start soonest: moving its arguments costs time, and so does waiting for a worker.
A node is sent only a little more than it can run, so the choice stays open for as long as possible.

A task's *home* is the node that could run it and has most of its arguments' bytes. One with small arguments has
no home.

Tasks that would be placed alike share a queue, and a dispatch looks only at the front of each. Which nodes could run
a task depends only on how its amounts compare with their totals. So amounts are rounded up to the next *level*,
which is some node's total or what its actors leave of that. The number of queues then does not grow with the
number of different amounts.
"""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator

from ... import limits
from ...wire.work import Resources
from ..capacity import why_unable
from .avoidance import AvoidedNodes
from .task import Task, TaskState
from .worker_node import WorkerNode

MOVE_BYTES_PER_S = 100e6  # About a gigabit link. On a faster one, tasks stay with their data too long.
QUICK_S = 0.002  # Tasks shorter than this are sent ahead in batches.
REVIEW_S = 0.05  # How often the owner asks again whether waiting still beats moving.
_BATCH_S = 0.02  # The most work that is sent ahead, for each worker.
_BATCH_ROUNDS = 128
_LARGE_BATCH_ROUNDS = 2  # For tasks with large arguments, which take room at the node while they wait.
_REMEMBERED = 4096  # The most estimates, and the most lists of eligible nodes.

_Levels = tuple[tuple[str, float], ...]  # The level of each resource that a task takes.
_Needs = tuple[str | None, str, int, _Levels]  # After its ``on``, its Python and its depth.
_QueueKey = tuple[_Needs, str | None]  # With its home. Tasks that share these would be placed alike.


class Placement:
    """Owns the queues of ready tasks, and an estimate of how long each function takes.

    A task that ends while it is queued is not searched for. It is skipped when it reaches the front.
    """

    def __init__(self, name: str) -> None:
        self.nodes: dict[str, WorkerNode] = {}
        self.avoided = AvoidedNodes()
        # Since the last ``assignments``, a task has been queued that does not just wait behind one like it.
        self.has_news = False
        self._name = name  # Of the owner's own node.
        self._queues: dict[_QueueKey, deque[Task]] = {}
        self._eligible: dict[_Needs, list[WorkerNode]] = {}
        self._levels: dict[str, list[float]] = {}  # By resource, ascending. Each ends with infinity.
        # The resources that were last rounded, and their levels. Most tasks need what the one before did.
        self._last_rounded: tuple[Resources, _Levels] = ({}, ())
        self._estimates: dict[str, float] = {}  # Seconds, by the function's label. The last observed is last.
        self._serials = itertools.count()

    def add_node(self, node: WorkerNode) -> None:
        self.nodes[node.name] = node
        self._eligible.clear()
        self._update_levels()

    def remove_node(self, node: WorkerNode) -> None:
        del self.nodes[node.name]
        self._eligible.clear()

    def set_actor_load(self, node: WorkerNode, count: int, spare: Resources) -> None:
        node.actor_count = count
        spare = {resource: spare.get(resource, 0) for resource in node.totals}
        if spare != node.spare:
            node.spare = spare
            node.is_reduced = spare != node.totals
            self._update_levels()

    def eligible(self, task: Task) -> list[WorkerNode]:
        """The nodes that could run this task, whether or not they are usable now."""
        return self._eligible_for(self._needs(task), task)

    def _eligible_for(self, needs: _Needs, task: Task) -> list[WorkerNode]:
        nodes = self._eligible.get(needs)
        if nodes is None:
            if len(self._eligible) > _REMEMBERED:
                self._eligible.clear()
            nodes = [node for node in self.nodes.values() if _could_run(node, task)]
            self._eligible[needs] = nodes
        return nodes

    # Levels.

    def _needs(self, task: Task) -> _Needs:
        resources, levels = self._last_rounded
        if task.spec.resources != resources:
            resources = task.spec.resources
            levels = tuple(
                [(name, self._level(name, amount)) for name, amount in resources.items() if amount]
            )
            self._last_rounded = (resources, levels)
        return task.on, task.python, task.spec.depth, levels

    def _level(self, resource: str, amount: float) -> float:
        levels = self._levels.get(resource, [math.inf])
        return levels[bisect.bisect_left(levels, amount)]

    def _update_levels(self) -> None:
        self._last_rounded = ({}, ())
        if not self._queues:  # No key has the levels of nodes and actors that are gone, so those can go too.
            self._levels.clear()
        for node in self.nodes.values():
            for resource, total in node.totals.items():
                self._add_level(resource, total)
                # Without this one, a task that fits beside the actors would queue behind one that does not.
                self._add_level(resource, node.spare[resource])

    def _add_level(self, resource: str, total: float) -> None:
        above = self._level(resource, total)
        if above == total:
            return
        bisect.insort(self._levels.setdefault(resource, [math.inf]), total)
        # The tasks that were rounded to the level above, and fit in the new one, move to queues of their own.
        for ((on, python, depth, levels), home), queue in list(self._queues.items()):
            if (resource, above) not in levels:
                continue
            smaller = deque([task for task in queue if task.spec.resources[resource] <= total])
            larger = deque([task for task in queue if task.spec.resources[resource] > total])
            lowered = tuple([(name, total if name == resource else level) for name, level in levels])
            self._queues[(on, python, depth, lowered), home] = smaller
            self._queues[(on, python, depth, levels), home] = larger

    # Estimates.

    def observe(self, task: Task, seconds: float) -> None:
        """Slow runs raise a function's estimate at once, and quick ones lower it gradually."""
        label = _function_label(task)
        old = self._estimates.pop(label, seconds)
        self._estimates[label] = max(seconds, 0.75 * old + 0.25 * seconds)
        if len(self._estimates) > _REMEMBERED:
            oldest = next(iter(self._estimates))
            del self._estimates[oldest]

    def is_quick(self, task: Task) -> bool:
        """A function that has yet to run is not."""
        return self._estimates.get(_function_label(task), QUICK_S) < QUICK_S

    # The queues.

    def enqueue(self, task: Task) -> None:
        home = self._home(task)
        key = (self._needs(task), home)
        queue = self._queues.get(key)
        if queue is None:
            queue = self._queues[key] = deque()
        # A task with a home is news too: the longer that home's queue, the more tasks leave it.
        if not queue or task.attempt or home is not None:
            self.has_news = True
        if task.attempt:  # It has waited its turn once already.
            queue.appendleft(task)
        else:
            task.serial = next(self._serials)
            queue.append(task)

    def _home(self, task: Task) -> str | None:
        if not task.bytes_at or task.total_bytes < limits.SMALL_BYTES:
            return None
        with_bytes = [node.name for node in self.eligible(task) if node.name in task.bytes_at]
        return max(with_bytes, key=task.bytes_at.__getitem__, default=None)

    @property
    def busy(self) -> bool:
        return bool(self._queues) or any(node.jobs for node in self.nodes.values())

    def first_in_queues(self) -> list[Task]:
        return [queue[0] for queue in self._queues.values() if queue and queue[0].state is TaskState.READY]

    def take_unplaceable(self) -> list[Task]:
        """Remove the queued tasks that no node could run any more."""
        unplaceable = []
        for key, queue in list(self._queues.items()):
            if queue and not self.eligible(queue[0]):
                del self._queues[key]
                unplaceable += [task for task in queue if task.state is TaskState.READY]
        return unplaceable

    def assignments(self, now: float, *, ahead: bool) -> Iterator[tuple[Task, WorkerNode]]:
        """The caller must ``start`` each, or put it back. With ``ahead``, busy nodes are given batches."""
        self.has_news = False
        if not self._queues:
            return
        # Every node is given the tasks whose home it is before any takes another's.
        yield from self._assign(now, ahead=ahead, may_leave_home=False)
        if self._queues and any(home is not None for _, home in self._queues):
            yield from self._assign(now, ahead=ahead, may_leave_home=True)

    def _assign(self, now: float, *, ahead: bool, may_leave_home: bool) -> Iterator[tuple[Task, WorkerNode]]:
        for key, queue in sorted(self._queues.items(), key=_first_serial):
            needs, home = key
            while queue:
                task = queue[0]
                if task.state is not TaskState.READY:
                    queue.popleft()
                    continue
                nodes = self._eligible_for(needs, task)
                if task.refused_by or self.avoided.until:
                    nodes = self.avoided.preferred(task, nodes)
                node = self._choose(task, nodes, home, len(queue), now, ahead)
                if node is None:
                    break
                if home is not None and node.name != home and not may_leave_home:
                    break
                queue.popleft()
                yield task, node
            if not queue and self._queues.get(key) is queue:
                del self._queues[key]

    # The choice.

    def _choose(
        self, task: Task, nodes: list[WorkerNode], home: str | None, queued: int, now: float, ahead: bool
    ) -> WorkerNode | None:
        """Of the ``nodes`` that can be sent another job, the one where this task would start soonest.

        None if there is no such node, or if the task does better to wait for its home. ``queued`` is the length
        of its queue.
        """
        estimate_s = self._estimates.get(_function_label(task), QUICK_S)
        batch_rounds = _batch_rounds(task, estimate_s) if ahead else 0
        has_no_choice = ahead and len(nodes) == 1
        best = None
        best_cost = (math.inf, math.inf, True)
        home_delay_s = math.inf  # If its home is full: how long it would wait to run there.
        for node in nodes:
            if not node.usable or not node.has_spare_for(task):
                continue
            own_rounds = node.own_rounds(task)
            all_rounds = node.all_rounds(task, own_rounds)
            moving_bytes = node.bytes_to_move(task)
            delay_s = moving_bytes / MOVE_BYTES_PER_S
            if all_rounds >= 1:
                delay_s += all_rounds * estimate_s + _busy_for_s(node, now)

            # A node is sent what it can run, and these rounds more.
            extra_rounds = 0
            if moving_bytes >= limits.SMALL_BYTES or has_no_choice:
                extra_rounds = 1  # Its arguments travel meanwhile, or holding it back would gain nothing.
            if not node.jobs or now - node.progressed_at < _BATCH_S:
                extra_rounds = max(extra_rounds, batch_rounds)  # Jobs are indeed ending quickly there.

            # A task that needs more than is free goes too, to claim it. Otherwise smaller ones would starve it.
            if own_rounds < 1 + extra_rounds:
                is_remote = node.name != self._name
                cost = (delay_s, all_rounds, is_remote)  # The later ones break ties.
                if cost < best_cost:
                    best = node
                    best_cost = cost
            elif node.name == home:
                # If it stays, so do the others in its queue, and the last of those waits this long.
                home_delay_s = delay_s + (queued - 1) * estimate_s / node.member.workers
        best_delay_s = best_cost[0]
        if home_delay_s <= best_delay_s:
            return None
        return best

    # Jobs that have been sent.

    def start(self, task: Task, node: WorkerNode, now: float) -> None:
        node.add_job(task, now)
        task.node_name = node.name
        task.recalled = False

    def stop(self, task: Task, now: float) -> None:
        self.nodes[task.node_name].remove_job(task, now)

    def take_stuck(self, node: WorkerNode, now: float) -> list[Task]:
        """The jobs, each once, that may be queued at a node when they would do better on an idle one."""
        if not node.may_have_queue:
            return []
        stuck = [task for task in node.jobs.values() if self._should_move(task, node, now)]
        for task in stuck:
            task.recalled = True
        return stuck

    def _should_move(self, task: Task, node: WorkerNode, now: float) -> bool:
        if task.recalled or task.key in node.waiting:
            return False
        if node.bytes_to_move(task) >= limits.SMALL_BYTES:
            return False  # Its arguments were fetched for it, and nothing should move twice.
        movable_bytes = (now - node.progressed_at) * MOVE_BYTES_PER_S  # In the time that it has waited.
        for other in self.avoided.preferred(task, self.eligible(task)):
            if other is not node and other.is_idle_for(task) and other.bytes_to_move(task) < movable_bytes:
                return True
        return False


def _function_label(task: Task) -> str:
    """Durations are learned by function, since the user may give each task a name of its own."""
    return task.spec.function_label or task.spec.label


def _could_run(node: WorkerNode, task: Task) -> bool:
    if task.on is not None and task.on != node.name:
        return False
    return why_unable(node.member, task.spec.resources, task.python) is None


def _first_serial(item: tuple[_QueueKey, deque[Task]]) -> int:
    """Puts the queue with the oldest task first."""
    _, queue = item
    return queue[0].serial if queue else -1


def _batch_rounds(task: Task, estimate_s: float) -> int:
    """How many rounds of tasks like this one may be sent ahead."""
    if estimate_s >= QUICK_S:
        return 0
    most = _LARGE_BATCH_ROUNDS if task.total_bytes >= limits.SMALL_BYTES else _BATCH_ROUNDS
    return min(most, int(_BATCH_S // max(estimate_s, 1e-6)))


def _busy_for_s(node: WorkerNode, now: float) -> float:
    """Jobs that have run for a while are taken to need as long again. Other owners' jobs can only be guessed at."""
    if node.load_count:
        return now - node.progressed_at
    return node.foreign_jobs * _BATCH_S

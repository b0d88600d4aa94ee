"""Placement alone, with a made-up clock."""

import itertools
import math
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import MiB
from tests.tasks.model import make_task
from trionode.tasks.capacity import why_unable
from trionode.tasks.owner.placement import Placement
from trionode.tasks.owner.task import TaskState
from trionode.tasks.owner.worker_node import WorkerNode
from trionode.wire.peer_messages import Member


class Bench:
    def __init__(self, gpu=(), **workers):
        self.placement, self._keys = Placement("here"), itertools.count()
        self.nodes = self.placement.nodes
        for name, count in workers.items():
            node = WorkerNode(
                Member(name, 0, (), False, False, count, {"gpu": 1} if name in gpu else {}, "3")
            )
            node.usable = True
            self.placement.add_node(node)

    def add(self, bytes_at=None, **options):
        task = make_task(**options)
        task.state, task.bytes_at, task.total_bytes = (
            TaskState.READY,
            bytes_at,
            sum((bytes_at or {}).values()),
        )
        self.placement.enqueue(task)
        return task

    def assign(self, now=0.0):
        started = []
        for task, node in self.placement.assignments(now, ahead=True):
            task.state, task.key = TaskState.RUNNING, next(self._keys)
            self.placement.start(task, node, now)
            started.append(task)
        return started

    def end(self, task, now=0.0):
        self.placement.stop(task, now)
        task.state = TaskState.ENDED


def test_the_most_bytes_win_then_the_owner_s_own_node():
    bench = Bench(a=1, here=1, b=1)
    tasks = [bench.add({"a": MiB, "b": 2 * MiB}), bench.add(), bench.add()]
    bench.assign()
    assert [task.node_name for task in tasks] == ["b", "here", "a"]


def test_a_task_moves_once_it_has_waited_as_long_as_moving_takes():
    bench = Bench(a=1, b=1)
    first, second = bench.add({"a": 100_000_000}), bench.add({"a": 100_000_000})
    assert bench.assign() == [first]
    assert bench.assign(0.9) == []
    assert bench.assign(1.1) == [second] and second.node_name == "b"


def test_a_task_moves_at_once_if_the_one_ahead_is_known_to_be_slow():
    bench = Bench(a=1, b=1)
    tasks = [bench.add({"a": 100_000_000}) for _ in range(2)]
    bench.placement.observe(tasks[0], 5)
    assert [task.node_name for task in bench.assign()] == ["a", "b"]


def test_only_quick_tasks_go_ahead_in_batches():
    for seconds, sent in (1e-5, range(100, 300)), (1, [2]):
        bench = Bench(a=1, b=1)
        tasks = [bench.add() for _ in range(1000)]
        bench.placement.observe(tasks[0], seconds)
        started = bench.assign()
        assert len(started) in sent and started == tasks[: len(started)]


def test_small_tasks_cannot_starve_one_that_needs_a_whole_node():
    bench = Bench(a=2, b=2)
    running = [bench.add() for _ in range(4)]
    bench.assign()
    whole = bench.add(cpu=2.0)
    bench.add()
    bench.end(running[0])
    assert bench.assign() == [whole]
    # It waits there for the other half, unless a whole node comes free first.
    node = bench.nodes[whole.node_name]
    assert whole not in bench.placement.take_stuck(node, 1)
    for task in running[1:]:
        if task.node_name != whole.node_name:
            bench.end(task)
    assert whole in bench.placement.take_stuck(node, 1)


def test_a_stuck_task_is_recalled_once_and_not_if_its_arguments_were_fetched():
    bench = Bench(a=1, b=1)
    bench.nodes["b"].usable = False
    slow, local = bench.add({"a": 100 * MiB}), bench.add({"a": 100 * MiB})
    bench.placement.observe(slow, 1e-5)
    bench.assign()
    fetched = bench.add({"here": MiB})
    assert bench.assign() == [fetched]
    assert bench.placement.take_stuck(bench.nodes["a"], 9) == []
    bench.nodes["b"].usable = True
    assert bench.placement.take_stuck(bench.nodes["a"], 0.5) == []
    assert bench.placement.take_stuck(bench.nodes["a"], 9) == [slow, local]
    assert bench.placement.take_stuck(bench.nodes["a"], 9) == []


def test_a_node_busy_with_other_owners_tasks_comes_second():
    bench = Bench(here=1, a=1)
    bench.nodes["here"].foreign_jobs = 1
    bench.add()
    assert bench.assign()[0].node_name == "a"


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_every_task_is_placed_once_on_a_node_that_can_run_it(seed):
    rng = random.Random(seed)
    bench = Bench(gpu="a", a=rng.randint(1, 3), b=2, here=1)
    tasks = [
        bench.add(
            rng.choice([None, {rng.choice(["a", "b", "elsewhere"]): rng.choice([1, MiB, 900 * MiB])}]),
            label=rng.choice("fg"),
            on=rng.choice([None, None, "a", "b"]),
            **rng.choice([{}, {}, {"cpu": 2.0}, {"cpu": 0.0}, {"cpu": 0.1}, {"gpu": 0.3}]),
        )
        for _ in range(60)
    ]
    for cancelled in tasks[::10]:
        cancelled.state = TaskState.ENDED
    unplaceable, running, placed = bench.placement.take_unplaceable(), [], []
    for now in itertools.count():
        running += bench.assign(now / 100)
        if not running:
            break
        placed.append(task := running.pop(rng.randrange(len(running))))
        assert task.on in (None, task.node_name)
        assert not why_unable(bench.nodes[task.node_name].member, task.spec.resources, "3")
        bench.placement.observe(task, rng.choice([1e-5, 1e-5, 0.1]))
        bench.end(task, now / 100)
    assert sorted(map(id, placed + unplaceable)) == sorted(
        id(task) for task in tasks if task not in tasks[::10]
    )
    assert all(not bench.placement.eligible(task) for task in unplaceable)
    assert not bench.placement.busy and all(
        node.own_rounds(tasks[0]) == 0 for node in bench.nodes.values() if node.name == "a"
    )


def add_node(bench, name, **resources):
    node = WorkerNode(Member(name, 0, (), False, False, 1, resources, "3"))
    node.usable = True
    bench.placement.add_node(node)
    return node


def test_different_amounts_share_a_queue_and_keep_their_order():
    bench = Bench()
    add_node(bench, "a", ram=1e6)
    tasks = [bench.add(ram=1000.0 + i % 50) for i in range(100)]
    assert len(bench.placement._queues) == 1
    started = []
    while batch := bench.assign():
        started += batch
        for task in batch:
            bench.end(task)
    assert started == tasks


def test_a_node_that_joins_gets_the_queued_tasks_that_fit_it():
    bench = Bench()
    large = add_node(bench, "large", ram=100.0, gpu=2.0)
    large.usable = False
    tasks = [bench.add(ram=ram, gpu=gpu) for ram, gpu in [(50.0, 1.0), (5.0, 2.0), (10.0, 1.0), (10.5, 0.5)]]
    add_node(bench, "small", ram=10.0, gpu=1.0)
    assert bench.assign() == [tasks[2]]
    bench.placement.remove_node(large)
    assert set(bench.placement.take_unplaceable()) == {tasks[0], tasks[1], tasks[3]}


def test_a_task_that_fits_beside_an_actor_passes_one_that_does_not_also_after_a_node_joins():
    bench = Bench()
    shared = add_node(bench, "shared", gpu=2.0)
    bench.placement.set_actor_load(shared, 1, {"cpu": 1, "gpu": 1.0})
    add_node(bench, "newcomer")
    bench.add(gpu=2.0)
    small = bench.add(gpu=1.0)
    assert bench.assign() == [small]


def test_actors_that_have_ended_leave_no_levels():
    bench = Bench()
    node = add_node(bench, "a", ram=1000.0)
    for ram in *range(100), 1000:
        bench.placement.set_actor_load(node, 1, {"cpu": 1, "ram": ram})
    assert bench.placement._levels["ram"] == [1000, math.inf]


def test_only_a_task_that_may_be_placed_sooner_than_those_queued_calls_for_a_dispatch():
    bench = Bench(gpu="a", a=1)
    for _ in range(3):
        bench.add()
    assert bench.placement.has_news
    bench.assign()
    bench.add(cpu=0.5)
    assert not bench.placement.has_news
    bench.add(gpu=1.0)
    assert bench.placement.has_news

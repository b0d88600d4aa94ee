"""Tasks that submit tasks, and wait for them."""

import asyncio
import contextlib
import logging
import os
import random
import time

import pytest
import trio

import trionode
import trionode.asyncio
import trionode.blocking
from tests.support import SECRET
from tests.support.waiting import eventually
from tests.tasks.actors.samples import Counter
from tests.tasks.support import held, is_gone, nodes, run, same, teach_quick, where
from trionode import limits


@pytest.fixture(scope="module")
def lone():
    """With one worker, any wait that lent nothing would last for ever."""
    with trionode.blocking.open_node(name="lone", workers=1, resources={"gpu": 1}, secret=SECRET) as node:
        yield node


@pytest.fixture
async def client(lone):
    async with trionode.connect(lone.address, secret=SECRET) as client:
        yield client


def pool_of(node):
    return getattr(getattr(node, "_portal", None), "session", node)._parts.executor.pool


def call(function, *arguments, **options):
    with trionode.blocking.connect() as inner:
        return inner.get(inner.submit(function, *arguments, **options))


def fib(number):
    if number < 2:
        return number
    with trionode.blocking.connect() as inner:
        return sum(inner.get_many([inner.submit(fib, number - 1), inner.submit(fib, number - 2)]))


def quicksort(numbers):
    if len(numbers) < 30:
        return sorted(numbers)
    pivot, *rest = numbers
    with trionode.blocking.connect() as inner:
        low = inner.submit(quicksort, [number for number in rest if number < pivot])
        high = inner.submit(quicksort, [number for number in rest if number >= pivot])
        return [*inner.get(low), pivot, *inner.get(high)]


def descend(depth, gate=None):
    return held(gate, 0) if depth == 0 else 1 + call(descend, depth - 1, gate)


class Relay:
    def call(self, function, *arguments):
        return call(function, *arguments)


def give_name(name):
    with trionode.blocking.connect() as inner:
        inner.put(b"named", name=name)


def fill_inbox(inbox):
    with trionode.blocking.connect() as inner:
        inner.push(inner.put(b"pushed"), inner.host, inbox=inbox)


def wait_in_every_way(folder):
    def poll(ref, timeout):
        while True:
            with contextlib.suppress(TimeoutError):
                return inner.get(ref, timeout=timeout)
            time.sleep(0.002)

    async def under_trio():
        async with trionode.connect() as session:
            return await run(session, same, 1)

    async def under_asyncio():
        async with trionode.asyncio.connect() as session:
            return await run(session, same, 1)

    async def on_own_node():
        async with trionode.open_node(peers=[os.environ["TRIONODE_NODE"]]) as session:
            return await run(session, same, 1)

    with trionode.blocking.connect() as inner:
        assert inner.wait([inner.submit(same)])[0]
        with inner.as_completed(inner.map(same, [1, 2])) as done:
            assert len(list(done)) == 2
        assert inner.get(inner.submit(same, {"a": 1, "b": 2}), keys=["a"]) == {"a": 1}
        assert bytes(inner.read(inner.submit(same, b"abc"), 1, 1)) == b"b"
        inner.get_path(inner.submit(same, b"text"), folder / "copy")
        inner.publish(inner.submit(same, 1), "published")
        inner.start_actor(dict, inner.submit(same, {}))
        inner.stop_actor(inner.start_actor(dict, resources={"cpu": 1}))
        inner.submit(give_name, "given")
        assert inner.get("given", wait=True) == b"named"
        with inner.open_inbox("nested") as refs:
            inner.submit(fill_inbox, "nested")
            next(refs)
        assert poll(inner.submit(same, 1), timeout=0) == 1
        assert poll(inner.submit(same, 1), timeout=0.001) == 1
    return [trio.run(under_trio), asyncio.run(under_asyncio()), trio.run(on_own_node)]


async def test_every_kind_of_wait_lends_the_cpu(client, tmp_path):
    assert await run(client, wait_in_every_way, tmp_path) == [1, 1, 1]


async def test_a_recursion_finishes_on_one_worker(client):
    numbers = random.Random(1).sample(range(1000), 100)
    assert await run(client, quicksort, numbers) == sorted(numbers)


@pytest.mark.parametrize("number", [4, pytest.param(8, marks=pytest.mark.slow)])
async def test_a_recursion_finishes_on_two_nodes_that_a_third_drives(number):
    async with nodes(1, 1, 0) as (a, b, driver):
        assert await run(driver, fib, number) == {4: 3, 8: 21}[number]
        assert not pool_of(a).waiting.jobs and not pool_of(b).waiting.jobs


async def test_a_session_on_another_node_lends_too_and_its_owner_sees_the_room(lone):
    def through(session):
        return session.get(session.submit(same, 1))

    def drive():
        with (
            trionode.blocking.open_node(peers=[lone.address], secret=SECRET) as other,
            trionode.blocking.connect(other.address, secret=SECRET) as session,
        ):
            return session.get_many([session.submit(through, session) for _ in range(2)])

    assert await trio.to_thread.run_sync(drive) == [1, 1]


async def test_unrelated_tasks_run_meanwhile_and_a_wait_ends_though_its_cpu_is_in_use(client, new_gate):
    def wait_for_name():
        with trionode.blocking.connect() as inner:
            return inner.get("go", wait=True)

    gate = new_gate()
    waiter = await client.submit(wait_for_name)
    borrower = await client.submit(held, gate)
    await gate.entered()
    await client.put(b"now", name="go")
    assert await client.get(waiter) == b"now"
    gate.open()
    await client.get(borrower)


async def test_a_job_that_was_pipelined_behind_a_waiting_one_runs(monkeypatch):
    monkeypatch.setattr("trionode.tasks.executor.pool._PATIENCE_S", 600)

    class Step:
        def __init__(self, method, *arguments, **options):
            self.call = method, arguments, options

        def enter(self):
            method, arguments, options = self.call
            with trionode.blocking.connect() as inner:
                getattr(inner, method)(*arguments, **options)

    async with nodes(1) as (node,):
        await teach_quick(node)
        first = await node.submit(held, Step("get", "late", wait=True), 1)
        second = await node.submit(held, Step("put", b"", name="late"), 2)
        assert await node.get_many([first, second]) == [1, 2]


async def test_reading_what_is_there_lends_nothing(client, lone, monkeypatch):
    def read():
        limits.LEND_AFTER_S = 0  # However slow these calls are.
        with trionode.blocking.connect() as inner:
            inner.get(inner.put(bytes(1 << 20), name="there"))
            inner.get("there")
            limits.LEND_AFTER_S = 600
            inner.get(inner.submit(same, 1, resources={"cpu": 0}, on="spare"))

    lent = []
    monkeypatch.setattr(pool_of(lone), "on_waiting", lent.append)
    async with trionode.open_node(name="spare", workers=1, peers=[lone.address], secret=SECRET):
        await run(client, read, on="lone")
    assert not lent


def where_a_child_runs(resources):
    return call(where, resources=resources)


def where_an_actor_runs(resources):
    with trionode.blocking.connect() as inner:
        return inner.get(inner.submit(inner.start_actor(Counter, resources=resources).node))


@pytest.mark.parametrize("parent", [where_a_child_runs, where_an_actor_runs])
async def test_a_gpu_stays_held_so_what_needs_one_goes_elsewhere(parent, client, lone, caplog, monkeypatch):
    monkeypatch.setattr("trionode.tasks.actors.shortage._PATIENCE_S", 0)
    gpu = {"gpu": 1}
    ref = await client.submit(parent, gpu, resources=gpu)
    await eventually(lambda: "tasks that wait for other tasks" in caplog.text)
    assert await run(client, same, 1) == 1
    async with trionode.open_node(workers=1, resources=gpu, peers=[lone.address], secret=SECRET) as other:
        assert await client.get(ref) == await run(other, where, on=other.name)


async def test_many_parents_never_all_wait_at_once_and_too_deep_a_chain_fails(lone, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_TASKS", 4)
    monkeypatch.setattr(limits, "WAITING_TASKS_PER_WORKER", 1)
    async with trionode.connect(lone.address, secret=SECRET) as client:
        parents = [await client.submit(descend, 1) for _ in range(6)]
        assert await client.get_many(parents) == [1] * 6
        assert await run(client, descend, 3) == 3
        with pytest.raises(trionode.TaskError, match=r"^.*LimitError: .* where 4 tasks wait") as raised:
            await run(client, descend, 4)
        assert str(raised.value).partition("\n")[0].count("raised") == 2
    await eventually(lambda: not pool_of(lone).waiting.jobs)


async def test_a_task_that_is_held_back_for_long_says_why(client, monkeypatch, caplog):
    def wait_for_name():
        with trionode.blocking.connect() as inner:
            inner.get("never", wait=True)

    monkeypatch.setattr(limits, "WAITING_TASKS", 4)
    monkeypatch.setattr(limits, "WAITING_TASKS_PER_WORKER", 1)
    monkeypatch.setattr("trionode.tasks.executor.waiting._PATIENCE_S", 0)
    caplog.set_level(logging.WARNING)
    waiter = await client.submit(wait_for_name)
    later = await client.submit(same, 1)
    await eventually(lambda: "'same' is held back on node 'lone'" in caplog.text)
    await client.cancel(waiter)
    assert await client.get(later) == 1


def descend_with_kept_session(depth, gate):
    if not hasattr(os, "kept_session"):
        os.kept_session = trionode.blocking.connect()
    if gate is not None:
        os.kept_session.get(os.kept_session.submit(descend, depth, gate))


async def test_cancelling_a_task_or_its_time_limit_ends_all_below_it(client, lone, new_gate):
    await run(client, descend_with_kept_session, 0, None)
    gate = new_gate()
    parent = await client.submit(descend_with_kept_session, 2, gate)
    leaf = await gate.entered()
    await client.cancel(parent)
    await eventually(lambda: is_gone(leaf) and not pool_of(lone).waiting.jobs)

    await run(client, descend_with_kept_session, 0, None)
    with pytest.raises(trionode.TaskTimeoutError):
        await run(client, descend_with_kept_session, 0, new_gate(), time_limit=0.3)
    await eventually(lambda: not any(worker.busy for worker in pool_of(lone).workers))


async def test_a_task_waits_for_an_actor_that_waits_for_a_task(client):
    relay = await client.start_actor(Relay)
    assert await run(client, call, relay.call, same, 7) == 7


async def test_a_child_has_its_parents_code_and_env_unless_it_is_given_others(lone, tmp_path):
    (tmp_path / "data.txt").write_text("data")
    (tmp_path / "nested_project.py").write_text(
        "import os, trionode.blocking\n"
        "class Found(tuple): pass\n"
        "def look(depth, **options):\n"
        "    if not depth:\n"
        "        return Found([os.environ.get('MODE'), open('data.txt').read()])\n"
        "    with trionode.blocking.connect(**options) as inner:\n"
        "        found = inner.get(inner.submit(look, depth - 1))\n"
        "    assert type(found) is Found\n"
        "    return tuple(found) if depth == 2 else found\n"
        "class Looker:\n"
        "    def look(self):\n"
        "        return look(2, env={})\n"
    )

    def look():
        return __import__("nested_project").look(2)

    def make_looker():
        return __import__("nested_project").Looker()

    async with trionode.connect(lone.address, secret=SECRET, code=[tmp_path], env={"MODE": "x"}) as client:
        assert await run(client, look) == ("x", "data")
        looker = await client.start_actor(make_looker)
        assert await run(client, looker.look) == (None, "data")

"""``map``, ``as_completed``, and the progress of ``get_many``."""

import asyncio
import itertools
import os
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import trio

import trionode
import trionode.asyncio
import trionode.blocking
from tests.support import SECRET, MiB
from tests.support.waiting import eventually
from tests.tasks.support import held, same
from trionode import ClosedError, ObjectNotFoundError, TaskError, UnschedulableError, limits
from trionode.blocking.portal import Portal
from trionode.wire.client_messages import AskCluster, ClusterStatus


@pytest.fixture(params=["node", "client", "reconnecting"])
async def session(request, farm):
    if request.param == "node":
        opening = trionode.open_node(peers=[farm.address], secret=SECRET)
    else:
        opening = trionode.connect(farm.address, secret=SECRET, reconnect=request.param == "reconnecting")
    async with opening as session:
        yield session


async def count_tasks(session):
    answer = await session._ask(AskCluster(0), ClusterStatus)
    return answer.nodes[0].tasks.pending


async def has_no_tasks(session):
    return await count_tasks(session) == 0


async def collect(session, refs):
    async with session.as_completed(refs) as done:
        return [ref async for ref in done]


async def test_map_zips_and_takes_the_options_of_submit(session):
    class Point:
        def __init__(self, x):
            self.x = x

    two = await session.put(2)
    squares = await session.map(pow, range(600), itertools.repeat(two))
    assert await session.get_many(squares) == [n * n for n in range(600)]
    assert await session.map(abs, []) == []

    # Each of these needs another program, or an object for its arguments.
    items = [1, Point(2), np.ones(MiB, np.uint8), Point(4), squares[3], 6]
    sizes = await session.map(lambda item: int(np.sum(getattr(item, "x", item))), items)
    assert await session.get_many(sizes) == [1, 2, MiB, 4, 9, 6]

    pairs = await session.map(divmod, [7, 9], [2, 5], returns=2, on="farm", resources={"gpu": 0.5})
    assert [await session.get_many(pair) for pair in pairs] == [[3, 1], [1, 4]]
    good, bad = await session.map(int, ["f", "x"], kwargs={"base": 16}, name="parse", retry_on=KeyError)
    assert await session.get(good) == 15
    with pytest.raises(TaskError, match="'parse'"):
        await session.get(bad)

    with pytest.raises(UnschedulableError):
        await session.map(abs, [1], resources={"tpu": 1})
    with pytest.raises(TypeError, match="at least one iterable"):
        await session.map(abs)
    with pytest.raises(TypeError, match=r"repeat\(ref\)"):
        await session.map(abs, two)


async def test_code_and_env_reach_every_task_of_a_map(farm, tmp_path):
    (tmp_path / "data.txt").write_text("shipped")

    def read(*arguments):
        return Path("data.txt").read_text(), os.environ["WORD"], *arguments

    async with trionode.connect(farm.address, secret=SECRET, code=[tmp_path], env={"WORD": "set"}) as client:
        refs = await client.map(read, [1, await client.put(2), 3])
        assert await client.get_many(refs) == [("shipped", "set", number) for number in (1, 2, 3)]


async def test_map_calls_an_actor_in_order(farm_client):
    actor = await farm_client.start_actor(list)
    await farm_client.map(actor.append, range(600))
    assert await farm_client.get(await farm_client.submit(actor.copy)) == list(range(600))


async def test_a_map_that_fails_leaves_no_task(session):
    released = await session.put(1)
    released.release()

    def raising():
        yield from [600] * 300
        raise KeyError

    for items, error in [
        ([600] * 300 + [threading.Lock()], TypeError),
        ([600] * 300 + [released], ObjectNotFoundError),
        (raising(), KeyError),
    ]:
        with pytest.raises(error):
            await session.map(time.sleep, items)
        assert await has_no_tasks(session)


async def test_a_map_that_is_cancelled_with_a_batch_on_its_way_leaves_no_task(farm_client):
    link = farm_client._host.link
    call = link.call

    async def call_and_leave(message, expect):
        trio.lowlevel.current_trio_token().run_sync_soon(scope.cancel)
        return await call(message, expect)

    link.call = call_and_leave
    with trio.CancelScope() as scope:
        await farm_client.map(time.sleep, itertools.repeat(600))
    link.call = call
    await eventually(lambda: has_no_tasks(farm_client))


async def test_map_waits_at_the_limit_of_tasks(driver, gate, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_TASKS", 7)

    async def check_and_open():
        await gate.entered()
        assert await count_tasks(driver) == 7
        gate.open()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(check_and_open)
        refs = await driver.map(held, itertools.repeat(gate), range(30))
    assert await driver.get_many(refs) == list(range(30))


async def test_refs_come_as_their_tasks_end(session, gate):
    slow = await session.submit(held, gate)
    failed = await session.submit(int, "x")
    put = await session.put(1)
    async with session.as_completed(iter([slow, failed, put, failed])) as done:
        first = [await anext(done) for _ in range(3)]
        assert sorted(map(id, first)) == sorted(map(id, [failed, failed, put]))
        with trio.move_on_after(0.02):
            await anext(done)
        gate.open()
        assert [ref async for ref in done] == [slow]
    with pytest.raises(ClosedError):
        await anext(done)
    assert await collect(session, []) == []
    put.release()
    with pytest.raises(ObjectNotFoundError):
        await collect(session, [put])


async def test_refs_of_other_sessions_come_as_their_tasks_end(driver, farm_client, gate):
    slow = await farm_client.submit(held, gate)
    failed = await farm_client.submit(int, "x")
    async with driver.as_completed([slow, failed]) as done:
        assert await anext(done) is failed
        gate.open()
        assert await anext(done) is slow


async def test_leaving_early_cancels_nothing_and_leaves_nothing(driver, gate):
    slow = await driver.submit(held, gate)
    refs = await driver.map(same, [slow] * 1500)
    async with driver.as_completed(refs):
        pass
    results = driver._parts.owner.graph.results
    await eventually(lambda: not any(results.get(ref._key).watchers for ref in refs))
    gate.open()
    assert await driver.get_many(refs) == [None] * 1500


async def test_get_many_reports_the_share_of_tasks_that_have_ended(session, gate):
    quick = await session.map(same, [b"x" * 100] * 3)
    await session.wait(quick, 3)
    slow = await session.submit(held, gate, b"x" * 500)
    steps = []

    def progress(step):
        steps.append((step.done_bytes, step.total_bytes))
        gate.open()

    await session.get_many([slow, *quick, await session.put(b"not a task")], progress=progress)
    assert steps == [(300, 400), (800, 800), (810, 810)]

    endless = await session.submit(time.sleep, 600)
    with pytest.raises(TaskError):
        await session.get_many([await session.submit(int, "x"), endless], progress=progress)
    with pytest.raises(ZeroDivisionError):
        await session.get_many([slow, endless], progress=lambda step: 1 / 0)


def test_a_blocking_session_takes_ended_refs_together(farm, gate, monkeypatch):
    with trionode.blocking.connect(farm.address, secret=SECRET) as client:
        # A generator may use the session, and an endless one ends with the others.
        refs = client.map(pow, (client.put(n) for n in range(3)), itertools.repeat(2))
        assert client.get_many(refs) == [0, 1, 4]

        refs = client.map(abs, range(1500))
        client.wait(refs, len(refs))
        slow = client.submit(held, gate)
        calls = []
        begin = Portal.begin
        monkeypatch.setattr(Portal, "begin", lambda *args: calls.append(begin(*args)))
        with client.as_completed([slow, *refs], timeout=0.5) as done:
            assert list(itertools.islice(done, len(refs))) == refs
            assert len(calls) < 10
            with pytest.raises(TimeoutError):
                next(done)
            gate.open()
            client.wait([slow])
            assert list(done) == [slow]

        with client.as_completed(client.map(abs, range(3))) as done:
            given = weakref.ref(next(done))
            assert given() is None
        with pytest.raises(TypeError, match="needs a block"):
            list(client.as_completed(refs))


def test_an_asyncio_session_maps_and_takes_refs_as_they_end(farm):
    async def main():
        async with trionode.asyncio.connect(farm.address, secret=SECRET) as client:
            refs = await client.map(pow, range(300), itertools.repeat(2))
            async with client.as_completed(refs) as done:
                given = [ref async for ref in done]
            assert sorted(await client.get_many(given)) == [n * n for n in range(300)]

    asyncio.run(main())

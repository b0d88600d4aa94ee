"""A worker serves one session, keeps its caches for as long as that is worth it, and ends with it."""

import gc
import os
import signal
import sys
import time
import weakref
from contextlib import AsyncExitStack

import numpy as np
import psutil
import pytest

import trionode
from tests.support import MiB
from tests.support.clusters import proxied_pair
from tests.support.waiting import eventually, wait_empty
from tests.tasks.support import held, is_gone, nodes, ones, run
from trionode import limits
from trionode.tasks.executor.sessions import ServedSession
from trionode.tasks.executor.templates import Template


def template_of(worker_pid=None):
    keeper = psutil.Process(worker_pid).parent()
    return keeper.ppid()


async def clients(stack, node, count):
    return [await stack.enter_async_context(trionode.connect(node.address)) for _ in range(count)]


async def test_what_a_task_changes_reaches_only_its_own_session(driver, farm_client, tmp_path):
    def meddle():
        os.environ["MEDDLED"] = "yes"
        sys.meddled = True
        os.chdir(tmp_path)

    def look():
        return os.environ.get("MEDDLED"), hasattr(sys, "meddled"), os.getcwd()

    await run(driver, meddle)
    assert await run(farm_client, look) == (None, False, os.getcwd())
    assert await run(driver, look) == ("yes", True, os.getcwd())


async def test_sessions_together_run_no_more_tasks_than_there_are_workers(farm, driver, gate):
    async with AsyncExitStack() as stack:
        sessions = await clients(stack, driver, 3)
        refs = [await session.submit(held, gate) for session in sessions]
        await gate.entered(2)
        await eventually(lambda: len(driver._parts.owner._placement.nodes["farm"].jobs) == 3)
        await driver.stat(await driver.put(0, copies=2))  # the farm has heard all that went before
        assert gate.runs == 2
        gate.open()
        for session, ref in zip(sessions, refs, strict=True):
            await session.get(ref)
    assert len(set(gate.pids)) == 3


async def test_spare_workers_are_bounded_in_number_bytes_and_time(monkeypatch):
    def cache(size):
        sys.cached = np.ones(size, np.uint8)
        return os.getpid()

    monkeypatch.setattr(limits, "SPARE_WORKERS", 2)
    monkeypatch.setattr(limits, "WORKER_TIDY_S", 0.02)
    monkeypatch.setattr("trionode.ulimits.available_memory", lambda: 512 * MiB)
    async with nodes(1) as (node,), AsyncExitStack() as stack:
        a, b, c, d = await clients(stack, node, 4)
        pids = {session: await run(session, os.getpid) for session in (a, b, c)}
        assert {session: await run(session, os.getpid) for session in (b, a, c)} == pids
        pids[d] = await run(d, cache, 160 * MiB)
        await eventually(lambda: is_gone(pids[b]))  # the least recently used
        assert await run(d, os.getpid) == pids[d]  # however large, since it is not spare
        assert await run(a, os.getpid) == pids[a]
        await eventually(lambda: is_gone(pids[d]))
        assert not is_gone(pids[c])
        monkeypatch.setattr(limits, "SPARE_WORKER_S", 0)
        await eventually(lambda: is_gone(pids[c]))
        assert await run(a, os.getpid) == pids[a]


async def test_a_sessions_end_takes_its_workers_and_the_views_that_they_kept(driver, farm_client):
    def keep(array):
        sys.kept = array
        return os.getpid()

    async with trionode.connect(driver.address) as client:
        pid = await run(client, keep, await client.put(ones(MiB)))
    await eventually(lambda: is_gone(pid))
    await wait_empty(driver, farm_client)
    async with trionode.open_node(peers=[driver.address]) as owner:
        pid = await run(owner, os.getpid)
    await eventually(lambda: is_gone(pid))


async def test_an_end_that_was_lost_with_a_link_is_made_up_for():
    async with proxied_pair(far_options={"workers": 1}) as (near, _, proxy):
        staying = await run(near, os.getpid)
        async with trionode.connect(str(near._local_address)) as client:
            leaving = await run(client, os.getpid)
            proxy.freeze()
        await eventually(lambda: near._parts.owner.sessions.known_to("far") == [1])
        proxy.cut()
        proxy.thaw()
        await eventually(lambda: is_gone(leaving))
        assert await run(near, os.getpid) == staying


async def test_the_worker_that_rebuilds_a_departed_sessions_result_ends_too(gate):
    async with nodes(0) as (owner,):
        async with (
            trionode.open_node(peers=[owner.address], workers=1),
            trionode.connect(owner.address) as client,
        ):
            dependant = await owner.submit(held, None, await client.submit(ones, MiB, gate))
            await owner.wait([dependant])
        async with trionode.open_node(peers=[owner.address], workers=1):
            assert (await owner.get(dependant)).sum() == MiB
            await eventually(lambda: is_gone(gate.pids[1]))


def test_a_sessions_cleanup_waits_for_its_end_and_for_its_last_user():
    cleaned = []
    session = ServedSession("owner", 1)
    session.cleanup.callback(cleaned.append, "once")
    session.add_user()
    session.remove_user()
    session.add_user()
    session.end()
    assert not cleaned
    session.remove_user()
    assert cleaned == ["once"]


async def test_forked_workers_draw_different_numbers_and_hash_alike(driver, tmp_path):
    def draw():
        import numpy.random

        return template_of(), hash("text"), __import__("random").random(), numpy.random.random()

    (tmp_path / "sitecustomize.py").write_text("import numpy.random, random")  # as numpy 1 does itself
    drawn = []
    for _ in range(3):
        async with trionode.connect(driver.address, env={"PYTHONPATH": str(tmp_path)}) as client:
            drawn.append(await run(client, draw))
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [1, 1, 3, 3]


async def test_a_template_that_dies_takes_its_workers_and_is_replaced(gate):
    async with nodes(1) as (node,):
        ref = await node.submit(held, gate, "done")
        pid = await gate.entered()
        os.kill(template_of(pid), signal.SIGKILL)
        template = template_of(await gate.entered(2))
        assert is_gone(pid)
        gate.open()
        assert await node.get(ref) == "done"
    assert not psutil.pid_exists(template) and not psutil.pid_exists(gate.pids[1])


async def test_a_template_for_an_env_ends_after_its_last_worker(driver, monkeypatch, tmp_path):
    nodes_folder = os.getcwd()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trionode.tasks.executor.templates._UNUSED_S", 0.01)
    async with trionode.connect(driver.address, env={"ONLY": "here"}) as client:
        template = await run(client, template_of)
        assert psutil.Process(template).environ()["ONLY"] == "here"
        assert await run(client, os.getcwd) == nodes_folder
    await eventually(lambda: not psutil.pid_exists(template))


@pytest.mark.parametrize("dies_before_it_is_asked", [False, True])
async def test_an_env_that_stops_python_fails_only_its_own_tasks(
    dies_before_it_is_asked, driver, monkeypatch
):
    def fork_late(template, *arguments, fork=Template.fork):
        if template._popen.pid not in healthy:
            template._popen.wait()
        fork(template, *arguments)

    healthy = [await run(driver, template_of)]
    if dies_before_it_is_asked:
        monkeypatch.setattr(Template, "fork", fork_late)
    monkeypatch.setattr("trionode.tasks.executor.pool._START_AGAIN_S", 0.001)
    async with trionode.connect(driver.address, env={"PYTHONHASHSEED": "nonsense"}) as client:
        doomed = await client.submit(abs, 1, retries=0)
        assert await run(driver, abs, -1) == 1
        with pytest.raises(trionode.WorkerCrashedError, match=r"(?s)cannot start a worker.*PYTHONHASHSEED"):
            await client.get(doomed)


async def test_an_idle_worker_gives_back_its_garbage_and_freed_memory(driver, monkeypatch):
    def litter():
        gc.disable()
        cycle = [bytes([1]) * 10_000 for _ in range(4000)]
        sys.last = bytes([2]) * 10_000  # It lies above the others, so the heap cannot just shrink.
        cycle.append(cycle)
        return os.getpid(), psutil.Process().memory_info().rss

    monkeypatch.setattr(limits, "WORKER_TIDY_S", 0.02)
    pid, littered = await run(driver, litter)
    await eventually(lambda: psutil.Process(pid).memory_info().rss < littered - 30 * MiB)


async def test_large_garbage_does_not_pile_up_in_a_busy_worker(driver, monkeypatch):
    def litter():
        gc.disable()
        cycle = [np.ones(40 * MiB, np.uint8)]
        cycle.append(cycle)
        sys.littered = [*getattr(sys, "littered", ()), weakref.ref(cycle[0])]
        time.sleep(0.01)
        return sum(array() is not None for array in sys.littered)

    monkeypatch.setattr(limits, "WORKER_TIDY_S", 5)
    assert max([await run(driver, litter) for _ in range(8)]) <= 2

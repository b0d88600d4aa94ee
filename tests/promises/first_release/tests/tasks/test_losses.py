"""Nodes, links and submitters that go away."""

import ctypes
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import numpy as np
import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.clusters import proxied_pair
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from tests.tasks.support import held, is_gone, nodes, ones, same, total
from trionode import ObjectLostError, WorkerCrashedError


@asynccontextmanager
async def doomed(owner, **options):
    """A node with a worker, which takes its results with it at the end of the block."""
    before = [peer.name for peer in await owner.peers() if peer.alive]
    async with trionode.open_node(peers=[owner.address], workers=1, **options) as node:
        await wait_alive(owner, node.name, *before)
        yield node
    await wait_alive(owner, *before)


def spare(owner, **options):
    return trionode.open_node(peers=[owner.address], workers=1, **options)


def noise(gate):
    gate.mark()
    return [np.random.default_rng().integers(256, size=MiB, dtype=np.uint8)] * 2


def increment(array, gate):
    gate.mark()
    return array + 1


async def test_a_result_outlives_the_worker_that_made_it(driver, gate):
    ref = await driver.submit(ones, MiB, gate)
    await driver.wait([ref])
    os.kill(gate.pids[0], 9)
    await eventually(lambda: is_gone(gate.pids[0]))
    assert total(await driver.get(ref)) == MiB
    assert gate.runs == 1


async def test_a_killed_node_s_tasks_run_elsewhere_if_they_have_retries(gate):
    async with node_process(workers=2) as far, trionode.open_node(peers=[far.address]) as owner:
        again, once = [await owner.submit(held, gate, "done", retries=retries) for retries in (1, 0)]
        await gate.entered(2)
        async with spare(owner):
            await far.kill()
            await eventually(lambda: all(map(is_gone, gate.pids[:2])))
            gate.open()
            assert await owner.get(again) == "done"
            with pytest.raises(WorkerCrashedError, match="no retries left"):
                await owner.get(once)
    assert gate.runs == 3


async def test_workers_die_with_their_node_even_while_holding_the_gil(gate):
    def seize():
        pause = ctypes.PyDLL(None).pause
        gate.mark()
        pause()

    async with node_process(workers=1) as far, trionode.open_node(peers=[far.address]) as owner:
        await owner.submit(seize)
        pid = await gate.entered()
        await far.kill()
        await eventually(lambda: is_gone(pid))


async def test_tasks_fail_when_the_last_workers_are_gone(gate):
    async with trionode.open_node(peer_timeout=2) as owner:
        async with doomed(owner):
            running, queued = [await owner.submit(held, gate) for _ in range(2)]
            await gate.entered()
        assert is_gone(gate.pids[0])
        for ref in running, queued:
            with pytest.raises((WorkerCrashedError, trionode.UnschedulableError), match="is down"):
                await owner.get(ref)
        with pytest.raises(trionode.UnschedulableError):
            await owner.submit(same)


async def test_a_lost_result_is_rebuilt_recursively_from_its_put_input(gate):
    async with trionode.open_node() as owner:
        async with doomed(owner):
            ref = await owner.put(ones(MiB))
            for _ in range(3):
                ref = await owner.submit(increment, ref, gate)
            ref = await owner.submit(np.add, ref, ref)
            await owner.wait([ref])
        async with spare(owner) as other:
            assert await owner.get(await owner.submit(total, ref)) == 8 * MiB
            assert gate.runs == 6
            del ref
            await wait_empty(owner, other)


async def test_rebuilds_of_random_results_never_mix_attempts(new_gate):
    async with trionode.open_node() as owner:
        async with doomed(owner):
            gates = [new_gate() for _ in range(4)]
            unused, used = [await owner.submit(noise, gate, returns=2) for gate in gates[:2]]
            steady = await owner.submit(lambda gate: [ones(MiB, gate)] * 2, gates[2], returns=2)
            unrepeatable = await owner.submit(ones, MiB, gates[3], retries=0)
            first, _ = await owner.get_many([used[0], steady[0]])
            await owner.wait([*unused, unrepeatable], 3)
        async with spare(owner):
            assert await owner.get(await owner.submit(np.array_equal, *unused))
            assert total(await owner.get(steady[1])) == MiB
            with pytest.raises(ObjectLostError, match="different results"):
                await owner.get(used[1])
            assert np.array_equal(await owner.get(used[0]), first)
            for ref in unrepeatable, await owner.submit(total, unrepeatable):
                with pytest.raises(ObjectLostError):
                    await owner.get(ref)
        assert [gate.runs for gate in gates] == [2, 2, 2, 1]


async def test_each_rebuild_costs_a_retry(gate):
    async with trionode.open_node() as owner:
        async with doomed(owner):
            ref = await owner.submit(ones, MiB, gate, retries=1)
            await owner.wait([ref])
        async with doomed(owner):
            assert await owner.get(await owner.submit(total, ref)) == MiB
        async with spare(owner):
            with pytest.raises(ObjectLostError):
                await owner.get(ref)
    assert gate.runs == 2


async def test_every_waiter_hears_when_a_result_and_its_input_are_both_lost():
    async def expect_loss(session, ref):
        with pytest.raises(ObjectLostError):
            await session.get(ref)

    async with trionode.open_node() as owner, trionode.connect(owner.address) as client:
        async with doomed(owner) as other:
            await other.put(ones(MiB), name="input")
            ref = await owner.submit(np.negative, await owner.lookup("input"))
            await owner.wait([ref])
        async with spare(owner), trio.open_nursery() as nursery:
            for session in owner, client:
                nursery.start_soon(expect_loss, session, ref)
                nursery.start_soon(expect_loss, session, await session.submit(total, ref))


async def test_a_chain_completes_with_room_for_one_object_when_its_middle_is_lost(gate, new_gate):
    steps = new_gate()
    async with (
        trionode.open_node() as owner,
        spare(owner, name="survivor", memory=6 * MiB, resources={"last": 1}),
    ):
        busy = await owner.submit(held, gate, on="survivor")
        await gate.entered()
        async with doomed(owner, memory=6 * MiB):
            b = await owner.submit(increment, await owner.submit(ones, 4 * MiB), steps)
            await owner.wait([b])
            c = await owner.submit(lambda b, _: b + 1, b, busy, resources={"last": 1})
            del b
        gate.open()
        assert total(await owner.get(c)) == 12 * MiB
    assert steps.runs == 2


async def test_a_result_is_rebuilt_for_another_session_after_its_submitter_has_closed(gate):
    async with trionode.open_node() as owner:
        async with doomed(owner), trionode.connect(owner.address) as client:
            ref = await client.submit(increment, await client.put(ones(MiB)), gate)
            await owner.wait([ref])
        async with spare(owner) as other:
            assert total(await owner.get(ref)) == 2 * MiB
            del ref
            await wait_empty(owner, other)


async def test_a_rebuild_that_nobody_wants_any_more_is_stopped(gate):
    def slow_the_second_time():
        return ones(MiB) if gate.mark() == 1 else gate.enter()

    async with trionode.open_node() as owner:
        async with doomed(owner):
            ref = await owner.submit(slow_the_second_time)
            await owner.wait([ref])
        async with spare(owner):
            dependant = await owner.submit(total, ref)
            pid = await gate.entered(3)
            await owner.cancel(dependant)
            del ref
            await eventually(lambda: is_gone(pid))


async def test_cut_links_lose_no_task_and_repeat_none(gate):
    def work(number):
        gate.mark()
        return ones(MiB) * np.uint8(number) if number % 10 == 0 else np.array([number])

    async with proxied_pair(far_options={"workers": 1}) as (near, far, proxy):
        refs = []
        for number in range(60):
            refs.append(await near.submit(work, number, retries=0))
            if number % 20 == 5:
                await near.wait(refs[-3:])
                proxy.cut()
        assert [int(result[0]) for result in await near.get_many(refs)] == list(range(60))
        assert gate.runs == 60
        del refs
        await wait_empty(near, far)


async def test_a_task_that_its_node_gave_up_on_counts_as_an_attempt(gate):
    async with proxied_pair(far_options={"workers": 1, "peer_timeout": 1}, peer_timeout=60) as pair:
        near, _, proxy = pair
        ref = await near.submit(held, gate, retries=0)
        pid = await gate.entered()
        proxy.freeze()
        await eventually(lambda: is_gone(pid))
        gate.open()
        proxy.thaw()
        with pytest.raises(WorkerCrashedError, match="lost touch"):
            await near.get(ref)
        assert gate.runs == 1


_SUBMITTER = """
import os, sys, time, numpy, trionode.blocking

def work(array, result):
    with open(path, "a") as log:
        log.write(f"{os.getpid()}\\n")
    time.sleep(600)

kind, address, path = sys.argv[1:]
session = trionode.blocking.connect(address) if kind == "client" else trionode.blocking.open_node(peers=[address])
array = session.put(numpy.ones(1 << 20))
results = [session.submit(numpy.negative, array, on=name) for name in "ab"]
view = session.get(results[1])
refs = [session.submit(work, array, result, on=name) for name in "ab" for result in results]
sys.stdin.read()
"""


@pytest.mark.parametrize("kind", ["client", "node"])
@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
async def test_all_memory_returns_when_the_submitter_is_killed_in_a_task(kind, kills, gate):
    async with nodes(1, 1) as (a, b):
        for count in range(1, kills + 1):
            command = [sys.executable, "-c", _SUBMITTER, kind, a.address, gate._path]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as submitter:
                try:
                    await gate.entered(2 * count)
                finally:
                    submitter.kill()
        await wait_empty(a, b)
        await eventually(lambda: all(map(is_gone, gate.pids)))

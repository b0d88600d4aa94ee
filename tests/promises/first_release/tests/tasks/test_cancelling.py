"""Stopping tasks wherever they are, and taking back those that were sent ahead."""

import os
import subprocess

import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.clusters import proxied_pair
from tests.support.waiting import eventually, wait_empty
from tests.tasks.support import held, is_gone, ones, same


async def assert_cancelled(session, *refs):
    for ref in refs:
        with pytest.raises(trionode.TaskCancelledError, match="was cancelled"):
            await session.get(ref)


async def test_a_running_task_is_killed_with_its_children_and_its_dependants_fail(driver, gate):
    def spawn():
        subprocess.Popen(["sh", "-c", f"echo $$ >> {gate._path}; exec sleep 600"])
        gate.enter()

    ref = await driver.submit(spawn)
    dependant = await driver.submit(same, ref)
    await gate.entered(2)
    await driver.cancel(ref)
    await assert_cancelled(driver, ref, dependant)
    await eventually(lambda: all(map(is_gone, gate.pids)))
    assert await driver.get(await driver.submit(same, 1)) == 1
    assert gate.runs == 2


async def test_waiting_and_queued_tasks_never_run(driver, gate, new_gate):
    never = new_gate()
    busy = [await driver.submit(held, gate, number, retries=0) for number in range(2)]
    await gate.entered(2)
    waiting = await driver.submit(lambda _: never.mark(), busy[0])
    # The first waits at the farm, since its argument travels ahead, and the others at their owner.
    queued = [await driver.submit(lambda _: never.mark(), ones(MiB)) for _ in range(5)]
    for ref in waiting, *reversed(queued):
        await driver.cancel(ref)
    await assert_cancelled(driver, waiting, *queued)
    await driver.stat(await driver.put(0, copies=2))  # the farm has heard all that went before
    gate.open()
    assert await driver.get_many([*busy, await driver.submit(same, 2)]) == [0, 1, 2]
    assert never.runs == 0


async def test_cancelling_what_has_ended_changes_nothing(driver):
    refs = [await driver.submit(same, 1), await driver.submit(same, bytes(MiB)), await driver.put(3)]
    await driver.wait(refs, 3)
    for ref in refs:
        await driver.cancel(ref)
    assert await driver.get_many(refs) == [1, bytes(MiB), 3]


async def test_another_session_can_cancel(driver, farm_client, gate):
    async with trionode.connect(driver.address) as neighbour:
        for other in neighbour, farm_client:
            ref = await driver.submit(held, gate)
            with trio.fail_after(20):
                await other.cancel(ref)
            await assert_cancelled(driver, ref)


async def test_closing_the_submitter_cancels(driver, farm_client, gate):
    async with trionode.connect(driver.address) as client:
        ref = await client.submit(held, gate, await client.put(ones(MiB)))
        dependant = await driver.submit(same, ref)
        pid = await gate.entered()
    await assert_cancelled(driver, dependant)
    await eventually(lambda: is_gone(pid))
    await wait_empty(driver, farm_client)


async def test_a_task_is_cancelled_while_its_argument_travels(gate):
    async with proxied_pair(far_options={"workers": 1}) as (near, far, proxy):
        proxy.up.bytes_per_s = 4 * MiB
        ref = await near.submit(held, gate, await near.put(ones(32 * MiB)))
        await proxy.up.wait_for(MiB)
        await near.cancel(ref)
        proxy.up.bytes_per_s = float("inf")
        await wait_empty(near, far)
        assert gate.runs == 0


async def test_a_crash_costs_the_tasks_queued_behind_it_nothing(driver, new_gate):
    def step(gate, crash):
        return os._exit(1) if crash else gate and gate.mark()

    await driver.get_many([await driver.submit(step, None, False) for _ in range(100)])
    gates = [new_gate() for _ in range(40)]
    refs = [await driver.submit(step, gate, at == 9, retries=at % 2) for at, gate in enumerate(gates)]
    with pytest.raises(trionode.WorkerCrashedError):
        await driver.get(refs.pop(9))
    assert await driver.get_many(refs) == [1] * 39

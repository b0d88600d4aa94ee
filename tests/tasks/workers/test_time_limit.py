"""``time_limit`` counts the seconds for which the function runs, and no others."""

import signal
import time

import pytest

import trionode
from tests.support.waiting import eventually
from tests.tasks.support import held, is_gone, nodes, run, teach_quick


async def test_a_task_past_its_limit_is_killed_even_with_the_gil_and_is_not_retried(driver, gate):
    def spin():
        gate.mark()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.alarm(0)
        sum(range(10**15))

    with pytest.raises(trionode.TaskTimeoutError, match=r"'spin'.*time_limit of 0.2 s on node 'farm'"):
        await run(driver, spin, time_limit=0.2)
    assert gate.runs == 1 and is_gone(gate.pids[0])


async def test_waiting_loading_storing_and_later_tasks_do_not_count(driver):
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (0.3,)

    class SlowToStore:
        def __reduce__(self):
            time.sleep(0.3)
            return int, ("7",)

    awaited = await driver.submit(time.sleep, 0.3)
    assert await run(driver, lambda *_: SlowToStore(), awaited, SlowToLoad(), time_limit=0.25) == 7
    with pytest.raises(trionode.TaskError):
        await run(driver, int, "many", time_limit=0.25)
    await run(driver, time.sleep, 0.3, retries=0)


async def test_in_a_batch_only_the_task_past_its_limit_fails(new_gate):
    first, stuck = new_gate(), new_gate()
    async with nodes(1) as (node,):
        await teach_quick(node)
        (worker,) = node._parts.executor.pool.workers
        before = worker._serial
        start = await node.submit(lambda: first.enter() or 1)
        refs = [await node.submit(held, gate, start, time_limit=0.3) for gate in (None, stuck, None)]
        first.open()
        await eventually(lambda: worker._serial >= before + 4)  # They went into the worker together.
        with pytest.raises(trionode.TaskTimeoutError):
            await node.get(refs.pop(1))
        assert await node.get_many(refs) == [1, 1] and stuck.runs == 1

"""What a task starts ends with its worker, unless it is a daemon that a finished task left."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

import trionode
from tests.support.processes import node_process
from tests.support.waiting import eventually
from tests.tasks.support import is_gone, nodes, run


@pytest.fixture
def started(new_gate):
    """The processes that tasks start note their ids here."""
    gate = new_gate()
    yield gate
    for pid in gate.pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).cmdline() == ["sleep", "600"]:
                os.kill(pid, signal.SIGKILL)


def start(started, *scripts, **options):
    """In a script, ``{}`` is a process that notes its id and sleeps."""
    for script in scripts:
        count = started.runs
        sleeper = f"sh -c 'echo $$ >> {started._path}; exec sleep 600'"
        subprocess.Popen(script.format(sleeper), shell=True, **options)
        while started.runs == count:
            time.sleep(0.001)


CHILD = "exec {}"
DETACHED = "exec setsid {}"
RANK = "setsid {} & wait"  # As torchrun's are: detached, below a launcher that is not.
ORPHAN = "setsid {} &"


def start_all_kinds(started, gate):
    start(started, CHILD, DETACHED, RANK, ORPHAN, env={"PATH": os.defpath})
    gate.enter()


@pytest.mark.parametrize("ending", ["cancel", "time limit", "crash", "session"])
async def test_a_task_that_is_cut_short_takes_all_that_it_started(driver, started, gate, ending):
    async with trionode.connect(driver.address) as client:
        limit = 1 if ending == "time limit" else None
        ref = await client.submit(start_all_kinds, started, gate, retries=0, time_limit=limit)
        if ending == "time limit":
            with pytest.raises(trionode.TaskTimeoutError):
                await client.get(ref)
        else:
            worker = await gate.entered()
        if ending == "cancel":
            await client.cancel(ref)
        elif ending == "crash":
            os.kill(worker, signal.SIGKILL)
        if ending != "session":
            await eventually(lambda: all(map(is_gone, started.pids)))
    await eventually(lambda: not any(map(psutil.pid_exists, started.pids)))
    assert started.pids


async def test_a_node_that_is_killed_takes_them_too(started, gate):
    async with node_process(workers=1) as doomed, trionode.open_node(peers=doomed.address) as owner:
        await owner.submit(start_all_kinds, started, gate)
        await gate.entered()
        await doomed.kill()
        await eventually(lambda: all(map(is_gone, started.pids + gate.pids)))
    assert started.runs == 4


async def test_only_daemons_outlive_the_task_that_left_them_and_its_node(started, gate):
    async with nodes(1) as (node,):
        await run(node, start, started, DETACHED, ORPHAN, CHILD, RANK)
        await node.submit(start_all_kinds, started, gate)
        await gate.entered()
    assert [is_gone(pid) for pid in started.pids] == [False] * 2 + [True] * 6


async def test_a_daemon_is_told_from_what_the_very_next_task_starts(driver, started):
    def detach(then_crash):
        pid = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
        with open(started._path, "a") as log:
            log.write(f"{pid}\n")
        if then_crash:
            os._exit(1)

    for _ in range(5):  # Most of these pairs begin within one tick of the kernel's clock.
        first = await driver.submit(detach, False)
        await driver.wait([await driver.submit(detach, [first], retries=0)])
    assert [is_gone(pid) for pid in started.pids] == [False, True] * 5


async def test_an_idle_workers_end_spares_its_daemons_and_orphans_are_reaped(driver, started):
    async with trionode.connect(driver.address) as client:
        await run(client, start, started, DETACHED, ORPHAN, CHILD, RANK)
        daemon, orphan, child, rank = started.pids
        os.kill(orphan, signal.SIGKILL)
        await eventually(lambda: not psutil.pid_exists(orphan))
        assert not is_gone(child) and not is_gone(rank)
    await eventually(lambda: is_gone(child) and is_gone(rank))
    assert not is_gone(daemon)


async def test_a_tasks_signals_are_not_blocked(driver):
    assert await run(driver, lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [])) == set()

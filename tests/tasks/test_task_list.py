"""``tasks()`` and ``trionode tasks``."""

import json
import re
import subprocess

import pytest
import trio

import trionode.blocking
from tests.cli.support import cli, refusal
from tests.support import SECRET
from tests.support.waiting import eventually, eventually_blocking, wait_alive
from tests.tasks.actors.samples import Counter
from tests.tasks.support import held, nodes, run, same
from trionode import TaskError, limits
from trionode.tasks.executor import stacks


async def test_every_state_is_seen_from_any_node(gate, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 7)
    async with nodes(0, 1, 0) as (owner, _, onlooker):
        failed = await owner.submit(int, "x", name="it's bad")
        with pytest.raises(TaskError):
            await run(owner, same, failed)
        running = await owner.submit(held, gate)
        pid = await gate.entered()
        queued = [await owner.submit(same) for _ in range(30)]
        waiting = await owner.submit(same, running)
        await owner.cancel(await owner.submit(same))

        found = await onlooker.tasks()
        assert [(task.id, task.state) for task in found] == [
            (running.id, "running"),
            *[(ref.id, "queued") for ref in queued],
            (waiting.id, "waiting"),
            (failed.id, "failed"),
        ]
        first, *_, last = found
        assert (first.name, first.node, first.pid, first.error) == ("held", "b", pid, None)
        assert first.seconds > 0
        assert (last.name, last.node, last.pid) == ("it's bad", "b", None)
        assert re.fullmatch(r"TaskError: .* raised: ValueError: invalid literal.*'x'", last.error)

        gate.open()
        await owner.get_many([waiting, *queued])
        assert await onlooker.tasks() == [last]


async def test_calls_of_actors_are_listed(driver, farm_client, gate):
    counter = await driver.start_actor(Counter, name="listed")
    calls = [await driver.submit(counter.hold, gate), await driver.submit(counter.add)]
    await gate.entered()
    found = [(task.id, task.name, task.state) for task in await farm_client.tasks()]
    assert found == [(calls[0].id, "listed.hold", "running"), (calls[1].id, "listed.add", "queued")]
    await driver.stop_actor(counter)

    async def have_failed():
        return [task.error.partition(":")[0] for task in await driver.tasks() if task.error]

    await eventually(have_failed)
    assert await have_failed() == ["ActorDiedError"] * 2


def backtrack(gate):
    gate.mark()
    re.match("(a+)+b", "a" * 100)  # This holds the GIL for ever.


def outer(gate):
    backtrack(gate)


def test_the_stack_of_a_task_that_holds_the_gil(farm, gate):
    with trionode.blocking.open_node(peers=[farm.address], secret=SECRET) as node:
        stuck = node.submit(outer, gate)
        behind = node.submit(same, stuck)
        eventually_blocking(lambda: gate.runs)
        options = ["--node", node.address]
        listed = cli("tasks", *options).stdout.decode()
        assert re.search(rf"{stuck.id} +running +outer .* farm +{gate.pids[0]}\n", listed)
        assert listed.endswith("1 running, 1 waiting\n")
        stack = json.loads(cli("tasks", "--stack", stuck.id, "--json", *options).stdout)["stack"]
        assert re.findall(r" in (\w+)", stack)[:3] == ["outer", "backtrack", "match"]
        assert "Another thread" not in stack
        assert "its state is waiting" in refusal("tasks", "--stack", behind.id, *options)
        assert f"'outer' has {stuck.id}" in refusal("tasks", "--stack", "outer", *options)


async def test_a_process_that_ends_as_it_is_asked_for_its_stack_is_said_to_have(monkeypatch):
    async def end_it_first(pipe, first_wait_s):
        process.kill()
        process.wait()
        return await read_until_quiet(pipe, first_wait_s)

    read_until_quiet = stacks._read_until_quiet
    monkeypatch.setattr(stacks, "_read_until_quiet", end_it_first)
    with (
        subprocess.Popen(["sleep", "60"], stdout=subprocess.PIPE) as process,
        pytest.raises(trionode.PeerUnreachableError, match="it has ended"),
    ):
        await stacks.read_stacks(process.pid, 1)


async def test_the_oldest_failure_is_dropped_past_the_limit(driver):
    async def failures():
        return [task.id for task in await driver.tasks() if task.state == "failed"]

    first = await driver.submit(int, "x")
    await driver.wait([first])
    rest = await driver.map(int, "x" * (limits.LISTED_FAILURES - 1))
    await driver.wait(rest, len(rest))
    assert set(await failures()) == {ref.id for ref in (first, *rest)}
    last = await driver.submit(int, "x")
    await driver.wait([last])
    assert set(await failures()) == {ref.id for ref in (*rest, last)}
    with pytest.raises(TaskError, match="ValueError"):
        await driver.get(first)


async def test_old_failures_bury_neither_the_running_tasks_nor_another_owners_latest():
    async with nodes(1, 0) as (a, b):
        await wait_alive(a, "b")
        for session, name, count in (a, "old", 30), (b, "new", 1):
            await session.wait(await session.map(int, "x" * count, name=name), count=count)
        listed = (await trio.to_thread.run_sync(cli, "tasks", "--node", a.address)).stdout.decode()
        assert re.findall(r"failed +(old|new)", listed) == ["old", "new", *["old"] * 8]
        assert listed.endswith("31 failed (--json lists them all)\n")

"""How actors start, are found, hold resources, crash and end."""

import os
import shutil
import signal

import numpy as np
import pytest
import trio

import trionode
from tests.cli.support import cli
from tests.support import SECRET, MiB
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from tests.tasks.actors.samples import Counter
from tests.tasks.support import held, is_gone, nodes, ones, run, same, where
from trionode import ActorDiedError, NameTakenError, ObjectLostError, ObjectNotFoundError, TaskError
from trionode.host import actor_calls
from trionode.tasks.actors import shortage


async def test_a_constructors_error_reaches_the_caller_and_frees_all(driver):
    options = {"name": "broken", "resources": {"gpu": 1}}
    with pytest.raises(TaskError, match="raised: ValueError") as caught:
        await driver.start_actor(int, "x", **options)
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(ActorDiedError, match="exited with status 4"):
        await driver.start_actor(os._exit, 4, restarts=5, **options)
    with pytest.raises(trionode.UnschedulableError, match="gpu=1, not 2"):
        await driver.start_actor(Counter, resources={"gpu": 2})
    with pytest.raises(trionode.UnschedulableError, match=r"GPU=0, not 1 \(did you mean 'gpu'\?\)"):
        await driver.start_actor(Counter, resources={"GPU": 1})
    with pytest.raises(TaskError, match="must return the instance"):
        await driver.start_actor(lambda: None, **options)
    await driver.stop_actor(await driver.start_actor(Counter, **options))


@pytest.mark.parametrize("session", ["driver", "client"])
async def test_a_cancelled_start_leaves_no_actor(session, driver, farm_client, gate):
    session = driver if session == "driver" else farm_client
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: session.start_actor(Counter, 0, gate, name="cancelled"))
        pid = await gate.entered()
        nursery.cancel_scope.cancel()
    await eventually(lambda: is_gone(pid))
    with pytest.raises(ObjectNotFoundError, match="no actor is named 'cancelled'"):
        await session.lookup_actor("cancelled")


@pytest.mark.parametrize("session", ["driver", "client"])
async def test_a_call_that_overtakes_a_cancellation_does_not_find_the_actor(
    session, driver, farm_client, new_gate, monkeypatch
):
    monkeypatch.setattr(actor_calls, "_SETTLING_S", 60)
    session = driver if session == "driver" else farm_client

    async def start_again():
        await session.stop_actor(await session.start_actor(Counter, name="again"))

    async def look_up():
        with pytest.raises(ObjectNotFoundError):
            await session.lookup_actor("again")

    async def start(scope, gate):
        with scope:
            await session.start_actor(Counter, 0, gate, name="again")

    for next_call in start_again, look_up:
        scope = trio.CancelScope()
        gate = new_gate()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(start, scope, gate)
            await gate.entered()
            nursery.start_soon(next_call)
            await run(session, same, "gives that call a head start")
            scope.cancel()


async def test_a_failed_lookup_lists_the_names_in_use(driver, farm_client):
    actors = [await driver.start_actor(Counter, name=name) for name in ("tally", "model")]
    for session in driver, farm_client:
        with pytest.raises(ObjectNotFoundError, match=r"one that runs: 'model', 'tally'$"):
            await session.lookup_actor("modle")
    for actor in actors:
        await driver.stop_actor(actor)


async def test_stats_say_which_actor_keeps_an_argument_for_its_restarts(driver, farm):
    argument = await driver.put(ones(MiB))
    counter = await driver.start_actor(lambda _: Counter(), argument, name="keeper", restarts=1)
    argument.release()
    shown = await trio.to_thread.run_sync(cli, "stats", "--node", farm.address)
    assert "ref of actor 'keeper'" in shown.stdout.decode()
    await driver.stop_actor(counter)


async def test_only_a_named_actor_outlives_its_session(farm, driver):
    async with trionode.open_node(peers=[farm.address], secret=SECRET) as starter:
        named = await starter.start_actor(Counter, 7, name="stays")
        unnamed = await starter.start_actor(Counter)
        pid = await run(starter, unnamed.pid)
    await eventually(lambda: is_gone(pid))
    with pytest.raises(ActorDiedError, match="ended with the session"):
        await run(driver, unnamed.add)
    assert await driver.lookup_actor("stays") == named
    assert await run(driver, named.add) == 8
    pid = await run(driver, named.pid)
    await driver.stop_actor(named)
    assert is_gone(pid)
    await driver.stop_actor(named)


async def test_of_many_that_want_a_name_one_gets_it():
    async with nodes(1, 1, 1) as sessions:
        await wait_alive(sessions[0], "b", "c")
        started = []
        found = []

        async def get_or_start(session):
            try:
                started.append(await session.start_actor(Counter, name="one", on=session.name))
            except NameTakenError:
                found.append(await session.lookup_actor("one"))

        async with trio.open_nursery() as nursery:
            for session in sessions * 2:
                nursery.start_soon(get_or_start, session)
        assert len(started) == 1
        assert found == started * 5


async def test_after_a_crash_sent_calls_raise_and_later_ones_meet_a_new_instance(driver, farm_client, gate):
    start = await driver.put(np.full(MiB, 5))
    counter = await driver.start_actor(lambda start: Counter(int(start[0])), start, restarts=1)
    start.release()
    assert await run(driver, counter.add) == 6
    sent = [await driver.submit(counter.crash, gate), await driver.submit(counter.add)]
    await gate.entered()
    gate.open()
    for ref in sent:
        with pytest.raises(ActorDiedError, match=r"status 3\. Later calls go to a new instance"):
            await driver.get(ref)
    assert await run(driver, counter.add) == 6
    assert gate.runs == 1

    os.kill(await run(driver, counter.pid), signal.SIGKILL)
    for _ in "ab":
        with pytest.raises(ActorDiedError, match=r"signal 9.*used up restarts=1\. Start another"):
            await run(driver, counter.add)
    await wait_empty(driver, farm_client)


async def test_stopping_ends_every_call(driver, new_gate):
    counter = await driver.start_actor(Counter)
    running, argument = new_gate(), new_gate()
    refs = [await driver.submit(counter.hold, running), await driver.submit(counter.add)]
    refs.append(await driver.submit(counter.add, await driver.submit(held, argument, 1)))
    await running.entered()
    await driver.stop_actor(counter)
    argument.open()
    for ref in refs:
        with pytest.raises(ActorDiedError, match="was stopped"):
            await driver.get(ref)


async def test_when_its_node_dies_calls_raise_and_results_are_not_rebuilt(gate):
    async with node_process(workers=1) as far, trionode.open_node(peers=[far.address]) as driver:
        counter = await driver.start_actor(Counter, restarts=3)
        result = await driver.submit(counter.apply, ones, MiB)
        refs = [await driver.submit(counter.hold, gate), await driver.submit(counter.add)]
        pid = await gate.entered()
        await far.kill()
        for ref in [*refs, await driver.submit(counter.add)]:
            with pytest.raises(ActorDiedError):
                await driver.get(ref)
        with pytest.raises(ObjectLostError, match=f"result {result.id} .* cannot be rebuilt"):
            await driver.get(result)
        await driver.stop_actor(counter)
        await eventually(lambda: is_gone(pid))


async def test_actors_take_no_worker_and_are_spread_out(gate):
    async with nodes(1, 1) as (a, b):
        for name in "ab":
            await a.submit(held, gate, on=name)
        await gate.entered(2)
        counters = [await session.start_actor(Counter) for session in (a, a, b, b)]
        places = [await run(a, counter.node) for counter in counters]
        assert places.count(a.address) == places.count(b.address) == 2


async def test_what_an_actor_holds_is_not_given_twice(monkeypatch, caplog, gate):
    monkeypatch.setattr(shortage, "_PATIENCE_S", 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    gpu = {"resources": {"gpu": 1}}

    def devices():
        return os.environ["CUDA_VISIBLE_DEVICES"]

    async with nodes(2, resources={"gpu": 2}) as (a,), trionode.open_node(peers=[a.address]) as other:
        first = await a.start_actor(Counter, **gpu)
        assert await run(a, first.apply, devices) == "4"
        assert await run(other, devices, **gpu) == "5"

        # An actor waits for a task that has its device, and then keeps later ones out.
        task = await a.submit(held, gate, **gpu)
        await gate.entered()
        started = []

        async def start():
            started.append(await other.start_actor(Counter, **gpu))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(start)
            await eventually(lambda: len(a._parts.executor.actors.actors) == 2)
            waiting = await other.submit(devices, **gpu)
            assert await run(other, same, "needs no gpu") == "needs no gpu"
            assert not started
            gate.open()
        await a.get(task)
        assert await run(a, started[0].apply, devices) == "5"
        await eventually(lambda: "'devices' needs cpu=1, gpu=1, and on every node" in caplog.text)
        await a.stop_actor(first)
        assert await other.get(waiting) == "4"


async def test_tasks_and_actors_go_round_a_node_that_actors_have_filled():
    async with nodes(1, 1, resources={"slot": 1}) as (a, b):
        slot = {"resources": {"slot": 1}}
        await b.start_actor(Counter, on="a", **slot)
        assert [await run(a, where, **slot) for _ in range(5)] == [b.address] * 5
        assert await run(a, (await a.start_actor(Counter, **slot)).node) == b.address


async def test_code_lasts_as_long_as_a_named_actor_and_is_repaired(farm, driver, tmp_path):
    (tmp_path / "late.py").write_text("ANSWER = 42")

    def import_late():
        import late

        return late.ANSWER, os.environ["FLAVOUR"]

    options = {"code": [tmp_path], "env": {"FLAVOUR": "plain"}}
    async with trionode.connect(farm.address, secret=SECRET, **options) as starter:
        counter = await starter.start_actor(Counter, name="with code")
    folder = await run(driver, counter.apply, os.getcwd)
    shutil.rmtree(folder)
    await eventually(lambda: os.path.exists(f"{folder}/late.py"))
    assert await run(driver, counter.apply, import_late) == (42, "plain")
    await driver.stop_actor(counter)
    await eventually(lambda: not os.path.exists(folder))

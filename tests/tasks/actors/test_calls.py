"""What a call of an actor does, and in which order."""

import asyncio
import logging
import os
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest

import trionode
import trionode.blocking
from tests.support import SECRET, MiB
from tests.support.waiting import eventually, wait_empty
from tests.tasks.actors.samples import Counter
from tests.tasks.support import held, ones, received, run, same
from trionode import ActorDiedError, ConfigError, TaskCancelledError, TaskError, TaskTimeoutError, limits


async def test_state_lasts_and_calls_run_in_order(farm_client):
    counter = await farm_client.start_actor(Counter, kwargs={"count": 10})
    refs = [await farm_client.submit(counter.add) for _ in range(1000)]
    assert await farm_client.get_many(refs) == list(range(11, 1011))


async def test_a_call_waits_for_an_earlier_one_whose_argument_is_not_ready(driver, gate):
    counter = await driver.start_actor(Counter)
    await driver.submit(counter.note, await driver.submit(held, gate, 1))
    await driver.submit(counter.note, await driver.put(np.full(8 * MiB, 2, np.uint8)))
    await driver.submit(counter.note, 3)
    await gate.entered()
    gate.open()
    assert await run(driver, counter.notes) == [1, 2, 3]


async def test_a_call_whose_argument_failed_is_skipped(driver):
    counter = await driver.start_actor(Counter)
    skipped = await driver.submit(counter.add, await driver.submit(int, "x"))
    assert await run(driver, counter.add) == 1
    with pytest.raises(TaskError, match="ValueError"):
        await driver.get(skipped)


async def test_another_session_is_not_held_up_by_one_that_waits(driver, farm_client, gate):
    counter = await driver.start_actor(Counter)
    late = await driver.submit(counter.add, await driver.submit(held, gate, 100))
    assert await run(farm_client, counter.add) == 1
    gate.open()
    assert await driver.get(late) == 101


async def test_sessions_take_turns(driver, farm_client, farm, gate):
    counter = await driver.start_actor(Counter)
    await driver.submit(counter.hold, gate)
    many = [await driver.submit(counter.add) for _ in range(100)]
    await gate.entered()
    other = await farm_client.submit(counter.add)
    actor = farm._portal.session._parts.executor.actors.actors[counter._address.id]
    await eventually(lambda: len(actor.calls.queue.all()) == 101)
    gate.open()
    assert await farm_client.get(other) == 2
    assert await driver.get_many(many) == list(range(3, 103))


async def test_large_results_stay_where_they_were_made(driver):
    counter = await driver.start_actor(Counter)
    first, second = await driver.submit(counter.apply, lambda: (ones(MiB), ones(2 * MiB)), returns=2)
    assert await run(driver, counter.apply, lambda a, b: int(a.sum() + b.sum()), first, second) == 3 * MiB
    assert await received(driver) == [0]
    assert (await driver.get(second)).sum() == 2 * MiB


async def test_a_view_that_the_actor_keeps_outlasts_its_ref_and_goes_with_the_actor(driver, farm_client):
    weights = await driver.put(np.arange(MiB))
    model = await driver.start_actor(Counter, weights)
    weights.release()
    await run(driver, ones, 8 * MiB)
    assert await run(driver, model.apply, same, 1) == 1
    error = await driver.submit(model.add)
    with pytest.raises(TaskError, match="read-only"):
        await driver.get(error)
    await driver.stop_actor(model)
    await wait_empty(driver, farm_client)


async def test_an_exception_leaves_the_actor_alive(driver):
    counter = await driver.start_actor(Counter, 5)
    with pytest.raises(TaskError, match=r"'Counter\.add' raised: TypeError") as caught:
        await run(driver, counter.add, "one")
    assert isinstance(caught.value.__cause__, TypeError)
    with pytest.raises(TaskError, match="no attribute 'subtract'"):
        await run(driver, counter.subtract)
    with pytest.raises(TaskError, match="SystemExit"):
        await run(driver, counter.apply, exit)
    assert await run(driver, counter.add) == 6


class Gauge:
    unit = "bar"

    def read(self):
        return 1

    def calibrate(self):
        pass

    @property
    def broken(self):
        return self.missing


async def test_a_call_of_what_is_no_method_says_what_is(driver):
    gauge = await driver.start_actor(lambda: Gauge())
    with pytest.raises(
        TaskError, match=r"no attribute 'raed'\. Its methods are: read, calibrate\."
    ) as caught:
        await run(driver, gauge.raed)
    assert isinstance(caught.value.__cause__, AttributeError)
    assert re.match(r"task '<lambda>\.raed' of 'test_calls.py', line \d+ raised", str(caught.value))
    with pytest.raises(TaskError, match=r"Gauge\.unit is a value of type str, and only methods"):
        await run(driver, gauge.unit)
    with pytest.raises(TaskError, match="no attribute 'missing'\n"):
        await run(driver, gauge.broken)


async def test_cancelling_harms_nothing(driver, farm, gate):
    counter = await driver.start_actor(Counter)
    running = await driver.submit(counter.hold, gate)
    queued = await driver.submit(counter.add, 100)
    last = await driver.submit(counter.add, 10)
    await gate.entered()
    await driver.cancel(queued)
    await driver.cancel(running)
    executor = farm._portal.session._parts.executor
    worker = executor.actors.actors[counter._address.id].worker
    await eventually(lambda: [job.unwanted for job in worker.jobs] == [True, False])
    gate.open()
    assert await driver.get(last) == 11
    for ref in running, queued:
        with pytest.raises(TaskCancelledError):
            await driver.get(ref)


async def test_a_time_limit_kills_the_worker(driver, gate):
    counter = await driver.start_actor(Counter, restarts=1)
    await run(driver, counter.add)
    with pytest.raises(TaskTimeoutError):
        await run(driver, counter.hold, gate, time_limit=0.05)
    assert await run(driver, counter.add) == 1


async def test_later_calls_learn_that_a_time_limit_ended_their_actor(driver, gate):
    counter = await driver.start_actor(Counter)
    await driver.submit(counter.hold, gate, time_limit=0.05)
    with pytest.raises(ActorDiedError, match="its worker was killed when a time_limit ran out"):
        await run(driver, counter.add)


async def test_what_makes_no_sense_for_a_call_is_refused(driver):
    counter = await driver.start_actor(Counter)
    for option in {"on": "farm"}, {"resources": {"gpu": 1}}, {"retry_on": OSError}:
        with pytest.raises(ConfigError, match=next(iter(option))):
            await driver.submit(counter.add, **option)
    with pytest.raises(TypeError, match=r"submit\(actor\.add"):
        counter.add()
    with pytest.raises(AttributeError, match=r"no 'remote': call submit\(actor\.add"):
        counter.add.remote()
    with pytest.raises(TypeError, match="get_many"):
        await driver.get([await driver.submit(counter.add)])
    with pytest.raises(AttributeError, match="underscore"):
        _ = counter._secret
    with pytest.raises(TypeError, match="lookup_actor"):
        await driver.stop_actor("counter")


def add_from_a_task(counter, count):
    with trionode.blocking.connect() as client:
        return client.get_many([client.submit(counter.add) for _ in range(count)])


async def test_tasks_can_call_an_actor(driver):
    counter = await driver.start_actor(Counter)
    assert pickle.loads(pickle.dumps(counter)) == counter
    first, second = await driver.get_many([await driver.submit(add_from_a_task, counter, 50) for _ in "ab"])
    assert first == sorted(first)
    assert sorted(first + second) == list(range(1, 101))


def add_by_way_of_a_task(counter, count):
    with trionode.blocking.connect() as client:
        return client.get(client.submit(add_from_a_task, counter, count))


def wait_for_a_task(gate):
    with trionode.blocking.connect() as client:
        return client.get(client.submit(held, gate))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("trionode.tasks.actors.self_wait._PATIENCE_S", 0)
    monkeypatch.setattr(limits, "WORKER_TIDY_S", 0.02)


@pytest.mark.parametrize("add", [add_from_a_task, add_by_way_of_a_task])
async def test_the_caller_of_a_method_that_waits_for_its_own_actor_is_told(driver, caplog, impatient, add):
    counter = await driver.start_actor(Counter)
    stuck = await driver.submit(counter.apply, add, counter, 1)
    await eventually(lambda: "'Counter.apply' waits on node 'farm', and 'Counter.add' cannot" in caplog.text)
    await driver.stop_actor(counter)
    with pytest.raises(ActorDiedError, match="was stopped"):
        await driver.get(stuck)


async def test_no_warning_comes_of_other_calls_behind_a_method_that_waits(
    driver, farm, gate, caplog, impatient, monkeypatch
):
    counter = await driver.start_actor(Counter)
    actor = farm._portal.session._parts.executor.actors.actors[counter._address.id]
    await driver.submit(counter.apply, wait_for_a_task, gate)
    await gate.entered()
    behind = await driver.submit(add_from_a_task, counter, 1)
    await eventually(lambda: actor.count_waiting() and actor.worker.is_waiting)
    reviews = []
    review = actor._self_wait.review
    monkeypatch.setattr(actor._self_wait, "review", lambda *arguments: reviews.append(review(*arguments)))
    await eventually(lambda: reviews)
    gate.open()
    assert await driver.get(behind) == [1]
    assert "for ever" not in caplog.text


async def test_output_and_logs_go_to_the_caller(driver, capfd, caplog):
    counter = await driver.start_actor(Counter)
    await run(driver, counter.apply, print, "printed by the actor")
    await run(driver, counter.apply, lambda: logging.getLogger("model").warning("logged"))
    assert "printed by the actor" in capfd.readouterr().err
    assert "[task 'Counter.apply' on node 'farm'] logged" in caplog.text


class Mailbox:
    async def open(self):
        self.loop = asyncio.get_running_loop()

    async def is_same_loop(self):
        await asyncio.sleep(0)
        return self.loop is asyncio.get_running_loop()

    def __call__(self, folder=None):
        if folder is not None:
            os.chdir(folder)
        return os.getcwd()


async def test_the_event_loop_and_the_working_folder_last(driver, tmp_path):
    mailbox = await driver.start_actor(Mailbox)
    await run(driver, mailbox.open)
    assert await run(driver, mailbox.is_same_loop)
    await run(driver, mailbox.__call__, tmp_path)
    assert await run(driver, mailbox.__call__) == str(tmp_path)


MADE = []


@dataclass
class Point:
    x: int

    def remember(self):
        MADE.append(self.x)


class Board:
    def place(self, point):
        assert type(point) is Point
        point.remember()
        return Point(sum(MADE))


def place_from_a_task(board):
    with trionode.blocking.connect() as client:
        return client.get(client.submit(board.place, Point(10))).x


async def test_the_users_classes_are_the_same_for_every_caller(driver):
    board = await driver.start_actor(Board)
    assert await run(driver, board.place, Point(1)) == Point(1)
    assert await run(driver, place_from_a_task, board) == 11
    assert await run(driver, board.place, await driver.put(Point(100))) == Point(111)


def test_from_a_blocking_client(farm):
    with trionode.blocking.connect(farm.address, secret=SECRET) as client:
        counter = client.start_actor(Counter, name="blocking")
        assert client.get(client.submit(client.lookup_actor("blocking").add)) == 1
        client.stop_actor(counter)
        with pytest.raises(ActorDiedError, match="was stopped"):
            client.get(client.submit(counter.add))

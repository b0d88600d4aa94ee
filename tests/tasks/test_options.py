"""``name``, ``retry_on`` and ``copy``, and what ``submit`` refuses."""

import io
import logging

import numpy as np
import pytest

import trionode
from tests.support import MiB
from tests.tasks.support import held, ones, same, teach_quick
from trionode import ConfigError, LimitError, TaskError, TaskTimeoutError


class Busy(Exception):
    pass


class VeryBusy(Busy):
    pass


def fail_until(gate, run, error):
    if gate.mark() < run:
        raise error(f"run {gate.runs}")
    return "done"


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"name": 7}, TypeError),
        ({"name": ""}, ConfigError),
        ({"name": "n" * 10_000}, LimitError),
        ({"time_limit": 0}, ConfigError),
        ({"time_limit": float("nan")}, ConfigError),
        ({"time_limit": "1"}, ConfigError),
        ({"time_limit": True}, ConfigError),
        ({"retry_on": True}, ConfigError),
        ({"retry_on": "OSError"}, ConfigError),
        ({"retry_on": OSError()}, ConfigError),
        ({"retry_on": [OSError, int]}, ConfigError),
    ],
)
async def test_a_bad_option_is_refused_by_name(farm_client, option, error):
    with pytest.raises(error, match=next(iter(option))):
        await farm_client.submit(same, **option)


def test_a_task_s_time_out_is_not_a_caller_s():
    assert not issubclass(TaskTimeoutError, TimeoutError)


async def test_errors_use_the_name(driver, gate):
    with pytest.raises(TaskError, match="task 'shard 7 é' raised: ValueError"):
        await driver.get(await driver.submit(int, "x", name="shard 7 é"))
    with pytest.raises(trionode.UnschedulableError, match="task 'huge'"):
        await driver.submit(same, name="huge", resources={"gpu": 9})
    ref = await driver.submit(held, gate, name="slow")
    await driver.cancel(ref)
    with pytest.raises(trionode.TaskCancelledError, match="task 'slow'"):
        await driver.get(ref)


async def test_tasks_with_names_of_their_own_share_their_function_s_estimate(driver):
    await teach_quick(driver, name="first")
    await driver.get_many([await driver.submit(held, None, name=f"task {i}") for i in range(20)])
    assert list(driver._parts.owner._placement._estimates) == ["'held'"]


@pytest.mark.parametrize("retry_on", [Busy, (KeyError, VeryBusy), {Exception}])
async def test_a_task_runs_again_for_an_error_in_retry_on(driver, gate, retry_on, caplog):
    with caplog.at_level(logging.INFO, "trionode"):
        ref = await driver.submit(fail_until, gate, 4, VeryBusy, retry_on=retry_on, name="ask")
        assert await driver.get(await driver.submit(same, ref)) == "done"
    assert gate.runs == 4
    assert caplog.text.count("task 'ask' raised") == 3


@pytest.mark.parametrize(("retries", "error", "runs"), [(2, Busy, 3), (0, Busy, 1), (2, KeyError, 1)])
async def test_the_last_attempt_s_error_is_raised(farm_client, gate, retries, error, runs):
    ref = await farm_client.submit(fail_until, gate, 99, error, retry_on=Busy, retries=retries)
    with pytest.raises(TaskError, match=f"run {runs}") as caught:
        await farm_client.get(ref)
    assert type(caught.value.__cause__) is error
    assert gate.runs == runs


async def test_retry_on_knows_a_local_class_that_a_generator_raises(driver, gate):
    class Local(Exception):
        pass

    def parts(first, *, second):
        yield first
        if gate.mark() < 2:
            raise Local
        yield second

    refs = await driver.submit(parts, await driver.put(1), kwargs={"second": 2}, returns=2, retry_on=Local)
    assert await driver.get_many(refs) == [1, 2]


async def test_a_result_that_cannot_be_stored_is_not_retried(driver, gate):
    ref = await driver.submit(lambda: (number for number in [gate.mark()]), retry_on=Exception)
    with pytest.raises(TaskError, match="cannot be stored"):
        await driver.get(ref)
    assert gate.runs == 1


class Box:
    def __init__(self, array):
        self.array = array


WRAPPINGS = {
    "array": (lambda array: array, lambda value: value),
    "plain": (lambda array: {"a": [array]}, lambda value: value["a"][0]),
    "pickle": (Box, lambda value: value.array),
}


@pytest.mark.parametrize("size", [8, MiB])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
async def test_with_copy_a_task_changes_only_its_own_arguments(farm_client, size, wrapping):
    wrap, unwrap = WRAPPINGS[wrapping]

    def increment(value):
        array = unwrap(value)
        array += 1
        return int(array.sum())

    stored = await farm_client.put(wrap(ones(size)))
    read_only = await farm_client.get(stored)
    for argument in stored, stored, wrap(ones(size)), read_only:
        assert await farm_client.get(await farm_client.submit(increment, argument, copy=True)) == 2 * size
        with pytest.raises(TaskError, match=r"read-only.*copy=True"):
            await farm_client.get(await farm_client.submit(increment, argument))
    assert unwrap(await farm_client.get(stored)).sum() == size


def wraps_the_error(array):
    try:
        array.sort()
    except ValueError as error:
        raise LookupError("it went wrong") from error


@pytest.mark.parametrize(
    ("function", "copy", "points_to_copy"),
    [
        (lambda array: array.setflags(write=True), False, True),
        (lambda array: io.BytesIO(b"x").readinto(array), False, True),
        (lambda array: memoryview(array).__setitem__(0, 1), False, True),
        (wraps_the_error, False, True),
        (lambda array: setattr(slice(1), "start", 0), False, False),
        (lambda array: np.broadcast_to(array, (2, 8)).fill(0), True, False),
    ],
)
async def test_an_error_points_to_copy_if_that_may_cure_it(farm_client, function, copy, points_to_copy):
    with pytest.raises(TaskError) as caught:
        await farm_client.get(await farm_client.submit(function, ones(8), copy=copy))
    assert ("copy=True" in str(caught.value)) == points_to_copy


@pytest.mark.parametrize(("retry_on", "runs"), [((), 1), (TimeoutError, 1), (TaskTimeoutError, 2)])
async def test_a_task_past_its_time_limit_is_retried_only_if_asked(driver, gate, retry_on, runs, caplog):
    with caplog.at_level(logging.INFO, "trionode"):
        ref = await driver.submit(held, gate, time_limit=0.05, retries=1, retry_on=retry_on, name="stuck")
        with pytest.raises(TaskTimeoutError, match="task 'stuck'"):
            await driver.get(ref)
    # The gate cannot count them: on a slow machine, an attempt may be stopped before it gets there.
    assert 1 + caplog.text.count("running it again") == runs

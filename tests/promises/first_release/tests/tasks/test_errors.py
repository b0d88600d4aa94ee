"""Tasks that fail, and tasks that should never have been submitted."""

import ctypes
import os
import signal
import sys
import threading

import pytest

import trionode
from tests.support import MiB
from tests.support.waiting import wait_empty
from tests.tasks.support import held, ones, same, total
from trionode import ConfigError, TaskError, UnschedulableError, WorkerCrashedError


class RefusalError(Exception):
    pass


async def test_an_exception_arrives_with_its_cause_and_traceback_and_is_not_retried(driver, gate):
    def inner():
        error = RefusalError("no", 7)
        error.add_note("a note")
        raise error

    def outer():
        gate.mark()
        inner()

    with pytest.raises(TaskError) as caught:
        await driver.get(await driver.submit(outer))
    text = str(caught.value)
    assert "task 'outer' raised" in text and "RefusalError: ('no', 7)" in text.splitlines()[0]
    assert "in inner" in text and "raise error" in text and "runner.py" not in text
    assert type(caught.value.__cause__) is RefusalError and caught.value.__cause__.args == ("no", 7)
    assert gate.runs == 1


async def test_dependants_fail_with_the_same_error_and_never_run(driver, gate, new_gate):
    never = new_gate()
    left, right = await driver.submit(lambda _: 1 / 0, await driver.submit(held, gate), returns=2)
    early = await driver.submit(lambda _: never.mark(), await driver.submit(same, left))
    gate.open()
    await driver.wait([early])
    for ref in right, early, await driver.submit(lambda _: never.mark(), right):
        with pytest.raises(TaskError, match="ZeroDivisionError") as caught:
            await driver.get(ref)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert never.runs == 0


async def test_exit_and_interrupt_are_exceptions_like_any_other(driver):
    for fn, argument in (sys.exit, 3), (signal.raise_signal, signal.SIGINT):
        with pytest.raises(TaskError, match=r"SystemExit|KeyboardInterrupt"):
            await driver.get(await driver.submit(fn, argument, retries=0))


async def test_an_exception_that_cannot_travel_still_has_its_text(driver):
    class PickyError(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def picky():
        raise PickyError("this", "that")

    def locked():
        raise ValueError("this and that", threading.Lock())

    def huge():
        raise ValueError("this and that \udc80" + "x" * 40 * MiB)

    for fn in picky, locked, huge:
        with pytest.raises(TaskError, match="this and that") as caught:
            await driver.get(await driver.submit(fn))
        assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("value", "message"),
    [((1,), "returned 1 values"), (range(10**12), "more than 2"), (5, "int"), ("ab", "str"), ({1, 2}, "set")],
)
async def test_the_wrong_number_of_returns_fails_them_all(driver, value, message):
    for ref in await driver.submit(same, value, returns=2):
        with pytest.raises(TaskError, match=message) as caught:
            await driver.get(ref)
        assert "returns=2" in str(caught.value)


async def test_a_result_that_cannot_be_pickled_leaves_nothing_behind(driver, farm_client):
    first, _ = await driver.submit(lambda: (ones(MiB), threading.Lock()), returns=2)
    with pytest.raises(TaskError, match=r"cannot be stored.*cannot be pickled"):
        await driver.get(first)
    await wait_empty(farm_client)


async def test_a_module_that_the_worker_lacks_is_named(driver, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "only_here.py").write_text("def f(): pass")
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(TaskError, match=r"could not be loaded.*only_here.*Install it"):
        await driver.get(await driver.submit(__import__("only_here").f))


async def test_what_cannot_be_sent_is_refused_by_submit(driver):
    lock, ref, released = threading.Lock(), await driver.put(1), await driver.put(2)
    released.release()
    for args, error, message in [
        ([lambda: lock], TypeError, "function cannot be pickled"),
        ([same, lock], TypeError, "arguments cannot be pickled"),
        ([lambda: ref], TypeError, "pass it as an argument"),
        (["same"], TypeError, "takes a function"),
        ([same, released], trionode.ObjectNotFoundError, "released"),
    ]:
        with pytest.raises(error, match=message):
            await driver.submit(*args)
    for name, values in {
        "returns": [0, 1.5, True],
        "retries": [-1, None],
        "kwargs": [[1], {1: 2}],
        "resources": [{"gpu": -1}, {"gpu": "many"}, ["gpu"]],
    }.items():
        for value in values:
            with pytest.raises(ConfigError, match=name):
                await driver.submit(same, **{name: value})


async def test_a_task_that_no_node_can_run_is_refused_with_each_reason(driver):
    for options, message in [
        ({"resources": {"gpu": 2}}, "'farm' has gpu=1, not 2"),
        ({"resources": {"tpu": 1}}, "'farm' has tpu=0, not 1"),
        ({"resources": {"cpu": 3}}, "'farm' has cpu=2, not 3"),
        ({"on": "fram"}, "none is named 'fram'.*'farm'"),
        ({"on": driver.name}, "has no workers"),
    ]:
        with pytest.raises(UnschedulableError, match=message):
            await driver.submit(same, ones(MiB), **options)
    async with trionode.open_node() as lonely:
        with pytest.raises(UnschedulableError, match=r"has no workers.*--workers"):
            await lonely.submit(same)
    await wait_empty(driver)


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "running out of memory"),
        (lambda: ctypes.CDLL(None).prctl(4, 0) or ctypes.string_at(8), "signal 11"),  # with no core file
    ],
)
async def test_a_crash_takes_only_its_own_worker(driver, gate, crash, message):
    bystander = await driver.submit(held, gate, "unharmed", retries=0)
    await gate.entered()
    with pytest.raises(WorkerCrashedError, match=message):
        await driver.get(await driver.submit(same, await driver.submit(crash, retries=0)))
    assert await driver.get(await driver.submit(same, 1)) == 1
    gate.open()
    assert await driver.get(bystander) == "unharmed"


async def test_the_kernel_prefers_a_worker_when_memory_runs_out(driver):
    def score():
        with open("/proc/self/oom_score_adj") as file:
            return int(file.read())

    assert await driver.get(await driver.submit(score)) == 1000


async def test_retries_counts_the_extra_attempts(driver, farm_client, new_gate):
    def flaky(gate, array):
        return total(array) if gate.mark() > 2 else os._exit(1)

    array, enough, too_few = await driver.put(ones(MiB)), new_gate(), new_gate()
    good = await driver.submit(flaky, enough, array, retries=2)
    with pytest.raises(WorkerCrashedError, match="no retries left"):
        await driver.get(await driver.submit(flaky, too_few, array, retries=1))
    assert await driver.get(good) == MiB
    assert (enough.runs, too_few.runs) == (3, 2)
    del array, good
    await wait_empty(driver, farm_client)

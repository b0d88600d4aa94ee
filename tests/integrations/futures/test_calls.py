import asyncio
import collections
import concurrent.futures
import functools
import gc
import itertools
import os
import subprocess
import threading
import time
import traceback
import weakref
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

from tests.integrations.futures.support import has_begun, wait_for
from tests.support import MiB
from tests.support.waiting import eventually_blocking
from tests.test_public_surface import parameters
from trionode import ConfigError, TaskError, WorkerCrashedError
from trionode.integrations import futures
from trionode.integrations.futures import TrionodeExecutor


class Refusal(Exception):
    pass


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def throw(make):
    raise make()  # the line in the worker


def test_the_promised_names_and_signatures():
    """Add to these, and never take away."""
    assert futures.__all__ == ["TrionodeExecutor"]
    expected = "address=None, *, max_workers=None, initializer=None, initargs=(), **options"
    assert parameters(TrionodeExecutor) == expected


def test_futures_are_real_ones(executor):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 8)

    future = executor.submit(dict, fn=1, self=2, name=3, copy=4)
    assert type(future) is concurrent.futures.Future
    assert concurrent.futures.wait([future]).done == {future}
    assert future.result() == {"fn": 1, "self": 2, "name": 3, "copy": 4}
    assert asyncio.run(main()) == 256


@pytest.mark.parametrize(
    "make",
    [
        lambda: Refusal("no", 3),
        lambda: SystemExit(3),
        KeyboardInterrupt,
        StopIteration,
        lambda: subprocess.CalledProcessError(1, "ls", bytes(2 * MiB)),
    ],
)
def test_an_exception_comes_as_itself_with_the_workers_traceback(executor, make):
    error = executor.submit(throw, make).exception()
    assert type(error) is type(make())
    assert (error.args, vars(error)) == (make().args, vars(make()))
    assert "in throw" in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("make", [lambda: NeedsTwo("this", "that"), lambda: Refusal(threading.Lock())])
def test_an_exception_that_cannot_travel_is_described(executor, make):
    with pytest.raises(TaskError, match=type(make()).__name__):
        executor.submit(throw, make).result()


def test_what_cannot_be_pickled_fails_only_its_own_call(executor):
    calls = [executor.submit(id, threading.Lock()), executor.submit(lambda: threading.Lock())]
    for future in calls:
        with pytest.raises(TypeError, match="cannot be pickled"):
            future.result()
    assert executor.submit(abs, -1).result() == 1


@pytest.mark.parametrize("size", [10, MiB])
def test_arguments_and_results_are_writable_copies(executor, size):
    def add_one(arrays):
        arrays["x"] += 1
        return arrays["x"]

    array = np.zeros(size)
    result = executor.submit(add_one, {"x": array}).result()
    result += 1
    assert (array.sum(), result.sum()) == (0, 2 * size)


def test_a_crash_fails_only_its_own_call_which_does_not_run_again(executor, tmp_path):
    def crash():
        with (tmp_path / "runs").open("a") as file:
            file.write("x")
        os._exit(1)

    before = [executor.submit(abs, -number) for number in range(20)]
    crashed = executor.submit(crash)
    after = [executor.submit(abs, -number) for number in range(20)]
    assert isinstance(crashed.exception(), BrokenProcessPool)
    assert isinstance(crashed.exception().__cause__, WorkerCrashedError)
    assert [future.result() for future in before + after] == 2 * list(range(20))
    assert (tmp_path / "runs").read_text() == "x"


@pytest.mark.parametrize("other", [None, 0, threading.Lock()], ids=["returns", "raises", "cannot be sent"])
def test_a_future_that_has_ended_does_not_keep_its_arguments(executor, other):
    array = np.ones(10)
    argument = weakref.ref(array)
    future = executor.submit(lambda _, other: other is None or 1 / other, array, other)
    del array
    assert (future.exception() is None) == (other is None)
    eventually_blocking(lambda: gc.collect() >= 0 and argument() is None)


def test_nothing_stays_in_the_store(executor, host):
    def fail(array):
        raise Refusal(array)

    array = np.ones(MiB)
    kept = [executor.submit(np.negative, array), executor.submit(fail, array)]
    kept.append(executor.submit(lambda array: (array, threading.Lock()), array))
    concurrent.futures.wait(kept)
    eventually_blocking(lambda: host.statistics().objects == host.statistics().memory_used == 0)


@pytest.mark.parametrize("chunksize", [1, 7])
def test_map_keeps_the_order_and_runs_each_call_once(executor, tmp_path, chunksize):
    def note(number, path):
        with open(path, "a") as file:
            file.write(f"{number}\n")
        if number % 500 == 499:
            time.sleep(0.03)  # The rest of its batch is given back.
        return np.int64(number) if number % 700 == 0 else number

    log = tmp_path / "log"
    results = executor.map(note, range(2000), itertools.repeat(str(log)), chunksize=chunksize)
    assert list(results) == list(range(2000))
    assert sorted(map(int, log.read_text().split())) == list(range(2000))


def test_map_sends_quick_calls_together(executor, monkeypatch):
    tasks = []
    submit = executor._pool._submit
    monkeypatch.setattr(executor._pool, "_submit", lambda *args: tasks.append(1) or submit(*args))
    assert sum(executor.map(abs, range(3000))) == sum(range(3000))
    assert 0 < len(tasks) < 1500


def test_map_gives_every_result_before_an_exception(executor):
    results = executor.map(lambda number: 1 // (number - 1500), range(2000))
    assert len(list(itertools.islice(results, 1500))) == 1500
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_calls_of_one_map_share_no_objects(executor):
    def append(items, item):
        items.append(item)
        return len(items)

    seen = []

    def latest(number):
        seen[:] = [number]
        return seen

    assert set(executor.map(append, itertools.repeat([]), range(400))) == {1}
    assert set(executor.map(append, itertools.repeat(collections.deque()), range(100))) == {1}
    assert set(executor.map(functools.partial(append, []), range(100))) == {1}
    assert list(executor.map(latest, range(400))) == [[number] for number in range(400)]


def test_map_times_out_and_cancels_the_rest(executor, tmp_path):
    paths = [tmp_path / str(number) for number in range(20)]
    with pytest.raises(TimeoutError):
        list(executor.map(wait_for, paths, timeout=0.05))
    for path in paths:
        path.touch()
    executor.submit(int).result()
    assert not has_begun(paths[-1])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"address": 4}, ConfigError, "max_workers=4"),
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"max_workers": 1.5}, TypeError, "integer"),
        ({"initializer": "setup"}, TypeError, "callable"),
        ({"mp_context": "spawn"}, ConfigError, "leave it out"),
        ({"max_tasks_per_child": 1}, ConfigError, "new executor"),
        ({"memory": "lots"}, ConfigError, "memory"),
        ({"colour": 1}, TypeError, "colour"),
    ],
)
def test_a_bad_option_is_refused(options, error, text):
    with pytest.raises(error, match=text):
        TrionodeExecutor(**options)

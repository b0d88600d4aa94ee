"""``async def`` tasks run under the library that they were written for."""

import asyncio
import contextlib
import functools
from types import SimpleNamespace

import pytest
import sniffio
import trio
from trio import sleep

import trionode.blocking
from trionode import TaskError
from trionode.tasks.worker.coroutines import EventLoops

KEPT = None


async def neither():
    return sniffio.current_async_library()


async def on_trio():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 0)
    return await neither()


async def on_asyncio():
    async with asyncio.timeout(60), asyncio.TaskGroup() as group:
        group.create_task(asyncio.sleep(0))
    return await neither()


async def imports_from_trio():
    await sleep(0)
    return await neither()


async def imports_inside():
    from trio.lowlevel import checkpoint

    await checkpoint()
    return await neither()


async def through_a_helper():
    return await on_trio()


async def through_a_nested_function():
    async def nested():
        return await through_a_helper()

    return await nested()


async def awaits(function):
    return await function()


async def awaits_each(functions):
    return [await function() for function in functions][-1]


async def runs_trio_in_a_thread():
    await asyncio.to_thread(trio.run, on_trio)
    return await neither()


def decorated(function):
    @functools.wraps(function)
    async def wrapper():
        return await function()

    return wrapper


@contextlib.asynccontextmanager
async def resource():
    yield await on_trio()


async def uses_a_resource():
    async with resource() as library:
        return library


class Service:
    async def ask(self):
        return await on_trio()


class Caller:
    def __init__(self):
        self.service = Service()

    async def __call__(self):
        return await self.step()

    async def step(self):
        return await self.service.ask()


class Proxy:
    def __getattribute__(self, name):
        raise AssertionError("the search ran the user's code")


def asyncio_lock():
    return asyncio.Lock()


async def ignores(value):
    return await neither()


@pytest.mark.parametrize(
    ("function", "library"),
    [
        (neither, "asyncio"),
        (on_asyncio, "asyncio"),
        (runs_trio_in_a_thread, "asyncio"),
        (decorated(on_asyncio), "asyncio"),
        (lambda: ignores(Proxy()), "asyncio"),
        (on_trio, "trio"),
        (functools.partial(awaits, lambda: on_trio()), "trio"),
        (imports_from_trio, "trio"),
        (imports_inside, "trio"),
        (through_a_nested_function, "trio"),
        (decorated(on_trio), "trio"),
        (uses_a_resource, "trio"),
        (Caller(), "trio"),
        (functools.partial(awaits, Caller()), "trio"),
        (functools.partial(awaits, Service().ask), "trio"),
        (functools.partial(awaits_each, [neither, functools.partial(on_trio)]), "trio"),
    ],
)
def test_a_coroutine_gets_its_library(farm, function, library):
    assert EventLoops().run_coroutine(function()) == library
    assert farm.get(farm.submit(function)) == library


def test_an_async_task_can_use_the_cluster():
    async def read(name):
        async with trionode.connect() as client:
            return await client.get(name)

    with trionode.blocking.open_node(workers=1) as node:  # A new worker, which has yet to import trio.
        node.put(42, name="answer")
        assert node.get(node.submit(read, "answer")) == 42


@pytest.mark.parametrize("pause", [trio.sleep, asyncio.sleep])
def test_results_errors_and_retries_are_as_for_other_tasks(farm, gate, pause):
    async def pair():
        await pause(0)
        if gate.mark() < 3:
            raise ConnectionError("not yet")
        return 1, 2

    async def count(end):
        for number in range(end):
            await pause(0)
            yield number

    with pytest.raises(TaskError, match="raised: ConnectionError: not yet") as caught:
        farm.get(farm.submit(pair))
    assert type(caught.value.__cause__) is ConnectionError
    assert str(caught.value).count('File "') == 1  # The event loop's frames are left out.
    assert farm.get_many(farm.submit(pair, returns=2, retry_on=OSError)) == [1, 2]
    assert farm.get_many(farm.submit(count, 2, returns=2)) == [0, 1]
    with pytest.raises(TaskError, match="more than 2"):
        farm.get_many(farm.submit(count, 10**12, returns=2))


def test_code_that_hides_its_library_is_told_how_to_choose(farm):
    async def hidden():
        await __import__("trio").sleep(1)

    with pytest.raises(TaskError, match=r"calls trio\.run"):
        farm.get(farm.submit(hidden))


def test_an_earlier_task_does_not_change_the_guess():
    async def names_an_attribute(settings):
        return settings.sleep, await neither()  # Not the global ``sleep``, which is trio's.

    async def keeps_a_value():
        global KEPT
        if KEPT is None:
            KEPT = asyncio_lock()
        return await on_trio()

    with trionode.blocking.open_node(workers=1) as node:
        for _ in range(2):
            assert node.get(node.submit(names_an_attribute, SimpleNamespace(sleep=1))) == (1, "asyncio")
            assert node.get(node.submit(keeps_a_value)) == "trio"
            assert node.get(node.submit(imports_from_trio)) == "trio"

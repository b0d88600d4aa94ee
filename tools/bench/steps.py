"""Steps that workloads share. They run in an actor, on the session of any system."""

from collections.abc import Awaitable, Sequence
from time import perf_counter
from typing import Any

import trio

from tools.bench import data

CONCURRENT_PUTS = 100

# What this actor keeps between steps. Refs stay here, since they cannot leave their process.
held: dict[str, Any] = {}


async def timed(call: Awaitable[Any]) -> tuple[float, Any]:
    started = perf_counter()
    result = await call
    return perf_counter() - started, result


async def invoke(session: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    return await getattr(session, method)(*args, **kwargs)


async def time_method(session: Any, method: str, *args: Any, **kwargs: Any) -> float:
    seconds, _ = await timed(invoke(session, method, *args, **kwargs))
    return seconds


async def prepare_array(_: Any, size: int) -> None:
    data.source_array(size)


async def publish_array(session: Any, name: str, size: int) -> int:
    """Put a new array under a name, and return its digest."""
    array = data.stamp(data.source_array(size))
    await session.publish(await session.put(array), name)
    return data.digest(array)


async def publish_small(session: Any, names: Sequence[str]) -> None:
    for number, name in enumerate(names):
        await session.publish(await session.put(data.small_array(number)), name)


async def put_named(node: Any, count: int, size: int) -> None:
    """Put objects named "0", "1", ..., many at a time, so that they can share round trips and syncs."""
    numbers = iter(range(count))

    async def put_some() -> None:
        for number in numbers:
            await node.put(data.small_array(number, size), name=str(number))

    async with trio.open_nursery() as nursery:
        for _ in range(CONCURRENT_PUTS):
            nursery.start_soon(put_some)


async def verify_named(node: Any, count: int, size: int) -> None:
    """Check that ``put_named``'s names are all there, and a thousand of their values."""
    data.verify(len(await node.ls()), count)
    for number in range(0, count, max(1, count // 1000)):
        data.verify(await node.get(str(number)), data.small_array(number, size))


async def look_up(session: Any, names: Sequence[str]) -> None:
    """Resolve names ahead of a timing: the baselines have only refs."""
    held["refs"] = [await session.lookup(name) for name in names]


async def get_arrays(session: Any, digests: Sequence[int]) -> float:
    """Seconds to get what was looked up. The values stay alive until ``let_go``."""
    refs = held["refs"]
    if len(refs) == 1:
        seconds, value = await timed(session.get(refs[0]))
        held["values"] = [value]
    else:
        seconds, held["values"] = await timed(session.get_many(refs))
    data.verify([data.digest(value) for value in held["values"]], list(digests))
    return seconds


async def let_go(session: Any, names: Sequence[str] = ()) -> None:
    held.clear()
    for name in names:
        await session.delete(name)


def no_op(number: int) -> int:
    return number


async def run_tasks(session: Any, count: int, by_map: bool = False) -> float:
    """Seconds to submit ``count`` no-op tasks and get all the results."""
    started = perf_counter()
    if by_map:
        refs = await session.map(no_op, range(count))
    else:
        refs = [await session.submit(no_op, number) for number in range(count)]
    results = await session.get_many(refs)
    seconds = perf_counter() - started
    held["tasks"] = refs  # freeing them is not part of this step
    data.verify(results, list(range(count)))
    return seconds

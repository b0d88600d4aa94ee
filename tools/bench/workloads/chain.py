"""A chain of 10,000 tasks, each taking the result of the one before."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from tools.bench import data
from tools.bench.results import Row
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster


def measure(run: Run) -> Iterator[Row]:
    depth = run.scale(10_000, 200)
    sides = {system: chains(system, depth) for system in ("trionode", "ray")}
    yield run.take_turns(sides, rounds=3, warmups=0, slow={"ray": 1}).row("time", "s")


def increment(number: int) -> int:
    return number + 1


def chains(system: str, depth: int) -> Side:
    with cluster(system, [0, 1]) as (driver, _):
        driver.call(count_to, 100)  # starts and warms the worker
        while True:
            yield {"time": driver.call(count_to, depth)}


async def count_to(session: Any, depth: int) -> float:
    started = perf_counter()
    ref = 0
    for _ in range(depth):
        ref = await session.submit(increment, ref)
    data.verify(await session.get(ref), depth)
    return perf_counter() - started

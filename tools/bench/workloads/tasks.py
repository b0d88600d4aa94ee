"""No-op tasks on another node: one at a time, and 10,000 at once."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from tools.bench import data, steps
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    counts = run.scale((300, 10_000), (30, 300))
    sides = {system: no_ops(system, *counts) for system in ("trionode", "ray", "dask")}
    samples = run.take_turns(sides, rounds=9, slow={"dask": 1})
    yield samples.row("one at a time", "/s", at_least(2.5, "ray"))
    yield samples.row("at once", "/s", at_least(4, "ray"))


def no_ops(system: str, serial: int, batch: int) -> Side:
    with cluster(system, [0, 1]) as (driver, _):
        driver.call(one_at_a_time, 10)  # starts the worker, also for a side with no warm-up rounds
        while True:
            figures = {
                "one at a time": serial / driver.call(one_at_a_time, serial),
                "at once": batch / driver.call(steps.run_tasks, batch),
            }
            free([driver])
            yield figures


async def one_at_a_time(session: Any, count: int) -> float:
    started = perf_counter()
    results = [await session.get(await session.submit(steps.no_op, number)) for number in range(count)]
    seconds = perf_counter() - started
    data.verify(results, list(range(count)))
    return seconds

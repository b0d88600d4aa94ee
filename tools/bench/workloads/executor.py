"""TrionodeExecutor beside ProcessPoolExecutor, on two workers: 10,000 no-ops, and 20 arrays of 64 MiB."""

from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import asynccontextmanager
from time import perf_counter

import numpy as np

from tools.bench import data, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_least, faster
from tools.bench.rounds import Run, Side
from trionode.integrations.futures import TrionodeExecutor
from trionode.limits import MiB

LIMIT_S = 600
POOL = "ProcessPoolExecutor"
WORKERS = 2
ARRAYS = 20


def measure(run: Run) -> Iterator[Row]:
    scale = run.scale((10_000, 64 * MiB), (300, MiB))
    samples = run.take_turns({system: calls(system, *scale) for system in ("trionode", POOL)}, warmups=1)
    yield samples.row("no-ops by map", "/s", at_least(1, POOL))
    yield samples.row("no-ops by submit", "/s")
    yield samples.row("arrays as arguments", "s", faster(5, POOL))
    yield samples.row("arrays there and back", "s")


def calls(system: str, count: int, size: int) -> Side:
    with Actor(blocking=True) as driver:
        driver.call(open_executor, system)
        while True:
            yield {
                "no-ops by map": count / driver.call(map_no_ops, count),
                "no-ops by submit": count / driver.call(submit_no_ops, count),
                "arrays as arguments": driver.call(map_arrays, size, back=False),
                "arrays there and back": driver.call(map_arrays, size, back=True),
            }


@asynccontextmanager
async def open_executor(system: str) -> AsyncIterator[Executor]:
    kind = ProcessPoolExecutor if system == POOL else TrionodeExecutor
    with kind(max_workers=WORKERS) as executor:
        yield executor


async def map_no_ops(executor: Executor, count: int) -> float:
    started = perf_counter()
    results = list(executor.map(steps.no_op, range(count)))
    seconds = perf_counter() - started
    data.verify(results, list(range(count)))
    return seconds


async def submit_no_ops(executor: Executor, count: int) -> float:
    started = perf_counter()
    futures = [executor.submit(steps.no_op, number) for number in range(count)]
    results = [future.result() for future in futures]
    seconds = perf_counter() - started
    data.verify(results, list(range(count)))
    return seconds


async def map_arrays(executor: Executor, size: int, back: bool) -> float:
    """Each array is summed, by the worker or on its return, and that is part of the time."""
    source = data.stamp(data.source_array(ARRAYS * size))
    arrays = np.split(source, ARRAYS)
    started = perf_counter()
    results = executor.map(np.asarray if back else np.sum, arrays)
    sums = [result.sum() for result in results]
    seconds = perf_counter() - started
    data.verify(sums, [array.sum() for array in arrays])
    return seconds

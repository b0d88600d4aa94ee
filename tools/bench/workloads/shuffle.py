"""Map, shuffle and reduce 2 GiB on three nodes, driven from a fourth."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from tools.bench import data, steps
from tools.bench.results import Row, at_most, faster
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import GiB, MiB

LIMIT_S = 600
PARTS = 16
THROUGH_DRIVER = "bytes through the driver"


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(2 * GiB, 64 * MiB)
    samples = run.take_turns({system: shuffles(system, size) for system in ("trionode", "ray")}, rounds=3)
    yield samples.row("time", "s", faster(1.5, "ray"))
    yield samples.row(THROUGH_DRIVER, "%", at_most(1))


def split(first: int, count: int, parts: int) -> tuple[np.ndarray, ...]:
    """The numbers from ``first``, partitioned by their remainder."""
    return tuple(np.arange(first + part, first + count, parts, dtype=np.int64) for part in range(parts))


def merge(*blocks: np.ndarray) -> int:
    return sum(int(block.sum()) for block in blocks)


def shuffles(system: str, size: int) -> Side:
    with cluster(system, [0, 1, 1, 1]) as (driver, *_):
        moved = 0
        while True:
            figures = {"time": driver.call(shuffle, size // 8)}
            if system == "trionode":
                counters = driver.call(steps.invoke, "statistics")
                before, moved = moved, counters.bytes_sent + counters.bytes_received
                figures[THROUGH_DRIVER] = 100 * (moved - before) / size
            free([driver])
            yield figures


async def shuffle(session: Any, count: int) -> float:
    each = count // PARTS
    started = perf_counter()
    maps = [await session.submit(split, part * each, each, PARTS, returns=PARTS) for part in range(PARTS)]
    sums = await session.get_many([await session.submit(merge, *refs) for refs in zip(*maps, strict=True)])
    seconds = perf_counter() - started
    data.verify(sums, [each * part + PARTS * each * (each - 1) // 2 for part in range(PARTS)])
    return seconds

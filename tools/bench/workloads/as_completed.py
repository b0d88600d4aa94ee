"""A blocking client maps 5,000 and 50,000 no-op tasks, and takes their refs as they end.

The second row is ``as_completed`` alone, over the same tasks once they have ended.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from tools.bench import data, steps
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import client
from tools.bench.transfers import free

LIMIT_S = 600

WITH_TASKS = "time per ref, with its task"
ALONE = "time per ref, once all have ended"


def measure(run: Run) -> Iterator[Row]:
    few, many = run.scale((5_000, 50_000), (100, 1_000))
    samples = run.take_turns({f"trionode {count:,}": side(count) for count in (few, many)}, warmups=1)
    for label in WITH_TASKS, ALONE:
        yield samples.row(
            label, "µs", flat(f"trionode {few:,}"), subject=f"trionode {many:,}", note=f"{many:,}"
        )


def side(count: int) -> Side:
    with cluster("trionode", [1]) as (host,), client(host, "blocking client") as driver:
        while True:
            figures = driver.call(follow, count)
            free([driver])
            yield figures


async def follow(session: Any, count: int) -> dict[str, float]:
    started = perf_counter()
    refs = await session.map(steps.no_op, range(count))
    with await session.as_completed(refs) as done:
        as_they_end = list(done)
    halfway = perf_counter()
    with await session.as_completed(refs) as done:
        once_ended = list(done)
    ended = perf_counter()
    data.verify(sorted(await session.get_many(as_they_end)), list(range(count)))
    data.verify(await session.get_many(once_ended), list(range(count)))
    return {WITH_TASKS: 1e6 * (halfway - started) / count, ALONE: 1e6 * (ended - halfway) / count}

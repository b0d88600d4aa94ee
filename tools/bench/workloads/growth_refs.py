"""1,000,000 refs to objects of 1 KiB, put one by one, read back and dropped, against 100,000."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import trio

from tools.bench import data, probes, steps
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from trionode.limits import KiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    few, many = run.scale((100_000, 1_000_000), (500, 5000))
    baseline = f"trionode {few:,}"
    samples = run.take_turns({baseline: fills(few), "trionode": fills(many)}, rounds=2, warmups=0)
    yield samples.row("time per object", "µs", flat(baseline))
    yield samples.row("memory per object, beyond its bytes", "B")
    yield samples.row(probes.STALL, "ms", probes.STALL_TARGET)


def fills(count: int) -> Side:
    while True:
        with cluster("trionode", [0]) as (node,):
            node.call(put_each, 0)  # loads this suite's modules
            probes.watch_stalls([node])
            idle = probes.resident_bytes(node)
            started = perf_counter()
            node.call(put_each, count)
            grown = probes.resident_bytes(node) - idle
            node.call(get_and_drop_each)
            seconds = perf_counter() - started
            stall_ms = probes.longest_stall_ms([node])
        yield {
            "time per object": 1e6 * seconds / count,
            "memory per object, beyond its bytes": grown / count - KiB,
            probes.STALL: stall_ms,
        }


async def put_each(node: Any, count: int) -> None:
    steps.held["refs"] = [await node.put(data.small_array(number)) for number in range(count)]


async def get_and_drop_each(node: Any) -> None:
    refs = steps.held["refs"]
    while refs:
        data.verify(await node.get(refs.pop()), data.small_array(len(refs)))
    while (await node.statistics()).objects:
        await trio.sleep(0.001)

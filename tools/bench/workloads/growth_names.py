"""1,000,000 named objects of 1 KiB on one of two nodes, against 100,000."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

from tools.bench import probes, steps
from tools.bench.actor import call_all
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from trionode.limits import KiB

LIMIT_S = 1800


def measure(run: Run) -> Iterator[Row]:
    few, many = run.scale((100_000, 1_000_000), (500, 5000))
    baseline = f"trionode {few:,}"
    sides = {baseline: fills(few), "trionode": fills(many)}
    samples = run.take_turns(sides, rounds=2, warmups=0, slow={"trionode": 1})
    yield samples.row("time per object", "µs", flat(baseline))
    yield samples.row("memory per object, beyond its bytes", "B")
    yield samples.row("memory per name, on the other node", "B")
    yield samples.row(probes.STALL, "ms", probes.STALL_TARGET)


def fills(count: int) -> Side:
    while True:
        with cluster("trionode", [0, 0]) as nodes:
            owner, other = nodes
            call_all(nodes, steps.let_go)  # loads this suite's modules
            probes.watch_stalls(nodes)
            idle = list(map(probes.resident_bytes, nodes))
            started = perf_counter()
            owner.call(steps.put_named, count, KiB)
            seconds = perf_counter() - started
            stall_ms = probes.longest_stall_ms(nodes)
            on_owner, on_other = np.subtract(list(map(probes.resident_bytes, nodes)), idle) / count
            other.call(steps.verify_named, count, KiB)
        yield {
            "time per object": 1e6 * seconds / count,
            "memory per object, beyond its bytes": on_owner - KiB,
            "memory per name, on the other node": on_other,
            probes.STALL: stall_ms,
        }

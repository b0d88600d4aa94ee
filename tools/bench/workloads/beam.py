"""A Beam pipeline that groups 300 MB by key, beside Beam's FnApiRunner with as many worker processes."""

import random
import resource
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from time import perf_counter
from typing import Any

from tools.bench import data, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most, faster, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import get_address
from trionode.limits import MiB

LIMIT_S = 900
WORKERS = 2
SHARDS = 16
KEYS = 10_000
ROW_BYTES = 200
THROUGH_DRIVER = "bytes through the driver"
MEMORY = "driver's peak memory"
QUARTER = "trionode at a quarter of the size"


def measure(run: Run) -> Iterator[Row]:
    if not find_spec("apache_beam"):
        return
    rows = run.scale(300_000_000, 32_000_000) // ROW_BYTES // SHARDS
    sides = {"trionode": on_trionode(rows), QUARTER: on_trionode(rows // 4), "FnApiRunner": on_beam(rows)}
    # No warm-ups: in every round, each side starts its workers and they import Beam.
    samples = replace(run, systems=[*run.systems, "FnApiRunner"]).take_turns(sides, rounds=3, warmups=0)
    yield samples.row("time", "s", faster(1.3, "FnApiRunner"))
    yield samples.row(THROUGH_DRIVER, "%", at_most(1))
    yield samples.row(MEMORY, "MiB", flat(QUARTER))


def on_trionode(rows: int) -> Side:
    """The driver's host has no workers, so all that it sends or receives is for the driver."""
    while True:
        with ExitStack() as stack:
            driver = stack.enter_context(new_driver())
            started = perf_counter()
            host, _ = stack.enter_context(cluster("trionode", [0, WORKERS]))
            runner = "--runner=trionode.integrations.beam.TrionodeRunner"
            peak = driver.call(shuffle, rows, [runner, f"--trionode_node={host.call(get_address)}"])
            seconds = perf_counter() - started
            counters = host.call(steps.invoke, "statistics")
        share = (counters.bytes_sent + counters.bytes_received) / (SHARDS * rows * ROW_BYTES)
        yield {"time": seconds, THROUGH_DRIVER: 100 * share, MEMORY: peak / MiB}


def on_beam(rows: int) -> Side:
    flags = [
        "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner",
        "--direct_running_mode=multi_processing",
        f"--direct_num_workers={WORKERS}",
    ]
    while True:
        with new_driver() as driver:
            started = perf_counter()
            peak = driver.call(shuffle, rows, flags)
            seconds = perf_counter() - started
        yield {"time": seconds, MEMORY: peak / MiB}


def new_driver() -> Actor:
    """A process for each round, so that its peak is that round's."""
    driver = Actor(blocking=True, preload=["trionode.integrations.beam"])
    driver.call(no_session)
    return driver


@asynccontextmanager
async def no_session() -> AsyncIterator[None]:
    yield


def make_rows(shard: int, rows: int) -> Iterator[tuple[int, bytes]]:
    draw = random.Random(shard).randbytes
    return ((number % KEYS, draw(ROW_BYTES)) for number in range(rows))


async def shuffle(_: Any, rows: int, flags: list[str]) -> int:
    """Returns the peak resident bytes of this process."""
    import apache_beam as beam

    grouped = beam.metrics.Metrics.counter("bench", "bytes")
    with beam.Pipeline(argv=flags) as pipeline:
        (
            pipeline
            | beam.Create(range(SHARDS))
            | beam.FlatMap(make_rows, rows).with_output_types(tuple[int, bytes])
            | beam.GroupByKey()
            | beam.MapTuple(lambda _, values: grouped.inc(sum(map(len, values))))
        )
    counters = pipeline.result.metrics().query(beam.metrics.MetricsFilter().with_name("bytes"))["counters"]
    data.verify([counter.committed for counter in counters], [SHARDS * rows * ROW_BYTES])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

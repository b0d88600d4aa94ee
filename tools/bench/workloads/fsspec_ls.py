"""Listing a directory of 100 names through fsspec, with 100,000 other names in the cluster and with none."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from tools.bench import data, steps
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import client, get_address

ALONE = "trionode with no other names"
DIRECTORY = "5-runs/last"  # It sorts into the middle of the other names, which are numbers.
NAMES = [f"{DIRECTORY}/{number:03}" for number in range(100)]
LISTINGS = 100


def measure(run: Run) -> Iterator[Row]:
    samples = run.take_turns({ALONE: listings(0), "trionode": listings(run.scale(100_000, 2000))})
    yield samples.row("time", "ms", flat(ALONE))


def listings(others: int) -> Side:
    with cluster("trionode", [0, 0]) as (holder, host), client(host, "blocking client") as reader:
        holder.call(steps.put_named, others, 8)
        holder.call(steps.publish_small, NAMES)
        address = host.call(get_address)
        while True:
            yield {"time": 1000 * reader.call(list_directory, address)}


async def list_directory(_: Any, address: str) -> float:
    import fsspec

    fs = fsspec.filesystem("trionode", node=address)
    started = perf_counter()
    found = [fs.ls(DIRECTORY, detail=False) for _ in range(LISTINGS)]
    seconds = perf_counter() - started
    data.verify(found, [NAMES] * LISTINGS)
    return seconds / LISTINGS

"""No-op tasks on another node, from a node and from its blocking client: one at a time, and 10,000 at once.

Ray has no ``map``, so it submits in a loop for both rows. Dask uses its ``map`` for both, since its loop is far slower.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from tools.bench import data, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import client
from tools.bench.transfers import free

LIMIT_S = 900

CLIENT = "trionode blocking client"


def measure(run: Run) -> Iterator[Row]:
    counts = run.scale((300, 10_000), (30, 300))
    sides = {system: on_node(system, *counts) for system in ("trionode", "ray", "dask")}
    sides[CLIENT] = on_client(*counts)
    samples = run.take_turns(sides, rounds=9, slow={"dask": 1})
    for subject, note in ("trionode", "node"), (CLIENT, "blocking client"):
        yield samples.row("one at a time", "/s", at_least(2.5, "ray"), subject=subject, note=note)
        yield samples.row("by submit", "/s", at_least(4, "ray"), subject=subject, note=note)
        yield samples.row("by map", "/s", at_least(8, "ray"), subject=subject, note=note)


def on_node(system: str, serial: int, batch: int) -> Side:
    with cluster(system, [0, 1]) as (driver, _):
        yield from rounds(driver, system, serial, batch)


def on_client(serial: int, batch: int) -> Side:
    with cluster("trionode", [0, 1]) as (host, _), client(host, "blocking client") as driver:
        yield from rounds(driver, "trionode", serial, batch)


def rounds(driver: Actor, system: str, serial: int, batch: int) -> Side:
    driver.call(one_at_a_time, 10)  # starts the worker, also for a side with no warm-up rounds
    while True:
        figures = {"one at a time": serial / driver.call(one_at_a_time, serial)}
        figures["by submit"] = batch / driver.call(steps.run_tasks, batch, by_map=system == "dask")
        free([driver])
        figures["by map"] = figures["by submit"]
        if system == "trionode":
            figures["by map"] = batch / driver.call(steps.run_tasks, batch, by_map=True)
            free([driver])
        yield figures


async def one_at_a_time(session: Any, count: int) -> float:
    started = perf_counter()
    results = [await session.get(await session.submit(steps.no_op, number)) for number in range(count)]
    seconds = perf_counter() - started
    data.verify(results, list(range(count)))
    return seconds

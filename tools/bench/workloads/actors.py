"""Calls of an actor that counts, from a blocking client on its node: one at a time, and 10,000 at once."""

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

LIMIT_S = 600

_counters: list[Any] = []  # The one that this process has started.


class Counter:
    """Its answers show that the calls ran once each, and in order."""

    def __init__(self) -> None:
        self._count = 0

    def reset(self) -> None:
        self._count = 0

    def add(self, amount: int) -> int:
        self._count += amount
        return self._count


def measure(run: Run) -> Iterator[Row]:
    counts = run.scale((1000, 10_000), (30, 300))
    samples = run.take_turns({"trionode": on_client(*counts), "ray": on_ray(*counts)}, rounds=9)
    yield samples.row("one at a time", "/s", at_least(1.3, "ray"))
    yield samples.row("at once", "/s", at_least(2.5, "ray"))


def on_client(serial: int, batch: int) -> Side:
    with cluster("trionode", [1]) as (host,), client(host, "blocking client") as driver:
        yield from rounds(driver, serial, batch)


def on_ray(serial: int, batch: int) -> Side:
    with cluster("ray", [1]) as (driver,):
        yield from rounds(driver, serial, batch)


def rounds(driver: Actor, serial: int, batch: int) -> Side:
    driver.call(start)
    while True:
        figures = {
            "one at a time": serial / driver.call(one_at_a_time, serial),
            "at once": batch / driver.call(at_once, batch),
        }
        free([driver])
        yield figures


async def start(session: Any) -> None:
    _counters.append(await session.start_actor(Counter))


async def fresh_counter(session: Any) -> Any:
    (counter,) = _counters
    await session.get(await session.submit(counter.reset))
    return counter


async def one_at_a_time(session: Any, count: int) -> float:
    counter = await fresh_counter(session)
    started = perf_counter()
    results = [await session.get(await session.submit(counter.add, 1)) for _ in range(count)]
    seconds = perf_counter() - started
    data.verify(results, list(range(1, count + 1)))
    return seconds


async def at_once(session: Any, count: int) -> float:
    counter = await fresh_counter(session)
    started = perf_counter()
    refs = [await session.submit(counter.add, 1) for _ in range(count)]
    results = await session.get_many(refs)
    seconds = perf_counter() - started
    steps.held["calls"] = refs  # freeing them is not part of this step
    data.verify(results, list(range(1, count + 1)))
    return seconds

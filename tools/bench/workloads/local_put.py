"""A client puts a 1 GiB array on its host's machine, against np.copyto into warm memory."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from tools.bench import data, steps
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import CLIENTS, client
from tools.bench.transfers import RATE, free, warm
from trionode.limits import GiB, MiB


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 32 * MiB)
    sides = {f"trionode {kind}": puts(kind, size) for kind in CLIENTS}
    samples = run.take_turns({"bare copyto": copies(size), **sides})
    for kind in CLIENTS:
        yield samples.row(RATE, "GiB/s", at_least(0.7, "bare copyto"), subject=f"trionode {kind}", note=kind)


def copies(size: int) -> Side:
    source = data.make_array(size)
    target = np.empty_like(source)

    def copy() -> float:
        started = perf_counter()
        np.copyto(target, source)
        return perf_counter() - started

    yield from warm(copy, size)


def puts(kind: str, size: int) -> Side:
    with cluster("trionode", [0]) as (host,), client(host, kind) as writer:

        def put() -> float:
            seconds = writer.call(timed_put, size)
            free([writer])
            return seconds

        yield from warm(put, size)


async def timed_put(session: Any, size: int) -> float:
    array = data.stamp(data.source_array(size))
    seconds, ref = await steps.timed(session.put(array))
    data.verify(data.digest(await session.get(ref)), data.digest(array))
    return seconds

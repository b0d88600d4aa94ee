"""Restart a node with 100,000 named objects of 16 KiB: the time, and how much of their size it reads."""

from collections.abc import Iterator
from time import perf_counter

import psutil

from tools.bench import files, steps
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from trionode.limits import KiB

LIMIT_S = 900
SIZE = 16 * KiB


def measure(run: Run) -> Iterator[Row]:
    samples = run.take_turns({"trionode": restarts(run.scale(100_000, 1000))}, rounds=3, warmups=0)
    yield samples.row("time", "s")
    # The names and descriptors must be read, and come to a few hundred bytes an object.
    yield samples.row("read from disk", "% of the objects", at_most(5))


def restarts(count: int) -> Side:
    with files.scratch() as root:
        with cluster("trionode", [0], data_root=root) as (node,):
            node.call(steps.put_named, count, SIZE)
        while True:
            files.flush(root, uncache=True)  # so the disk's counter sees every read, mapped ones too
            started = perf_counter()
            with cluster("trionode", [0], data_root=root) as (node,):
                seconds = perf_counter() - started
                read = psutil.Process(node.pid).io_counters().read_bytes
                node.call(steps.verify_named, count, SIZE)
            yield {"time": seconds, "read from disk": 100 * read / (count * SIZE)}

"""128 objects of 256 KiB to eight nodes, at 400 Mbit/s, against one copy of as many bytes."""

from collections.abc import Iterator

from tools import netns
from tools.bench.broadcasts import RATE_MBIT, SENT, TIME, one_copy, spread
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run
from trionode.limits import KiB

SIZE = 256 * KiB


def measure(run: Run) -> Iterator[Row]:
    count = run.scale(128, 32)
    hosts = [netns.add_host(rate_mbit=RATE_MBIT) for _ in range(run.scale(9, 3))]
    sides = {"bare copy": one_copy(hosts, count * SIZE), "trionode": spread("trionode", hosts, SIZE, count)}
    samples = run.take_turns(sides)
    yield samples.row(TIME, "s", at_most(1.5, "bare copy"))
    yield samples.row(SENT, "copies")

"""Push 1 GiB from disk to disk, against the slower of a synced file copy and the bulk rate."""

from collections.abc import Iterator
from statistics import median

from tools.bench import files
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run
from tools.bench.transfers import RATE, node_side
from trionode.limits import GiB, MiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 64 * MiB)
    sides = {
        "bare copy": files.synced_copies(size),
        "trionode bulk": node_side("trionode", size),
        "trionode": files.push_side(size, budget=size // 8),
    }
    samples = run.take_turns(sides, rounds=3, warmups=0)
    rates = samples.by_label[RATE]
    slower = min(("bare copy", "trionode bulk"), key=lambda side: median(rates.get(side, [0])))
    yield samples.row(RATE, "GiB/s", at_least(0.8, slower))

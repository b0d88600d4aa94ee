"""Push 8 GiB from disk to disk, against 800 MiB. Needs 16 GiB of disk."""

from collections.abc import Iterator

from tools.bench import files
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run
from tools.bench.transfers import RATE
from trionode.limits import GiB, MiB

LIMIT_S = 900


def measure(run: Run) -> Iterator[Row]:
    small, large, budget = run.scale((800 * MiB, 8 * GiB, 128 * MiB), (32 * MiB, 128 * MiB, 16 * MiB))
    samples, baseline = files.compare_sizes(run, small, large, budget)
    yield samples.row(RATE, "GiB/s", at_least(0.75, baseline))

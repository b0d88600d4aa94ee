"""Put and push one object of 10 GiB, against 1 GiB, both through the disk. Needs 20 GiB of it."""

from collections.abc import Iterator

from tools.bench import files, probes
from tools.bench.results import Row, flat
from tools.bench.rounds import Run
from tools.bench.transfers import RATE
from trionode.limits import GiB, MiB

LIMIT_S = 900


def measure(run: Run) -> Iterator[Row]:
    small, large, budget = run.scale((GiB, 10 * GiB, 256 * MiB), (32 * MiB, 128 * MiB, 16 * MiB))
    samples, baseline = files.compare_sizes(run, small, large, budget)
    yield samples.row("time to put and push", "s/GiB", flat(baseline))
    yield samples.row(RATE, "GiB/s", note="push")
    yield samples.row(probes.STALL, "ms", probes.STALL_TARGET)

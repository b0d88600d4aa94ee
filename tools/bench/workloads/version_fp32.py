"""As version-dict, but 328 MB in fp32, where a step changes nearly every element."""

from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run
from tools.bench.versions import SHARE, TIME, against_rsync, slow_hosts


def measure(run: Run) -> Iterator[Row]:
    with files.scratch() as scratch:
        paths = weights.trained(run, weights.Series("fp32"), scratch)
        samples = against_rsync(run, slow_hosts(), paths, as_dict=True)
    yield samples.row(SHARE, "%", at_most(45))
    yield samples.row(TIME, "s")

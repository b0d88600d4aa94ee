"""As version-dict, whose learning rate is 1e-5, but at 1e-6 and at 1e-4."""

from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import SHARE, TIME, against_rsync, slow_hosts


def measure(run: Run) -> Iterator[Row]:
    hosts = slow_hosts()
    for rate in "1e-6", "1e-4":
        with files.scratch() as scratch:
            paths = weights.trained(run, weights.Series(rate=rate), scratch)
            samples = against_rsync(run, hosts, paths, as_dict=True)
        yield samples.row(SHARE, "%", note=f"learning rate {rate}")
        yield samples.row(TIME, "s", note=f"learning rate {rate}")

"""The next version of a state dict, and unrelated data, on loopback, against delta=False."""

from collections.abc import Iterator

from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import fast_link_rows


def measure(run: Run) -> Iterator[Row]:
    yield from fast_link_rows(run, None)

"""The next version of a state dict, and unrelated data, at 10 Gbit/s, against delta=False."""

from collections.abc import Iterator

from tools import netns
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import fast_link_rows


def measure(run: Run) -> Iterator[Row]:
    yield from fast_link_rows(run, [netns.add_host(rate_mbit=10_000) for _ in range(2)])

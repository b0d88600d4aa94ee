"""Replace a state dict of 164 MB with unrelated data, at 400 Mbit/s, against delta=False."""

import itertools
from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import ROUNDS, against_no_delta, slow_hosts


def measure(run: Run) -> Iterator[Row]:
    with files.scratch() as scratch:
        versions = itertools.cycle(weights.unrelated(run, scratch))
        yield from against_no_delta(run, slow_hosts(), versions, speed=0.95, rounds=ROUNDS)

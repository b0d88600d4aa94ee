"""The next version of a torch state dict of 164 MB in bf16, at 400 Mbit/s, against rsync of its file."""

from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import next_version_rows


def measure(run: Run) -> Iterator[Row]:
    with files.scratch() as scratch:
        yield from next_version_rows(run, weights.trained(run, weights.Series(), scratch), as_dict=True)

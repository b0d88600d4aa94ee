"""Get a 1 GiB array over TLS, warm."""

from collections.abc import Iterator

from tools.bench.results import Row, at_least
from tools.bench.rounds import Run
from tools.bench.transfers import RATE, bare_side, node_side
from trionode.limits import GiB, MiB


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 32 * MiB)
    sides = {"bare": bare_side(size, "tls"), "trionode": node_side("trionode", size, tls=True)}
    yield run.take_turns(sides, rounds=11).row(RATE, "GiB/s", at_least(0.8, "bare"))

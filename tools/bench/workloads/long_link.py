"""Get a 256 MiB array over a link with 50 ms of round trip."""

from collections.abc import Iterator

from tools import netns
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run
from tools.bench.transfers import RATE, bare_side, node_side
from trionode.limits import MiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(256 * MiB, 16 * MiB)
    link = {"hosts": [netns.add_host(), netns.add_host(round_trip_ms=50)], "prime": False}
    sides = {"bare": bare_side(size, **link), "trionode": node_side("trionode", size, **link)}
    yield run.take_turns(sides, rounds=3).row(RATE, "GiB/s", at_least(0.8, "bare"))

"""Get a 1 GiB array over WebSocket, warm."""

from collections.abc import Iterator

from tools.bench.results import Row, at_least
from tools.bench.rounds import Run
from tools.bench.transfers import RATE, bare_side, node_side
from trionode.limits import GiB, MiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 16 * MiB)
    ours = node_side("trionode", size, prime=False, listen="ws://127.0.0.1:0")
    samples = run.take_turns({"bare": bare_side(size, "websocket", prime=False), "trionode": ours}, rounds=3)
    yield samples.row(RATE, "GiB/s", at_least(0.8, "bare"))

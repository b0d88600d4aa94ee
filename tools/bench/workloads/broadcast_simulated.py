"""128 MiB to 64 and to 256 nodes in the simulator, where only the links take time. It repeats exactly."""

from collections.abc import Iterator

from tests.sim import scale
from tools.bench.broadcasts import SENT, TIME
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run

LIMIT_S = 1800


def measure(run: Run) -> Iterator[Row]:
    if "trionode" not in run.systems:
        return
    for receivers, bound in run.scale([(64, 1.3), (256, 1.4)], [(4, 1.3), (8, 1.4)]):
        cost = scale.broadcast(receivers)
        for label, unit, figure, targets in (
            (TIME, "times one copy's", cost.time_copies, [at_most(bound)]),
            (SENT, "copies", cost.origin_copies, []),
            ("control traffic", "kB a node", cost.control_bytes / 1000 / receivers, []),
        ):
            yield Row(f"{label}, {receivers} nodes", unit, "trionode", {"trionode": [figure]}, targets)

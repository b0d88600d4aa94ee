"""The first get of a 1 GiB array after the nodes start."""

import time
from collections.abc import Iterator

from tools.bench.results import Row, at_least
from tools.bench.rounds import Run, Side
from tools.bench.systems import bare, cluster
from tools.bench.transfers import RATE, fetch
from trionode.limits import GiB, MiB

LIMIT_S = 600
SETTLE_S = 2  # Ray's helper processes are still starting when it reports that it is up


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 32 * MiB)
    sides = {system: first_get(system, size) for system in ("bare", "trionode", "ray", "dask")}
    # First touches of memory are erratic, above all in a virtual machine, so one round says little.
    samples = run.take_turns(sides, warmups=0, slow={"dask": 3})
    yield samples.row(RATE, "GiB/s", at_least(2, "ray"))


def first_get(system: str, size: int) -> Side:
    while True:
        if system == "bare":
            with bare.pair(size) as ends:
                seconds = bare.transfer(*ends)
        else:
            with cluster(system, [0, 0]) as (sender, receiver):
                time.sleep(SETTLE_S)
                seconds = fetch([sender], receiver, size)
        yield {RATE: size / GiB / seconds}

"""128 MiB to eight nodes, with every link at 400 Mbit/s, against the time of one copy."""

from collections.abc import Iterator, Sequence

from tools import netns
from tools.bench.broadcasts import RATE_MBIT, SENT, TIME, one_copy, spread
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from trionode.limits import MiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(128 * MiB, 16 * MiB)
    hosts = [netns.add_host(rate_mbit=RATE_MBIT) for _ in range(run.scale(9, 3))]
    sides = {
        "bare copy": one_copy(hosts, size),
        "trionode": spread("trionode", hosts, size),
        "gloo": gloo_side(hosts, size),
        "ray": spread("ray", hosts, size),
    }
    samples = run.take_turns(sides, rounds=3, slow={"gloo": 3, "ray": 1})
    yield samples.row(TIME, "s", at_most(1.2, "bare copy"))
    yield samples.row(SENT, "copies", at_most(1.15))


def gloo_side(hosts: Sequence[netns.Host], size: int) -> Side:
    from tools.bench.systems import gloo

    with gloo.group(hosts, size) as ranks:
        while True:
            before = hosts[0].sent_bytes()
            seconds = gloo.broadcast(ranks)
            yield {TIME: seconds, SENT: (hosts[0].sent_bytes() - before) / size}

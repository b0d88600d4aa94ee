"""Get 128 MiB, at 1 Gbit/s, from four holders at 200 Mbit/s each, against a copy from one of them."""

import time
from collections.abc import Iterator, Sequence

from tools import netns
from tools.bench import data, steps
from tools.bench.broadcasts import TIME, one_copy
from tools.bench.results import Row, faster
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import SETTLE_S, free
from trionode.limits import MiB

HOLDERS = 4
SENT = "sent by all the holders"


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(128 * MiB, 16 * MiB)
    holders = [netns.add_host(rate_mbit=200) for _ in range(HOLDERS)]
    getter = netns.add_host(rate_mbit=1000)
    sides = {
        "bare one holder": one_copy([holders[0], getter], size),
        "trionode": from_all(holders, getter, size),
    }
    samples = run.take_turns(sides, rounds=3, warmups=1)
    yield samples.row(TIME, "s", faster(3.2, "bare one holder"))
    yield samples.row(SENT, "copies")


def from_all(holder_hosts: Sequence[netns.Host], getter_host: netns.Host, size: int) -> Side:
    def sent_bytes() -> int:
        return sum(host.sent_bytes() for host in holder_hosts)

    with cluster("trionode", [0] * (HOLDERS + 1), [*holder_hosts, getter_host]) as (origin, *_, getter):
        while True:
            digest = origin.call(steps.publish_array, "array", size)
            origin.call(steps.invoke, "push", "array", [f"n{index}" for index in range(1, HOLDERS)])
            holders = origin.call(steps.invoke, "stat", "array").holders
            data.verify(sorted(holders), [f"n{index}" for index in range(HOLDERS)])
            time.sleep(SETTLE_S)
            getter.call(steps.look_up, ["array"])
            before = sent_bytes()
            seconds = getter.call(steps.get_arrays, [digest])
            copies = (sent_bytes() - before) / size
            free([getter], ["array"])
            yield {TIME: seconds, SENT: copies}

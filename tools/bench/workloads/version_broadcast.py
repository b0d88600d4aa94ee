"""Broadcast the next version of a file of bf16 weights to eight nodes, at 400 Mbit/s, against one node."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench import data, files, steps, versions, weights
from tools.bench.actor import Actor, call_all
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import SETTLE_S
from tools.bench.versions import NAME, PATCH_PERCENT, ROUNDS, TIME
from tools.netns import Host

SENT = "sent by the origin"
ONE_NODE = "trionode to one node"  # What it sends is one patch.
PATCHES = 1.5


def measure(run: Run) -> Iterator[Row]:
    hosts = versions.slow_hosts(run.scale(9, 3))
    with files.scratch() as scratch:
        paths = weights.trained(run, weights.Series(), scratch)
        sides = {ONE_NODE: to_all(hosts[:2], paths), "trionode": to_all(hosts, paths)}
        samples = run.take_turns(sides, rounds=ROUNDS, warmups=0)
    # The ratio alone would also be met if both sides sent everything.
    yield samples.row(SENT, "%", at_most(PATCHES, ONE_NODE), at_most(PATCHES * PATCH_PERCENT))
    yield samples.row(TIME, "s")
    yield samples.row(TIME, "s", subject=ONE_NODE, note="to one node")


def to_all(hosts: Sequence[Host], paths: Sequence[Path]) -> Side:
    series = weights.back_and_forth(paths)
    with cluster("trionode", [0] * len(hosts), hosts) as (origin, *followers):
        broadcast(hosts[0], origin, followers, next(series))
        for path in series:
            yield broadcast(hosts[0], origin, followers, path)


def broadcast(origin_host: Host, origin: Actor, followers: Sequence[Actor], path: Path) -> dict[str, float]:
    expected = origin.call(versions.load, path, False)
    before = origin_host.sent_bytes()
    began = origin.call(versions.put_loaded)
    origin.call(steps.invoke, "broadcast", NAME)
    seconds = time.monotonic() - began
    # The holders come first, since a get would fetch what the broadcast had left out.
    data.verify(len(origin.call(steps.invoke, "stat", NAME).holders), 1 + len(followers))
    call_all(followers, versions.get_version, expected, False)
    time.sleep(SETTLE_S)
    return {TIME: seconds, SENT: 100 * (origin_host.sent_bytes() - before) / versions.size_of(path)}

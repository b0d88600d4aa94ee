"""A file of bf16 weights to a node that is two versions behind, at 400 Mbit/s, against one that is not."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench import files, versions, weights
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.versions import PATCH_PERCENT, ROUNDS, SHARE
from tools.netns import Host

ONE_BEHIND = "trionode one behind"  # What it receives is one patch.
PATCHES = 2.2


def measure(run: Run) -> Iterator[Row]:
    hosts = versions.slow_hosts(3)
    with files.scratch() as scratch:
        paths = weights.trained(run, weights.Series(), scratch)
        sides = {
            ONE_BEHIND: versions.node_side(hosts[:2], weights.back_and_forth(paths), as_dict=False),
            "trionode": two_behind(hosts, paths),
            "trionode alone": two_behind(hosts[:2], paths),
        }
        samples = run.take_turns(sides, rounds=ROUNDS, warmups=0)
    # The ratio alone would also be met if both sides sent everything.
    targets = at_most(PATCHES, ONE_BEHIND), at_most(PATCHES * PATCH_PERCENT)
    yield samples.row(SHARE, "%", *targets, note="another node got each version")
    yield samples.row(SHARE, "%", *targets, subject="trionode alone", note="nobody got the one between")


def two_behind(hosts: Sequence[Host], paths: Sequence[Path]) -> Side:
    """The second host's node gets every other version. Any further node gets them all."""
    series = weights.back_and_forth(paths)
    with cluster("trionode", [0] * len(hosts), hosts) as (origin, laggard, *steady):

        def publish(path: Path) -> int:
            expected = origin.call(versions.load, path, False)
            origin.call(versions.put_loaded)
            for node in steady:
                node.call(versions.get_version, expected, False)
            return expected

        laggard.call(versions.get_version, publish(next(series)), False)
        while True:
            before = versions.traffic(laggard)
            publish(next(series))
            newest = next(series)
            laggard.call(versions.get_version, publish(newest), False)
            yield versions.traffic_figures(versions.traffic_since(before, laggard), newest)

"""Peak memory beyond the new version, its base and the patch, while a state dict is replaced at 400 Mbit/s."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench import files, probes, versions, weights
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.versions import SHARE
from tools.netns import Host
from trionode.limits import MiB

AT_ORIGIN = "extra at the origin"
AT_FOLLOWER = "extra at the follower"


def measure(run: Run) -> Iterator[Row]:
    hosts = versions.slow_hosts()
    for precision in weights.DTYPES:
        with files.scratch() as scratch:
            base, new, *_ = weights.trained(run, weights.Series(precision), scratch)
            samples = run.take_turns({"trionode": patching(hosts, base, new)}, rounds=2, warmups=0)
        yield samples.row(AT_ORIGIN, "MiB", at_most(32), note=precision)
        yield samples.row(AT_FOLLOWER, "MiB", at_most(32), note=precision)
        yield samples.row(SHARE, "%", note=precision)  # This shows whether there was a patch at all.


def patching(hosts: Sequence[Host], base: Path, new: Path) -> Side:
    """Each round has new nodes, since warm memory would hide growth."""
    size = versions.size_of(new)
    while True:
        with cluster("trionode", [0, 0], hosts) as nodes:
            origin, follower = nodes
            versions.send(origin, follower, base, as_dict=True)
            expected = origin.call(versions.load, new, True)
            with_base = [probes.memory_bytes(node) for node in nodes]
            before = versions.traffic(follower)
            with probes.peak_memory(nodes) as peaks:
                origin.call(versions.put_loaded)
                follower.call(versions.get_version, expected, True)
            crossed = versions.traffic_since(before, follower)
        patch = crossed if crossed < size else 0
        extra = [(peak - idle - size - patch) / MiB for peak, idle in zip(peaks, with_base, strict=True)]
        yield {AT_ORIGIN: extra[0], AT_FOLLOWER: extra[1], **versions.traffic_figures(crossed, new)}

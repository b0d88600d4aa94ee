"""128 MiB to eight nodes, with every link at 400 Mbit/s, against the time of one copy."""

from collections.abc import Iterator, Sequence

from tools import netns
from tools.bench import data, steps
from tools.bench.actor import call_all
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import bare, cluster
from tools.bench.transfers import free
from trionode.limits import MiB

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(128 * MiB, 16 * MiB)
    hosts = [netns.add_host(rate_mbit=400) for _ in range(run.scale(9, 3))]
    sides = {system: spread(system, hosts, size) for system in ("trionode", "ray")}
    samples = run.take_turns({"bare copy": one_copy(hosts, size), **sides}, rounds=3, slow={"ray": 1})
    yield samples.row("time", "s", at_most(1.25, "bare copy"))
    yield samples.row("sent by the origin", "copies", at_most(1.1))


def one_copy(hosts: Sequence[netns.Host], size: int) -> Side:
    with bare.pair(size, hosts=hosts[:2]) as ends:
        while True:
            before = hosts[0].sent_bytes()
            yield figures(bare.transfer(*ends), (hosts[0].sent_bytes() - before) / size)


def spread(system: str, hosts: Sequence[netns.Host], size: int) -> Side:
    with cluster(system, [0] * len(hosts), hosts) as (origin, *others):
        while True:
            digest = origin.call(steps.publish_array, "array", size)
            call_all(others, steps.look_up, ["array"])
            before = hosts[0].sent_bytes()
            if system == "trionode":
                seconds = origin.call(steps.time_method, "broadcast", "array")
                data.verify(len(origin.call(steps.invoke, "stat", "array").holders), len(hosts))
                call_all(others, steps.get_arrays, [digest])
            else:  # Ray has no broadcast: every node asks at once
                seconds = max(call_all(others, steps.get_arrays, [digest]))
            copies = (hosts[0].sent_bytes() - before) / size
            free(others, ["array"])
            yield figures(seconds, copies)


def figures(seconds: float, copies: float) -> dict[str, float]:
    return {"time": seconds, "sent by the origin": copies}

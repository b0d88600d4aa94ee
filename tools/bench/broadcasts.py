"""Sending the same arrays to many nodes: what the broadcast workloads share."""

from collections.abc import Sequence

from tools.bench import data, steps
from tools.bench.actor import Actor, call_all
from tools.bench.rounds import Side
from tools.bench.systems import bare, cluster
from tools.bench.transfers import free
from tools.netns import Host

RATE_MBIT = 400
TIME = "time"
SENT = "sent by the origin"


def one_copy(hosts: Sequence[Host], size: int) -> Side:
    """From the first host to the second."""
    with bare.pair(size, hosts=hosts[:2]) as ends:
        while True:
            before = hosts[0].sent_bytes()
            seconds = bare.transfer(*ends)
            yield {TIME: seconds, SENT: (hosts[0].sent_bytes() - before) / size}


def spread(system: str, hosts: Sequence[Host], size: int, count: int = 1) -> Side:
    """``count`` arrays of ``size`` bytes each, from the first host to all the others."""
    names = [f"array/{number}" for number in range(count)]
    with cluster(system, [0] * len(hosts), hosts) as (origin, *others):
        while True:
            digests = [origin.call(steps.publish_array, name, size) for name in names]
            call_all(others, steps.look_up, names)
            before = hosts[0].sent_bytes()
            if system == "trionode":
                seconds = origin.call(steps.time_method, "broadcast", names)
                verify_delivered(origin, others, names, digests)
            else:  # Ray has no broadcast: every node asks at once
                seconds = max(call_all(others, steps.get_arrays, digests))
            copies = (hosts[0].sent_bytes() - before) / (count * size)
            free(others, names)
            yield {TIME: seconds, SENT: copies}


def verify_delivered(
    origin: Actor, others: Sequence[Actor], names: Sequence[str], digests: Sequence[int]
) -> None:
    """The holders come first, since a get would fetch what a push had left out."""
    for name in names:
        data.verify(len(origin.call(steps.invoke, "stat", name).holders), 1 + len(others))
    call_all(others, steps.look_up, names)
    call_all(others, steps.get_arrays, digests)

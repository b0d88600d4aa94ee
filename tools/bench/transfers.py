"""Getting large arrays from other nodes: the round behind bulk, cold, fan-in and their kin."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from tools.bench import probes, steps
from tools.bench.actor import Actor, call_all
from tools.bench.rounds import Side
from tools.bench.systems import bare, cluster
from tools.netns import Host
from trionode.limits import GiB, MiB

RATE = "rate"
SETTLE_S = 0.2  # every system frees objects in the background


def fetch(senders: Sequence[Actor], receiver: Actor, size: int) -> float:
    """Seconds for the receiver to get a new array of ``size`` bytes from each sender."""
    names = [f"array/{index}" for index in range(len(senders))]
    digests = [node.call(steps.publish_array, name, size) for node, name in zip(senders, names, strict=True)]
    receiver.call(steps.look_up, names)
    seconds = receiver.call(steps.get_arrays, digests)
    free([receiver], names)
    return seconds


def free(nodes: Sequence[Actor], names: Sequence[str] = ()) -> None:
    call_all(nodes, steps.let_go)
    nodes[0].call(steps.let_go, names)
    time.sleep(SETTLE_S)


def warm(transfer: Callable[[], float], size: int, prime: bool = True) -> Side:
    """Rates of a transfer. Memory goes cold while the others take their turns, so an untimed one goes first.

    Where the transport is far slower than cold memory, ``prime=False`` saves that time.
    """
    while True:
        if prime:
            transfer()
        yield {RATE: size / GiB / transfer()}


def node_side(system: str, size: int, senders: int = 1, prime: bool = True, **options: Any) -> Side:
    with cluster(system, [0] * (senders + 1), **options) as (*sources, receiver):
        yield from warm(lambda: fetch(sources, receiver, size), senders * size, prime)


def bare_side(
    size: int, transport: str = "tcp", hosts: Sequence[Host] | None = None, prime: bool = True
) -> Side:
    with bare.pair(size, transport, hosts) as ends:
        yield from warm(lambda: bare.transfer(*ends), size, prime)


def memory_side(system: str, size: int, senders: int = 1) -> Side:
    """MiB beyond the objects. Each round has new nodes, since warm memory would hide growth."""
    while True:
        with cluster(system, [0] * (senders + 1)) as nodes:
            *sources, receiver = nodes
            fetch(sources, receiver, 8)  # Ray starts a process on first use
            call_all(sources, steps.prepare_array, size)
            idle = [probes.memory_bytes(node) for node in nodes]
            with probes.peak_memory(nodes) as peaks:
                fetch(sources, receiver, size)
        *sent, received = (peak - before for peak, before in zip(peaks, idle, strict=True))
        yield {
            "extra at the sender": (max(sent) - size) / MiB,
            "extra at the receiver": (received - senders * size) / MiB,
        }

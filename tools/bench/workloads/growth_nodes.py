"""Sixteen nodes against four: the time to start and to broadcast 64 MiB, and the memory for each peer."""

from collections.abc import Iterator
from time import perf_counter

from tools.bench import probes, steps
from tools.bench.actor import Actor, call_all
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import KiB, MiB


def measure(run: Run) -> Iterator[Row]:
    few, many, size = run.scale((4, 16, 64 * MiB), (2, 5, 8 * MiB))
    baseline = f"trionode {few} nodes"
    sides = {baseline: clusters(few, size), "trionode": clusters(many, size)}
    samples = run.take_turns(sides, rounds=3, warmups=0)
    yield samples.row("time to start, per node", "ms", flat(baseline))
    yield samples.row("time to broadcast, per copy", "ms", flat(baseline))
    yield samples.row("memory per peer", "KiB")
    yield samples.row(probes.STALL, "ms", probes.STALL_TARGET)
    yield samples.row("time to broadcast into used memory, per copy", "ms", flat(baseline))
    yield samples.row(f"{probes.STALL} during that", "ms", probes.STALL_TARGET)


def clusters(count: int, size: int) -> Side:
    while True:
        with cluster("trionode", [0]) as (node,):
            alone = probes.resident_bytes(node)
        started = perf_counter()
        with cluster("trionode", [0] * count) as nodes:
            start_s = perf_counter() - started
            origin, *others = nodes
            linked = probes.resident_bytes(origin)
            digest = origin.call(steps.publish_array, "array", size)
            call_all(others, steps.look_up, ["array"])
            probes.watch_stalls(nodes)
            broadcast_s = origin.call(steps.time_method, "broadcast", "array")
            stall_ms = probes.longest_stall_ms(nodes)
            call_all(others, steps.get_arrays, [digest])
            again_s, again_stall_ms = broadcast_again(nodes, size)
        yield {
            "time to start, per node": 1000 * start_s / count,
            "time to broadcast, per copy": 1000 * broadcast_s / len(others),
            "memory per peer": (linked - alone) / KiB / len(others),
            probes.STALL: stall_ms,
            "time to broadcast into used memory, per copy": 1000 * again_s / len(others),
            f"{probes.STALL} during that": again_stall_ms,
        }


def broadcast_again(nodes: list[Actor], size: int) -> tuple[float, float]:
    """Tells the cost of more nodes from that of more fresh pages."""
    origin, *others = nodes
    free(nodes, ["array"])
    digest = origin.call(steps.publish_array, "array", size)
    call_all(others, steps.look_up, ["array"])
    probes.longest_stall_ms(nodes)
    seconds = origin.call(steps.time_method, "broadcast", "array")
    stall_ms = probes.longest_stall_ms(nodes)
    call_all(others, steps.get_arrays, [digest])
    return seconds, stall_ms

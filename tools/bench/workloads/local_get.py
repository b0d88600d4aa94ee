"""A client gets a 1 GiB array on its host's machine: time, private memory, and eight readers at once."""

from collections.abc import Iterator
from contextlib import ExitStack

import psutil

from tools.bench import probes, steps
from tools.bench.actor import Actor, call_all
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import CLIENTS, client
from tools.bench.transfers import free
from trionode.limits import GiB, MiB

READERS = 8


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(GiB, 64 * MiB)
    samples = run.take_turns({f"trionode {kind}": one_reader(kind, size) for kind in CLIENTS})
    for kind in CLIENTS:
        yield samples.row("time", "ms", at_most(5), subject=f"trionode {kind}", note=kind)
        # The target is none: 1 MiB allows for the interpreter's own allocations.
        yield samples.row("private memory", "MiB", at_most(1), subject=f"trionode {kind}", note=kind)
    for kind in CLIENTS:
        samples = run.take_turns({"trionode": many_readers(kind, size)}, rounds=2, warmups=0)
        yield samples.row(f"memory of the host and {READERS} readers", "copies", at_most(1.03), note=kind)


def private_bytes(actor: Actor) -> int:
    memory = psutil.Process(actor.pid).memory_info()
    return memory.rss - memory.shared


def one_reader(kind: str, size: int) -> Side:
    with cluster("trionode", [0]) as (host,), client(host, kind) as reader:
        reader.call(steps.let_go)  # loads this suite's modules
        # Taken once, so that a copy into recycled private memory would still show.
        idle = private_bytes(reader)
        while True:
            digest = host.call(steps.publish_array, "array", size)
            reader.call(steps.look_up, ["array"])
            seconds = reader.call(steps.get_arrays, [digest])
            private = private_bytes(reader) - idle
            free([reader], ["array"])
            yield {"time": 1000 * seconds, "private memory": private / MiB}


def many_readers(kind: str, size: int) -> Side:
    while True:
        with cluster("trionode", [0]) as (host,), ExitStack() as stack:
            readers = [stack.enter_context(client(host, kind)) for _ in range(READERS)]
            host.call(steps.prepare_array, size)
            call_all(readers, steps.let_go)  # loads this suite's modules
            idle = probes.memory_bytes(host, *readers)
            digest = host.call(steps.publish_array, "array", size)
            call_all(readers, steps.look_up, ["array"])
            call_all(readers, steps.get_arrays, [digest])
            used = probes.memory_bytes(host, *readers) - idle
        yield {f"memory of the host and {READERS} readers": used / size}

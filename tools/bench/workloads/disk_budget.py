"""Put, push and write out a file ten times the memory budget: each process's peak memory."""

from collections.abc import Iterator

import numpy as np

from tools.bench import data, files, probes, steps
from tools.bench.actor import call_all
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from trionode.limits import MiB


def measure(run: Run) -> Iterator[Row]:
    budget = run.scale(128 * MiB, 16 * MiB)
    samples = run.take_turns({"trionode": round_trips(budget)}, rounds=2, warmups=0)
    yield samples.row("whole process, beyond the budget", "MiB", at_most(48))
    yield samples.row("growth from idle, beyond the budget", "MiB", at_most(48))


def round_trips(budget: int) -> Side:
    while True:
        with files.scratch() as root, cluster("trionode", [0, 0], memory=budget) as nodes:
            sender, receiver = nodes
            expected = files.write_file(root / "source", 10 * budget)
            call_all(nodes, steps.let_go)  # loads this suite's modules
            idle = [probes.memory_bytes(node) for node in nodes]
            with probes.peak_memory(nodes) as peaks:
                sender.call(steps.time_method, "put_path", root / "source", name="file")
                sender.call(steps.invoke, "push", "file", "n1")
                receiver.call(steps.invoke, "get_path", "file", root / "copy")
            data.verify(files.file_digest(root / "copy"), expected)
        yield {
            "whole process, beyond the budget": (max(peaks) - budget) / MiB,
            "growth from idle, beyond the budget": (max(np.subtract(peaks, idle)) - budget) / MiB,
        }

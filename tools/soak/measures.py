"""What is measured in each quarter, and how much each may grow from the second quarter to the last."""

import statistics
from typing import NamedTuple

import psutil

from . import newcomer
from .scenario import STEADY
from .supervisor import folder_bytes


class Measure(NamedTuple):
    label: str
    value: float
    slack: float | None  # None if it is only shown.


class ProcessUse(NamedTuple):
    private_mib: float
    descriptors: int
    threads: int


def use_of(pid):
    process = psutil.Process(pid)
    memory = process.memory_info()
    return ProcessUse((memory.rss - memory.shared) / 2**20, process.num_fds(), process.num_threads())


def at_work(samples):
    """The medians of the steady server's ``ProcessUse`` during a quarter."""
    median = ProcessUse(*map(statistics.median, zip(*samples, strict=True)))
    return [
        # The codec's buffers come and go, and malloc keeps some for each thread.
        Measure(f"{STEADY} at work: private MiB", median.private_mib, 32),
        Measure(f"{STEADY} at work: descriptors", median.descriptors, 8),
        Measure(f"{STEADY} at work: threads", median.threads, 6),
    ]


async def at_rest(steady, servers, folder):
    use = use_of(steady.process.pid)
    descendants = psutil.Process(steady.process.pid).children(recursive=True)
    index_bytes = sum((server.data_dir / "index.sqlite").stat().st_size for server in servers)
    welcome = await newcomer.measure(steady.name, steady.address)
    starts = sum(server.starts for server in servers)
    return [
        Measure(f"{STEADY} at rest: private MiB", use.private_mib, 16),
        Measure(f"{STEADY} at rest: descriptors", use.descriptors, 8),
        Measure(f"{STEADY} at rest: threads", use.threads, 6),
        # The slack is for a worker, a keeper and a template.
        Measure(f"{STEADY} at rest: its processes", len(descendants), 3),
        Measure("data directories, KiB", folder_bytes(folder / "data") / 1024, 1024),
        Measure("  their indexes, KiB", index_bytes / 1024, 256),
        Measure("temporary files, KiB", folder_bytes(folder / "tmp") / 1024, 64),
        Measure("a fresh node's link, bytes", welcome.link_bytes, 128),
        Measure("  the names' states, bytes", welcome.name_bytes, 0),
        Measure("  and their arbiters, bytes", welcome.arbiter_bytes, None),
        # Only servers arbitrate, but for the rare script that is cut off from them all.
        Measure("arbiters less starts of servers", welcome.arbiters - starts, 4),
        Measure("the driver's private MiB", use_of(None).private_mib, None),
    ]


def table(quarters):
    """``quarters`` has the list of measures of each quarter so far."""
    numbers = "".join(f"{number:>10}" for number in range(1, len(quarters) + 1))
    lines = [f"{'quarter':<32}{numbers}{'slack':>10}"]
    for row in zip(*quarters, strict=True):
        values = "".join(f"{round(measure.value, 1):>10g}" for measure in row)
        slack = "" if row[0].slack is None else row[0].slack
        lines.append(f"{row[0].label:<32}{values}{slack:>10}".rstrip())
    return "\n".join(lines)


def grown(quarters):
    """The labels of those that have. The first quarter does not count, since caches fill in it."""
    return [
        late.label.strip()
        for early, late in zip(quarters[1], quarters[-1], strict=True)
        if late.slack is not None and late.value > early.value + late.slack
    ]

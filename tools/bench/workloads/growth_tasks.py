"""100,000 no-op tasks queued at once, against 10,000."""

from collections.abc import Iterator

from tools.bench import probes, steps
from tools.bench.results import Row, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster

LIMIT_S = 600


def measure(run: Run) -> Iterator[Row]:
    few, many = run.scale((10_000, 100_000), (200, 2000))
    baseline = f"trionode {few:,}"
    samples = run.take_turns({baseline: batches(few), "trionode": batches(many)}, rounds=3, warmups=0)
    yield samples.row("time per task", "µs", flat(baseline))
    yield samples.row(probes.STALL, "ms", probes.STALL_TARGET)


def batches(count: int) -> Side:
    while True:
        with cluster("trionode", [0, 1]) as nodes:
            driver = nodes[0]
            for _ in range(2):
                driver.call(steps.run_tasks, 100)  # starts and warms the worker
            probes.watch_stalls(nodes)
            seconds = driver.call(steps.run_tasks, count)
            stall_ms = probes.longest_stall_ms(nodes)
        yield {"time per task": 1e6 * seconds / count, probes.STALL: stall_ms}

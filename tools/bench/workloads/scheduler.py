"""Push 10,000 to 1,000,000 objects of 1 KiB, all queued at once: useful steps, and time per object."""

from collections.abc import Iterator
from typing import Any

import trio

from tools.bench import data, steps
from tools.bench.results import Row, at_least, flat
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import KiB

LIMIT_S = 900
PAGE = 1000
USEFUL = "chunks sent per scheduler step"
TIME = "time per object"


def measure(run: Run) -> Iterator[Row]:
    counts = run.scale((10_000, 100_000, 1_000_000), (100, 1000, 10_000))
    few, usual, many = names = [f"trionode {count:,}" for count in counts]
    samples = run.take_turns(dict(zip(names, map(pushes, counts), strict=True)), slow={many: 2})
    yield samples.row(USEFUL, "", at_least(0.99), subject=usual, note=f"{counts[1]:,} queued")
    for side, count in ((usual, counts[1]), (many, counts[2])):
        yield samples.row(TIME, "µs", flat(few), subject=side, note=f"{count:,} queued")


def pushes(count: int) -> Side:
    with cluster("trionode", [0, 0]) as (sender, receiver):
        while True:
            figures, checked = sender.call(push_all, count)
            receiver.call(verify_copies, checked)
            free([sender], list(map(str, checked)))
            sender.call(wait_until_freed)
            yield figures


async def push_all(node: Any, count: int) -> tuple[dict[str, float], range]:
    refs = steps.held["refs"] = []
    for first in range(0, count, PAGE):
        refs += await node.put_many([data.small_array(n) for n in range(first, min(first + PAGE, count))])
    before = await node.statistics()
    seconds, _ = await steps.timed(node.push(refs, "n1"))
    after = await node.statistics()
    data.verify(after.bytes_sent - before.bytes_sent >= count * KiB, True)
    # The receiver has checked every checksum. Names let it check some values too.
    checked = range(0, count, count // 100)
    for number in checked:
        await node.publish(refs[number], str(number))
    useful = (after.chunks_sent - before.chunks_sent) / (after.scheduler_steps - before.scheduler_steps)
    return {USEFUL: useful, TIME: 1e6 * seconds / count}, checked


async def verify_copies(node: Any, numbers: range) -> None:
    for number in numbers:
        data.verify(node.name in (await node.stat(str(number))).holders, True)
        data.verify(await node.get(str(number)), data.small_array(number))


async def wait_until_freed(node: Any) -> None:
    """Freeing this many takes long enough to spoil the next side's turn."""
    with trio.fail_after(120):
        while (await node.statistics()).objects:
            await trio.sleep(0.05)

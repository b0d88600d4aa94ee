"""128 MiB to eight nodes at 400 Mbit/s, of which one is ten times slower: the time of the other seven.

The slow node is named first in one round, in the middle in the next, and last in the third. A node has the object
when its inbox yields it. Each round also waits for the slow node, and verifies its copy.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import cycle
from typing import Any

from tools import netns
from tools.bench import steps
from tools.bench.actor import call_all
from tools.bench.broadcasts import RATE_MBIT, SENT, TIME, one_copy, verify_delivered
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import MiB

LIMIT_S = 600
SLOW_TIME = "time of the slow node"


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(128 * MiB, 16 * MiB)
    hosts = [netns.add_host(rate_mbit=RATE_MBIT) for _ in range(run.scale(8, 3))]
    hosts.append(netns.add_host(rate_mbit=RATE_MBIT / 10))
    sides = {"bare copy": one_copy(hosts, size), "trionode": with_slow_node(hosts, size)}
    samples = run.take_turns(sides, rounds=3, warmups=0)
    row = samples.row(TIME, "s", at_most(1.4, "bare copy"), note="all but the slow node")
    yield row
    if row.subject in row.samples:
        # The rounds differ in where the slow node stands, so their median could hide a bad place.
        worst = row.samples | {row.subject: [max(row.samples[row.subject])]}
        yield replace(row, label=f"{row.label}, worst round", samples=worst)
    yield samples.row(SLOW_TIME, "s")
    yield samples.row(SENT, "copies")


def with_slow_node(hosts: Sequence[netns.Host], size: int) -> Side:
    """The last host is the slow one."""
    *healthy, slow = [f"n{index}" for index in range(1, len(hosts))]
    with cluster("trionode", [0] * len(hosts), hosts) as (origin, *others):
        for place in cycle([0, len(healthy) // 2, len(healthy)]):
            digest = origin.call(steps.publish_array, "array", size)
            call_all(others, open_inbox)
            for node in others:
                node.start(wait_for_delivery)
            before = hosts[0].sent_bytes()
            began = origin.call(push, [*healthy[:place], slow, *healthy[place:]])
            *healthy_s, slow_s = [node.result() - began for node in others]
            copies = (hosts[0].sent_bytes() - before) / size
            verify_delivered(origin, others, ["array"], [digest])
            call_all(others, close_inbox)
            free(others, ["array"])
            yield {TIME: max(healthy_s), SLOW_TIME: slow_s, SENT: copies}


async def push(node: Any, targets: list[str]) -> float:
    began = time.monotonic()  # This clock is the same in every process.
    await node.push("array", targets, inbox="inbox")
    return began


async def open_inbox(node: Any) -> None:
    steps.held["stack"] = AsyncExitStack()
    steps.held["inbox"] = await steps.held["stack"].enter_async_context(node.open_inbox("inbox"))


async def wait_for_delivery(_: Any) -> float:
    steps.held["delivery"] = await anext(aiter(steps.held["inbox"]))
    return time.monotonic()


async def close_inbox(_: Any) -> None:
    await steps.held["stack"].aclose()

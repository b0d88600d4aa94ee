"""Get 1 KiB arrays from a node while it pushes a large one to us, on loopback and at 400 Mbit/s."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import trio

from tools import netns
from tools.bench import data, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import GiB, MiB

LATENCY = "99th percentile"
NAMES = [f"small/{number}" for number in range(400)]
PUSHES = 3  # a round's gets are pooled, since one push leaves time for too few to have a 99th percentile
PAUSE_S = 0.001


def measure(run: Run) -> Iterator[Row]:
    slow_hosts = [netns.add_host(rate_mbit=400) for _ in range(2)]
    for note, hosts, size, bound_ms in (
        ("loopback", None, run.scale(GiB, 128 * MiB), 20),
        ("400 Mbit/s", slow_hosts, run.scale(128 * MiB, 16 * MiB), 100),
    ):
        samples = run.take_turns({"trionode": busy(hosts, size)}, rounds=3)
        yield samples.row(LATENCY, "ms", at_most(bound_ms), note=note)


def busy(hosts: Sequence[netns.Host] | None, size: int) -> Side:
    with cluster("trionode", [0, 0], hosts) as nodes:
        while True:
            seconds = [latency for _ in range(PUSHES) for latency in gets_during_push(*nodes, size)]
            yield {LATENCY: 1000 * np.percentile(seconds, 99, method="higher")}


def gets_during_push(sender: Actor, receiver: Actor, size: int) -> list[float]:
    digest = sender.call(steps.publish_array, "array", size)
    sender.call(steps.publish_small, NAMES)
    receiver.call(steps.look_up, NAMES)
    sender.start(push)
    gets = receiver.call(get_each)
    began, ended = sender.result()
    receiver.call(steps.look_up, ["array"])
    receiver.call(steps.get_arrays, [digest])
    free([receiver], ["array", *NAMES])
    # The monotonic clock is the same in every process.
    return [seconds for asked, seconds in gets if began <= asked <= ended]


async def push(node: Any) -> tuple[float, float]:
    began = time.monotonic()
    await node.push("array", "n1")
    return began, time.monotonic()


async def get_each(node: Any) -> list[tuple[float, float]]:
    gets = []
    for number, ref in enumerate(steps.held["refs"]):
        await trio.sleep(PAUSE_S)
        asked = time.monotonic()
        seconds, value = await steps.timed(node.get(ref))
        data.verify(value, data.small_array(number))
        gets.append((asked, seconds))
    return gets

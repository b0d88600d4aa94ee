"""A get of 100 kB, and a read of ten bytes, each behind a get of 128 MiB from the same node, at 400 Mbit/s."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import trio

from tools import netns
from tools.bench import data, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import MiB

GET = "a get of 100 kB"
READ = "a read of 10 bytes"
HEAD_START_S = 0.3  # by then the large get has filled every queue on the way


def measure(run: Run) -> Iterator[Row]:
    hosts = [netns.add_host(rate_mbit=400) for _ in range(2)]
    samples = run.take_turns({"trionode": behind(hosts, run.scale(128 * MiB, 48 * MiB))}, warmups=1)
    for label in GET, READ:
        yield samples.row(label, "ms", at_most(150))


def behind(hosts: Sequence[netns.Host], size: int) -> Side:
    with cluster("trionode", [0, 0], hosts) as (holder, getter):
        while True:
            content = os.urandom(100_000)
            get_s, got = call_behind(holder, getter, size, content, "get")
            data.verify(got, content)
            content = os.urandom(8 * MiB)
            offset = 5 * MiB + 1000
            read_s, got = call_behind(holder, getter, size, content, "read", offset, 10)
            data.verify(got, content[offset : offset + 10])
            yield {GET: 1000 * get_s, READ: 1000 * read_s}


def call_behind(
    holder: Actor, getter: Actor, size: int, content: bytes, method: str, *args: Any
) -> tuple[float, bytes]:
    """The seconds and the result of ``method`` on a new object of ``content``, during a get of ``size`` bytes."""
    digest = holder.call(steps.publish_array, "array", size)
    holder.call(publish, "short", content)
    getter.call(steps.look_up, ["array"])
    outcome = getter.call(overtake, digest, method, *args)
    free([getter], ["array", "short"])
    return outcome


async def publish(node: Any, name: str, content: bytes) -> None:
    await node.put(content, name=name)


async def overtake(node: Any, digest: int, method: str, *args: Any) -> tuple[float, bytes]:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(steps.get_arrays, node, [digest])
        await trio.sleep(HEAD_START_S)
        if not nursery.child_tasks:
            raise AssertionError("the large get had ended before the short call began")
        seconds, value = await steps.timed(steps.invoke(node, method, "short", *args))
    return seconds, bytes(value)

"""One key, one file and a run of rows of a remote object, and 100 reads within one block: the bytes that cross."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tools import netns
from tools.bench import data, files, versions
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import get_address
from tools.bench.transfers import free
from trionode.client.connect import host_address, run_client
from trionode.limits import MiB
from trionode.net.auth.secret import load_secret
from trionode.world import World

KEY = "one key of a dict"
FILE = "one file of a folder"
ROWS = "a run of rows"
READS = "100 reads within one block"
CLIENT = "trionode client"

PART_BYTES = 3_000_000  # It is no whole number of blocks, so a part shares both its ends with its neighbours.
ROW_BYTES = 1000


def measure(run: Run) -> Iterator[Row]:
    hosts = [netns.add_host(rate_mbit=400) for _ in range(2)]
    count = run.scale(40, 6)
    sides = {"trionode": parts(hosts, count, as_client=False), CLIENT: parts(hosts, count, as_client=True)}
    samples = run.take_turns(sides, rounds=3, warmups=0)
    for subject, note in ("trionode", "node"), (CLIENT, "remote client"):
        for label in KEY, FILE, ROWS:
            yield samples.row(label, "MiB", at_most(3), subject=subject, note=f"beyond its size, {note}")
        # The block moves once. A quarter more leaves room for packets' headers, and for the calls.
        yield samples.row(READS, "MiB", at_most(1.25), subject=subject, note=note)


def parts(hosts: Sequence[netns.Host], count: int, *, as_client: bool) -> Side:
    """The traffic at the getter's interface, both ways. Each object is new, so nothing of it is cached."""
    with ExitStack() as stack:
        if as_client:
            (holder,) = stack.enter_context(cluster("trionode", [0], hosts[:1]))
            getter = stack.enter_context(Actor(hosts[1]))
            getter.call(connect_from_afar, holder.call(get_address))
        else:
            holder, getter = stack.enter_context(cluster("trionode", [0, 0], hosts))
        chosen = count // 2
        while True:
            figures = {}
            for label in KEY, FILE, ROWS, READS:
                with files.scratch() as scratch:
                    expected = holder.call(publish, label, count, chosen, scratch)
                before = versions.traffic(getter)
                data.verify(getter.call(get_part, label, chosen), expected)
                crossed = versions.traffic_since(before, getter)
                figures[label] = (crossed if label == READS else crossed - PART_BYTES) / MiB
                free([holder], [label])
            yield figures


def connect_from_afar(address: str) -> Any:
    """A client that does not map its host's memory. On one machine, ``connect`` would, across any network."""
    return run_client(host_address(address), load_secret(), None, True, World(shared_memory=False))


async def publish(node: Any, label: str, count: int, chosen: int, scratch: Path) -> int:
    """Returns the digest of what ``get_part`` is to get."""
    table = np.frombuffer(os.urandom(count * PART_BYTES), np.uint8).reshape(-1, ROW_BYTES)
    pieces = np.split(table, count)
    if label == KEY:
        await node.put({str(number): piece for number, piece in enumerate(pieces)}, name=label)
    elif label == FILE:
        for number, piece in enumerate(pieces):
            piece.tofile(scratch / str(number))
        await node.put_path(scratch, name=label)
    else:
        await node.put(table, name=label)
    return data.digest(table[:100] if label == READS else pieces[chosen])


async def get_part(session: Any, label: str, chosen: int) -> int:
    if label == READS:
        ref = await session.lookup(label)
        return data.digest(
            np.concatenate([await session.get(ref, rows=slice(row, row + 1)) for row in range(100)])
        )
    if label == ROWS:
        length = PART_BYTES // ROW_BYTES
        return data.digest(await session.get(label, rows=slice(chosen * length, (chosen + 1) * length)))
    items = await session.get(label, keys=[str(chosen)])
    return data.digest(items[str(chosen)])

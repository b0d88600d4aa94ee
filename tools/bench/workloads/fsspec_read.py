"""A client reads a whole file of 512 MiB, which is on another node, through fsspec and with get."""

from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import xxhash

from tools.bench import data, files, steps
from tools.bench.results import Row, at_least
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import client, get_address
from tools.bench.transfers import RATE, free, warm
from trionode.limits import GiB, MiB

GET = "trionode get"
IN_PIECES = "read(1 MiB) to the end"


def measure(run: Run) -> Iterator[Row]:
    size = run.scale(512 * MiB, 32 * MiB)
    ways = {"read()": read_at_once, "readinto()": read_into, IN_PIECES: read_in_pieces}
    with files.scratch() as scratch:
        path = scratch / "file"
        digest = files.write_file(path, size)
        sides = {f"trionode {label}": reads(way, path, digest) for label, way in ways.items()}
        samples = run.take_turns({GET: reads(get, path, digest), **sides}, warmups=0)
    for label in ways:
        # Pieces come as ranges, so that memory stays bounded. That way is slower, and has no target.
        targets = [] if label == IN_PIECES else [at_least(0.5, GET)]
        yield samples.row(RATE, "GiB/s", *targets, subject=f"trionode {label}", note=label)


def reads(way: Callable[..., Any], path: Path, digest: int) -> Side:
    with cluster("trionode", [0, 0], memory=GiB) as (holder, host), client(host, "blocking client") as reader:
        address = host.call(get_address)

        def transfer() -> float:
            holder.call(steps.time_method, "put_path", path, name="file")
            seconds, found = reader.call(way, address)
            data.verify(found, digest)
            free([reader], ["file"])
            return seconds

        yield from warm(transfer, path.stat().st_size)


def open_file(address: str) -> Any:
    import fsspec

    return fsspec.filesystem("trionode", node=address).open("file")


async def get(session: Any, address: str) -> tuple[float, int]:
    seconds, view = await steps.timed(session.get("file"))
    return seconds, data.digest(view)


async def read_at_once(_: Any, address: str) -> tuple[float, int]:
    started = perf_counter()
    with open_file(address) as file:
        content = file.read()
    return perf_counter() - started, data.digest(content)


async def read_into(_: Any, address: str) -> tuple[float, int]:
    """Making room for it is part of the time."""
    import numpy as np

    started = perf_counter()
    with open_file(address) as file:
        content = np.empty(file.size, np.uint8)
        file.readinto(content)
    return perf_counter() - started, data.digest(content)


async def read_in_pieces(_: Any, address: str) -> tuple[float, int]:
    """The pieces are not kept, so hashing them is part of the time."""
    hasher = xxhash.xxh3_64()
    started = perf_counter()
    with open_file(address) as file:
        while piece := file.read(MiB):
            hasher.update(piece)
    return perf_counter() - started, hasher.intdigest()

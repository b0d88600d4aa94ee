"""Large files, and pushing them from one node's disk to another's."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import xxhash

from tools.bench import data, probes, steps
from tools.bench.rounds import Run, Samples, Side
from tools.bench.systems import cluster
from tools.bench.transfers import RATE
from trionode.limits import GiB, MiB

PIECE_BYTES = 4 * MiB


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder)


def write_file(path: Path, size: int) -> int:
    """Write a file whose pieces all differ, and return its digest."""
    piece, hasher = data.make_array(PIECE_BYTES), xxhash.xxh3_64()
    with path.open("wb") as file:
        for offset in range(0, size, PIECE_BYTES):
            view = memoryview(data.stamp(piece)).cast("B")[: size - offset]
            file.write(view)
            hasher.update(view)
    return hasher.intdigest()


def file_digest(path: Path) -> int:
    hasher = xxhash.xxh3_64()
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            hasher.update(piece)
    return hasher.intdigest()


def flush(folder: Path, *, uncache: bool = False) -> None:
    """Put the files on disk. ``uncache`` also makes the next read come from there, whatever their size."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                if uncache:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def push_side(size: int, budget: int) -> Side:
    """Push an object larger than the memory budget, from a cold disk until it is synced at the other end."""
    while True:
        with scratch() as root, cluster("trionode", [0, 0], data_root=root, memory=budget) as nodes:
            sender, receiver = nodes
            expected = write_file(root / "source", size)
            flush(root)  # or the kernel would write the source back during the put, if it is large
            probes.watch_stalls(nodes)
            put_s = sender.call(steps.time_method, "put_path", root / "source", name="file")
            (root / "source").unlink()
            flush(root, uncache=True)
            started = perf_counter()
            sender.call(steps.invoke, "push", "file", "n1")
            flush(root / "n1")
            push_s = perf_counter() - started
            stall_ms = probes.longest_stall_ms(nodes)
            data.verify(receiver.call(steps.invoke, "statistics").bytes_received >= size, True)
            data.verify(receiver.call(_object_digest, "file", size), expected)
        yield {
            RATE: size / GiB / push_s,
            "time to put and push": (put_s + push_s) / (size / GiB),
            probes.STALL: stall_ms,
        }


def synced_copies(size: int) -> Side:
    with scratch() as root:
        expected = write_file(root / "source", size)
        while True:
            flush(root, uncache=True)
            started = perf_counter()
            shutil.copyfile(root / "source", root / "copy")
            flush(root)
            seconds = perf_counter() - started
            data.verify(file_digest(root / "copy"), expected)
            (root / "copy").unlink()
            yield {RATE: size / GiB / seconds}


def compare_sizes(run: Run, small: int, large: int, budget: int) -> tuple[Samples, str]:
    """One large push between smaller ones, beside plain copies. Also returns the smaller side's name."""
    baseline = f"trionode {small // MiB} MiB"
    sides = {baseline: push_side(small, budget), "trionode": push_side(large, budget)}
    sides |= {f"bare copy {small // MiB} MiB": synced_copies(small), "bare copy": synced_copies(large)}
    return run.take_turns(sides, rounds=3, warmups=0, slow={"trionode": 1, "bare copy": 1}), baseline


async def _object_digest(node: Any, name: str, size: int) -> int:
    hasher = xxhash.xxh3_64()
    for offset in range(0, size, PIECE_BYTES):
        hasher.update(await node.read(name, offset, min(PIECE_BYTES, size - offset)))
    return hasher.intdigest()

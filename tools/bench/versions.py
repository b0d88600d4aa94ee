"""Replacing a name with its next version, which a follower gets: what the "version" workloads share.

A version is a path. The origin puts it as a file or a folder or, with ``as_dict``, as the torch state dict
that it holds. A time runs from the start of the put until the follower's get has returned, and so until the
node has verified the object. The benchmark's own check comes after that.
"""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from tools import netns
from tools.bench import data, files, steps, weights
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most, faster
from tools.bench.rounds import Run, Samples, Side
from tools.bench.systems import cluster, rsync
from tools.bench.transfers import SETTLE_S
from tools.netns import Host

RATE_MBIT = 400
NAME = "weights"
ROUNDS = len(weights.STEPS) - 1  # One for each step. Sending the first version is the warm-up.
PATCH_PERCENT = 2

TIME = "time"
WRITTEN = "time until written out"  # `get_path` syncs what it writes, and rsync does not.
SHARE = "traffic"  # Both ways at the follower's interface, as a percentage of the version's size.
KILOBYTES = "bytes on the link"


def slow_hosts(count: int = 2) -> list[Host]:
    return [netns.add_host(rate_mbit=RATE_MBIT) for _ in range(count)]


def against_rsync(
    run: Run, hosts: Sequence[Host], paths: Sequence[Path], *, as_dict: bool, plain: bool = False
) -> Samples:
    """Each step from one of ``paths`` to the next, beside rsync -z and, if ``plain``, rsync without it."""
    sides = {
        "trionode": node_side(hosts, weights.back_and_forth(paths), as_dict=as_dict),
        "rsync -z": rsync_side(hosts, weights.back_and_forth(paths), "-z"),
    }
    if plain:
        sides["rsync"] = rsync_side(hosts, weights.back_and_forth(paths))
    return run.take_turns(sides, rounds=ROUNDS, warmups=0)


def next_version_rows(run: Run, paths: Sequence[Path], *, as_dict: bool) -> Iterator[Row]:
    """The targets for bf16 weights at a learning rate of 1e-5, whatever their form."""
    samples = against_rsync(run, slow_hosts(), paths, as_dict=as_dict, plain=True)
    yield samples.row(SHARE, "%", at_most(PATCH_PERCENT))
    yield samples.row(TIME, "s", faster(6, "rsync -z"))
    if not as_dict:
        yield samples.row(WRITTEN, "s")


def against_no_delta(
    run: Run,
    hosts: Sequence[Host] | None,
    versions: Iterator[Path],
    speed: float,
    rounds: int,
    note: str = "",
) -> Iterator[Row]:
    """State dicts where a patch gains little or nothing, beside nodes that never try one."""
    baseline = "trionode delta=False"
    ours, theirs = itertools.tee(versions)
    sides = {
        "trionode": node_side(hosts, ours, as_dict=True),
        baseline: node_side(hosts, theirs, as_dict=True, delta=False),
    }
    samples = run.take_turns(sides, rounds=rounds)
    yield samples.row(TIME, "s", faster(speed, baseline), note=note)
    yield samples.row(SHARE, "%", note=note)


def fast_link_rows(run: Run, hosts: Sequence[Host] | None) -> Iterator[Row]:
    with files.scratch() as scratch:
        trained = weights.back_and_forth(weights.trained(run, weights.Series(), scratch))
        yield from against_no_delta(run, hosts, trained, speed=0.85, rounds=9, note="next version")
        unrelated = itertools.cycle(weights.unrelated(run, scratch))
        yield from against_no_delta(run, hosts, unrelated, speed=0.85, rounds=9, note="unrelated data")


def node_side(
    hosts: Sequence[Host] | None, versions: Iterator[Path], *, as_dict: bool, **options: Any
) -> Side:
    with cluster("trionode", [0, 0], hosts, **options) as (origin, follower):
        send(origin, follower, next(versions), as_dict=as_dict)
        for path in versions:
            yield send(origin, follower, path, as_dict=as_dict)


def rsync_side(hosts: Sequence[Host], versions: Iterator[Path], *options: str) -> Side:
    with rsync.mirror(*hosts) as mirror:
        mirror.update(next(versions), options)
        files.flush(mirror.target.parent)  # Or the kernel would write it back during a later timing.
        for path in versions:
            expected = path_digest(path)  # This also brings it into the page cache.
            before = traffic(mirror.daemon)
            seconds = mirror.update(path, options)
            crossed = traffic_since(before, mirror.daemon)
            data.verify(path_digest(mirror.target), expected)
            files.flush(mirror.target.parent)
            yield {TIME: seconds, WRITTEN: seconds, **traffic_figures(crossed, path)}


def send(origin: Actor, follower: Actor, path: Path, *, as_dict: bool) -> dict[str, float]:
    """Put a version at the origin, and get it at the follower."""
    expected = origin.call(load, path, as_dict)
    before = traffic(follower)
    began = origin.call(put_loaded)
    seconds = follower.call(get_version, expected, as_dict) - began
    figures = {TIME: seconds, **traffic_figures(traffic_since(before, follower), path)}
    if not as_dict:
        with files.scratch() as scratch:
            figures[WRITTEN] = seconds + follower.call(steps.time_method, "get_path", NAME, scratch / "copy")
            data.verify(path_digest(scratch / "copy"), expected)
    return figures


def traffic(actor: Actor) -> int:
    """The bytes that have crossed the interface of the actor's host, either way, headers included."""
    return actor.call(_interface_bytes)


def traffic_since(before: int, actor: Actor) -> int:
    time.sleep(SETTLE_S)  # What nodes tell each other after a transfer counts too.
    return traffic(actor) - before


def traffic_figures(crossed: int, path: Path) -> dict[str, float]:
    return {SHARE: 100 * crossed / size_of(path), KILOBYTES: crossed / 1000}


def size_of(path: Path) -> int:
    if path.is_file():
        return path.stat().st_size
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def path_digest(path: Path) -> int | dict[str, int]:
    if path.is_file():
        return files.file_digest(path)
    found = (file for file in path.rglob("*") if file.is_file())
    return {file.relative_to(path).as_posix(): files.file_digest(file) for file in found}


async def load(_: Any, path: Path, as_dict: bool) -> Any:
    """Have a version ready for ``put_loaded``, in memory or in the page cache, and return its digest."""
    if not as_dict:
        steps.held["version"] = path
        return path_digest(path)
    from safetensors.torch import load_file

    # The loaded tensors map the file, whereas a model's are ordinary memory.
    steps.held["version"] = {key: tensor.clone() for key, tensor in load_file(path).items()}
    return _tensor_digests(steps.held["version"])


async def put_loaded(node: Any) -> float:
    """Return when the put began, by a clock that is the same in every process."""
    version = steps.held["version"]
    put = node.put_path if isinstance(version, Path) else node.put
    began = time.monotonic()
    await put(version, name=NAME, replace=True)
    return began


async def get_version(node: Any, expected: Any, as_dict: bool) -> float:
    """Return when the get ended."""
    value = await node.get(NAME)
    ended = time.monotonic()
    if as_dict:
        data.verify(_tensor_digests(value), expected)
    elif isinstance(value, Mapping):
        data.verify({key: data.digest(content) for key, content in value.items()}, expected)
    else:
        data.verify(data.digest(value), expected)
    return ended


def _tensor_digests(tensors: Mapping[str, Any]) -> dict[str, tuple[str, tuple[int, ...], int]]:
    import torch

    return {
        key: (str(tensor.dtype), tuple(tensor.shape), data.digest(tensor.view(torch.uint8).numpy()))
        for key, tensor in tensors.items()
    }


async def _interface_bytes(_: Any) -> int:
    interfaces = psutil.net_io_counters(pernic=True)
    if "eth0" not in interfaces:  # The actor is on no host, and loopback receives just what it sends.
        return interfaces["lo"].bytes_sent
    return interfaces["eth0"].bytes_sent + interfaces["eth0"].bytes_recv

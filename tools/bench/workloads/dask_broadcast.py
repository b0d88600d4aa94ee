"""256 MiB to the Dask workers of two machines, four on each: TrionodePlugin against scatter(broadcast=True)."""

import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from tools import netns
from tools.bench import data, probes, steps
from tools.bench.actor import Actor
from tools.bench.results import Row, at_most, faster
from tools.bench.rounds import Run, Side
from tools.bench.transfers import SETTLE_S
from trionode.limits import MiB

LIMIT_S = 600
MEMORY = "memory on each machine"


def measure(run: Run) -> Iterator[Row]:
    if "dask" not in run.systems:  # both sides run on it
        return
    size, workers = run.scale(256 * MiB, 32 * MiB), run.scale(4, 2)
    driver, *hosts = (netns.add_host() for _ in range(3))
    sides = {
        system: side(system, port, driver, hosts, workers, size)
        for system, port in (("trionode", 8786), ("dask", 8787))
    }
    samples = run.take_turns(sides, warmups=1)
    yield samples.row("time until every worker has read it", "s", faster(2, "dask"))
    yield samples.row(MEMORY, "copies", at_most(1.1))


def side(
    system: str, port: int, home: netns.Host, hosts: Sequence[netns.Host], workers: int, size: int
) -> Side:
    """The driver and the scheduler have a machine of their own, so every byte crosses the network."""
    with ExitStack() as stack:
        machines = [stack.enter_context(Actor(host, blocking=True)) for host in hosts]
        driver = stack.enter_context(Actor(home, blocking=True))
        for machine, host in zip(machines, hosts, strict=True):
            machine.call(open_machine, f"tcp://{home.address}:{port}", host.address, workers)
        driver.call(open_driver, home.address, port, workers * len(hosts), system)
        driver.call(spread, system, 64 * 1024)  # the workers import what they need
        driver.call(forget, system)
        # Taken once, so that memory which is kept for the next round still counts.
        idle = [probes.memory_bytes(machine) for machine in machines]
        while True:
            seconds = driver.call(spread, system, size)
            used = max(probes.memory_bytes(m) - before for m, before in zip(machines, idle, strict=True))
            driver.call(forget, system)
            yield {"time until every worker has read it": seconds, MEMORY: used / size}


@asynccontextmanager
async def open_machine(scheduler: str, address: str, workers: int) -> AsyncIterator[None]:
    options = [f"--host={address}", "--nthreads=1", "--memory-limit=0", "--no-nanny", "--no-dashboard"]
    for _ in range(workers):
        subprocess.Popen([sys.executable, "-m", "dask", "worker", scheduler, *options])
    yield


@asynccontextmanager
async def open_driver(address: str, port: int, workers: int, system: str) -> AsyncIterator[Any]:
    from distributed import Client

    from trionode.integrations.dask import TrionodePlugin

    options = [f"--host={address}", f"--port={port}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    subprocess.Popen([sys.executable, "-m", "dask", "scheduler", *options])
    # Straight to the workers, which is scatter's faster way.
    with Client(f"tcp://{address}:{port}", direct_to_workers=True, timeout=120) as client:
        client.wait_for_workers(workers)
        if system == "trionode":
            client.register_plugin(TrionodePlugin())
        yield client


async def spread(client: Any, system: str, size: int) -> float:
    from trionode.integrations.dask import get_session

    array, workers = data.stamp(data.source_array(size)), list(client.nthreads())
    started = time.perf_counter()
    if system == "trionode":
        store = get_session(client)
        store.broadcast(store.put(array, name="array"))
        read, argument = read_named, "array"
    else:
        read, argument = touch_pages, client.scatter(array, broadcast=True, hash=False)
    sums = client.gather([client.submit(read, argument, workers=[worker], pure=False) for worker in workers])
    seconds = time.perf_counter() - started
    data.verify(sums, [touch_pages(array)] * len(workers))
    # Untimed: every byte is right. The workers keep their views, so that a private copy would be counted.
    digests = [client.submit(hold, argument, workers=[worker], pure=False) for worker in workers]
    data.verify(client.gather(digests), [data.digest(array)] * len(workers))
    steps.held["argument"] = argument
    return seconds


async def forget(client: Any, system: str) -> None:
    from trionode.integrations.dask import get_session

    client.run(let_go)
    let_go()
    if system == "trionode":
        get_session(client).delete("array")
    time.sleep(SETTLE_S)


def touch_pages(array: Any) -> int:
    """A mapping is lazy, so the time includes a read of every page."""
    return int(array[::512].sum())


def read_named(name: str) -> int:
    return touch_pages(resolve(name))


def resolve(argument: Any) -> Any:
    from trionode.integrations.dask import get_session

    return get_session().get(argument) if isinstance(argument, str) else argument


def hold(argument: Any) -> int:
    steps.held["array"] = array = resolve(argument)
    return data.digest(array)


def let_go() -> None:
    steps.held.clear()

"""torch.distributed with its Gloo backend: a process group with one rank on each host."""

import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager

import numpy as np
import torch
import torch.distributed

from tools import netns
from tools.bench import data
from tools.bench.actor import Actor, call_all

PORT = 29500


@contextmanager
def group(hosts: Sequence[netns.Host], size: int) -> Iterator[list[Actor]]:
    """The ranks, each of which has an array of ``size`` bytes for its session."""
    netns.require_private()
    with ExitStack() as stack:
        ranks = [stack.enter_context(Actor(host, blocking=True)) for host in hosts]
        for number, rank in enumerate(ranks):
            rank.start(_join, hosts[0].address, number, len(ranks), size)
        for rank in ranks:
            rank.result()
        yield ranks


def broadcast(ranks: Sequence[Actor]) -> float:
    """Seconds from when the first rank starts to send a new array until every rank has it."""
    expected = ranks[0].call(_renew)
    spans = call_all(ranks, _broadcast)
    data.verify(call_all(ranks, _digest), [expected] * len(ranks))
    began, _ = spans[0]
    return max(ended for _, ended in spans) - began


@asynccontextmanager
async def _join(first_address: str, rank: int, ranks: int, size: int) -> AsyncIterator[np.ndarray]:
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"  # Otherwise it goes by the host name, which all ranks share.
    torch.distributed.init_process_group(
        "gloo", init_method=f"tcp://{first_address}:{PORT}", rank=rank, world_size=ranks
    )
    yield data.make_array(size)  # Its pages are warm, and the first rank changes each before it sends them.
    torch.distributed.destroy_process_group()


async def _renew(array: np.ndarray) -> int:
    return data.digest(data.stamp(array))


async def _digest(array: np.ndarray) -> int:
    return data.digest(array)


async def _broadcast(array: np.ndarray) -> tuple[float, float]:
    tensor = torch.from_numpy(array.view(np.uint8))
    torch.distributed.barrier()
    began = time.monotonic()  # This clock is the same in every process.
    torch.distributed.broadcast(tensor, src=0)
    return began, time.monotonic()

"""Tasks that a test can watch and hold up. They talk to it through files."""

import os
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import numpy as np
import psutil

import trionode
from tests.support.waiting import eventually


class Gate:
    """A task calls ``mark`` to be counted, or ``enter`` to be counted and wait until the test opens it."""

    def __init__(self, path):
        self._path = str(path)

    def mark(self):
        with open(self._path, "a") as log:
            log.write(f"{os.getpid()}\n")
        return len(self.pids)

    def enter(self):
        self.mark()
        while not os.path.exists(self._path + ".open"):
            time.sleep(0.002)

    def open(self):
        Path(self._path + ".open").touch()

    @property
    def pids(self):
        return list(map(int, Path(self._path).read_text().split())) if os.path.exists(self._path) else []

    @property
    def runs(self):
        return len(self.pids)

    async def entered(self, count=1):
        await eventually(lambda: self.runs >= count)
        return self.pids[count - 1]


def same(value=None):
    return value


def held(gate, value=None):
    """Quick without a gate, so that a node can learn to send it ahead."""
    if gate is not None:
        gate.enter()
    return value


def where(*arguments):
    return os.environ["TRIONODE_NODE"].rpartition("/")[2]


def ones(size, gate=None):
    if gate is not None:
        gate.mark()
    return np.ones(size, np.uint8)


def total(*arrays):
    return sum(int(array.sum()) for array in arrays)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def received(*sessions):
    return [(await session.statistics()).bytes_received for session in sessions]


@asynccontextmanager
async def nodes(*workers, **options):
    """Linked nodes named "a", "b" and so on, with these numbers of workers."""
    async with AsyncExitStack() as stack:
        found = []
        for name, count in zip("abcdef", workers, strict=False):
            peers = [node.address for node in found]
            opening = trionode.open_node(name=name, workers=count, peers=peers, **options)
            found.append(await stack.enter_async_context(opening))
        yield found

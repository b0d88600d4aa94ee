"""The driver: the order of a run. It is in a private network, whose end kills every process that it started."""

import logging
import random
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import trio

import trionode

from . import measures, rest, scripts, work
from .faults import Faults
from .promises import Promises
from .scenario import HANG_S, LANDMARK, LANDMARK_BYTES, SERVERS, SHARED_ACTOR, STEADY
from .server import Server

QUARTERS = 4


class Soak:
    def __init__(self, folder, seed):
        self._folder = folder
        self._rng = random.Random(seed)
        self._counts = Counter()
        self._servers = [Server(f"n{number}", folder) for number in range(SERVERS)]
        (self._steady,) = [server for server in self._servers if server.name == STEADY]
        self._faults = Faults(self._servers, self._rng, self._counts)

    async def run(self, seconds):
        logging.basicConfig(filename=self._folder / "logs" / "driver.log")
        await self._start()
        quarters = []
        try:
            for _ in range(QUARTERS):
                promises = Promises()
                samples = await self._work(promises, trio.current_time() + seconds / QUARTERS)
                quarters.append([*measures.at_work(samples), *await self._rest(promises)])
                print(measures.table(quarters), end="\n\n")
        finally:
            for what, count in sorted(self._counts.items()):
                print(f"{what}: {count}")
        assert not measures.grown(quarters), f"these grew: {measures.grown(quarters)}"
        assert self._counts[work.PATCHED], "no version travelled as a patch"

    async def _start(self):
        async with trio.open_nursery() as nursery:
            for server in self._servers:
                nursery.start_soon(server.start, self._servers)
        async with self._connect_to_all() as clients:
            await rest.audit(clients, Promises())
            await clients[0].put(LANDMARK_BYTES, name=LANDMARK, copies="all")
            await clients[0].start_actor(dict, name=SHARED_ACTOR, on=STEADY)
            # Every name has its tombstone from the start, so that the rests do not differ in those.
            names = [name for server in self._servers for name in work.names_of(server)]
            names += [name for slot in range(scripts.SLOTS) for name in scripts.names_of(slot)]
            for name in names:
                await clients[0].put(b"", name=name)
            await clients[0].delete(names)

    async def _work(self, promises, deadline):
        """Returns what the steady server used, second by second."""
        samples = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._faults.run, deadline)
            for server in self._servers:
                clients = work.Work(server, self._servers, promises, self._rng, self._counts)
                nursery.start_soon(clients.run, deadline)
            for slot in range(scripts.SLOTS):
                in_slot = scripts.Scripts(slot, self._folder, promises, self._rng, self._counts)
                nursery.start_soon(in_slot.run, self._servers, deadline)
            while trio.current_time() < deadline:
                await trio.sleep(1)
                samples.append(measures.use_of(self._steady.process.pid))
        return samples

    async def _rest(self, promises):
        async with self._connect_to_all() as clients:
            await rest.audit(clients, promises)
            await rest.empty(clients)
            return await measures.at_rest(self._steady, self._servers, self._folder)

    @asynccontextmanager
    async def _connect_to_all(self):
        for server in self._servers:
            await server.wait_until_it_answers()
        with trio.fail_after(2 * HANG_S):
            async with AsyncExitStack() as stack:
                openings = [trionode.connect(server.address) for server in self._servers]
                yield [await stack.enter_async_context(opening) for opening in openings]

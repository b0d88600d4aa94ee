"""A client with ``reconnect=True``, on a machine of its own, which follows a name through all the faults."""

from collections import deque
from contextlib import suppress
from random import Random

import trio

import trionode
from trionode.client.connect import run_client

from . import checks, insides
from .disk import Disk
from .guests import SPARE_HOSTS
from .ledger import Violation, require
from .machine import Visitor, make_world
from .runtime import PROCESS
from .threads import Threads
from .workload import REVISED

_KEPT_REFS = 2  # So some are released on a later link than the one that gave them.


class Follower:
    """It stays connected to the very end, so the check for leaks also covers what it took again on each link."""

    def __init__(self, sim, seed):
        self._sim = sim
        rng = Random(seed)  # It has its own, so that it draws nothing from that of the workload.
        self._machine = rng.choice(sim.machines)
        self._name = rng.choice(REVISED)
        self._process = Visitor(sim.network, SPARE_HOSTS[-1], rng)
        self._client = None
        self._refs = deque(maxlen=_KEPT_REFS)
        self._latest = None  # The id that the watch gave last.
        self._watching = trio.CancelScope()

    async def run(self, task_status):
        process = self._process
        PROCESS.set(process)
        settings = self._machine.settings
        world = make_world(process.interface, process.rng, Threads(process, Disk(durable=False)))
        async with run_client(
            settings.listen[0], settings.secret, None, True, world, reconnect=True
        ) as client:
            self._client = client
            task_status.started()
            try:
                with self._watching:
                    await self._follow()
            except Violation as violation:
                self._sim.fail(f"{violation} (the follower)")
            self._refs.clear()
            await trio.sleep_forever()

    async def _follow(self):
        sim = self._sim
        times = 0  # in a row that the watch has given this object
        async with self._client.watch(self._name) as versions:
            async for ref in versions:
                sim.note(f"the follower of {self._machine.name} has {ref.id} as {self._name!r}")
                times = times + 1 if ref.id == self._latest else 1
                self._latest = ref.id
                self._refs.append(ref)
                with suppress(trionode.TrionodeError):
                    namings = await self._read(ref)
                    require(times <= namings, f"repeated version: a watch gave {ref.id} {times} times")

    async def _read(self, ref):
        """Returns how many calls gave the name to this value. It raises only what the faults explain."""
        sim = self._sim
        try:
            value = await self._client.get(ref, wait=True)
        except trionode.TrionodeError as error:
            require(sim.explains(error), f"needless error: {error!r}")
            raise
        data = bytes(value)
        namings = sum(change.data == data for change in sim.names.sources(self._name, ref.id))
        require(namings, f"wrong bytes: {ref.id} was never put under {self._name!r}")
        sim.workload.check_value(value, data)
        return namings

    async def finish(self):
        """Once the cluster has healed, it must have the newest version, and a ref to it that works."""
        sim = self._sim
        await sim.until("no mesh", checks.unlinked)
        await sim.until("names disagree", checks.disagreements)
        await sim.until("stale follower", self._lag)
        newest = self._newest()
        if newest is not None and newest == self._latest:
            try:
                await sim.in_time(self._read(self._refs[-1]))
            except trionode.TrionodeError as error:
                is_lost = sim.losses.may_fail_a_name(newest, sim.names.sources(self._name, newest))
                require(is_lost or sim.cramped, f"dead ref: the follower cannot get {newest}: {error!r}")
        self._watching.cancel()

    def _newest(self):
        life = self._machine.life
        return None if life.over else insides.resolve(life, self._name)

    def _lag(self, sim):
        if self._newest() not in (None, self._latest):
            yield f"it has {self._latest}, and {self._name!r} is {self._newest()}"

"""A few nodes on equal links, for stories in which something happens in the middle of a transfer."""

import contextlib
import logging
from random import Random
from types import SimpleNamespace

import trio

from trionode import limits
from trionode.limits import KiB, MiB

from . import checks, runtime
from .machine import PEER_TIMEOUT_S, Life, Machine
from .network import Network

# A block is a thousandth of a real one, and takes as long to send: 21 ms.
BLOCK = KiB
_LIMITS = {
    "BLOCK_BYTES": BLOCK,
    "SMALL_BYTES": 64,
    "RELAY_BYTES": BLOCK,
    "WINDOW_BYTES": 32 * BLOCK,
    "SMALL_WINDOW_BYTES": 4 * BLOCK,
}
RATE = 400e6 / 8
IN_MEMORY = {"memory": "4MiB"}
ON_DISK = {"memory": 2 * BLOCK}


def play(story, *args, seed=0, planted_bugs=0):
    """Runs ``async story(stage, *args)``. A broken protocol fails it, or a logged bug that was not planted."""

    async def main():
        async with trio.open_nursery() as nursery:
            stage = Stage(nursery, seed)
            try:
                with trio.fail_after(600):
                    await story(stage, *args)
            finally:
                for machine in stage.machines:
                    machine.life.crash(power_cut=False)
                nursery.cancel_scope.cancel()

    def on_log(record):
        if record.exc_info or record.getMessage().startswith("closing the link"):
            complaints.append(logging.Formatter().format(record))

    complaints = []
    try:
        runtime.run(seed, main, on_log, _LIMITS)
    finally:
        assert len(complaints) == planted_bugs, "\n".join(complaints)


def as_test(story, main, scaled_limits):
    """A test that has the name of ``story``, runs ``main`` in simulated time, and fails if a bug is logged."""

    def test():
        logged = []
        runtime.run(0, main, logged.append, scaled_limits)
        assert not [record.getMessage() for record in logged if record.exc_info]

    test.__name__ = story.__name__
    return test


class Stage:
    def __init__(self, nursery, seed):
        self.nursery = nursery
        self.rng = Random(seed)
        self.network = Network(
            delay_s=self.rng.choice([0.0005, 0.005]),
            rate=RATE,
            buffer_bytes=6 * MiB,
            unsent_bytes=128 * KiB,
            chunk_weight=MiB // BLOCK,
        )
        self.machines = []

    async def add(self, *, rate=RATE, **options):
        machine = Machine(
            self.network,
            len(self.machines),
            self.rng,
            peers=[0],
            peer_timeout=PEER_TIMEOUT_S,
            **IN_MEMORY | options,
        )
        self.network.rates[machine.host] = rate
        self.machines.append(machine)
        await self.start(machine)
        return machine

    async def start(self, machine):
        self.nursery.start_soon(Life(machine).run)
        await machine.life.started.wait()

    def content(self, blocks):
        """The last block is short."""
        return self.rng.randbytes(blocks * BLOCK - 100)

    def soon(self, condition, action):
        async def wait_and_act():
            await until(condition)
            action()

        self.nursery.start_soon(wait_and_act)

    # Faults.

    def kill(self, machine):
        machine.life.crash(power_cut=False)

    def stall(self, machine):
        """Its links stay open, and nothing more crosses them."""
        routes = [(machine.host, other.host) for other in self.machines if other is not machine]
        self.network.block(routes + [route[::-1] for route in routes])

    def corrupt(self, machine):
        """Change a byte in each block that it has, in memory and on disk."""
        copies = [*machine.life.services.store.copies.values(), *(draft.copy for draft in drafts(machine))]
        places = [copy.extent.view() for copy in copies if copy.extent is not None]
        for place in places or machine.disk.files.values():
            for offset in range(0, len(place), limits.BLOCK_BYTES):
                place[offset] ^= 1

    async def check_nothing_is_left(self, machines):
        """The names are deleted. Whatever the transfers still held would keep its room."""
        for name in checks.versions(machines[0].life):
            await machines[0].node.delete(name)
        sim = SimpleNamespace(lives=lambda: [machine.life for machine in machines])
        with contextlib.suppress(trio.TooSlowError), trio.fail_after(60):
            await until(lambda: not list(checks.leftovers(sim)), every_s=1)
        assert not list(checks.leftovers(sim))


async def until(condition, every_s=0.01):
    while not condition():
        await trio.sleep(every_s)


def drafts(machine):
    arrivals = machine.life.services.fetcher.arrivals.values()
    return [arrival.target for arrival in arrivals if arrival.target is not None]


def blocks_arrived(machine):
    """Of the objects that it is still receiving."""
    return sum(draft.done_bytes for draft in drafts(machine)) // BLOCK


async def blocks_received(machine):
    """All that crossed its links, whether or not they were of use."""
    return (await machine.node.statistics()).bytes_received / BLOCK

"""What transfers and the full mesh cost, in simulated time. Computing takes no time here; only links do.

Each scenario runs real nodes through the public API, and checks every byte that they end up with. The sizes
and rates given and returned are real ones.
"""

import contextlib
import functools
from dataclasses import dataclass
from random import Random

import trio

from tests.support.versions import first_version
from tests.support.versions import next_version as next_weights
from trionode import limits
from trionode.concurrency import for_each
from trionode.limits import KiB, MiB

from . import runtime
from .ledger import require
from .machine import Life, Machine, host
from .network import Network

RATE = 400e6 / 8
DELAY_S = 0.0005  # one way
LARGE_BYTES = 128 * MiB
_SHRINK = 1024  # an object is this much smaller than a real one, and takes as long to send
_SIZES = "BLOCK_BYTES", "SMALL_BYTES", "RELAY_BYTES", "WINDOW_BYTES", "SMALL_WINDOW_BYTES"
_PATIENCE_S = 3600


@dataclass
class Cost:
    """The bytes are those of the whole scenario, even where only a part of it is timed."""

    receivers: int
    seconds: float
    time_copies: float  # in units of the time that one copy of what is timed takes on one link
    origin_copies: float  # of the object bytes, from the first holder
    wasted_bytes: int  # object bytes sent, by all nodes, beyond what the receivers needed
    control_bytes: int  # all else that any node sent: messages, headers and heartbeats


@dataclass
class MeshCost:
    idle_bytes_per_s: float  # sent by each node, without TCP's own headers
    name_s: float
    name_bytes: int


class Meter:
    """Counts time and bytes from when it is made."""

    def __init__(self, network):
        self._network = network
        self._began = trio.current_time()
        self._sent_before = network.sent_bytes.total()
        self._chunks_before = network.chunk_bytes.copy()

    def seconds(self):
        return trio.current_time() - self._began

    def sent_bytes(self):
        return self._network.sent_bytes.total() - self._sent_before

    def cost(self, receivers, size, *, seconds=None, copy_s=None, extra_bytes=0):
        """Each receiver needed ``size`` bytes, and one of them ``extra_bytes`` more."""
        seconds = seconds or self.seconds()
        chunks = self._network.chunk_bytes - self._chunks_before
        return Cost(
            receivers=receivers,
            seconds=seconds,
            time_copies=seconds / (copy_s or size / RATE),
            origin_copies=chunks[host(0)] / (size + extra_bytes),
            wasted_bytes=chunks.total() - receivers * size - extra_bytes,
            control_bytes=self.sent_bytes() - chunks.total(),
        )


def scenario(story):
    """Makes ``async story(network, ...)`` a plain function of the other arguments, ``delay_s`` and ``seed``."""

    @functools.wraps(story)
    def run(*args, delay_s=DELAY_S, seed=0, **kwargs):
        async def main():
            network = Network(
                delay_s=delay_s,
                rate=RATE,
                buffer_bytes=6 * MiB,  # the most that Linux grows a receive buffer to
                unsent_bytes=128 * KiB,  # as the TCP transport sets it
                chunk_weight=_SHRINK,
            )
            with trio.fail_after(_PATIENCE_S):
                return await story(network, *args, **kwargs)

        scaled = {name: getattr(limits, name) // _SHRINK for name in _SIZES}
        return runtime.run(seed, main, lambda record: None, scaled)

    return run


@contextlib.asynccontextmanager
async def cluster(network, count):
    rng = Random(0)
    machines = [Machine(network, index, rng, peers=[0], memory="4MiB") for index in range(count)]
    async with trio.open_nursery() as nursery:
        for machine in machines:
            nursery.start_soon(Life(machine).run)
            await machine.life.started.wait()
        require(all(len(it.life.services.cluster.alive()) == count - 1 for it in machines), "no mesh")
        try:
            yield [machine.node for machine in machines]
        finally:
            for machine in machines:
                machine.life.crash(power_cut=False)


def _content(size, seed=0):
    return Random(seed).randbytes(size // _SHRINK)


async def _check(node, name, content):
    require(await node.get(name) == content, f"{node.name} has the wrong bytes for {name}")


async def _check_delivered(network, nodes, contents):
    """A get would fetch what a push had left out, so these must move nothing."""
    before = network.chunk_bytes.total()
    for node in nodes:
        for name, content in contents.items():
            await _check(node, name, content)
    require(network.chunk_bytes.total() == before, "object bytes moved after the push had returned")


@scenario
async def broadcast(network, receivers, objects=1, object_bytes=LARGE_BYTES, between_bytes=0):
    """With ``between_bytes``, an object of that size follows each of the others."""
    sizes = [size for size in [object_bytes, between_bytes] * objects if size]
    contents = {f"object{number}": _content(size, number) for number, size in enumerate(sizes)}
    async with cluster(network, 1 + receivers) as (origin, *others):
        refs = [await origin.put(content, name=name) for name, content in contents.items()]
        meter = Meter(network)
        await origin.broadcast(refs)
        cost = meter.cost(receivers, sum(sizes))
        await _check_delivered(network, others, contents)
    return cost


@scenario
async def slow_node(network, receivers, place):
    """A push to all, of which one is ten times slower. It times the others, by when their inboxes have it.

    ``place`` is where the slow one stands, from 0 for first to 1 for last: by name, and by when it answers.
    """
    slow = 1 + round(place * (receivers - 1))
    network.rates[host(slow)] = RATE / 10
    for index in range(slow + 1, 1 + receivers):
        network.extra_delay_s[host(index)] = 0.0002
    content = _content(LARGE_BYTES)
    seconds = {}

    async def receive(node, task_status):
        async with node.open_inbox("inbox") as inbox:
            task_status.started()
            await anext(aiter(inbox))
            seconds[node.name] = meter.seconds()

    async with cluster(network, 1 + receivers) as (origin, *others):
        ref = await origin.put(content, name="large")
        async with trio.open_nursery() as nursery:
            for node in others:
                await nursery.start(receive, node)
            meter = Meter(network)
            await origin.push(ref, [node.name for node in others], inbox="inbox")
        del seconds[f"n{slow}"]
        cost = meter.cost(receivers, LARGE_BYTES, seconds=max(seconds.values()))
        await _check_delivered(network, others, {"large": content})
    return cost


@scenario
async def next_version(network, receivers, changed_share=0.02, slow=False):
    """A broadcast to nodes that have the version before. One copy is the patch, as one receiver gets it."""
    if slow:
        network.rates[host(1)] = RATE / 10
    old = first_version(LARGE_BYTES // _SHRINK)
    new = next_weights(old, share=changed_share).tobytes()
    async with cluster(network, 1 + receivers) as (origin, *others):
        await origin.put(old.tobytes(), name="weights", copies="all")
        await origin.put(new, name="weights", replace=True)
        meter = Meter(network)
        seconds = {}

        async def push(node):
            await origin.push("weights", [node.name])
            seconds[node.name] = meter.seconds()

        await for_each(others, push)
        if slow:
            del seconds["n1"]
        patch_bytes = LARGE_BYTES - (await others[-1].statistics()).bytes_saved * _SHRINK
        cost = meter.cost(receivers, patch_bytes, seconds=max(seconds.values()))
        await _check_delivered(network, others, {"weights": new})
    return cost


@scenario
async def gets_at_once(network, receivers):
    content = _content(LARGE_BYTES)
    async with cluster(network, 1 + receivers) as (origin, *others):
        await origin.put(content, name="large")
        meter = Meter(network)
        async with trio.open_nursery() as nursery:
            for node in others:
                nursery.start_soon(_check, node, "large", content)
        return meter.cost(receivers, LARGE_BYTES)


@scenario
async def late_get(network):
    """A get that begins just as the holder has dealt its last block to four others, on links of 10 Gbit/s."""
    for index in range(6):
        network.rates[host(index)] = RATE * 25
    content = _content(LARGE_BYTES)
    async with cluster(network, 6) as (origin, late, *others):
        await origin.put(content, name="large")
        meter = Meter(network)
        async with trio.open_nursery() as nursery:
            for node in others:
                nursery.start_soon(_check, node, "large", content)
            while (await origin.statistics()).bytes_sent < len(content):
                await trio.sleep(DELAY_S)
            await _check(late, "large", content)
        return meter.cost(5, LARGE_BYTES)


@scenario
async def several_holders(network):
    """Four holders at half the rate, and a getter at 2.5 times it. One holder alone would take 1, and all 0.25."""
    for index in range(4):
        network.rates[host(index)] = RATE / 2
    network.rates[host(4)] = RATE * 2.5
    content = _content(LARGE_BYTES)
    async with cluster(network, 5) as (origin, *holders, getter):
        await origin.put(content, name="large")
        await origin.push("large", [node.name for node in holders])
        await trio.sleep(5)  # so that the get is no part of that push
        meter = Meter(network)
        await _check(getter, "large", content)
        return meter.cost(1, LARGE_BYTES, copy_s=LARGE_BYTES / (RATE / 2))


@scenario
async def after_slow_get(network):
    """Times a get that starts a second after that of a node ten times slower."""
    network.rates[host(1)] = RATE / 10
    content = _content(LARGE_BYTES)
    async with cluster(network, 3) as (origin, slow, healthy):
        await origin.put(content, name="large")
        meter = Meter(network)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_check, slow, "large", content)
            await trio.sleep(1)
            await _check(healthy, "large", content)
            seconds = meter.seconds() - 1
        return meter.cost(2, LARGE_BYTES, seconds=seconds)


@scenario
async def behind_long_get(network, *, read):
    """Times a get of 100 KiB, or a read of ten bytes, from a node that is busy sending a large object."""
    large = _content(LARGE_BYTES)
    other = _content(8 * MiB if read else 100 * KiB, seed=1)
    moved_bytes = MiB if read else 100 * KiB  # a read moves the block that it touches
    async with cluster(network, 2) as (origin, getter):
        await origin.put(large, name="large")
        await origin.put(other, name="other")
        meter = Meter(network)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_check, getter, "large", large)
            await trio.sleep(0.5)
            if read:
                require(await getter.read("other", 5000, 10) == other[5000:5010], "a read has wrong bytes")
            else:
                await _check(getter, "other", other)
            seconds = meter.seconds() - 0.5
        return meter.cost(1, LARGE_BYTES, seconds=seconds, copy_s=moved_bytes / RATE, extra_bytes=moved_bytes)


@scenario
async def mesh(network, count):
    """What silence costs, and a change of one name."""
    async with cluster(network, count) as nodes:
        meter = Meter(network)
        await trio.sleep(limits.HEARTBEAT_S)
        idle_bytes_per_s = meter.sent_bytes() / meter.seconds() / count
        meter = Meter(network)
        await nodes[0].put(b"small", name="name")
        return MeshCost(idle_bytes_per_s, meter.seconds(), meter.sent_bytes())


# Each with its usual numbers of receivers, if it takes one.
SCENARIOS = {
    "broadcast": (broadcast, [8, 64, 256]),
    "slow-first": (functools.partial(slow_node, place=0), [8]),
    "slow-middle": (functools.partial(slow_node, place=0.5), [8]),
    "slow-last": (functools.partial(slow_node, place=1), [8]),
    "small-objects": (functools.partial(broadcast, objects=128, object_bytes=256 * KiB), [8]),
    "next-version": (next_version, [8, 64]),
    "next-version-dense": (functools.partial(next_version, changed_share=0.3), [8]),
    "next-version-slow": (functools.partial(next_version, slow=True), [8]),
    "gets": (gets_at_once, [8, 64]),
    "holders": (several_holders, []),
    "after-slow-get": (after_slow_get, []),
    "short-get": (functools.partial(behind_long_get, read=False), []),
    "short-read": (functools.partial(behind_long_get, read=True), []),
}

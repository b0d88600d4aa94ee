"""A laptop that reaches only two gateways, while they stall, crash and restart."""

from random import Random

import trio

from tests.sim.machine import PEER_TIMEOUT_S, Life, Machine
from tests.sim.network import Network
from tests.sim.simulation import LIMITS
from tests.sim.stage import as_test
from trionode import limits


def staged(story):
    """Runs ``story`` with a network, the gateways, and two machines that have no route to each other."""

    async def main():
        network = Network(delay_s=0.001, rate=2e5, buffer_bytes=4096)
        rng = Random(0)
        options = {"peers": [0, 1], "memory": "1MiB", "peer_timeout": PEER_TIMEOUT_S}
        machines = [Machine(network, index, rng, **options) for index in range(4)]
        *gateways, far, laptop = machines
        network.block(routes(far, laptop))
        async with trio.open_nursery() as nursery:
            for machine in machines:
                await start(nursery, machine)
            await trio.sleep(PEER_TIMEOUT_S + 2)  # By then, each of the two takes the other to be down.
            with trio.fail_after(600):
                await story(nursery, network, gateways, far, laptop)
            nursery.cancel_scope.cancel()

    return as_test(story, main, LIMITS)


def routes(one, other):
    return [(one.host, other.host), (other.host, one.host)]


async def start(nursery, machine):
    nursery.start_soon(Life(machine).run)
    await machine.life.started.wait()


def records(machine):
    return list(machine.life.services.registry.records.values())


async def get_with_a_fault(gateways, far, laptop, fault):
    """``fault`` is given the gateway in use, in mid-transfer. Returns the seconds that the get took."""
    value = Random(1).randbytes(60_000)
    ref = await far.node.put(value)

    async def strike():
        while not (await laptop.node.statistics()).bytes_received:
            await trio.sleep(0.001)
        (busy,) = [gateway for gateway in gateways if gateway.life.services.fetcher.arrivals]
        fault(busy)

    began = trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(strike)
        assert await laptop.node.get(ref) == value
    return trio.current_time() - began


@staged
async def test_a_get_takes_about_one_copys_time(nursery, network, gateways, far, laptop):
    assert await get_with_a_fault(gateways, far, laptop, lambda gateway: None) < 1.5 * 0.3


@staged
async def test_a_gateway_that_crashes_is_passed_over(nursery, network, gateways, far, laptop):
    assert await get_with_a_fault(gateways, far, laptop, lambda it: it.life.crash(power_cut=False)) < 1.5


@staged
async def test_a_gateway_that_falls_silent_is_passed_over(nursery, network, gateways, far, laptop):
    seconds = await get_with_a_fault(gateways, far, laptop, lambda it: network.block(routes(it, laptop)))
    assert seconds < PEER_TIMEOUT_S
    await trio.sleep(2 * PEER_TIMEOUT_S)
    assert not any(record.pins for gateway in gateways for record in records(gateway))


@staged
async def test_a_gateway_that_loses_the_holder_is_passed_over(nursery, network, gateways, far, laptop):
    await get_with_a_fault(gateways, far, laptop, lambda it: network.block(routes(it, far)))


@staged
async def test_a_range_survives_the_crash_of_a_gateway(nursery, network, gateways, far, laptop):
    value = Random(1).randbytes(60_000)
    ref = await far.node.put(value)

    async def strike():
        while not (await laptop.node.statistics()).bytes_received:
            await trio.sleep(0.001)
        (busy,) = [gateway for gateway in gateways if (await gateway.node.statistics()).bytes_received]
        busy.life.crash(power_cut=False)

    nursery.start_soon(strike)
    with trio.fail_after(PEER_TIMEOUT_S / 2):
        assert await laptop.node.read(ref, 7) == value[7:]
    assert any(gateway.life.crashed for gateway in gateways)


@staged
async def test_a_gateway_that_never_starts_is_passed_over(nursery, network, gateways, far, laptop):
    stuck = []

    def stick_the_first(reserve):
        async def maybe_reserve(*args, **options):
            if not stuck:
                stuck.append(reserve)
                await trio.sleep_forever()
            return await reserve(*args, **options)

        return maybe_reserve

    for gateway in gateways:
        store = gateway.life.services.store
        store.reserve = stick_the_first(store.reserve)
    with trio.fail_after(PEER_TIMEOUT_S):
        assert await laptop.node.get(await far.node.put(bytes(50_000))) == bytes(50_000)
    assert stuck


@staged
async def test_a_ref_outlasts_restarts_of_the_gateways_but_not_its_node(
    nursery, network, gateways, far, laptop
):
    await far.node.put(b"precious", name="name")
    ref = await laptop.node.lookup("name", wait=True)
    await far.node.delete("name")
    for gateway in gateways:
        gateway.life.crash(power_cut=False)
        await start(nursery, gateway)
        await trio.sleep(3 * PEER_TIMEOUT_S)
    assert await laptop.node.get(ref) == b"precious"
    laptop.life.crash(power_cut=False)
    await trio.sleep(limits.HOLD_S + 4 * PEER_TIMEOUT_S)
    assert not [record for machine in (*gateways, far) for record in records(machine)]


@staged
async def test_a_pushed_copy_is_not_kept_for_a_node_that_could_never_release_it(
    nursery, network, gateways, far, laptop
):
    await trio.sleep(limits.HOLD_S)
    ref = await gateways[0].node.put(b"brief")
    await laptop.node.stat(ref)
    await gateways[0].node.push(ref, far.name)
    ref.release()
    await trio.sleep(2)
    assert not records(far)


@staged
async def test_the_next_version_comes_through_a_gateway_as_a_patch(nursery, network, gateways, far, laptop):
    old = Random(1).randbytes(60_000)
    for value in old, b"new" + old[3:]:
        await far.node.put(value, name="weights", replace=True)
        await trio.sleep(3 * PEER_TIMEOUT_S)  # The name comes through the gateways too.
        assert await laptop.node.get("weights") == value
    for machine in [*gateways, laptop]:
        assert (await machine.node.statistics()).bytes_received < 1.1 * len(old)

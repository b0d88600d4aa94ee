"""Large objects that come from several sources at once, and what goes wrong half way."""

import pytest
import trio

import trionode
from tests.sim.disk import FULL
from tests.sim.stage import (
    BLOCK,
    IN_MEMORY,
    ON_DISK,
    RATE,
    blocks_arrived,
    blocks_received,
    drafts,
    play,
    until,
)
from trionode import limits
from trionode.store.disk.rows import OBJECT_ROWS
from trionode.transfer.download import BlockDownload

BLOCKS = 32
SPARE_BLOCKS = 8  # What may cross a link twice: those that were under way, and those that were late.
faults = pytest.mark.parametrize(
    ("fault", "place"),
    [("kill", ON_DISK), ("stall", IN_MEMORY), ("corrupt", IN_MEMORY), ("corrupt", ON_DISK)],
    ids=["killed", "stalled", "bad memory", "bad disk"],
)


async def check_has(machine, name, content, spare_blocks=SPARE_BLOCKS):
    received = await blocks_received(machine)
    assert received <= len(content) / BLOCK + spare_blocks
    assert await machine.node.get(name) == content
    assert await blocks_received(machine) == received, "it had to fetch the object again"


async def failures_of(push):
    try:
        await push
    except trionode.PushError as error:
        return {name: type(cause) for name, cause in error.failures.items()}
    return {}


async def a_neighbour_fails(stage, fault, place, count=4):
    origin = await stage.add()
    others = [await stage.add(**place) for _ in range(count)]
    victim = others.pop(stage.rng.randrange(count))
    content = stage.content(BLOCKS)
    await origin.node.put(content, name="x")
    moment = stage.rng.randrange(4, BLOCKS // 2)

    def strike():
        victim.disk.troubles.append(FULL) if fault == "fill" else getattr(stage, fault)(victim)

    stage.soon(lambda: blocks_arrived(victim) >= moment, strike)
    failures = await failures_of(origin.node.push("x", [it.name for it in [victim, *others]]))
    if fault == "corrupt":  # It starts again, if another node finds it out in time.
        assert not failures
    else:
        error = trionode.StoreFullError if fault == "fill" else trionode.PeerUnreachableError
        assert failures == {victim.name: error}
    for machine in others:
        await check_has(machine, "x", content)
    assert (await origin.node.statistics()).bytes_sent < 3 * len(content)
    await stage.check_nothing_is_left([origin, *others])


@faults
def test_a_neighbour_that_fails_costs_the_others_only_its_blocks(fault, place):
    play(a_neighbour_fails, fault, place)


def test_a_neighbour_whose_disk_fills_up_is_the_only_failure():
    play(a_neighbour_fails, "fill", ON_DISK)


def test_a_swarm_with_more_members_than_seats_outlives_one_that_stalls():
    play(a_neighbour_fails, "stall", IN_MEMORY, limits.SMALL_SWARM + 2)


async def hold(stage, content, count, **options):
    holders = [await stage.add(**options) for _ in range(count)]
    await holders[0].node.put(content, name="x")
    await holders[0].node.push("x", [machine.name for machine in holders[1:]])
    await trio.sleep(2)
    return holders


async def a_holder_fails(stage, fault, place, which, count):
    content = stage.content(BLOCKS)
    holders = await hold(stage, content, count, **place)
    getter = await stage.add(rate=count * RATE, **place)
    await getter.node.stat("x")
    moment = stage.rng.randrange(4, BLOCKS - 8)

    def strike():
        (download,) = getter.life.services.fetcher.receiver.downloads
        victim = next(it for it in holders if (it.name == download.holder.name) == (which == "first"))
        holders.remove(victim)
        getattr(stage, fault)(victim)

    stage.soon(lambda: blocks_arrived(getter) >= moment, strike)
    assert await getter.node.get("x") == content
    assert len(holders) == count - 1
    await check_has(getter, "x", content)
    await stage.check_nothing_is_left([getter, *holders])


@faults
@pytest.mark.parametrize(("which", "count"), [("first", 3), ("another", 2)])
def test_a_holder_that_fails_costs_a_get_only_its_blocks(fault, place, which, count):
    play(a_holder_fails, fault, place, which, count)


async def the_helpers_drop_out(stage):
    """The blocks that they were asked for have been taken out of the first holder's order."""
    content = stage.content(14)
    holders = await hold(stage, content, 3)
    getter = await stage.add(rate=3 * RATE)
    for pipe in stage.network.pipes:
        if pipe.route in [(helper.host, getter.host) for helper in holders[1:]]:
            pipe.reset_after = stage.rng.randrange(BLOCK // 2, 4 * BLOCK)
    with trio.fail_after(2):
        assert await getter.node.get("x") == content
    await stage.check_nothing_is_left([*holders, getter])


@pytest.mark.parametrize("seed", [2, 3])
def test_the_first_holder_is_asked_for_what_dropped_ones_owed(seed):
    play(the_helpers_drop_out, seed=seed)


async def a_bug_strikes(stage, monkeypatch, method):
    content = stage.content(BLOCKS)
    holders = await hold(stage, content, 2)
    getter = await stage.add(rate=2 * RATE)
    real = getattr(BlockDownload, method)

    def faulty(download, *args):
        if args and args[0].is_holder:
            return real(download, *args)
        monkeypatch.undo()
        raise ZeroDivisionError("planted")

    monkeypatch.setattr(BlockDownload, method, faulty)
    with pytest.raises(trionode.TrionodeError, match=r"internal error.*planted"):
        await getter.node.get("x")
    assert await getter.node.get("x") == content
    await stage.check_nothing_is_left([*holders, getter])


@pytest.mark.parametrize("method", ["accept", "_ask_all"], ids=["with a further source", "in the timer"])
def test_a_bug_in_a_download_fails_that_get_alone(monkeypatch, method):
    play(a_bug_strikes, monkeypatch, method, planted_bugs=1)


async def the_origin_fails(stage, fault, place):
    """Its blocks are spread over the receivers by then, but only the second holder has them all."""
    content = stage.content(BLOCKS)
    origin, second = await hold(stage, content, 2)
    others = [await stage.add(**place) for _ in range(3)]
    moment = stage.rng.randrange(4, BLOCKS // 2)
    stage.soon(lambda: blocks_arrived(others[0]) >= moment, lambda: getattr(stage, fault)(origin))
    assert not await failures_of(second.node.push("x", [machine.name for machine in others]))
    for machine in others:
        await check_has(machine, "x", content)
    await stage.check_nothing_is_left([second, *others])


@faults
def test_a_swarm_outlives_its_first_holder(fault, place):
    play(the_origin_fails, fault, place)


async def the_only_holder_dies(stage):
    origin, *others = [await stage.add() for _ in range(4)]
    await origin.node.put(stage.content(BLOCKS), name="x")
    stage.soon(lambda: blocks_arrived(others[0]) >= BLOCKS // 2, lambda: stage.kill(origin))

    async def get(machine):
        with pytest.raises((trionode.ObjectLostError, trionode.PeerUnreachableError)):
            await machine.node.get("x")

    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            for machine in others:
                nursery.start_soon(get, machine)
    await stage.check_nothing_is_left(others)


def test_neighbours_do_not_wait_for_each_other_when_the_only_holder_is_gone():
    play(the_only_holder_dies)


async def one_of_a_run_is_cancelled(stage, place):
    origin, getter = await stage.add(), await stage.add(rate=RATE / 2)
    contents = {f"x{number}": stage.content(4) for number in range(4)}
    for name, content in contents.items():
        await origin.node.put(content, name=name)
    refs = {name: await getter.node.lookup(name) for name in contents}
    unwanted = f"x{place}"
    scope = trio.CancelScope()

    async def get(name):
        with scope if name == unwanted else trio.CancelScope():
            assert await getter.node.get(refs[name]) == contents[name]

    async with trio.open_nursery() as nursery:
        # One call makes them one run. Each then has a waiter of its own, and the call leaves.
        async with trio.open_nursery() as together:
            together.start_soon(getter.node.get_many, list(refs.values()))
            await until(lambda: blocks_arrived(getter))
            assert len(getter.life.services.fetcher.receiver.downloads) == 1
            for name in contents:
                nursery.start_soon(get, name)
            await trio.sleep(0.001)
            together.cancel_scope.cancel()
        scope.cancel()
    assert scope.cancelled_caught
    assert (await getter.node.statistics()).objects == 3
    assert await blocks_received(getter) < (16 if place else 17)
    for ref in refs.values():
        ref.release()
    await stage.check_nothing_is_left([origin, getter])


@pytest.mark.parametrize("place", [0, 2, 3])
def test_a_cancelled_object_leaves_the_rest_of_its_run(place):
    play(one_of_a_run_is_cancelled, place)


async def pushes_of_mixed_sizes(stage, place):
    origin, second = await stage.add(), await stage.add(rate=RATE / 4)
    others = [await stage.add(**place), await stage.add(), await stage.add(rate=RATE / 3)]
    sizes = [stage.rng.choice([10, 50, 200, BLOCK, 3 * BLOCK + 1, 20 * BLOCK]) for _ in range(14)]
    contents = [stage.rng.randbytes(size) for size in sizes]
    refs = await origin.node.put_many(contents)
    await origin.node.push(refs, second.name)
    orders = {machine: [] for machine in others}
    for machine, order in orders.items():
        fetcher = machine.life.services.fetcher

        def note(arrivals, source, order=order, real=fetcher.arrived):
            order += [arrival.descriptor.id for arrival in arrivals]
            real(arrivals, source)

        fetcher.arrived = note
    await origin.node.push(refs, [machine.name for machine in others])
    for machine, order in orders.items():
        assert order == [ref._key for ref in refs]
        assert await machine.node.get_many(refs) == contents
    relayed = [(await machine.node.statistics()).bytes_sent for machine in others]
    assert all(relayed), "they did not have several sources"


@pytest.mark.parametrize("place", [IN_MEMORY, ON_DISK], ids=["in memory", "on disk"])
def test_pushes_finish_in_order_whatever_their_sizes_and_sources(place):
    play(pushes_of_mixed_sizes, place)


async def a_get_overtakes(stage, wanted):
    origin, *others = [await stage.add() for _ in range(4)]
    contents = [stage.content(4) for _ in range(16)]
    refs = await origin.node.put_many(contents)
    getter = others[0]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(origin.node.push, refs, [machine.name for machine in others])
        await until(lambda: blocks_arrived(getter))
        assert await getter.node.get(refs[wanted]) == contents[wanted]
        assert refs[wanted - 1]._key not in getter.life.services.store.copies
    for machine in others:
        assert await machine.node.get_many(refs) == contents


@pytest.mark.parametrize("wanted", [7, 15], ids=["in a later run", "still queued"])
def test_a_get_overtakes_the_pushes_of_a_swarm(wanted):
    play(a_get_overtakes, wanted)


async def a_slow_disk(stage, fault):
    """Several sources, each faster than the disk. With a fault, the first of them is lost half way."""
    content = stage.content(3 * BLOCKS)
    holders = await hold(stage, content, 3)
    getter = await stage.add(rate=4 * RATE, **ON_DISK)
    getter.thread_s = 0.2
    waiting = [0]

    async def watch():
        while True:
            waiting.extend(len(draft._unwritten) for draft in drafts(getter))
            await trio.sleep(0.02)

    stage.nursery.start_soon(watch)
    if fault:
        moment = stage.rng.randrange(4, BLOCKS)
        stage.soon(lambda: blocks_arrived(getter) >= moment, lambda: getattr(stage, fault)(holders[0]))
    assert await getter.node.get("x") == content
    assert limits.DISK_WINDOW_BLOCKS // 2 < max(waiting) <= limits.DISK_WINDOW_BLOCKS + SPARE_BLOCKS


@pytest.mark.parametrize(("fault", "seed"), [(None, 3), ("kill", 4)])
def test_few_blocks_wait_in_memory_for_a_slow_disk(fault, seed):
    play(a_slow_disk, fault, seed=seed)


async def a_power_cut(stage):
    content = stage.content(2 * BLOCKS)
    holders = await hold(stage, content, 3, rate=RATE / 2)
    sink = await stage.add(durable=True, **ON_DISK)
    moment = stage.rng.randrange(BLOCKS, BLOCKS * 3 // 2)
    stage.nursery.start_soon(failures_of, holders[0].node.push("x", sink.name))
    await until(lambda: blocks_arrived(sink) >= moment)
    sink.life.crash(power_cut=True)
    (row,) = map(OBJECT_ROWS.unpack, sink.disk.objects.values())
    assert row.later, "its blocks came in order"
    safe_blocks = row.done // BLOCK + len(row.later)
    await stage.start(sink)
    assert await sink.node.get("x") == content
    assert await blocks_received(sink) <= 2 * BLOCKS - safe_blocks + 2


@pytest.mark.parametrize("seed", range(2))
def test_scattered_blocks_that_were_synced_outlive_a_power_cut(seed):
    play(a_power_cut, seed=seed)

"""Where tasks run, and which bytes move for them."""

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import proxied_pair
from tests.support.waiting import eventually, wait_empty
from tests.tasks.support import held, nodes, ones, received, same, total, where


async def test_a_task_runs_where_most_of_its_bytes_are():
    async with nodes(0, 1, 1) as (a, b, c):
        at_b, at_c = await a.submit(ones, 4 * MiB, on="b"), await a.submit(ones, MiB, on="c")
        assert await a.get(await a.submit(where, at_c)) == c.address
        assert await a.get(await a.submit(where, at_b)) == b.address
        assert await received(a, b, c) == [0, 0, 0]
        assert await a.get(await a.submit(where, at_c, at_b)) == b.address
        assert await received(a, b, c) == [0, MiB, 0]
        assert await a.get(await a.submit(where, at_b, on="c")) == c.address
        assert await received(a, b, c) == [0, MiB, 4 * MiB]


async def test_a_shuffle_goes_around_its_owner():
    async with nodes(0, 1, 1) as (a, b, c):
        blocks = [await a.submit(lambda: [ones(MiB), ones(KiB), ones(MiB)], returns=3) for _ in range(4)]
        sums = [await a.submit(total, *column) for column in zip(*blocks, strict=True)]
        assert await a.get_many(sums) == [4 * MiB, 4 * KiB, 4 * MiB]
        assert await received(a) == [0]
        del blocks, sums
        await wait_empty(a, b, c)


async def test_nothing_is_fetched_for_a_task_that_runs_elsewhere(gate):
    def work(array, slow):
        return held(gate if slow else None, where())

    async with nodes(0, 1, 1) as (a, b, c):
        refs = [await a.submit(work, await a.put(ones(MiB)), n == 0) for n in range(12)]
        await a.wait(refs, 9)  # two may have been sent ahead, behind the slow one
        gate.open()
        places = await a.get_many(refs)
        assert await received(b, c) == [places.count(node.address) * MiB for node in (b, c)]


async def test_the_first_task_starts_while_later_arguments_travel(gate):
    async with proxied_pair(far_options={"workers": 1}) as (near, far, proxy):
        proxy.up.bytes_per_s = 4 * MiB
        arrays = await near.put_many([ones(size * MiB) for size in (1, 24, 1, 1)])
        refs = [await near.submit(lambda array: held(gate, total(array)), array) for array in arrays]
        await gate.entered()
        assert proxy.up.count < 25 * MiB
        proxy.up.bytes_per_s = float("inf")

        async def the_next_has_arrived():
            return await received(far) == [25 * MiB]

        await eventually(the_next_has_arrived)  # while the first still runs, and no more than that
        gate.open()
        assert await near.get_many(refs) == [MiB, 24 * MiB, MiB, MiB]


async def test_a_resource_is_shared_out_and_holds_up_only_those_who_need_it(driver, new_gate):
    first, second, halves = new_gate(), new_gate(), new_gate()
    refs = [await driver.submit(held, gate, resources={"gpu": 1}) for gate in (first, second)]
    await first.entered()
    assert await driver.get(await driver.submit(same, 1)) == 1
    assert second.runs == 0
    first.open()
    second.open()
    await driver.wait(refs, 2)
    refs = [await driver.submit(held, halves, resources={"gpu": 0.5}) for _ in range(2)]
    await halves.entered(2)
    halves.open()
    await driver.wait(refs, 2)


async def test_a_task_goes_to_the_node_that_has_its_resources(farm):
    async with trionode.open_node(peers=[farm.address], workers=1) as node:
        assert await node.get(await node.submit(where, resources={"gpu": 1})) == farm.address
        assert await node.get(await node.submit(where)) == node.address


async def test_the_first_submit_finds_workers_that_were_only_heard_of(driver, farm):
    for _ in range(3):
        async with trionode.open_node(peers=[driver.address]) as newcomer:
            assert await newcomer.get(await newcomer.submit(where)) == farm.address

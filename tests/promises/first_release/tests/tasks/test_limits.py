"""Tasks at the edges of the limits and of the store."""

import pytest

import trionode
from tests.support import MiB, limits
from tests.support.waiting import wait_empty
from tests.tasks.support import nodes, ones, same, total
from trionode import LimitError


async def test_a_task_gives_the_most_returns_and_no_more(driver, farm_client):
    most = limits.TASK_RETURNS
    with pytest.raises(LimitError, match=f"limit of {most}"):
        await driver.submit(range, most + 1, returns=most + 1)
    refs = await driver.submit(lambda: [n if n % 1000 else bytes(MiB) for n in range(most)], returns=most)
    assert await driver.get_many(refs) == [n if n % 1000 else bytes(MiB) for n in range(most)]
    del refs
    await wait_empty(driver, farm_client)


async def test_small_arguments_and_results_may_add_up_to_more_than_a_message(driver):
    size, count = limits.SMALL_BYTES - 1, limits.MESSAGE_BYTES // limits.SMALL_BYTES + 10
    refs = await driver.submit(lambda: [bytes(size)] * count, returns=count)
    assert await driver.get(await driver.submit(lambda parts: sum(map(len, parts)), refs)) == size * count


@pytest.mark.parametrize("viewed", [False, True])
async def test_a_task_runs_though_held_copies_fill_the_memory(viewed):
    async with nodes(0, 1, memory=64 * MiB) as (a, b):
        copies = await b.put_many([ones(15 * MiB)] * 3)
        views = await b.get_many(copies) if viewed else []
        assert await a.get(await a.submit(total, await a.put(ones(25 * MiB)))) == 25 * MiB
        assert await a.get(await a.submit(total, await a.submit(ones, 25 * MiB))) == 25 * MiB
        assert total(*views or await b.get_many(copies)) == 45 * MiB


async def test_with_no_disk_either_it_fails_at_once_and_names_what_holds_the_memory():
    async with nodes(0, 1, memory=64 * MiB, disk=0) as (a, b):
        views = await b.get_many(await b.put_many([ones(15 * MiB)] * 3))
        for ref in await a.submit(total, await a.put(ones(25 * MiB))), await a.submit(ones, 25 * MiB):
            with pytest.raises(trionode.StoreFullError, match=r"45\.0 MiB.*views"):
                await a.get(ref)
        del views
        assert await a.get(await a.submit(total, await a.submit(ones, 25 * MiB))) == 25 * MiB


async def test_wait_returns_for_more_results_than_the_store_holds():
    async with nodes(2, memory=8 * MiB) as (node,):
        refs = [await node.submit(ones, size) for size in [2 * MiB] * 12 + [20 * MiB] + [60_000] * 200]
        assert await node.wait(refs, len(refs)) == (refs, [])
        assert await node.get(await node.submit(total, *refs)) == 44 * MiB + 200 * 60_000
        assert await node.get(await node.submit(same, 1)) == 1
        del refs
        await wait_empty(node)

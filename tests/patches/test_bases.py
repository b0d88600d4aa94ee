"""What a node keeps for the sake of patches, and when it lets go."""

import gc
import weakref

import numpy as np
import trio

import trionode
from tests.support.versions import SIZE, cost_of_get, first_version, next_version, publish, spares
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.limits import MiB
from trionode.patches import making
from trionode.testing import open_cluster


async def test_a_version_that_no_other_node_fetched_is_no_base():
    async with trionode.open_node() as alone, open_cluster(2) as (unfollowed, _):
        for node in alone, unfollowed:
            for seed in range(3):
                await publish(node, first_version(seed=seed))
            assert (await node.statistics()).memory_used == SIZE


async def test_many_versions_take_the_room_of_one_and_a_few_patches_and_a_delete_leaves_nothing():
    async with open_cluster(2) as (trainer, follower):
        weights = first_version(MiB)
        for step in range(3 * limits.PATCHES_KEPT):
            weights = next_version(weights, step)
            await publish(trainer, weights)
            assert (await cost_of_get(follower, weights) < 0.02) == (step > 0)
        for node in trainer, follower:
            await eventually(lambda node=node: set(spares(node)) == {"patch"})
            assert len(spares(node)) <= limits.PATCHES_KEPT + 1
            assert (await node.statistics()).objects == 1
        await publish(trainer, next_version(weights))
        await trainer.delete("weights")
        await wait_empty(trainer, follower)
        for node in trainer, follower:
            await eventually(lambda node=node: not len(node._parts.registry.records))
            assert not node._parts.bases._lines and not node._parts.bases._names


async def test_a_base_is_evicted_before_anything_spills_and_then_all_is_sent():
    async with open_cluster(2, memory=3 * SIZE) as (trainer, follower):
        await trainer.put(first_version(seed=7), name="older")
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)
        await eventually(lambda: spares(trainer) == ["array"])
        await trainer.put(first_version(seed=8), name="newer")
        assert (await trainer.statistics()).disk_used == 0
        assert await cost_of_get(follower, new) == 1


async def test_a_base_that_is_being_read_gives_way_to_a_put(monkeypatch):
    is_making = trio.Event()

    async def make_for_ever(*_):
        is_making.set()
        await trio.sleep_forever()

    monkeypatch.setattr(making.PatchMaker, "_make_pieces", make_for_ever)
    async with open_cluster(2, memory=2 * SIZE, disk=0) as (trainer, follower):
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)

        async def follow():
            assert await cost_of_get(follower, new) == 1

        async with trio.open_nursery() as nursery:
            nursery.start_soon(follow)
            await is_making.wait()
            await trainer.put(first_version(seed=8), name="other")


async def test_buffers_that_were_lent_are_not_kept_as_a_base():
    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        lent = weakref.ref(old)
        await publish(trainer, old, copy=False)
        await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)
        del old
        await eventually(lambda: gc.collect() >= 0 and lent() is None)
        assert np.array_equal(await follower.get("weights"), new)


async def test_an_old_version_that_a_ref_keeps_is_no_spare():
    async with open_cluster(2, memory=2 * SIZE) as (trainer, follower):
        old = first_version()
        ref = await trainer.put(old, name="weights")
        await follower.get("weights")
        await publish(trainer, next_version(old))
        for seed in range(2):
            await trainer.put(first_version(seed=seed), name=f"other{seed}")
        assert np.array_equal(await trainer.get(ref), old)

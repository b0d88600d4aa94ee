"""Names that move back, share objects, or conflict."""

import gc
import weakref

import numpy as np
import trio

import trionode
from tests.support.versions import cost_of_get, first_version, next_version, publish, spares
from tests.support.waiting import eventually, wait_empty
from trionode.limits import MiB
from trionode.testing import open_cluster


async def assert_nothing_left(*nodes):
    await wait_empty(*nodes)
    for node in nodes:
        await eventually(lambda node=node: not len(node._parts.registry.records))
        store = node._parts.store
        assert not node._parts.bases._lines and not node._parts.bases._names
        assert not store.spares and not store.large_cached and not store.disk_writer.marks.base_of


async def test_a_base_that_gets_its_name_back_is_an_object_again_and_then_a_base_again():
    async with open_cluster(2) as (trainer, follower):
        old = first_version(MiB)
        ref = await trainer.put(old, name="weights")
        await follower.get("weights")
        await publish(trainer, first_version(MiB, seed=1))
        await eventually(lambda: spares(follower) == ["array"])
        await trainer.publish(ref, "weights", replace=True)
        ref.release()
        assert (await follower.statistics()).objects == 1
        new = next_version(old)
        await publish(trainer, new)
        assert await cost_of_get(follower, new) < 0.02


async def test_patches_go_on_after_a_rollback():
    async with open_cluster(2) as (trainer, follower):
        old = first_version(MiB)
        ref = await trainer.put(old, name="weights")
        await follower.get("weights")
        await publish(trainer, next_version(old))
        await follower.get("weights")
        await trainer.publish(ref, "weights", replace=True)
        assert await cost_of_get(follower, old) < 0.02
        ref.release()
        new = next_version(old, seed=2)
        await publish(trainer, new)
        assert await cost_of_get(follower, new) < 0.02
        await trainer.delete("weights")
        await assert_nothing_left(trainer, follower)


async def test_an_object_with_two_names_is_the_base_of_both():
    async with open_cluster(2) as (trainer, follower):
        old = first_version(MiB)
        ref = await trainer.put(old, name="a")
        await trainer.publish(ref, "b")
        ref.release()
        await follower.get("a")
        new = {"a": next_version(old, seed=1), "b": next_version(old, seed=2)}
        for name in new:
            await publish(trainer, new[name], name)
        for name in new:
            assert await cost_of_get(follower, new[name], name) < 0.02
        for name in new:
            await trainer.delete(name)
        await assert_nothing_left(trainer, follower)


async def test_two_names_that_swap_their_objects_and_move_on():
    async with open_cluster(2) as (trainer, follower):
        refs = [await trainer.put(first_version(MiB, seed)) for seed in range(2)]
        await trainer.push(refs, [follower.name])
        for name, order in ("a", refs), ("b", refs[::-1]):
            for ref in order:
                await trainer.publish(ref, name, replace=True)
        new = {"a": next_version(first_version(MiB, 1)), "b": next_version(first_version(MiB, 0))}
        for name in new:
            await publish(trainer, new[name], name)
        for ref in refs:
            ref.release()
        for name in new:
            assert await cost_of_get(follower, new[name], name) < 0.02
        for name in new:
            await trainer.delete(name)
        await assert_nothing_left(trainer, follower)


async def test_the_winner_of_a_conflict_comes_as_a_patch_and_deleting_both_leaves_nothing(tmp_path):
    old = first_version(MiB)
    async with (
        trionode.open_node(data_dir=tmp_path / "a") as a,
        trionode.open_node(data_dir=tmp_path / "b", peers=a.address),
    ):
        await publish(a, old, copies=2)
    for seed, folder in enumerate("ab"):
        async with trionode.open_node(data_dir=tmp_path / folder) as cut_off:
            await publish(cut_off, next_version(old, seed))
    async with (
        trionode.open_node(data_dir=tmp_path / "a") as a,
        trionode.open_node(data_dir=tmp_path / "b", peers=a.address) as b,
    ):
        await a._parts.name_sync.wait_in_step()
        names = [info.name for info in await b.ls()]
        assert len(names) == 2
        for node in a, b:
            await node.get("weights")
            assert (await node.statistics()).bytes_received < 0.02 * MiB
        for name in names:
            assert np.array_equal(await a.get(name), await b.get(name))
            await a.delete(name)
        await assert_nothing_left(a, b)


async def test_a_closed_node_that_had_patches_is_collected():
    async with open_cluster(2) as (a, b):
        weights = np.random.default_rng(0).integers(0, 256, 2 * MiB, "u1")
        for step in range(3):
            weights[step] += 1
            await a.put(weights, name="model", replace=True)
            await b.get("model")
        assert (await b.statistics()).bytes_saved
        registries = [weakref.ref(node._parts.registry) for node in (a, b)]
    del a, b
    await trio.lowlevel.checkpoint()
    gc.collect()
    assert [registry() for registry in registries] == [None, None]

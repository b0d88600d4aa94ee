"""Each way that an object reaches a node sends only what changed."""

import numpy as np
import pytest
import trio

import trionode
from tests.support import SECRET
from tests.support.clusters import proxied_pair
from tests.support.versions import SIZE, cost_of_get, first_version, next_version, publish, received, spares
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.limits import MiB
from trionode.testing import open_cluster


async def test_a_get_of_the_next_version_moves_a_fiftieth_and_leaves_the_old_view_alone():
    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        await publish(trainer, old)
        view = await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)
        share = await cost_of_get(follower, new)
        assert 0 < share < 0.02
        assert np.array_equal(view, old)
        assert (await follower.statistics()).bytes_saved == round(SIZE * (1 - share))
        assert (await trainer.statistics()).bytes_sent == round(SIZE * (1 + share))


def total(weights):
    return int(weights.sum())


@pytest.mark.parametrize("way", ["push", "copies", "task", "watch"])
async def test_every_way_to_a_node_sends_a_patch(way):
    async def ship(weights):
        if way == "copies":
            await publish(trainer, weights, copies=2)
            return
        await publish(trainer, weights)
        if way == "push":
            await trainer.push("weights", ["follower"])
        elif way == "task":
            result = await trainer.submit(total, await trainer.lookup("weights"))
            assert await trainer.get(result) == total(weights)
        else:
            await follower.get(await anext(versions))

    async with (
        trionode.open_node() as trainer,
        trionode.open_node(name="follower", peers=trainer.address, workers=int(way == "task")) as follower,
        follower.watch("weights") as watch,
    ):
        versions = aiter(watch)
        weights = first_version()
        for step in range(3):
            weights = next_version(weights, step)
            await ship(weights)
        assert await cost_of_get(follower, weights) == 0
        assert SIZE < await received(follower) < 1.04 * SIZE


@pytest.mark.parametrize("others_follow", [False, True])
async def test_a_follower_that_skipped_versions_gets_patches(others_follow):
    async with open_cluster(3) as (trainer, eager, lazy):
        weights = first_version()
        await publish(trainer, weights)
        await lazy.get("weights")
        for step in range(4):
            if others_follow:
                await eager.get("weights")
            weights = next_version(weights, step)
            await publish(trainer, weights)
        assert await cost_of_get(lazy, weights) < 4 * 0.02
        await eventually(lambda: set(spares(lazy)) == {"patch"})


async def test_a_follower_too_far_behind_and_one_that_joins_late_get_whole_blocks(monkeypatch):
    monkeypatch.setattr(limits, "PATCHES_KEPT", 2)
    async with open_cluster(4) as (trainer, eager, lazy, late):
        weights = first_version()
        await publish(trainer, weights)
        await lazy.get("weights")
        for step in range(6):
            await eager.get("weights")
            weights = next_version(weights, step)
            await publish(trainer, weights)
        assert await cost_of_get(lazy, weights) == 1
        assert await cost_of_get(late, weights) == 1


async def test_a_patch_is_made_once_and_a_keeper_passes_it_on():
    async with open_cluster(2, secret=SECRET) as (server, follower):
        old = first_version()
        new = next_version(old)
        async with trionode.open_node(peers=server.address) as trainer:
            for weights in old, new:
                await publish(trainer, weights)
                await trainer.push("weights", [server.name])
                if weights is old:
                    await follower.get("weights")
        await eventually(lambda: set(spares(server)) == {"patch"})
        assert await cost_of_get(follower, new) < 0.02


async def test_unrelated_data_goes_whole_and_no_patch_is_made():
    async with open_cluster(2) as (trainer, follower):
        for seed in range(2):
            weights = first_version(seed=seed)
            await publish(trainer, weights)
            assert await cost_of_get(follower, weights) == 1
        assert spares(trainer) == spares(follower) == ["array"]


async def test_new_blocks_come_whole_beside_the_patch():
    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        new = np.concatenate([next_version(old), first_version(SIZE // 2, seed=5)])
        await publish(trainer, new)
        assert 1 / 3 < await cost_of_get(follower, new) < 1 / 3 + 0.02


@pytest.mark.parametrize("without", ["trainer", "follower"])
async def test_a_node_without_delta_keeps_no_base_and_gets_or_sends_all(without):
    async with (
        trionode.open_node(name="trainer", delta=without != "trainer") as trainer,
        trionode.open_node(name="follower", peers=trainer.address, delta=without != "follower") as follower,
    ):
        weights = first_version()
        for step in range(2):
            weights = next_version(weights, step)
            await publish(trainer, weights)
            assert await cost_of_get(follower, weights) == 1
        assert spares(trainer if without == "trainer" else follower) == []


@pytest.mark.parametrize("damaged", ["trainer", "follower"])
async def test_a_damaged_base_costs_only_its_block(damaged):
    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)
        store = (trainer if damaged == "trainer" else follower)._parts.store
        (base,) = await eventually(lambda: list(store.spares))
        store.copies[base].extent.view()[MiB + 1000] ^= 0x55
        assert 1 / 4 < await cost_of_get(follower, new) < 1 / 4 + 0.02


async def test_objects_larger_than_memory_are_patched_from_disk_to_disk():
    async with open_cluster(2, memory="2MiB") as (trainer, follower):
        weights = first_version(20 * MiB)
        for step in range(3):
            weights = next_version(weights, step)
            await publish(trainer, weights)
            assert (await cost_of_get(follower, weights) < 0.02) == (step > 0)
        await trainer.delete("weights")
        await wait_empty(trainer, follower)


async def test_a_patched_object_keeps_its_place_in_an_inbox():
    async with open_cluster(2) as (trainer, follower), follower.open_inbox("inbox") as inbox:
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        await publish(trainer, next_version(old))
        refs = [await trainer.lookup("weights"), await trainer.put(bytes(100_000)), await trainer.put(b"x")]
        await trainer.push(refs, [follower.name], inbox="inbox")
        arrived = [await anext(aiter(inbox)) for _ in refs]
        assert [ref.id for ref in arrived] == [ref.id for ref in refs]
        assert (await follower.statistics()).bytes_saved > 0.98 * SIZE


async def test_a_get_that_is_cancelled_while_it_waits_for_a_patch_leaves_nothing():
    async with proxied_pair() as (follower, trainer, proxy):
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        new = next_version(old)
        await publish(trainer, new)
        ref = await follower.lookup("weights")
        proxy.freeze()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(follower.get, ref)
            await eventually(lambda: follower._parts.fetcher.receiver.patching)
            nursery.cancel_scope.cancel()
        proxy.thaw()
        ref.release()
        assert await cost_of_get(follower, new) < 0.02
        await trainer.delete("weights")
        await wait_empty(trainer, follower)

"""Patches while holders die, stall and restart, on links that are slow enough to strike in the middle."""

import pytest
import trio

from trionode import limits

from .machine import PEER_TIMEOUT_S
from .stage import BLOCK, blocks_arrived, blocks_received, play, until

BLOCKS = 60


def revised(value):
    """Every block differs, so that the patch takes a while."""
    changed = bytearray(value)
    changed[::40] = bytes(byte ^ 1 for byte in value[::40])
    return bytes(changed)


@pytest.mark.parametrize("fault", ["kill", "stall"])
def test_another_holder_goes_on_with_the_patch(fault):
    async def story(stage):
        trainer, other, follower = [await stage.add() for _ in range(3)]
        old = stage.content(BLOCKS)
        await trainer.node.put(old, name="weights")
        await trainer.node.push("weights", [other.name])
        await follower.node.get("weights")
        await trainer.node.put(revised(old), name="weights", replace=True)
        await trainer.node.push("weights", [other.name])
        before = await blocks_received(follower)

        async def strike():
            await until(lambda: blocks_arrived(follower), every_s=0.001)
            getattr(stage, fault)(trainer)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(strike)
            assert await follower.node.get("weights") == revised(old)
        assert await blocks_received(follower) - before < BLOCKS / 2
        if fault == "kill":
            await stage.check_nothing_is_left([other, follower])

    play(story)


def test_the_only_holder_restarts_in_the_middle():
    async def story(stage):
        trainer = await stage.add(durable=True)
        follower = await stage.add()
        old = stage.content(BLOCKS)
        await trainer.node.put(old, name="weights")
        await follower.node.get("weights")
        await trainer.node.put(revised(old), name="weights", replace=True)

        async def restart():
            await until(lambda: blocks_arrived(follower), every_s=0.001)
            stage.kill(trainer)
            await trio.sleep(0.5)
            await stage.start(trainer)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(restart)
            assert await follower.node.get("weights") == revised(old)
        assert 0 < (await follower.node.statistics()).bytes_saved < BLOCKS * BLOCK
        await stage.check_nothing_is_left([trainer, follower])

    play(story)


def test_a_repair_sends_a_patch_to_a_node_that_has_a_base():
    async def story(stage):
        trainer, *others = [await stage.add() for _ in range(3)]
        old = stage.content(BLOCKS)
        await trainer.node.put(old, name="weights", copies="all")
        await trainer.node.put(revised(old), name="weights", replace=True, copies=2)
        holders = (await trainer.node.stat("weights")).holders
        keeper, heir = sorted(others, key=lambda machine: machine.name not in holders)
        before = await blocks_received(heir)
        stage.kill(keeper)
        while heir.name not in (await trainer.node.stat("weights")).holders:
            await trio.sleep(1)
        assert await heir.node.get("weights") == revised(old)
        assert await blocks_received(heir) - before < BLOCKS / 2
        await stage.check_nothing_is_left([trainer, heir])

    play(story)


def test_bases_on_a_stuck_disk_hold_up_gets_only_once():
    async def story(stage):
        trainer = await stage.add()
        follower = await stage.add(durable=True)
        names = [f"layer{number}" for number in range(3 * limits.PATCH_THREADS)]
        olds = [stage.content(2) for _ in names]
        for name, old in zip(names, olds, strict=True):
            await trainer.node.put(old, name=name, copies=2)
            await trainer.node.put(revised(old), name=name, replace=True)
        store = follower.life.services.store
        await until(lambda: len(store.spares) == len(names))
        for id in store.spares:
            store.unload(store.copies[id])
        began = trio.current_time()
        follower.disk.stuck_until = began + 5 * PEER_TIMEOUT_S
        assert await follower.node.get_many(names) == [revised(old) for old in olds]
        assert 1 < trio.current_time() - began < 1.2 * PEER_TIMEOUT_S
        await trio.sleep_until(follower.disk.stuck_until + 1)

    play(story)

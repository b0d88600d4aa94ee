"""A node that restarts with its data directory still gets patches, and still sends them."""

import os
import signal
from contextlib import asynccontextmanager

import pytest
import trio

import trionode
from tests.cli.support import running
from tests.store.support import FaultyDisk, files_in, flip_byte, store_of
from tests.support.processes import node_process
from tests.support.versions import cost_of_get, first_version, next_version, publish, received, spares
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.limits import MiB


def open_follower(trainer, folder, **options):
    return trionode.open_node(name="follower", peers=trainer.address, data_dir=folder, **options)


async def publish_steps(trainer, weights, count):
    for _ in range(count):
        weights = next_version(weights, seed=int(weights.sum()), share=0.004)
        await publish(trainer, weights)
    return weights


async def ship(trainer, follower, way):
    if way == "push":
        await trainer.push("weights", ["follower"])
    else:
        await follower.get("weights")


async def leave_a_base(trainer, folder, way="push"):
    """A follower has the first version, hears of the second, and stops. Returns the second."""
    weights = first_version(2 * MiB)
    async with open_follower(trainer, folder) as follower:
        await publish(trainer, weights)
        await ship(trainer, follower, way)
        weights = await publish_steps(trainer, weights, 1)
    assert len(files_in(folder)) == 1
    return weights


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("way", ["push", "get"])
async def test_a_follower_gets_a_patch_however_many_versions_it_missed(tmp_path, way, steps_before):
    async with trionode.open_node() as trainer:
        weights = first_version(MiB)
        async with open_follower(trainer, tmp_path) as follower:
            await publish(trainer, weights)
            await ship(trainer, follower, way)
            weights = await publish_steps(trainer, weights, steps_before)
        for steps in limits.PATCHES_KEPT + 2, 1:
            weights = await publish_steps(trainer, weights, steps)
            async with open_follower(trainer, tmp_path) as follower:
                assert 0 < await cost_of_get(follower, weights) < 0.05
            assert len(files_in(tmp_path)) == 1


async def test_a_base_outlasts_a_run_in_which_no_peer_answers(tmp_path):
    async with trionode.open_node() as trainer:
        weights = await leave_a_base(trainer, tmp_path)
        async with trionode.open_node(data_dir=tmp_path) as cut_off:
            assert (await cut_off.statistics()).objects == 0
        async with open_follower(trainer, tmp_path) as follower:
            assert await cost_of_get(follower, weights) < 0.02


async def test_a_base_goes_if_the_peers_never_come_back(tmp_path, monkeypatch):
    async with trionode.open_node() as trainer:
        await leave_a_base(trainer, tmp_path)
    monkeypatch.setattr(limits, "HOLD_S", 0.2)
    async with trionode.open_node(data_dir=tmp_path, peer_timeout=0.2) as alone:
        await wait_empty(alone)


async def test_a_push_that_waits_for_the_restart_is_a_patch(tmp_path):
    async with trionode.open_node() as trainer, trio.open_nursery() as nursery:
        weights = first_version(MiB)
        async with open_follower(trainer, tmp_path):
            await publish(trainer, weights)
            await trainer.push("weights", ["follower"])
        weights = await publish_steps(trainer, weights, 3)
        nursery.start_soon(trainer.push, "weights", ["follower"])
        async with open_follower(trainer, tmp_path) as follower:
            await eventually(lambda: not nursery.child_tasks)
            assert await cost_of_get(follower, weights) == 0
            assert await received(follower) < 0.02 * MiB


async def test_a_saved_copy_is_still_only_cached(tmp_path):
    async with trionode.open_node() as trainer:
        weights = first_version(MiB)
        await publish(trainer, weights)
        async with open_follower(trainer, tmp_path) as follower:
            await follower.get("weights")
        async with open_follower(trainer, tmp_path, disk=MiB) as follower:
            assert await cost_of_get(follower, weights) == 0
            await follower.put(first_version(MiB, seed=1), name="other")
            await trainer.delete("other")
            await trainer.push("weights", ["follower"])
        async with open_follower(trainer, tmp_path, disk=MiB) as follower:
            with pytest.raises(trionode.StoreFullError):
                await follower.put(first_version(MiB, seed=1), name="other")


# Signals.


@pytest.mark.slow
async def test_a_follower_that_is_killed_keeps_the_bases_that_had_reached_its_disk(tmp_path):
    old = {name: first_version(MiB, seed) for seed, name in enumerate(["named", "replaced", "in use"])}
    new = {name: next_version(weights) for name, weights in old.items()}
    async with trionode.open_node() as trainer:
        async with (
            node_process(name="follower", peers=trainer.address, data_dir=tmp_path) as process,
            trionode.connect(process.address) as client,
        ):
            for name in old:
                await publish(trainer, old[name], name, copies=2)
            ref = await client.lookup("in use")
            for name in "replaced", "in use":
                await publish(trainer, new[name], name)
            await process.kill()
            ref.release()
        await publish(trainer, new["named"], "named")
        async with open_follower(trainer, tmp_path) as follower:
            for name in new:
                assert await cost_of_get(follower, new[name], name) < 0.02


@pytest.mark.slow
async def test_a_follower_that_only_gets_and_is_killed_has_saved_its_version(tmp_path):
    async with trionode.open_node() as trainer:
        weights = first_version(MiB)
        await publish(trainer, weights)
        async with (
            node_process(name="follower", peers=trainer.address, data_dir=tmp_path) as process,
            trionode.connect(process.address) as client,
        ):
            weights = await publish_steps(trainer, weights, 1)
            await client.get("weights")
            index_log = tmp_path / "index.sqlite-wal"
            before = index_log.stat().st_size
            await eventually(lambda: index_log.stat().st_size > before)
            await client.put(1, name="flushed")
            await process.kill()
        weights = await publish_steps(trainer, weights, 3)
        async with open_follower(trainer, tmp_path) as follower:
            assert await cost_of_get(follower, weights) < 0.02


@pytest.mark.slow
async def test_a_server_that_is_terminated_saves_what_it_had_cached(tmp_path):
    def get_and_terminate():
        with running("--name", "follower", "--peers", trainer.address, "--data-dir", str(tmp_path)) as server:
            server.call("get", "weights")
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait() == 0

    async with trionode.open_node() as trainer:
        weights = first_version(MiB)
        await publish(trainer, weights)
        await trio.to_thread.run_sync(get_and_terminate)
        weights = await publish_steps(trainer, weights, 2)
        async with open_follower(trainer, tmp_path) as follower:
            assert await cost_of_get(follower, weights) < 0.02


# Saving cached copies.


async def test_only_the_version_that_lasts_is_saved_and_only_of_a_name_that_was_replaced(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "BASE_SETTLE_S", 0.3)
    disk = FaultyDisk()
    async with (
        trionode.open_node() as trainer,
        disk.open_node(peers=trainer.address, data_dir=tmp_path) as follower,
    ):
        weights = first_version(MiB)
        await publish(trainer, weights, "constant")
        await follower.get("constant")
        for _ in range(6):
            weights = await publish_steps(trainer, weights, 1)
            await follower.get("weights")
        ref = await follower.lookup("weights")
        await eventually(lambda: store_of(follower).copies[ref._key].committed)
        ref.release()
        assert disk.calls.count("write") <= 2  # A busy machine may make another version last.
        assert len(files_in(tmp_path)) == 1


async def test_a_close_saves_the_most_recently_used_that_fit(tmp_path):
    async with trionode.open_node() as trainer:
        versions = {name: first_version(MiB, seed) for seed, name in enumerate("abc")}
        for name, weights in versions.items():
            await publish(trainer, weights, name)
        async with open_follower(trainer, tmp_path, disk=2 * MiB) as follower:
            for name in "abca":
                await follower.get(name)
        async with open_follower(trainer, tmp_path) as follower:
            assert [await cost_of_get(follower, versions[name], name) for name in "abc"] == [0, 1, 0]


@pytest.mark.parametrize("trouble", ["write", "sync", "no time"])
async def test_a_close_that_cannot_save_succeeds_and_leaves_nothing(tmp_path, monkeypatch, trouble):
    disk = FaultyDisk()
    async with (
        trionode.open_node() as trainer,
        disk.open_node(peers=trainer.address, data_dir=tmp_path) as follower,
    ):
        await publish(trainer, first_version(MiB))
        await follower.get("weights")
        if trouble == "no time":
            monkeypatch.setattr(limits, "BASE_SAVING_S", 0)
        else:
            disk.fail(trouble)
    assert not files_in(tmp_path)


# The holder.


@asynccontextmanager
async def open_holder(folder, follower=None, **options):
    """If it is to know no peers yet, ``follower`` is None."""
    peers = [] if follower is None else [follower.address]
    async with trionode.open_node(name="holder", data_dir=folder, peers=peers, **options) as holder:
        yield holder


@pytest.mark.parametrize(("steps_before", "steps_after"), [(0, 1), (1, 0), (2, 2)])
async def test_a_holder_that_restarts_still_makes_a_patch(tmp_path, steps_before, steps_after):
    async with trionode.open_node() as follower:
        weights = first_version(MiB)
        async with open_holder(tmp_path, follower) as holder:
            await publish(holder, weights)
            await follower.get("weights")
            weights = await publish_steps(holder, weights, steps_before)
        async with open_holder(tmp_path) as holder:
            weights = await publish_steps(holder, weights, steps_after)
        async with open_holder(tmp_path, follower):
            await follower._parts.name_sync.wait_in_step()
            assert 0 < await cost_of_get(follower, weights) < 0.02


@pytest.mark.slow
async def test_a_holder_that_is_killed_still_makes_a_patch(tmp_path):
    async with trionode.open_node() as follower:
        weights = first_version(MiB)
        async with (
            node_process(name="holder", peers=follower.address, data_dir=tmp_path) as process,
            trionode.connect(process.address) as client,
        ):
            await publish(client, weights)
            await follower.get("weights")
            weights = await publish_steps(client, weights, 1)
            await process.kill()
        async with open_holder(tmp_path, follower):
            assert 0 < await cost_of_get(follower, weights) < 0.02


async def test_a_node_that_never_had_peers_keeps_no_base_after_a_restart(tmp_path):
    for seed in range(2):
        async with open_holder(tmp_path) as alone:
            await publish(alone, first_version(MiB, seed))
            assert spares(alone) == []
    assert len(files_in(tmp_path)) == 1


# Nothing is left, and nothing goes wrong.


@pytest.mark.parametrize("while_down", [False, True])
@pytest.mark.parametrize("way", ["push", "get"])
async def test_a_delete_takes_the_base_off_the_disk(tmp_path, way, while_down):
    async with trionode.open_node() as trainer:
        await leave_a_base(trainer, tmp_path, way)
        if while_down:
            await trainer.delete("weights")
        async with open_follower(trainer, tmp_path) as follower:
            if not while_down:
                await trainer.delete("weights")
            await wait_empty(follower)
            assert not files_in(tmp_path)
            assert not store_of(follower).disk_writer.marks.base_of


async def test_a_start_without_delta_removes_bases_and_cached_copies(tmp_path):
    async with trionode.open_node() as trainer:
        await leave_a_base(trainer, tmp_path)
        await publish(trainer, first_version(MiB, seed=1), "other")
        async with open_follower(trainer, tmp_path) as follower:
            await follower.get("other")
        assert len(files_in(tmp_path)) == 2
        async with open_follower(trainer, tmp_path, delta=False) as follower:
            await wait_empty(follower)
            await follower.get("other")
    assert not files_in(tmp_path)


DAMAGE = {
    "flipped": lambda path: flip_byte(path, MiB + 1000),
    "cut short": lambda path: os.truncate(path, MiB + 1000),
    "removed": os.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("damaged", ["follower", "holder"])
async def test_a_damaged_base_file_means_whole_blocks(tmp_path, damaged, damage):
    weights = first_version(2 * MiB)
    async with (
        open_holder(tmp_path / "holder") as holder,
        open_follower(holder, tmp_path / "follower") as follower,
    ):
        await publish(holder, weights)
        await follower.get("weights")
        weights = await publish_steps(holder, weights, 1)
    DAMAGE[damage](files_in(tmp_path / damaged)[0])
    async with (
        open_holder(tmp_path / "holder") as holder,
        open_follower(holder, tmp_path / "follower") as follower,
    ):
        assert 0.5 <= await cost_of_get(follower, weights) <= 1.01
        weights = await publish_steps(holder, weights, 1)
        assert await cost_of_get(follower, weights) < 0.02


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_file_of_a_cached_copy_is_fetched_again(tmp_path, damage):
    async with trionode.open_node() as trainer:
        weights = first_version(2 * MiB)
        await publish(trainer, weights)
        async with open_follower(trainer, tmp_path) as follower:
            await follower.get("weights")
        DAMAGE[damage](*files_in(tmp_path))
        async with open_follower(trainer, tmp_path) as follower:
            assert await cost_of_get(follower, weights) == 1


async def test_a_follower_that_stood_in_for_the_holder_still_has_its_base(tmp_path):
    async with trionode.open_node() as follower:
        weights = first_version(MiB)
        async with open_holder(tmp_path, follower) as holder:
            await publish(holder, weights)
            await follower.get("weights")
            await holder.drain()
        stand_ins = follower._parts.store.disk_writer.marks.stand_ins
        assert stand_ins
        async with open_holder(tmp_path, follower) as holder:
            await eventually(lambda: not stand_ins)
            weights = await publish_steps(holder, weights, 1)
            assert 0 < await cost_of_get(follower, weights) < 0.02

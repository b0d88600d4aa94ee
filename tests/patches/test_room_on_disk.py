"""What is on disk only for the sake of patches gives way to everything else."""

import pytest
import trio

import trionode
from tests.store.support import Child, FaultyDisk, files_in, linux_only, mount_private, store_of
from tests.support.versions import cost_of_get, first_version, next_version, publish, spares
from tests.support.waiting import eventually
from trionode import limits
from trionode.limits import KiB, MiB


def is_saved(node):
    return any(copy.committed for copy in store_of(node).copies.values())


async def test_a_base_in_memory_and_on_disk_loses_only_its_memory_to_a_put(tmp_path):
    async with (
        trionode.open_node() as trainer,
        trionode.open_node(peers=trainer.address, data_dir=tmp_path, memory=2 * MiB) as follower,
    ):
        old = first_version(2 * MiB)
        await publish(trainer, old, copies=2)
        new = next_version(old)
        await publish(trainer, new)
        await eventually(lambda: spares(follower) == ["array"])
        (await follower.put(first_version(2 * MiB, seed=1))).release()
        assert await cost_of_get(follower, new) < 0.02


@pytest.mark.parametrize("is_base", [False, True])
async def test_a_copy_that_has_a_view_loses_only_its_file_to_a_put(tmp_path, monkeypatch, is_base):
    monkeypatch.setattr(limits, "BASE_SETTLE_S", 0.01)
    async with (
        trionode.open_node() as trainer,
        trionode.open_node(peers=trainer.address, data_dir=tmp_path, disk=MiB) as follower,
    ):
        weights = first_version(MiB)
        for _ in range(2):
            await publish(trainer, weights)
        view = await follower.get("weights")
        await eventually(lambda: is_saved(follower))
        if is_base:
            weights = next_version(weights)
            await publish(trainer, weights)
        await follower.put(first_version(MiB, seed=1), name="other")
        assert await cost_of_get(follower, weights) < 0.02
        assert len(view) and len(files_in(tmp_path)) == 1


async def test_a_save_that_is_under_way_gives_way_to_a_put(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BASE_SETTLE_S", 0.01)
    disk = FaultyDisk()
    disk.stalling = {"write"}
    async with (
        trionode.open_node() as trainer,
        disk.open_node(peers=trainer.address, data_dir=tmp_path, disk=MiB) as follower,
        trio.open_nursery() as nursery,
    ):
        for _ in range(2):
            await publish(trainer, first_version(MiB))
        await follower.get("weights")
        await eventually(disk.stalled.is_set)
        (saving,) = follower._parts.patch_work._running
        nursery.start_soon(publish, follower, first_version(MiB, seed=1), "other")
        try:
            await eventually(lambda: saving.cancel_called)
        finally:
            disk.go.set()


async def count_puts_until_full(folder, size, *, delta):
    """The follower has been left with a base, and with a cached copy that it saved as it closed."""
    async with trionode.open_node() as trainer:
        options = {"peers": trainer.address, "data_dir": folder, "disk": "1GiB", "delta": delta}
        async with trionode.open_node(**options) as follower:
            await publish(trainer, first_version(MiB), copies=2)
            await publish(trainer, first_version(MiB, seed=1))
            await follower.get("weights")
        assert len(files_in(folder)) == (2 if delta else 0)
        async with trionode.open_node(**options) as follower:
            view = await follower.get("weights")
            count = 0
            with pytest.raises(trionode.StoreFullError, match="cannot write to its disk"):
                while True:
                    await follower.put(bytes(size), name=str(count))
                    count += 1
            assert len(view)
            assert not any(copy.on_disk and not copy.kept for copy in store_of(follower).copies.values())
        async with trionode.open_node(**options) as follower:
            for number in range(count):
                assert await follower.get(str(number)) == bytes(size)
    return count


@linux_only
@pytest.mark.parametrize("size", [60 * KiB, MiB])
def test_a_file_system_that_really_fills_takes_as_many_puts_as_without_delta(tmp_path, size):
    def fill_up(delta):
        mount_private(tmp_path, 21 * MiB)
        yield trio.run(lambda: count_puts_until_full(tmp_path / "data", size, delta=delta))

    counts = []
    for delta in False, True:
        with Child(fill_up, delta) as child:
            counts.append(child.step())
    without, with_delta = counts
    # The index's log is on the same file system, and has a few more rows.
    assert without > 2 and (without - with_delta) * size < 128 * KiB

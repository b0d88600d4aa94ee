"""``base=``: only what changed, between objects that do not share a name."""

import numpy as np
import pytest

import trionode
from tests.support.versions import SIZE, first_version, next_version, publish, received
from tests.support.waiting import wait_empty
from trionode.testing import open_cluster


async def test_an_object_with_no_name_is_pushed_as_a_patch(session, there):
    old = first_version()
    new = next_version(old)
    base = await session.put(old)
    await session.push(base, "there")
    ref = await session.put(new, base=base)
    await session.push(ref, "there")
    assert np.array_equal(await there.get(ref), new)
    assert await received(there) < 1.02 * SIZE


async def test_a_file_is_copied_as_a_patch_of_one_with_another_name(session, there, tmp_path):
    old = first_version()
    new = next_version(old)
    old.tofile(tmp_path / "old")
    new.tofile(tmp_path / "new")
    await session.put_path(tmp_path / "old", name="old", copies=2)
    await session.put_path(tmp_path / "new", name="new", copies=2, base="old")
    assert await there.get("new") == new.tobytes()
    assert await there.get("old") == old.tobytes()
    assert await received(there) < 1.02 * SIZE


def total(weights):
    return int(weights.sum())


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("way", ["get", "push", "task"])
async def test_a_follower_that_has_only_the_first_of_a_series_gets_patches(way, named):
    async def ship(ref, weights):
        if way == "task":
            assert await trainer.get(await trainer.submit(total, ref)) == total(weights)
            return
        if way == "push":
            await trainer.push(ref, follower.name)
        assert np.array_equal(await follower.get(ref), weights)

    async with (
        trionode.open_node() as trainer,
        trionode.open_node(peers=trainer.address, workers=int(way == "task")) as follower,
    ):
        weights = first_version()
        refs = []
        for step in 1, 2, 3, 4:
            weights = next_version(weights, step)
            name = f"step-{step}" if named else None
            refs.append(await trainer.put(weights, name=name, base=refs[-1] if refs else None))
            if step != 2:
                await ship(refs[-1], weights)
        assert await received(follower) < 1.06 * SIZE
        for info in await trainer.ls():
            await trainer.delete(info.name)
        for ref in refs:
            ref.release()
        await wait_empty(trainer, follower)


async def test_the_second_copy_of_each_version_goes_to_the_node_that_has_the_last():
    async with open_cluster(4) as (trainer, *others):
        weights = first_version(SIZE // 8)
        for step in range(8):
            weights = next_version(weights, step)
            await publish(trainer, weights, copies=2)
        assert sum([await received(node) for node in others]) < 1.2 * weights.nbytes


async def test_the_base_may_be_the_result_of_a_task():
    async with (
        trionode.open_node(workers=1) as trainer,
        trionode.open_node(peers=trainer.address) as follower,
    ):
        old = first_version()
        base = await trainer.submit(np.copy, old)
        ref = await trainer.put(next_version(old), base=base)
        for pushed in base, ref:
            await trainer.push(pushed, follower.name)
        assert await received(follower) < 1.02 * SIZE


async def test_a_base_that_the_new_objects_holder_lacks_costs_only_the_saving():
    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        new = next_version(old)
        await follower.put(old, name="old")
        await trainer.put(new, name="new", base="old")
        assert np.array_equal(await follower.get("new"), new)
        assert await received(follower) == SIZE


async def test_a_bad_base_is_refused_before_anything_is_stored(session):
    released = await session.put(b"x")
    released.release()
    stored = []
    for base, error, text in [
        ("absent", trionode.ObjectNotFoundError, "base .* is missing.*'absent'"),
        (released, trionode.ObjectNotFoundError, "base .* is missing.*released"),
        (b"bytes", TypeError, "base is the Ref or the name"),
    ]:
        with pytest.raises(error, match=text):
            await session.put(first_version(), name="new", base=base, progress=stored.append)
    assert stored == []
    await wait_empty(session)

"""A full store refuses without looking at each of its objects, and still finds those that can go."""

import pytest

import trionode
from tests.store.support import in_memory
from tests.support import KiB
from trionode.store.copy import Copy


async def fill(node):
    refs = []
    for count in 500, 1:
        try:
            while True:
                refs += await node.put_many([bytes(100)] * count)
        except trionode.StoreFullError:
            pass
    return refs


@pytest.mark.parametrize("disk", [0, 200 * KiB])
async def test_a_refusal_looks_at_few_copies(disk, monkeypatch):
    async with trionode.open_node(memory=500 * KiB, disk=disk) as node:
        refs = await fill(node)
        assert len(refs) > 5000
        looked_at = []
        monkeypatch.setattr(Copy, "leased", property(looked_at.append))
        for size in 100, 100 * KiB:
            with pytest.raises(trionode.StoreFullError):
                await node.put(bytes(size))
        assert 0 < len(looked_at) < 100


async def test_cached_copies_behind_many_kept_ones_go_in_their_order_of_use():
    async with (
        trionode.open_node() as a,
        trionode.open_node(peers=[a.address], memory=200 * KiB, disk=0) as b,
    ):
        kept = await b.put_many([bytes(100)] * 500)
        cached = await a.put_many([bytes(40 * KiB)] * 3)
        for ref in [*cached, cached[0]]:
            await b.get(ref)
        kept.append(await b.put(bytes(40 * KiB)))
        assert in_memory(b, cached) == [True, False, True]


async def test_a_refusal_points_to_the_file_system_when_that_set_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("trionode.store.disk.files.FolderDisk.free_bytes", lambda self: 100 * KiB)
    async with trionode.open_node(data_dir=tmp_path) as node:
        with pytest.raises(trionode.StoreFullError, match=r"80\.0 KiB in use.*its file system"):
            await node.put(bytes(200 * KiB), name="x")

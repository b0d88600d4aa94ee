"""Many names go as one change, and a missing one stops none of the others."""

import pytest
import trio

import trionode
from tests.store.support import FaultyDisk
from tests.support.clusters import open_server, proxied_pair
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.mesh.peer import Peer
from trionode.testing import open_cluster


async def give(node, names, **options):
    ref = await node.put(b"x")
    for name in names:
        await node.publish(ref, name, replace=True, **options)
    ref.release()


async def listed(session):
    return [info.name for info in await session.ls()]


async def test_many_names_cost_a_question_to_each_node_and_one_flush(tmp_path, monkeypatch):
    disk = FaultyDisk()
    names = [f"name{number}" for number in range(60)]
    async with (
        disk.open_node(name="disk", data_dir=tmp_path) as durable,
        open_server(name="server", peers=[durable.address]) as server,
        trionode.open_node(peers=[durable.address]) as script,
    ):
        await give(server, [*names, "stays"])
        asked = []
        real = Peer.call

        async def call(peer, message, *args, **options):
            asked.append(type(message).__name__)
            return await real(peer, message, *args, **options)

        await eventually(lambda: durable._parts.store.disk_writer.settled)
        disk.calls.clear()
        monkeypatch.setattr(Peer, "call", call)
        await script.delete(names)
        assert (asked.count("ClaimMany"), asked.count("Names"), asked.count("Claim")) == (2, 2, 0)
        assert disk.calls.count("commit") == 1
    async with trionode.open_node(data_dir=tmp_path) as restarted:
        assert await listed(restarted) == ["stays"]


async def test_long_lists_and_long_histories_go_in_pages(monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 7)
    monkeypatch.setattr(limits, "PAGE_BYTES", 1000)
    names = [f"name{number}" for number in range(20)]
    async with open_cluster(2) as (one, other):
        for _ in range(3):
            await give(one, names, keep=3)
        with pytest.raises(
            trionode.ObjectNotFoundError, match=r"'gone9', and 2 more names.*rest are removed"
        ):
            await other.delete([f"gone{number}" for number in range(12)] + names)
        assert await listed(one) == []
        await wait_empty(one, other)


async def test_of_racing_deletes_exactly_one_gets_each_name():
    names = [f"name{number}" for number in range(30)]
    async with open_cluster(3) as nodes:
        await give(nodes[0], names)
        removed = []

        async def delete(node, order):
            missing = await node._parts.publisher.delete(order)
            removed.extend(set(names).difference(missing))

        async with trio.open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(delete, node, names)
                nursery.start_soon(delete, node, names[::-1])
        assert sorted(removed) == sorted(names)
        await eventually(lambda: not any(node._parts.claims._lines for node in nodes))


async def test_a_name_and_its_conflict_go_together():
    async with proxied_pair(peer_timeout=0.5) as (near, far, proxy):
        proxy.refusing = True
        proxy.cut()
        async with trio.open_nursery() as nursery:
            for node in near, far:
                nursery.start_soon(give, node, ["model"])
        proxy.refusing = False

        async def has_both():
            return len(await listed(near)) == len(await listed(far)) == 2

        await eventually(has_both)
        await near.delete(await listed(near))
        assert await listed(near) == await listed(far) == []

"""A drop frees a node's copy, and never the one that is needed."""

import pytest
import trio

import trionode
from tests.store.support import FaultyDisk
from tests.support import MiB
from tests.support.clusters import holders, open_server, random_bytes
from tests.support.versions import first_version, next_version, publish, spares
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode.testing import open_cluster
from trionode.upkeep.giving_up import GivingUp
from trionode.wire.peer_messages import GiveUp

DATA = random_bytes(MiB)


@pytest.fixture
async def nodes():
    async with open_cluster(3) as nodes:
        yield nodes


async def keepers(session, name):
    return (await session.stat(name)).keepers


async def test_the_last_kept_copy_and_those_of_copies_stay_and_so_does_the_rest_of_the_list(nodes):
    first, _, third = nodes
    await first.put(DATA, name="spare")
    await first.push("spare", "node1")
    await first.put(DATA, name="last")
    assert await third.get("last") == DATA
    with pytest.raises(trionode.ConfigError, match="'last' from 'node0', since no other live node keeps it"):
        await third.drop(["spare", "last"], "node0")
    with pytest.raises(trionode.ConfigError, match="no other live node"):
        await third.drop("spare", ["node0", "node1"])
    assert await holders(third, "spare") == ("node0", "node1")

    ref = await first.put(b"small", name="pair", copies=2)
    await first.publish(ref, "alias")
    for obj in "pair", "alias", ref:
        with pytest.raises(trionode.ConfigError, match=r"'pair'.*copies=2, and that would leave 1"):
            await first.drop(obj, "node0")
    await first.broadcast(ref)
    await first.drop("alias", "node0")
    await first.drop("alias", "node0")
    assert await first._parts.repair._pass() and await third._parts.repair._pass()
    assert await holders(third, "pair") == ("node1", "node2")


async def test_a_cached_copy_goes_unless_it_is_the_last():
    async with trionode.open_node(name="reader") as reader:
        async with trionode.open_node(name="writer", peers=[reader.address]) as writer:
            await writer.put(DATA, name="x")
            await reader.get("x")
            await writer.drop("x", "reader")
            await wait_empty(reader)
            await reader.get("x")
        with pytest.raises(trionode.ConfigError, match="no other live node"):
            await reader.drop("x", "reader")
        assert await reader.get("x") == DATA


@pytest.mark.parametrize("copies", [1, 2])
async def test_of_racing_drops_all_succeed_but_those_that_would_take_too_many(nodes, copies):
    await nodes[0].put(DATA, name="x", copies=copies)
    await nodes[0].broadcast("x")
    refusals = []

    async def drop(node):
        try:
            await node.drop("x", node.name)
        except trionode.ConfigError:
            refusals.append(node.name)

    async with trio.open_nursery() as nursery:
        for node in nodes:
            nursery.start_soon(drop, node)
    assert len(refusals) == copies
    assert await keepers(nodes[0], "x") == tuple(sorted(refusals))


async def test_drops_that_do_not_take_turns_still_leave_a_copy(nodes):
    """Nodes that disagree about who is alive have different arbiters."""
    id = (await nodes[0].put(DATA, name="x"))._key
    await nodes[0].broadcast("x")
    async with trio.open_nursery() as nursery:
        for node in nodes:
            nursery.start_soon(node._parts.giving_up.give_up, GiveUp({id: 1}, [node.name]))
    assert await keepers(nodes[0], "x")


async def test_a_drain_that_hands_over_during_a_drop_is_not_undone(nodes, monkeypatch):
    first, second, _ = nodes
    await first.put(DATA, name="x")
    await first.push("x", "node1")
    real = GivingUp._ask_others

    async def ask_others(*args):
        vouched = await real(*args)
        await second.drain()
        return vouched

    monkeypatch.setattr(GivingUp, "_ask_others", ask_others)
    with pytest.raises(trionode.ConfigError, match="a push came meanwhile"):
        await first.drop("x", "node0")
    assert "node0" in await keepers(first, "x")


async def test_refs_and_views_outlast_the_copy_that_they_came_from(nodes):
    first, second, third = nodes
    (await first.put(DATA, name="x")).release()
    await first.push("x", "node1")
    (record,) = third._parts.registry.records.values()
    # Hints can be out of date, and then a ref is held at only some of the keepers.
    record.holders = ("node0",)
    ref = await third.lookup("x")
    view = await first.get("x")
    await first.drop("x", "node0")
    assert (await first.statistics()).objects == 0
    await first.delete("x")
    await first.put(bytes(MiB))
    assert view == DATA
    assert await third.get(ref) == DATA
    ref.release()
    await wait_empty(second, third)


async def test_a_copy_that_is_in_use_goes_when_that_ends(nodes):
    first, second, _ = nodes
    ref = await first.put(DATA, name="x")
    await first.push("x", "node1")
    registry = second._parts.registry
    with registry.pin(registry.find([ref._key])):
        await first.drop("x", "node1")
        assert await keepers(first, "x") == ("node0",)
        assert ref._key in registry.store.copies
    await wait_empty(second)


async def test_earlier_versions_go_where_they_can_and_bases_go_too(nodes):
    first, second, third = nodes
    await second.put(b"only here", name="log", keep=3)
    for text in b"older", b"newest":
        await first.put(text, name="log", replace=True)
        await first.push("log", "node1")
    await first.drop("log", "node1")
    assert [info.holders for info in await first.history("log")] == [("node0",), ("node0",), ("node1",)]

    weights = first_version()
    await publish(first, weights)
    await first.push("weights", "node2")
    await publish(first, next_version(weights))
    await eventually(lambda: spares(third))
    await first.drop("weights", "node2")
    await wait_empty(third)


async def test_a_drop_is_on_disk_when_it_returns_and_counts_only_on_disks_that_work(tmp_path):
    disk = FaultyDisk()
    async with open_server(name="origin") as origin:
        await origin.put(DATA, name="large")
        await origin.put(b"small", name="small")
        async with disk.open_node(name="disk", data_dir=tmp_path, peers=[origin.address]):
            disk.fail("commit")
            with pytest.raises(trionode.PushError):
                await origin.push("small", "disk")
            with pytest.raises(trionode.ConfigError):
                await origin.drop("small", "origin")
            disk.fail()
            await origin.push(["large", "small"], "disk")
            disk.fail("commit")
            with pytest.raises(trionode.StoreFullError, match="a restart may bring them back"):
                await origin.drop(["large", "small"], "disk")
            disk.fail()
            await origin.drop(["large", "small"], "disk")
            disk.fail("commit", "remove")  # From here on, it is as if the node had been killed.
        async with trionode.open_node(data_dir=tmp_path, peers=[origin.address]) as restarted:
            await wait_alive(origin, "disk")
            assert [info.holders for info in await restarted.ls()] == [("origin",), ("origin",)]
            assert not list((tmp_path / "objects").iterdir())


async def test_a_publish_whose_only_copy_on_a_disk_is_dropped_under_it_says_so(tmp_path, monkeypatch):
    async with (
        open_server(name="disk", data_dir=tmp_path) as disk,
        open_server(peers=[disk.address]) as other,
    ):
        publisher = other._parts.publisher
        secure = publisher._secure

        async def secure_and_drop(record, name):
            keepers = await secure(record, name)
            await other.drop(ref, "disk")
            return keepers

        monkeypatch.setattr(publisher, "_secure", secure_and_drop)
        ref = await other.put(DATA)
        await other.push(ref, "disk")
        with pytest.raises(trionode.StoreFullError, match=r"on node 'disk', the copy was dropped.*push"):
            await other.publish(ref, "x")
        assert await disk.get("x") == DATA

"""A name moves only when its object is safe, and a change that returned is on a disk if it needs to be."""

import errno

import pytest

import trionode
from tests.store.support import FaultyDisk, files_in
from tests.support import MiB
from tests.support.clusters import open_server, proxied_pair, random_bytes
from tests.support.waiting import eventually, wait_alive
from trionode import limits
from trionode.testing import open_cluster
from trionode.wire.objects import Version

OLD, NEW = random_bytes(MiB, 1), random_bytes(MiB, 2)
WRITES = "write", "sync", "commit", "remove"


async def after_restart(data_dir):
    async with trionode.open_node(data_dir=data_dir) as node:
        return {info.name: await node.get(info.name) for info in await node.ls()}


@pytest.mark.parametrize("new", [b"small", NEW], ids=["small", "large"])
async def test_a_keeper_that_cannot_write_fails_the_publish_and_keeps_the_old_version(tmp_path, new):
    disk = FaultyDisk()
    async with (
        disk.open_node(name="keeper", data_dir=tmp_path) as keeper,
        trionode.open_node(peers=[keeper.address]) as script,
    ):
        await keeper.put(OLD, name="model")
        ref = await script.put(new)
        await script.push(ref, "keeper")
        disk.fail(*WRITES, number=errno.ENOSPC)
        with pytest.raises(trionode.StoreFullError, match=r"'keeper'.*No space"):
            await script.publish(ref, "model", replace=True)
        assert await script.get("model") == await keeper.get("model") == OLD
    assert await after_restart(tmp_path) == {"model": OLD}


async def test_a_delete_that_reaches_no_disk_raises_and_the_object_stays_whole_there(tmp_path):
    disk = FaultyDisk()
    async with (
        disk.open_node(data_dir=tmp_path) as keeper,
        trionode.open_node(peers=[keeper.address]) as script,
    ):
        await keeper.put(OLD, name="model")
        disk.fail("commit", number=errno.EROFS)
        with pytest.raises(trionode.StoreFullError, match=r"a restart may undo it.*Read-only"):
            await script.delete("model")
    assert await after_restart(tmp_path) == {"model": OLD}


async def test_a_change_reaches_a_disk_that_recovers_without_being_asked_again(tmp_path):
    disk = FaultyDisk()
    async with disk.open_node(data_dir=tmp_path) as node:
        await node.put(OLD, name="model")
        disk.fail("commit")
        with pytest.raises(trionode.StoreFullError):
            await node.delete("model")
        disk.fail()
        await eventually(lambda: not files_in(tmp_path))
    assert await after_restart(tmp_path) == {}


async def test_one_bad_disk_beside_a_good_one_stops_no_change(tmp_path):
    disk = FaultyDisk()
    async with (
        trionode.open_node(name="good", data_dir=tmp_path / "good") as good,
        disk.open_node(name="bad", data_dir=tmp_path / "bad", peers=[good.address], peer_timeout=2) as bad,
    ):
        await good.put(OLD, name="goes", copies=2)
        ref = await good.put(NEW, copies=2)
        disk.fail(*WRITES)
        await bad.delete("goes")
        await good.publish(ref, "comes")
        disk.fail()
        await eventually(lambda: bad._parts.saver.is_saved(ref._key))
    assert await after_restart(tmp_path / "good") == await after_restart(tmp_path / "bad") == {"comes": NEW}


async def test_a_stuck_disk_says_so_and_fails_only_the_calls_that_need_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "DISK_PATIENCE_MIN_S", 0)
    disk = FaultyDisk()
    async with (
        open_server() as server,
        disk.open_node(data_dir=tmp_path, peers=[server.address], peer_timeout=2, memory=2 * MiB) as stuck,
    ):
        await stuck.put(OLD, name="model")
        disk.stalling = set(WRITES)
        try:
            await server.put(b"elsewhere", name="other")
            assert "disk is stuck" in caplog.text
            with pytest.raises(trionode.StoreFullError, match="stuck"):
                await stuck.put(NEW, name="model", replace=True)
            assert await server.get("model") == OLD
            assert await stuck.get(await stuck.put(b"in memory")) == b"in memory"
        finally:
            disk.go.set()
        await eventually(lambda: stuck._parts.store.disk_writer.settled)
        await stuck.put(NEW, name="model", replace=True)


async def test_a_node_whose_disk_is_stuck_can_still_close(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISK_PATIENCE_MIN_S", 0)
    disk = FaultyDisk()
    try:
        async with disk.open_node(data_dir=tmp_path, peer_timeout=1) as node:
            disk.stalling = {*WRITES, "close"}
            with pytest.raises(trionode.StoreFullError, match="stuck"):
                await node.put(OLD, name="model")
    finally:
        disk.go.set()


async def test_a_name_does_not_move_to_an_object_that_is_lost():
    async with trionode.open_node() as node:
        await node.put(OLD, name="model")
        async with trionode.open_node(peers=[node.address]) as script:
            await script.put(NEW, name="candidate")
            ref = await node.lookup("candidate")
        with pytest.raises(trionode.ObjectLostError):
            await node.publish(ref, "model", replace=True)
        assert await node.get("model") == OLD


async def test_a_name_does_not_move_to_an_object_that_is_out_of_reach():
    async with proxied_pair(peer_timeout=1) as (near, far, proxy):
        await near.put(OLD, name="model")
        await far.put(NEW, name="candidate")
        ref = await near.lookup("candidate")
        proxy.refusing = True
        proxy.cut()
        await wait_alive(near)
        with pytest.raises(trionode.PeerUnreachableError):
            await near.publish(ref, "model", replace=True)
        assert await near.get("model") == OLD


async def test_an_object_that_is_only_cached_is_kept_before_it_is_named():
    async with trionode.open_node(memory=2 * MiB) as node:
        async with trionode.open_node(peers=[node.address]) as script:
            await script.put(NEW, name="candidate")
            ref = await node.lookup("candidate")
            await node.get(ref)
        await node.publish(ref, "model")
        await node.put_many([OLD] * 3)  # this evicts whatever is only cached
        assert await node.get("model") == NEW


async def test_a_keeper_that_restarts_between_the_object_and_its_name_keeps_the_object(tmp_path):
    async with trionode.open_node() as script:
        options = {"name": "keeper", "data_dir": tmp_path, "peers": [script.address]}
        async with trionode.open_node(**options):
            ref = await script.put(NEW)
            await script.push(ref, "keeper")
            record = script._parts.registry.records[ref._key]
            await script._parts.publisher._secure(record, "model")
        async with trionode.open_node(**options):
            await script.publish(ref, "model")
    assert await after_restart(tmp_path) == {"model": NEW}


async def test_a_replaced_version_that_a_ref_kept_is_gone_after_a_restart(tmp_path):
    async with trionode.open_node(data_dir=tmp_path) as node:
        old = await node.put(OLD, name="model")
        await node.put(NEW, name="model", replace=True)
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert old and (await node.statistics()).objects == 1


async def test_a_script_cannot_delete_while_its_only_server_falls_silent(tmp_path):
    async with proxied_pair(peer_timeout=2, far_options={"data_dir": tmp_path}) as (script, server, proxy):
        await server.put(OLD, name="model")
        proxy.refusing = True
        proxy.cut()
        with pytest.raises(trionode.PeerUnreachableError, match="a restart may undo it"):
            await script.delete("model")


async def test_a_name_does_not_remember_the_scripts_that_wrote_it():
    async with open_server() as server:
        for run in range(10):
            async with trionode.open_node(peers=[server.address], memory=MiB, drain=True) as script:
                await script.put(run, name="latest", replace=True)
        assert await server.get("latest") == 9
        assert len(server._parts.name_service.table.state("latest").seen) == 1


async def test_a_version_whose_writer_was_cut_off_with_its_stamp_is_not_replaced_unseen(tmp_path):
    async with proxied_pair(peer_timeout=1, far_options={"data_dir": tmp_path}) as (script, server, proxy):
        name_service, ref = script._parts.name_service, await script.put("from the script")
        descriptor = script._parts.registry.records[ref._key].descriptor
        async with script._parts.claims.claim("name") as stamp:
            proxy.refusing = True
            proxy.cut()
            version = Version(stamp.writer, stamp.serial, descriptor, 1)
            name_service.apply(name_service.describe(name_service.table.propose("name", version)))
        await wait_alive(server)
        await server.put("from the server", name="name")
        proxy.refusing = False

        async def both_listed():
            return len(await server.ls()) == 2

        await eventually(both_listed)
        values = await server.get_many([info.name for info in await server.ls()])
        assert sorted(values) == ["from the script", "from the server"]


@pytest.mark.parametrize("call", ["put", "broadcast"])
async def test_a_suspect_node_that_gets_no_copy_is_named(caplog, call):
    async with proxied_pair(peer_timeout=12) as (near, _, proxy):
        near._parts.cluster.peers["far"].silence_s = 6
        proxy.freeze()
        if call == "put":
            await near.put(b"x", copies="all")
        else:
            await near.broadcast(await near.put(b"x"))
        assert "node 'far' got no copy" in caplog.text


async def test_a_closed_inbox_leaves_nothing_behind():
    async with open_cluster(2) as (sender, receiver):
        for number in range(20):
            async with receiver.open_inbox(f"reply/{number}") as refs:
                for node in sender, receiver:
                    await node.push(await node.put(number), receiver.name, inbox=f"reply/{number}")
                    assert await receiver.get(await anext(refs)) == number
        await eventually(lambda: not any(receiver._parts.inboxes._delivered.values()))


async def test_a_missing_name_with_names_under_it_says_so():
    async with trionode.open_node() as node:
        await node.put(1, name="sales/2024")
        with pytest.raises(trionode.ObjectNotFoundError, match="under it, such as 'sales/2024'"):
            await node.get("sales")
        with pytest.raises(trionode.ObjectNotFoundError, match="named 'sale': see"):
            await node.get("sale")

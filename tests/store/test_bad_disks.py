"""Disks that are full, slow, failing or damaged."""

import errno
import os
import sqlite3
from contextlib import closing

import pytest
import trio

import trionode
from tests.store.support import (
    Child,
    FaultyDisk,
    files_in,
    flip_byte,
    is_pattern,
    linux_only,
    mount_private,
    pattern,
    store_of,
    wait_unused,
)
from tests.support import KiB, MiB
from tests.support.waiting import eventually, eventually_blocking, wait_empty
from trionode import ConfigError, CorruptObjectError, ObjectLostError, PushError, StoreFullError, blocking


@linux_only
@pytest.mark.parametrize("size", [48 * KiB, 3 * MiB])
@pytest.mark.parametrize("durable", [False, True])
def test_a_disk_that_really_fills_harms_nothing_and_recovers(spills, durable, size):
    def fill_up():
        mount_private(spills, (26 if durable else 10) * MiB)
        data_dir = spills / "data" if durable else None
        with blocking.open_node(memory=4 * MiB, disk="1GiB", data_dir=data_dir) as node:
            for _ in range(2):
                refs = []
                with pytest.raises(StoreFullError, match="cannot write to its disk") as kept:
                    while True:
                        refs.append(node.put(pattern(len(refs), size)))
                assert len(refs) * size > 6 * MiB
                eventually_blocking(lambda: store_of(node).disk_writer.settled)
                assert all(file.stat().st_size == size for file in files_in(spills))
                for seed in range(len(refs)):
                    assert is_pattern(node.get(refs[seed]), seed, size)
                del refs, kept
                wait_unused(node)
        yield

    with Child(fill_up) as child:
        child.step()


@linux_only
def test_a_data_directory_full_of_named_objects_can_still_delete_them(spills):
    def fill_up():
        mount_private(spills, 20 * MiB)
        with blocking.open_node(disk="1GiB", data_dir=spills / "data") as node, pytest.raises(StoreFullError):
            for count in range(10_000):
                node.put(pattern(count, 48 * KiB), name=str(count))
        with blocking.open_node(disk="1GiB", data_dir=spills / "data") as node:
            assert len(node.ls()) == count > 10
            for number in range(count):
                assert is_pattern(node.get(str(number)), number, 48 * KiB)
                node.delete(str(number))
            node.put(pattern(1), name="again")
        yield

    with Child(fill_up) as child:
        child.step()


@linux_only
def test_a_node_starts_on_a_disk_that_another_program_has_filled(spills):
    def restart():
        mount_private(spills, 20 * MiB)
        with blocking.open_node(disk="1GiB", data_dir=spills / "data") as node:
            node.put(pattern(1, MiB), name="model")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (spills / "other").write_bytes(bytes(20 * MiB))
        with blocking.open_node(disk="1GiB", data_dir=spills / "data") as node:
            assert is_pattern(node.get("model"), 1, MiB)
            node.delete("model")
        yield

    with Child(restart) as child:
        child.step()


@linux_only
@pytest.mark.parametrize("size", [48 * KiB, 3 * MiB])
def test_the_default_budget_of_a_start_on_a_full_disk_rises_once_room_is_made(spills, size):
    def restart():
        mount_private(spills, 64 * MiB)
        with blocking.open_node(data_dir=spills / "data") as node:
            node.put(pattern(1, 4 * MiB), name="model")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (spills / "other").write_bytes(bytes(64 * MiB))
        with blocking.open_node(data_dir=spills / "data") as node:
            with pytest.raises(StoreFullError, match="make room there"):
                node.put(pattern(2, size), name="next")
            (spills / "other").unlink()
            node.put(pattern(2, size), name="next")
            assert 0.7 * 64 * MiB < store_of(node).disk_writer.space.budget_bytes <= 0.8 * 64 * MiB
        with blocking.open_node(data_dir=spills / "data") as node:
            assert is_pattern(node.get("next"), 2, size)
        yield

    with Child(restart) as child:
        child.step()


@linux_only
def test_a_file_that_is_not_written_yet_does_not_raise_the_default_budget(spills):
    def reserve_and_put():
        mount_private(spills, 64 * MiB)
        with blocking.open_node(memory=MiB) as node:
            space = store_of(node).disk_writer.space
            budget_bytes = space.budget_bytes
            written = node.put(pattern(1, 10 * MiB))
            assert space.written_bytes >= 10 * MiB
            unwritten = space.new_file(30 * MiB)
            with pytest.raises(StoreFullError, match="no room for 20"):
                node.put(pattern(2, 20 * MiB))
            assert space.budget_bytes == pytest.approx(budget_bytes, abs=MiB)
            del written, unwritten
        yield

    with Child(reserve_and_put) as child:
        child.step()


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO])
@pytest.mark.parametrize("size", [2 * MiB, 12 * MiB])
async def test_an_error_that_is_kept_pins_no_room(spills, number, size):
    disk = FaultyDisk()
    async with disk.open_node(memory=2 * MiB) as node, trionode.open_node(peers=[node.address]) as peer:
        old = await node.put(pattern(1, 2 * MiB))
        disk.fail("write", number=number)
        with pytest.raises(StoreFullError, match=os.strerror(number)) as put_error:
            await node.put(pattern(2, size))
        with pytest.raises(PushError) as push_error:
            await peer.push(await peer.put(pattern(2, size)), node.name)
        async with trionode.connect(node.address) as client:
            with pytest.raises(StoreFullError) as client_error:
                await client.put(pattern(2, size))
            assert is_pattern(await node.get(old), 1, 2 * MiB)
            del old
            await wait_empty(node)
        assert not files_in(spills)
        assert put_error and push_error and client_error


@pytest.mark.parametrize("memory", [MiB, 128 * MiB])
async def test_a_cancelled_put_gives_its_room_back(memory):
    async with trionode.open_node(memory=memory) as node, trionode.connect(node.address) as client:
        for session in node, client:
            with trio.CancelScope() as scope:
                await session.put(pattern(1, 80 * MiB), progress=lambda _, scope=scope: scope.cancel())
            assert scope.cancelled_caught
            await wait_empty(node)


async def test_a_stalled_spill_stops_neither_heartbeats_nor_other_calls():
    disk = FaultyDisk()
    disk.stalling = {"write"}
    async with (
        disk.open_node(memory=3 * MiB, peer_timeout=2) as a,
        trionode.open_node(peers=[a.address], peer_timeout=2) as b,
        trio.open_nursery() as nursery,
    ):
        old = await a.put(pattern(1, 2 * MiB), name="old")
        nursery.start_soon(a.put, pattern(2, 2 * MiB))
        await eventually(disk.stalled.is_set)
        cluster, ticks = b._parts.cluster, []
        b._parts.owner.tick = lambda: ticks.append(cluster.peers[a.name].alive)
        try:
            await a.put(b"small", name="small")
            assert await b.get("small") == b"small"
            assert is_pattern(await b.get(old), 1, 2 * MiB)
            await eventually(lambda: len(ticks) * cluster.timing.tick_s > cluster.timing.timeout_s)
        finally:
            disk.go.set()
        assert all(ticks)


@pytest.mark.parametrize(
    ("method", "size"), [("commit", KiB), ("commit", MiB), ("sync", MiB), ("write", MiB)]
)
async def test_a_name_is_refused_while_its_object_cannot_be_made_durable(tmp_path, method, size):
    disk = FaultyDisk()
    async with disk.open_node(data_dir=tmp_path) as node:
        ref = await node.put(pattern(1, size))
        disk.fail(method)
        with pytest.raises(StoreFullError, match="Input/output error"):
            await node.publish(ref, "x")
        assert await node.ls() == []
        disk.fail()
        disk.calls.clear()
        await node.publish(ref, "x")
        assert method != "sync" or "write" in disk.calls, "pages that a failed sync lost were trusted"
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert is_pattern(await node.get("x"), 1, size)


async def test_a_commit_that_fails_part_way_through_a_batch_is_not_overlooked(tmp_path):
    disk = FaultyDisk()
    async with disk.open_node(data_dir=tmp_path) as node:
        refs, store = [await node.put(b"small"), await node.put(pattern(1))], store_of(node)
        copies = [store.copies[ref._key] for ref in refs]
        disk.stalling = {"sync"}
        disk.fail("commit")

        async def commit_meanwhile():
            await eventually(disk.stalled.is_set)
            store.disk_writer.nudge()
            await eventually(lambda: store.disk_writer.settled)
            disk.fail()
            disk.go.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(commit_meanwhile)
            await store.persist(copies)
            await store.disk_writer.flush()
        assert [copy.committed for copy in copies] == [True, True]


DAMAGE = {
    "flipped": lambda file: flip_byte(file, 2 * MiB + 5),
    "cut": lambda file: os.truncate(file, 2 * MiB + 5),
    "missing": os.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("use", ["restore", "map", "read", "get_path", "send"])
async def test_a_damaged_file_with_no_other_holder_is_an_error(tmp_path, damage, use):
    async with trionode.open_node(data_dir=tmp_path / "data") as node:
        await node.put(pattern(1, 3 * MiB).tobytes(), name="x")
    DAMAGE[damage](*files_in(tmp_path))
    async with (
        trionode.open_node(data_dir=tmp_path / "data", memory=MiB if use == "map" else 8 * MiB) as node,
        trionode.open_node(peers=[node.address]) as peer,
    ):
        with pytest.raises(CorruptObjectError) as kept:
            if use == "read":
                await node.read("x", 2 * MiB, 100)
            elif use == "get_path":
                await node.get_path("x", tmp_path / "out")
            else:
                await (peer if use == "send" else node).get("x")
        await wait_empty(node, peer)
        assert kept and os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_file_is_fetched_again_from_a_holder(spills, damage):
    async with trionode.open_node(memory=MiB) as a, trionode.open_node(peers=[a.address]) as b:
        ref = await a.put(pattern(1, 3 * MiB), copies=2)
        DAMAGE[damage](*files_in(spills))
        assert is_pattern(await a.get(ref), 1, 3 * MiB)
        assert set((await b.stat(ref)).holders) == {a.name, b.name}


def change_index(folder, statement):
    with closing(sqlite3.connect(folder / "index.sqlite")) as index, index:
        assert index.execute(statement).rowcount == 1


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("UPDATE small SET data = x'00' WHERE data = CAST('harmed' AS BLOB)", CorruptObjectError),
        ("UPDATE small SET data = 7 WHERE data = CAST('harmed' AS BLOB)", CorruptObjectError),
        ("DELETE FROM small WHERE data = CAST('harmed' AS BLOB)", CorruptObjectError),
        ("UPDATE objects SET record = x'00' WHERE id = (SELECT min(id) FROM objects)", ObjectLostError),
        ("UPDATE names SET record = 'text' WHERE name = 'x'", trionode.ObjectNotFoundError),
    ],
)
@pytest.mark.parametrize("with_holder", [False, True])
async def test_a_damaged_row_costs_only_its_own_object(tmp_path, statement, error, with_holder):
    async with trionode.open_node() as peer:
        options = {"data_dir": tmp_path, "peers": [peer.address] * with_holder}
        async with trionode.open_node(**options) as node:
            await node.put(b"harmed", name="x", copies="all")
            await node.put(b"whole", name="y")
        change_index(tmp_path, statement)
        async with trionode.open_node(**options) as node:
            if with_holder:
                assert await node.get("x") == b"harmed"
            else:
                with pytest.raises(error):
                    await node.get("x")
            assert await node.get("y") == b"whole"


async def test_an_index_that_is_not_a_database_is_refused_and_left_alone(tmp_path):
    async with trionode.open_node(data_dir=tmp_path) as node:
        await node.put(pattern(1), name="x")
    (tmp_path / "index.sqlite").write_bytes(b"junk" * 5000)
    with pytest.raises(ConfigError, match="cannot read the data directory"):
        async with trionode.open_node(data_dir=tmp_path):
            pass
    assert len(files_in(tmp_path)) == 1
    assert (tmp_path / "index.sqlite").read_bytes() == b"junk" * 5000

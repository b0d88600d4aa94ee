"""Disks that are full, slow, failing or damaged."""

import os
import sqlite3
from contextlib import closing

import pytest

import trionode
from tests.store.support import (
    Child,
    files_in,
    flip_byte,
    is_pattern,
    linux_only,
    mount_private,
    pattern,
)
from tests.support import KiB, MiB
from tests.support.waiting import wait_empty
from trionode import ConfigError, CorruptObjectError, ObjectLostError, StoreFullError, blocking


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

"""Blocks in any order, through real sockets to real files, and across a restart."""

import os
import sqlite3
from contextlib import closing

import msgspec
import pytest
import trio
from xxhash import xxh3_64_digest

import trionode
from tests.store.support import files_in, flip_byte, store_of
from tests.support import MiB
from tests.support.clusters import random_bytes
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.store.disk.rows import OBJECT_ROWS, ObjectRow
from trionode.store.draft import Draft
from trionode.testing import open_cluster
from trionode.wire.frames import checksum

BLOCKS = 12
DATA = random_bytes(BLOCKS * MiB - 1000)


async def test_an_object_goes_from_several_disks_to_another_within_the_budget(tmp_path, monkeypatch):
    data = random_bytes(40 * MiB + 5)
    waiting = []
    accept = Draft.accept

    def accept_and_count(draft, *args, **kwargs):
        accept(draft, *args, **kwargs)
        waiting.append(len(draft._unwritten))
        assert draft.memory is None

    monkeypatch.setattr(Draft, "accept", accept_and_count)
    async with (
        open_cluster(3, secret=os.environ["TRIONODE_SECRET"], memory=2 * MiB) as holders,
        trionode.open_node(peers=[holders[0].address], data_dir=tmp_path, memory=2 * MiB) as sink,
    ):
        ref = await holders[0].put(data)
        await holders[0].push(ref, [node.name for node in holders[1:]])
        before = [(await node.statistics()).bytes_sent_from_disk for node in holders]
        await holders[0].push(ref, sink.name)
        for node, sent in zip(holders, before, strict=True):
            assert (await node.statistics()).bytes_sent_from_disk > sent
        assert max(waiting) <= 2 * limits.DISK_WINDOW_BLOCKS + len(holders)
        assert (await sink.statistics()).memory_used == 0
        (file,) = files_in(tmp_path)
        assert file.read_bytes()[: len(data)] == data
        ref.release()
        await wait_empty(*holders, sink)


def records_in(folder):
    with closing(sqlite3.connect(folder / "index.sqlite")) as index:
        return [record for (record,) in index.execute("SELECT record FROM objects")]


def replace_later_blocks(folder, later):
    """With None the row ends before them, as it did in the first release."""
    (record,) = records_in(folder)
    fields = msgspec.msgpack.decode(record[8:])[: ObjectRow.__struct_fields__.index("later")]
    body = msgspec.msgpack.encode(fields if later is None else [*fields, later])
    with closing(sqlite3.connect(folder / "index.sqlite")) as index, index:
        index.execute("UPDATE objects SET record = ?", [xxh3_64_digest(body) + body])


async def leave_unfinished(source, folder, blocks):
    """Run a node that receives just these blocks of the object, and syncs them. The rest of its file is wrong."""
    async with trionode.open_node(peers=[source.address], data_dir=folder, memory=MiB) as node:
        store = store_of(node)
        (copy,) = store_of(source).copies.values()
        draft = await store.reserve(copy.descriptor, kept=True)
        async with trio.open_nursery() as nursery:
            draft.start(nursery, resumable=True)
            for index in blocks:
                await draft.wait_until(lambda: draft.room > 0)
                place = draft.place(index)
                place[:] = DATA[index * MiB : (index + 1) * MiB]
                draft.accept(index, place, checksum(place))
            del place
            await eventually(lambda: count_recorded(store) == len(blocks))
            nursery.cancel_scope.cancel()
    (file,) = files_in(folder)
    for index in set(range(max(blocks))) - set(blocks):
        flip_byte(file, index * MiB)


def count_recorded(store):
    rows = map(OBJECT_ROWS.unpack, store.disk_writer.disk.load().objects.values())
    return sum(len(row.sums) + len(row.later) for row in rows)


async def bytes_to_finish(source, folder):
    async with trionode.open_node(peers=[source.address], data_dir=folder, memory=MiB) as node:
        assert await node.get("x") == DATA
        return (await node.statistics()).bytes_received


@pytest.mark.parametrize("blocks", [[7, 0, 4, 1, 5], [BLOCKS - 1, 3]], ids=["a start", "the short end"])
async def test_a_restart_resumes_with_exactly_the_blocks_that_were_synced(tmp_path, blocks):
    async with trionode.open_node() as source:
        await source.put(DATA, name="x")
        await leave_unfinished(source, tmp_path, blocks)
        kept_bytes = sum(len(DATA[index * MiB : (index + 1) * MiB]) for index in blocks)
        assert await bytes_to_finish(source, tmp_path) == len(DATA) - kept_bytes


async def test_a_row_that_knows_only_of_a_start_still_resumes(tmp_path):
    async with trionode.open_node() as source:
        await source.put(DATA, name="x")
        await leave_unfinished(source, tmp_path, [0, 1, 2, 8])
        replace_later_blocks(tmp_path, None)
        assert await bytes_to_finish(source, tmp_path) == len(DATA) - 3 * MiB


@pytest.mark.parametrize("damage", ["file cut short", "block out of range", "wrong checksum"])
async def test_an_unfinished_transfer_that_cannot_be_trusted_starts_again(tmp_path, damage):
    async with trionode.open_node() as source:
        await source.put(DATA, name="x")
        await leave_unfinished(source, tmp_path, [0, 8])
        if damage == "file cut short":
            os.truncate(*files_in(tmp_path), 8 * MiB + 1)
        else:
            replace_later_blocks(tmp_path, [(BLOCKS if damage == "block out of range" else 8, 1)])
        assert await bytes_to_finish(source, tmp_path) >= len(DATA)

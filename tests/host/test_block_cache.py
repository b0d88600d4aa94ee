"""Short reads of an object that is elsewhere move each block once."""

import ctypes

import numpy as np
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import trionode
from tests.support import SECRET
from tests.support.clusters import random_bytes
from tests.support.waiting import wait_empty
from trionode import limits
from trionode.limits import MiB
from trionode.store.block_cache import BlockCache
from trionode.store.memory.segment import Segment
from trionode.testing import open_cluster
from trionode.wire.objects import Descriptor

CONTENT = random_bytes(4 * MiB + 77)


async def read_a_hundred_times(session, *, at_once):
    async def read(offset):
        assert await session.read("large", offset, 5000) == CONTENT[offset : offset + 5000]

    async with trio.open_nursery() as nursery:
        for offset in range(MiB, MiB + 100 * 9000, 9000):
            if at_once:
                nursery.start_soon(read, offset)
            else:
                await read(offset)


@pytest.mark.parametrize("at_once", [False, True], ids=["in turn", "at once"])
async def test_a_hundred_reads_of_one_block_move_it_once_and_it_goes_with_its_object(at_once):
    async with open_cluster(2) as (holder, reader):
        (await holder.put(CONTENT, name="large")).release()
        await read_a_hundred_times(reader, at_once=at_once)
        counters = await reader.statistics()
        assert (counters.bytes_received, counters.memory_used, counters.objects) == (MiB, MiB, 0)
        await holder.delete("large")
        await wait_empty(holder, reader)


async def test_a_client_elsewhere_gets_the_block_once_too(monkeypatch):
    monkeypatch.setattr(Segment, "attach", lambda *_: None)
    async with open_cluster(1, secret=SECRET) as (host,), trionode.connect(host.address) as client:
        await host.put(CONTENT, name="large")
        await read_a_hundred_times(client, at_once=False)
        assert client._host.link.reader.chunk_bytes == MiB


async def test_writing_through_a_read_changes_no_later_one():
    async with open_cluster(2) as (holder, reader):
        await holder.put(CONTENT, name="large")
        for _ in range(3):
            part = await reader.read("large", 10, 1000)
            assert part == CONTENT[10:1010]
            ctypes.memset(np.frombuffer(part, np.uint8).ctypes.data, 0, 1000)


async def test_cached_blocks_stay_within_the_budget_and_give_way_to_a_put():
    async with open_cluster(2, secret=SECRET) as (holder, _):
        await holder.put(CONTENT, name="large")
        async with trionode.open_node(peers=holder.address, memory=2 * MiB, disk=0) as reader:
            for offset in range(0, len(CONTENT), MiB):
                assert await reader.read("large", offset + 1, 10) == CONTENT[offset + 1 : offset + 11]
                assert (await reader.statistics()).memory_used <= 2 * MiB
            ref = await reader.put(bytes(2 * MiB))
            assert await reader.get(ref) == bytes(2 * MiB)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(1, 400)), max_size=30))
def test_any_reads_give_the_right_bytes_within_the_bound(reads):
    content = CONTENT[:1000]
    descriptor = Descriptor(bytes(16), len(content), 0, "bytes", b"", "here")
    cache = BlockCache()

    async def bring(start, end):
        assert start % 16 == 0 and (end % 16 == 0 or end == len(content))
        await trio.lowlevel.checkpoint()
        return memoryview(content[start:end])

    async def read(offset, length):
        length = min(length, len(content) - offset)
        assert await cache.read(descriptor, offset, length, bring) == content[offset : offset + length]
        assert cache.used_bytes <= 512

    async def main():
        async with trio.open_nursery() as nursery:
            for offset, length in reads:
                nursery.start_soon(read, offset, length)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BLOCK_BYTES", 16)
        patch.setattr(limits, "BLOCK_CACHE_BYTES", 512)
        trio.run(main)
    cache.drop_object(descriptor.id)
    assert cache.used_bytes == 0

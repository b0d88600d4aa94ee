"""Load slows callers down and closes no link. The limits are scaled down, so that hundreds of calls will do."""

import math

import pytest
import trio
import trio.testing

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.support.sessions import connect_by_socket
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.host.listing import ListingCalls
from trionode.wire.peer_messages import Output

SMALL = random_bytes(60_000)
LARGE = random_bytes(200_000)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "BUSY_BYTES", 128 * KiB)
    monkeypatch.setattr(limits, "CALLS_AHEAD", 16)
    monkeypatch.setattr(limits, "WORKING_BYTES", 512 * KiB)
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 3 * MiB)


async def at_once(count, call):
    results = [None] * count

    async def run(index):
        results[index] = await call(index)

    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            for index in range(count):
                nursery.start_soon(run, index)
    return results


@pytest.mark.parametrize("memory", ["256MiB", "2MiB"], ids=["in memory", "spilling"])
@pytest.mark.parametrize("value", [SMALL, LARGE], ids=["small", "large"])
async def test_many_puts_and_gets_on_one_client(value, memory):
    async with trionode.open_node(memory=memory) as node, connect_by_socket(node.address) as client:
        refs = await at_once(150, lambda index: client.put(value))
        assert await at_once(150, lambda index: client.get(refs[index])) == [value] * 150
        assert await at_once(50, lambda index: client.get_many(refs[index : index + 5])) == [[value] * 5] * 50
        for ref in refs:
            ref.release()
        await wait_empty(node)


async def test_gets_that_wait_for_a_name_hold_nothing_up():
    async with trionode.open_node() as node, connect_by_socket(node.address) as client:
        (connection,) = node._parts.clients.connections.values()

        async def put_at_last():
            await eventually(lambda: len(connection.link._answers.open_calls) == 300)
            await client.put(SMALL, name="late")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(put_at_last)
            assert await at_once(300, lambda index: client.get("late", wait=True)) == [SMALL] * 300


async def test_few_listings_are_made_at_once(monkeypatch):
    describe = ListingCalls.describe
    under_way = most = 0

    async def count(*args):
        nonlocal under_way, most
        under_way += 1
        most = max(most, under_way)
        try:
            await trio.testing.wait_all_tasks_blocked()
            return await describe(*args)
        finally:
            under_way -= 1

    monkeypatch.setattr(ListingCalls, "describe", count)
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        await node.put(1, name="one")

        async def ls(index):
            with trio.move_on_after(0.001 if index % 2 else 60):  # a cancelled one must give up its place
                assert [row.name for row in await client.ls()] == ["one"]

        await at_once(200, ls)
        assert most == 8


async def test_peers_that_flood_each_other_with_named_puts_and_pushes():
    async with proxied_pair() as (near, far, proxy):

        async def send(index):
            source, target = (near, far) if index % 2 else (far, near)
            await source.push(await source.put(SMALL, name=f"{index:01000}"), target.name)

        await at_once(400, send)
        assert [len(row.holders) for row in await near.ls()] == [2] * 400
        assert proxy.connections == 1


async def test_bulky_jobs_wait_for_a_link_that_is_held_up():
    async with proxied_pair(far_options={"workers": 1}) as (near, _far, proxy):
        assert await near.get(await near.submit(bytes, SMALL)) == SMALL
        proxy.freeze()
        for _ in range(400):  # each cancelled task makes way for another
            await near.cancel(await near.submit(bytes, SMALL))
        refs = [await near.submit(bytes, SMALL) for _ in range(100)]
        assert near._parts.cluster.peers["far"].link.backlog_bytes < MiB
        proxy.thaw()
        assert await near.get_many(refs) == [SMALL] * 100
        assert proxy.connections == 1


async def test_bulky_results_wait_for_a_link_that_is_busy():
    async with proxied_pair(far_options={"workers": 1}) as (near, far, proxy):
        await near.get(await near.submit(bytes, 1))
        link = far._parts.cluster.peers["near"].link
        link.writer._backlog_limit = 100 * MiB
        proxy.down.bytes_per_s = MiB
        for _ in range(400):  # more than the kernel's buffers take
            link.send(Output(0, "x" * 60_000))
        ref = await near.submit(bytes, 60_000)
        await eventually(lambda: far._parts.executor._reports._batches.awaited_links)
        proxy.down.bytes_per_s = math.inf
        assert await near.get(ref) == bytes(60_000)
        assert proxy.connections == 1

"""A laptop and a far node, which cannot dial each other, use each other's objects through a gateway."""

from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import random_bytes
from tests.support.proxy import open_proxy
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode import limits

both_sizes = pytest.mark.parametrize("size", [100, 3 * MiB + 5])


@pytest.fixture(autouse=True)
def quick_heartbeats(monkeypatch):
    """Names pass through a gateway after a few heartbeats."""
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.02)


@asynccontextmanager
async def split_cluster(*gateways, laptop=None):
    """``far`` dials the first gateway through ``proxy``. A call that waited for ``peer_timeout`` would hang."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context

        async def start(name, peers, **options):
            addresses = [str(peer.address) for peer in peers]
            return await enter(trionode.open_node(name=name, peers=addresses, peer_timeout=600, **options))

        nowhere = await enter(open_proxy("127.0.0.1:1"))
        nowhere.refusing = True
        hidden = str(nowhere.address)
        nodes = []
        for index, options in enumerate(gateways or [{}]):
            nodes.append(await start(f"gateway{index}", nodes, **options))
        proxy = await enter(open_proxy(nodes[0].address, record=False))
        cluster = SimpleNamespace(gateways=nodes, gateway=nodes[0], proxy=proxy)
        cluster.far = await start("far", [proxy], advertise=hidden)
        cluster.laptop = await start("laptop", nodes, advertise=hidden, **(laptop or {}))
        for node in (cluster.far, cluster.laptop):
            await wait_alive(node, *(gateway.name for gateway in nodes))
        try:
            yield cluster
        finally:
            proxy.down.bytes_per_s = proxy.up.bytes_per_s = float("inf")
            proxy.thaw()


def give_up_on_far(node):
    """Until it counts as down, calls wait in case a link is yet made."""
    node._parts.liveness.mark_refused(node._parts.cluster.peers["far"])


def pins(node):
    return sum(record.pins for record in node._parts.registry.records.values())


async def received(node):
    return (await node.statistics()).bytes_received


@both_sizes
async def test_each_gets_what_the_other_holds_and_nothing_is_left(size):
    async with split_cluster() as it:
        for seed, (writer, reader) in enumerate([(it.far, it.laptop), (it.laptop, it.far)]):
            value = random_bytes(size, seed)
            await writer.put(value, name=writer.name)
            assert await reader.get(writer.name, wait=True) == value
            await writer.delete(writer.name)
        await wait_empty(it.far, it.gateway, it.laptop)


async def test_many_objects_a_folder_and_a_listing(tmp_path):
    values = [b"", *(random_bytes(size, size) for size in [*range(1, 1200), 70 * KiB, 2 * MiB])]
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "file").write_bytes(values[-1])
    async with split_cluster() as it:
        refs = await it.far.put_many(values)
        await it.far.put_path(tmp_path / "in", name="folder")
        await it.laptop.lookup("folder", wait=True)
        give_up_on_far(it.laptop)
        assert [info.holders for info in await it.laptop.ls()] == [("far",)]
        assert await it.laptop.get_many(refs) == values
        await it.laptop.get_path("folder", tmp_path / "out")
        assert (tmp_path / "out" / "file").read_bytes() == values[-1]


async def test_a_range_moves_only_its_blocks_even_through_a_gateway_with_no_room():
    value = random_bytes(9 * MiB + 10)
    async with split_cluster({"memory": "2MiB", "disk": 0}) as it:
        ref = await it.far.put(value)
        assert await it.laptop.read(ref, 3 * MiB + 1, 10) == value[3 * MiB + 1 : 3 * MiB + 11]
        assert await received(it.laptop) == await received(it.gateway) == MiB
        assert await it.laptop.read(ref, 9 * MiB + 5) == value[-5:]
        assert await it.laptop.read(ref, 5) == value[5:]
        ref.release()
        await wait_empty(it.gateway, it.laptop)


async def test_a_watch_follows_a_name():
    async with split_cluster() as it, it.laptop.watch("name") as versions:
        for value in (b"first", random_bytes(MiB)):
            await it.far.put(value, name="name", replace=True)
            assert await it.laptop.get(await anext(versions)) == value


@both_sizes
async def test_a_node_pushes_what_it_does_not_hold(size):
    values = [random_bytes(size, seed) for seed in range(3)]
    async with split_cluster() as it, it.laptop.open_inbox("inbox") as inbox:
        await it.gateway.push(await it.far.put_many(values), "laptop", inbox="inbox")
        assert [await it.laptop.get(await anext(inbox)) for _ in values] == values


async def test_a_task_gets_its_arguments():
    async with split_cluster(laptop={"workers": 1}) as it:
        small = await it.far.put(b"small")
        large = await it.far.put(bytes(2 * MiB))
        result = await it.gateway.submit(lambda a, b: len(a) + len(b), small, large)
        assert await it.gateway.get(result) == 5 + 2 * MiB


async def test_a_ref_keeps_its_object_until_it_is_released():
    async with split_cluster() as it:
        await it.far.put(b"precious", name="name")
        ref = await it.laptop.lookup("name", wait=True)
        await it.far.delete("name")
        await eventually(lambda: it.laptop._parts.name_service.table.count == 0)
        assert await it.laptop.get(ref) == b"precious"
        ref.release()
        await wait_empty(it.far, it.gateway, it.laptop)


async def test_a_name_given_from_afar_outlives_the_ref():
    async with split_cluster() as it:
        await it.far.put(b"precious", name="old")
        ref = await it.laptop.lookup("old", wait=True)
        await it.far.delete("old")
        await it.laptop.publish(ref, "new")
        ref.release()
        assert await it.far.get("new", wait=True) == b"precious"


async def test_a_large_object_streams_through_and_a_cancel_ends_the_errand():
    async with split_cluster() as it:
        ref = await it.far.put(bytes(16 * MiB))
        it.proxy.up.bytes_per_s = 8 * MiB
        async with trio.open_nursery() as nursery:
            nursery.start_soon(it.laptop.get, ref)
            await eventually(lambda: received(it.laptop))
            assert await received(it.gateway) < 16 * MiB
            nursery.cancel_scope.cancel()
        await wait_empty(it.gateway, it.laptop)
        assert pins(it.gateway) == 0


async def test_a_lost_object_fails_at_once_as_lost():
    async with split_cluster() as it:
        await it.far.put(b"doomed", name="name")
        ref = await it.laptop.lookup("name", wait=True)
        it.far._parts.store.remove(ref._key)
        with pytest.raises(trionode.ObjectLostError, match="no live node has object"):
            await it.laptop.get(ref)


async def test_more_than_the_gateway_has_room_for_passes_a_little_at_a_time():
    values = [random_bytes(MiB, seed) for seed in range(12)]
    async with split_cluster({"memory": "4MiB", "disk": 0}) as it:
        assert await it.laptop.get_many(await it.far.put_many(values)) == values


async def test_a_full_gateway_is_passed_over():
    value = random_bytes(6 * MiB)
    full = {"memory": "2MiB", "disk": 0}
    async with split_cluster(full, {}, full) as it:
        assert await it.laptop.get(await it.far.put(value)) == value


async def test_the_error_says_why_no_gateway_could_help():
    async with split_cluster({"memory": "2MiB", "disk": 0}) as it:
        ref = await it.far.put(bytes(6 * MiB))
        with pytest.raises(trionode.PeerUnreachableError, match=r"no link to a holder.* 'gateway0': .*room"):
            await it.laptop.stat(ref)
            give_up_on_far(it.laptop)
            await it.laptop.get(ref)
        await eventually(lambda: pins(it.gateway) == 0)

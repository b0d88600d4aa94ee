"""Names, holds and copies across a cluster that loses nodes and links."""

import contextlib

import pytest
import trio

import trionode
from tests.support import SECRET, MiB
from tests.support.clusters import proxied_pair
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode.testing import open_cluster


@contextlib.asynccontextmanager
async def apart(near, far, proxy):
    proxy.refusing = True
    proxy.cut()
    await wait_alive(near)
    await wait_alive(far)
    yield
    proxy.refusing = False

    async def agreed():
        ours, theirs = [[(row.name, row.id) for row in await node.ls()] for node in (near, far)]
        return ours == theirs

    await eventually(agreed)


async def test_of_racing_puts_exactly_one_wins():
    async with open_cluster(4) as nodes:
        for round in range(20):
            winners = []

            async def race(node, name=f"race {round}", winners=winners):
                with contextlib.suppress(trionode.NameTakenError):
                    await node.put(node.name, name=name)
                    winners.append(node.name)

            async with trio.open_nursery() as nursery:
                for node in nodes:
                    nursery.start_soon(race, node)
            assert [await node.get(f"race {round}") for node in nodes] == winners * 4


async def test_racing_replaces_leave_no_conflict():
    async with open_cluster(3) as nodes:

        async def write_and_read(node):
            for n in range(30):
                await node.put(n, name="latest", replace=True)
                assert await node.get("latest") in range(30)
                assert await node.get(await node.lookup("latest")) in range(30)

        async with trio.open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(write_and_read, node)
        assert [row.name for row in await nodes[0].ls()] == ["latest"]
        await nodes[0].delete("latest")
        await wait_empty(*nodes)


async def test_nodes_that_were_apart_converge():
    async with proxied_pair(peer_timeout=1) as (near, far, proxy):
        await near.put("old", name="deleted", copies=2)
        await near.put("old", name="deleted here, replaced there")
        async with apart(near, far, proxy):
            await near.delete("deleted")
            await near.delete("deleted here, replaced there")
            await far.put("new", name="deleted here, replaced there", replace=True)
            await near.put("near", name="both")
            await far.put("far", name="both")
        winner, loser, survivor = [row.name for row in await near.ls()]
        assert (winner, survivor) == ("both", "deleted here, replaced there")
        assert loser.startswith("both.conflict-")
        assert sorted(await far.get_many([winner, loser])) == ["far", "near"]
        await far.put("settled", name="both", replace=True)
        assert await near.get(loser) in ("far", "near")
        for name in loser, winner, survivor:
            await near.delete(name)
        assert await far.ls() == []
        await wait_empty(near, far)


async def test_a_name_given_while_cut_off_keeps_the_object():
    async with proxied_pair(peer_timeout=1) as (near, far, proxy):
        await far.put("precious", name="old")
        ref = await near.lookup("old")
        async with apart(near, far, proxy):
            await far.delete("old")
            await near.publish(ref, "new")
            ref.release()
        assert await near.get("new") == "precious"
        await near.delete("new")
        await wait_empty(near, far)


@pytest.mark.parametrize("size", [10, MiB])
async def test_a_looked_up_ref_outlives_the_name_and_the_owner(size):
    async with open_cluster(2, secret=SECRET) as (keeper, reader):
        async with node_process(peers=[keeper.address]) as owner, trionode.connect(owner.address) as client:
            ref = await client.put(b"x" * size, name="n")
            ours = await reader.lookup("n")
            await client.push(ref, keeper.name)  # after the lookup, so the new copy must inherit the hold
            await client.delete("n")
            await owner.kill()
        await wait_alive(keeper, reader.name)
        assert await reader.get(ours) == b"x" * size
        ours.release()
        await wait_empty(keeper, reader)


async def test_a_killed_nodes_holds_end():
    async with trionode.open_node(name="keeper") as keeper, node_process(peers=[keeper.address]) as other:
        async with trionode.connect(other.address) as client:
            ref = await client.put(1)
            await client.push(ref, "keeper")
            assert (await keeper.statistics()).objects == 1
            await other.kill()
        await wait_empty(keeper)


async def test_the_name_moves_only_after_the_copies_verify():
    async with (
        trionode.open_node() as node,
        trionode.open_node(name="full", peers=[node.address], memory="1MiB", disk=0) as full,
    ):
        await node.put("old", name="n")
        with pytest.raises(trionode.PushError, match="full"):
            await node.put(bytes(2 * MiB), name="n", replace=True, copies=2)
        assert await full.get("n") == "old"
        async with trionode.open_node(name="roomy", peers=[node.address]):
            await node.put(bytes(2 * MiB), name="n", replace=True, copies=2)
            assert set((await node.stat("n")).holders) == {node.name, "roomy"}


async def test_the_number_of_copies_is_restored():
    async with trionode.open_node(name="a", peer_timeout=3) as a:
        async with node_process(name="b", peers=[a.address]) as b:
            await a.put(bytes(MiB), name="n", copies=2)
            await b.kill()
        await wait_alive(a)
        async with trionode.open_node(name="c", peers=[a.address]) as c:

            async def restored():
                return (await c.stat("n")).holders == ("a", "c")

            await eventually(restored)


async def test_two_nodes_that_drain_together_lose_nothing():
    async with trionode.open_node(name="stays") as stays:
        async with (
            trionode.open_node(name="a", peers=[stays.address]) as a,
            trionode.open_node(name="b", peers=[stays.address]) as b,
        ):
            for n in range(40):
                await (a, b)[n % 2].put(bytes([n]) * (MiB if n < 4 else 10), name=f"{n:02}")
            await a.push(["00", "04"], "b")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(a.drain)
                nursery.start_soon(b.drain)
            with pytest.raises(trionode.ClosedError, match="draining"):
                await a.put(1)
            with pytest.raises(trionode.PushError, match="draining"):
                await stays.push("01", "a")
        assert [value[0] for value in await stays.get_many([f"{n:02}" for n in range(40)])] == list(range(40))


async def test_a_drain_with_nowhere_to_go_says_what_is_lost(caplog):
    async with (
        trionode.open_node() as node,
        trionode.open_node(peers=[node.address], memory="1MiB", disk=0) as small,
    ):
        await node.put(bytes(2 * MiB), name="too large")
        await node.put(1, name="fits")
        await node.drain()
        assert "'too large'" in caplog.text
        assert "'fits'" not in caplog.text
        assert small.name in (await small.stat("fits")).holders


async def test_an_inbox_gets_each_object_once_across_cut_links(nursery):
    async with proxied_pair() as (near, far, proxy), far.open_inbox("box", buffer=3) as refs:

        async def send():
            for first in range(0, 60, 6):
                await near.push(await near.put_many(range(first, first + 6)), "far", inbox="box")

        nursery.start_soon(send)
        for n in range(60):
            if n % 7 == 0:
                proxy.down.cut_at = proxy.down.count + n
            assert await far.get(await anext(refs)) == n
        assert proxy.connections > 3
        nursery.cancel_scope.cancel()


async def test_a_name_given_by_a_node_with_a_data_directory_is_on_a_disk(tmp_path):
    async with (
        trionode.open_node() as volatile,
        trionode.open_node(peers=[volatile.address], data_dir=tmp_path) as node,
    ):
        await node.publish(await volatile.put(bytes(MiB)), "made elsewhere")
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert await node.get("made elsewhere") == bytes(MiB)

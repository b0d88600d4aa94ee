"""Transfers between real nodes, over links that are slow, frozen, cut or wrong."""

import os

import pytest
import trio

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_empty
from trionode.testing import open_cluster

DATA = random_bytes(20 * MiB)


async def test_a_second_push_and_a_get_move_no_bytes():
    async with open_cluster(2) as (a, b):
        refs = await a.put_many([DATA, b"small"])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(a.push, refs, b.name)
            nursery.start_soon(b.get_many, refs)
        await a.push(refs, b.name)
        assert (await a.statistics()).bytes_sent == len(DATA) + 5


async def test_a_push_from_a_node_without_the_object_goes_from_a_holder():
    async with open_cluster(3) as (a, b, c):
        await a.put(DATA, name="n")
        await b.push("n", c.name)
        assert (await b.statistics()).bytes_received == 0
        assert (await b.stat("n")).holders == (a.name, c.name)


async def test_objects_finish_in_the_order_asked_with_no_wasted_step():
    async with open_cluster(2) as (a, b):
        sizes = [10, 20, 30, 5 * MiB, 2 * MiB, 4 * MiB, 3 * MiB]
        refs = await a.put_many(DATA[:size] for size in sizes)
        await a.push(refs, b.name)
        assert list(b._parts.store.copies) == [ref._key for ref in refs]
        counts = await a.statistics()
        assert counts.chunks_sent == counts.scheduler_steps


async def test_small_objects_travel_in_batches():
    async with open_cluster(2) as (a, b):
        await a.push(await a.put_many(DATA[n : n + KiB] for n in range(5000)), b.name)
        counts = await a.statistics()
        assert (counts.bytes_sent, counts.chunks_sent) == (5000 * KiB, 5)


async def test_cancelling_one_get_leaves_the_other_and_its_progress(nursery):
    async with proxied_pair() as (near, far, proxy):
        await far.put(DATA, name="large")
        await far.put("small", name="small")
        steps, found, quitter = [], [], trio.CancelScope()

        async def quit_early():
            with quitter:
                await near.get("large")

        async def stay():
            found.append(await near.get("large", progress=steps.append))

        nursery.start_soon(quit_early)
        nursery.start_soon(stay)
        await proxy.down.wait_for(2 * MiB)
        quitter.cancel()
        assert await near.get("small") == "small"
        assert not found
        assert await eventually(lambda: found) == [DATA]
        assert [step.done_bytes for step in steps] == sorted(step.done_bytes for step in steps)
        assert (await far.statistics()).bytes_sent < len(DATA) + KiB


async def test_a_transfer_stops_when_its_last_waiter_leaves():
    async with proxied_pair() as (near, far, proxy):
        await far.put(DATA * 3, name="large")
        with trio.CancelScope() as scope:
            await near.get("large", progress=lambda step: scope.cancel())
        await wait_empty(near)
        await near.stat("large")
        assert (await far.statistics()).bytes_sent < 3 * len(DATA)
        assert proxy.connections == 1


async def test_a_frozen_peer_holds_up_nobody_and_a_get_overtakes(nursery):
    async with (
        proxied_pair() as (near, far, proxy),
        node_process(name="frozen", peers=[str(near._local_address)]) as frozen,
    ):
        refs = await near.put_many(DATA[n : n + 4 * MiB] for n in range(10))
        await near.put(b"x" * KiB, name="small")
        stuck, steps = trio.CancelScope(), []

        async def push_to_frozen():
            with stuck:
                await near.push(refs, "frozen", progress=lambda step: frozen.freeze())

        async def push_to_healthy():
            await near.push(refs, "far", progress=steps.append)
            steps.append("done")

        proxy.up.bytes_per_s = 4 * MiB
        nursery.start_soon(push_to_frozen)
        nursery.start_soon(push_to_healthy)
        await eventually(lambda: steps)
        assert await far.get("small") == b"x" * KiB
        assert "done" not in steps
        proxy.up.bytes_per_s = float("inf")
        await eventually(lambda: "done" in steps)
        assert not stuck.cancel_called
        stuck.cancel()
        frozen.thaw()


@pytest.mark.parametrize("direction", ["get", "push"])
async def test_a_cut_transfer_resumes_where_it_was(direction):
    async with proxied_pair() as (near, far, proxy):
        await far.put(DATA, name="n")
        proxy.down.cut_at = proxy.down.count + len(DATA) * 6 // 10
        await (near.get("n") if direction == "get" else far.push("n", "near"))
        assert proxy.connections > 1
        assert (await near.statistics()).bytes_received == len(DATA)
        assert await near.get("n") == DATA


async def test_a_transfer_resumes_from_another_holder():
    async with (
        node_process(name="first") as first,
        trionode.open_node(name="second", peers=[first.address]) as second,
        trionode.open_node(name="reader", peers=[first.address]) as reader,
    ):
        async with trionode.connect(first.address) as client:
            await client.put(DATA * 3, name="n", copies=1)
            await client.push("n", "second")
        assert await reader.get("n", progress=lambda step: first.process.kill()) == DATA * 3
        assert (await reader.statistics()).bytes_received < 4 * len(DATA)
        assert (await second.statistics()).bytes_sent > len(DATA)


async def test_a_slow_link_outlasts_every_time_out():
    async with proxied_pair(peer_timeout=1.5) as (near, _far, proxy):
        ref = await near.put(DATA[: MiB + MiB // 4])
        proxy.up.bytes_per_s = MiB / 2  # so even one chunk takes longer than peer_timeout
        await near.push(ref, "far")
        assert (await near.statistics()).bytes_sent == MiB + MiB // 4
        assert proxy.connections == 1


@pytest.mark.parametrize("value", [DATA[: 2 * MiB], b"small" * 100], ids=["large", "small"])
async def test_a_flipped_byte_is_never_delivered(value):
    async with proxied_pair() as (near, far, proxy):
        for offset in 0, 3, 30, 40, 90, 200, len(value) // 2:
            proxy.down.flip_at = proxy.down.count + offset
            await far.put(value, name="n", replace=True)
            assert await near.get("n") == value
        assert proxy.connections > 1


@pytest.mark.parametrize("fate", ["killed", "frozen"])
@pytest.mark.parametrize("call", ["get", "push"])
async def test_a_peer_that_fails_in_a_transfer_fails_only_that_call(fate, call):
    async with (
        trionode.open_node(peer_timeout=2) as node,
        node_process(name="b", peers=[node.address]) as other,
    ):
        ref = await node.put(DATA * 3)
        async with trionode.connect(other.address) as client:
            await client.put(DATA * 3, name="theirs")

        def strike(step):
            other.process.kill() if fate == "killed" else other.freeze()

        lost = trionode.ObjectLostError if fate == "killed" else trionode.PeerUnreachableError
        with pytest.raises(lost if call == "get" else trionode.PushError, match="'b'"):
            await (
                node.get("theirs", progress=strike) if call == "get" else node.push(ref, "b", progress=strike)
            )
        assert await node.get(ref) == DATA * 3
        ref.release()
        await wait_empty(node)


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine every neighbour seems slow, and the origin is rightly asked instead. Here none does."""
    monkeypatch.setattr("trionode.transfer.download._QUICK_S", 2.0)
    monkeypatch.setattr("trionode.transfer.planner._LEAST_PATIENCE_S", 2.0)


async def test_a_broadcast_leaves_the_origin_once(patient):
    async with open_cluster(6) as (origin, *others):
        ref = await origin.put(DATA)
        await origin.broadcast(ref)
        sent, *relayed = [(await node.statistics()).bytes_sent for node in (origin, *others)]
        assert len(DATA) <= sent < 2 * len(DATA)
        # The fastest sources do the work, so a node may relay nothing. A late block may be sent twice.
        assert 5 * len(DATA) <= sent + sum(relayed) < 6 * len(DATA)
        assert [await node.get(ref) == DATA for node in others] == [True] * 5


async def test_gets_at_the_same_moment_share_their_blocks(patient):
    async with open_cluster(5) as (origin, *others):
        await origin.put(DATA * 3, name="n")
        async with trio.open_nursery() as nursery:
            for node in others:
                nursery.start_soon(node.get, "n")
        assert (await origin.statistics()).bytes_sent <= 2 * 3 * len(DATA)


async def test_a_full_relay_is_passed_over_and_named():
    async with (
        open_cluster(3, secret=os.environ["TRIONODE_SECRET"]) as (origin, *_others),
        trionode.open_node(name="full", peers=[origin.address], memory="1MiB", disk=0),
    ):
        ref = await origin.put(DATA)
        with pytest.raises(trionode.PushError) as caught:
            await origin.push(ref, ["full", "node1", "node2"])
        assert {peer: type(cause) for peer, cause in caught.value.failures.items()} == {
            "full": trionode.StoreFullError
        }
        assert (await origin.stat(ref)).holders == ("node0", "node1", "node2")


@pytest.mark.parametrize("fate", ["killed", "frozen"])
async def test_a_relay_that_fails_half_way_is_routed_around(patient, fate):
    async with (
        open_cluster(8, secret=os.environ["TRIONODE_SECRET"], peer_timeout=4) as (origin, *others),
        node_process(name="relay", peers=[origin.address]) as relay,
    ):
        ref = await origin.put(DATA * 2)

        def strike(step):
            if step.peer == "relay":
                relay.process.kill() if fate == "killed" else relay.freeze()

        names = [node.name for node in others]
        with pytest.raises(trionode.PushError) as caught:
            await origin.push(ref, [*names[:3], "relay", *names[3:]], progress=strike)
        assert list(caught.value.failures) == ["relay"]
        assert (await origin.statistics()).bytes_sent <= 2 * 2 * len(DATA)
        for node in others:  # A late block is asked of a second source, so a few may come twice.
            assert 2 * len(DATA) <= (await node.statistics()).bytes_received < 2.5 * len(DATA)


async def test_a_failed_target_does_not_stop_a_push_that_takes_several_messages(monkeypatch):
    monkeypatch.setattr("trionode.api.push._PUSH_ITEMS", 2)
    async with open_cluster(2) as (a, b):
        refs = await a.put_many(range(5))
        with pytest.raises(trionode.PushError) as caught:
            await a.push(refs, ["nobody", b.name])
        assert list(caught.value.failures) == ["nobody"]
        assert (await b.statistics()).objects == 5

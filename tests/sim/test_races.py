"""Orders of events that are too rare for a few seeds to meet, staged one by one."""

from contextlib import suppress
from random import Random
from unittest.mock import patch

import pytest
import trio

import trionode
from tests.sim.machine import Life, Machine
from tests.sim.network import Network
from tests.sim.simulation import LIMITS
from tests.sim.stage import as_test, play, until
from trionode.names.change import NameChange
from trionode.names.history import Naming
from trionode.wire.client_messages import RollBack, RolledBack
from trionode.wire.peer_messages import Delivered, Merged, Names


def staged(story):
    """Runs ``story`` with a network and three linked machines."""

    async def main():
        network, rng = Network(delay_s=0.001, rate=1e8, buffer_bytes=65536), Random(0)
        machines = [Machine(network, index, rng, peers=[0], memory="1MiB") for index in range(3)]
        async with trio.open_nursery() as nursery:
            for machine in machines:
                nursery.start_soon(Life(machine).run)
                await machine.life.started.wait()
            with trio.fail_after(60):
                await story(nursery, network, machines)
            nursery.cancel_scope.cancel()

    return as_test(story, main, LIMITS)


@staged
async def test_a_node_may_restart_before_its_old_links_are_seen_to_be_dead(nursery, network, machines):
    for pipe in network.pipes:
        if pipe.route[0] == machines[2].host:
            pipe.stalled_until = float("inf")
    machines[2].life.crash(power_cut=True)
    nursery.start_soon(Life(machines[2]).run)
    await machines[2].life.started.wait()
    assert machines[2].life.error is None
    await machines[0].node.push(await machines[0].node.put(b"welcome back"), "n2")


@staged
async def test_a_release_right_behind_a_cancelled_delivery_frees_the_copy(nursery, network, machines):
    sender, receiver = machines[0].node, machines[1].node
    async with receiver.open_inbox("inbox"):
        for pipe in network.pipes:
            pipe.stalled_until = trio.current_time() + 1
        ref = await sender.put(b"unwanted")
        with trio.move_on_after(0.1):
            await sender.push(ref, "n1", inbox="inbox")
        ref.release()
        await trio.sleep(2)
    assert not machines[1].life.services.registry.records


@staged
async def test_copies_are_restored_for_a_name_that_arrives_after_the_loss(nursery, network, machines):
    node, services = machines[0].node, machines[0].life.services
    ref = await node.put(b"precious")
    await node.push(ref, "n1")
    machines[1].life.crash(power_cut=False)
    await trio.sleep(3)
    await services.publisher.assign(
        "late", services.registry.records[ref._key], Naming(copies=2), replace=False
    )
    await trio.sleep(3)
    assert ref._key in machines[2].life.services.store.copies


@staged
async def test_a_holder_that_was_cut_off_hears_of_a_name_before_it_frees(nursery, network, machines):
    holder, publisher, witness = machines
    await holder.node.put(b"precious", name="old")
    ref = await publisher.node.lookup("old")
    await holder.node.delete("old")
    to_publisher, to_witness = (
        [(holder.host, other.host), (other.host, holder.host)] for other in (publisher, witness)
    )
    network.block(to_publisher + to_witness)
    await trio.sleep(31)
    await publisher.node.publish(ref, "new")
    publisher.life.crash(power_cut=False)
    network.unblock(to_publisher)
    network.block([(publisher.host, witness.host)])
    nursery.start_soon(Life(publisher).run)  # it takes its old name, which ends its old holds
    while holder.life.services.registry.records[ref._key].holds:
        await trio.sleep(0.1)
    network.unblock(to_witness)
    assert await holder.node.get("new", wait=True) == b"precious"


@staged
async def test_an_object_is_not_called_lost_while_a_suspect_node_may_have_it(nursery, network, machines):
    owner, keeper, reader = machines
    ref = await owner.node.put(b"precious")
    await reader.node.stat(ref)  # from here on it has a ref, and knows only of the owner's copy
    await owner.node.push(ref, "n1")
    await trio.sleep(1)
    reader.life.services.registry.records[ref._key].holders = ("n0",)
    routes = [(keeper.host, reader.host), (reader.host, keeper.host)]
    network.block(routes)
    await trio.sleep(6)
    owner.life.services.store.remove(ref._key)

    async def heal():
        await trio.sleep(3)
        network.unblock(routes)

    nursery.start_soon(heal)
    assert await reader.node.get(ref) == b"precious"


@staged
async def test_a_ref_needs_no_garbage_collection_after_its_put_gave_up_on_a_peer(nursery, network, machines):
    for pipe in network.pipes:
        pipe.stalled_until = float("inf")
    node = machines[0].node
    await node.put(b"brief", name="name")
    await node.delete("name")
    assert (await node.statistics()).objects == 0


def test_a_stand_in_that_was_resumed_and_then_dropped_is_not_fetched_again():
    async def story(stage):
        keeper = await stage.add(durable=True)
        helper = await stage.add(durable=True)
        ref = await keeper.node.put(stage.content(300), name="x")
        services = keeper.life.services
        with trio.CancelScope() as scope:
            stage.soon(lambda: ref._key in helper.disk.objects, scope.cancel)
            await services.pusher.push(
                [services.registry.records[ref._key]], [helper.name], durable=True, stand_in=True
            )
        ref.release()
        stage.kill(helper)
        await stage.start(helper)
        store = helper.life.services.store
        await until(lambda: ref._key in store.copies)
        # This is what repair does with a surplus copy, here before recovery's next round.
        del store.disk_writer.marks.stand_ins[ref._key]
        store.stop_keeping(ref._key)
        await trio.sleep(30)
        assert ref._key not in store.copies

    play(story)


@pytest.mark.parametrize("order", ["goodbye, then the change", "the change, then goodbye", "cancelled"])
def test_a_name_is_whole_though_its_writer_lets_go_as_it_changes_it(order, monkeypatch):
    async def story(stage):
        keeper = await stage.add(durable=True)
        writer = await stage.add(durable=True)
        await keeper.node.put(b"old", name="x")
        await keeper.node.put(b"new", name="staged")
        ref = await writer.node.lookup("staged")
        await keeper.node.delete("staged")
        life, services = writer.life, writer.life.services
        record = services.registry.records[ref._key]
        secure = services.publisher._secure
        scope = trio.CancelScope()

        async def secure_and_leave(record, name):
            disks = await secure(record, name)
            life.leave()
            while not services.cluster.leaving:
                await trio.lowlevel.checkpoint()
            return disks

        async def never_get_a_turn(change):
            if order == "cancelled":
                scope.cancel()
            else:
                life.leave()
            await trio.sleep_forever()

        async def assign():
            with scope, services.registry.refer([record]), suppress(trionode.ClosedError):
                ref.release()
                await services.publisher.assign("x", record, Naming(copies=1), replace=True)

        if order == "goodbye, then the change":
            monkeypatch.setattr(services.publisher, "_secure", secure_and_leave)
            monkeypatch.setattr(services.claims, "_arbiter", lambda name: services.cluster.me)
        else:
            monkeypatch.setattr(NameChange, "tell_everyone", never_get_a_turn)
        services.background.start_soon(assign)
        if order != "cancelled":
            await life.ended.wait()
            await stage.start(writer)
        await trio.sleep(30)
        assert await keeper.node.get("x") == (b"old" if order == "goodbye, then the change" else b"new")

    play(story)


def delay_names(machine, monkeypatch):
    """It hears of a change only when it asks."""
    routes = machine.life.services.peer_router._handlers
    monkeypatch.setitem(routes, Names, lambda peer, message: Merged())


def test_a_lookup_does_not_rest_on_a_cached_copy_of_what_has_been_replaced(monkeypatch):
    async def story(stage):
        keeper = await stage.add()
        reader = await stage.add()
        await keeper.node.put(stage.content(3), name="x")
        await reader.node.get("x")
        await trio.sleep(1)
        delay_names(reader, monkeypatch)
        new = await keeper.node.put(b"new", name="x", replace=True)
        assert (await reader.node.lookup("x")).id == new.id

    play(story)


def test_a_rollback_to_a_version_that_was_just_pushed_out_does_not_call_it_lost(monkeypatch):
    async def story(stage):
        keeper = await stage.add()
        caller = await stage.add()
        for value in b"first", b"second":
            await keeper.node.put(value, name="x", keep=2, replace=True)
        delay_names(caller, monkeypatch)
        await keeper.node.put(b"third", name="x", replace=True)
        with pytest.raises(trionode.ObjectNotFoundError, match="removed during the rollback"):
            await caller.node._ask(RollBack("x", 1), RolledBack)

    play(story)


@staged
async def test_an_inbox_is_forgotten_though_the_word_was_lost_with_a_link(nursery, network, machines):
    sender, receiver = machines[:2]
    handlers = receiver.life.services.peer_router._handlers
    with patch.dict(handlers, {Delivered: lambda peer, message: None}):
        async with receiver.node.open_inbox("reply"):
            await sender.node.push(await sender.node.put(b"answer"), "n1", inbox="reply")
        await trio.sleep(1)
    serials = receiver.life.services.inboxes._delivered["n0"]
    assert "reply" in serials
    sender.life.services.cluster.peers["n1"].link.stream.close()
    await until(lambda: not serials)

"""A forgotten node is listed, dialled and waited for nowhere, and may still come back."""

import itertools
import time

import pytest
import trio

import trionode
from tests.store.support import FaultyDisk
from tests.support.clusters import free_port, open_server, proxied_pair
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode import limits
from trionode.mesh.absences import AbsenceTable
from trionode.net.auth.gate import Gate
from trionode.wire.client_messages import ForgetNode
from trionode.wire.messages import Ok
from trionode.wire.peer_messages import Absence


async def forget(session, name):
    await session._ask(ForgetNode(name), Ok)


async def peer_names(session):
    return [peer.name for peer in await session.peers()]


def is_forgotten(node, name):
    return node._parts.cluster.absences.is_forgotten(name)


async def test_a_node_that_any_other_hears_is_not_forgotten():
    async with (
        proxied_pair(peer_timeout=0.5) as (near, far, proxy),
        open_server(name="witness", peers=[near._local_address.authority, far._local_address.authority]),
    ):
        addresses = {peer.name: peer.address for peer in [*await near.peers(), *await far.peers()]}
        for name in "near", "far":
            with pytest.raises(trionode.ConfigError, match=f"'{name}' is alive.*--node {addresses[name]}`"):
                await forget(near, name)
            with pytest.raises(trionode.PeerUnreachableError, match=f"give its node's name, '{name}'"):
                await forget(near, addresses[name])
        with pytest.raises(trionode.PeerUnreachableError, match="named 'typo'; the nodes are 'far', 'near'"):
            await forget(near, "typo")
        proxy.refusing = True
        proxy.cut()
        with pytest.raises(trionode.ConfigError, match="answers 'witness'"):
            await forget(near, "far")
        assert await peer_names(near) == ["far", "witness"]


async def test_its_holds_end_and_a_node_that_was_away_is_told():
    async with proxied_pair(peer_timeout=0.5) as (near, far, proxy):
        seeds = [near._local_address.authority, far._local_address.authority]
        async with node_process(name="dead", peers=seeds) as dead, trionode.connect(dead.address) as client:
            (await near.put(b"held", name="x")).release()
            ref = await client.lookup("x")
            await near.delete("x")
            dead.freeze()
            proxy.refusing = True
            proxy.cut()
            await forget(near, "dead")
            await forget(near, "dead")
            assert await peer_names(near) == ["far"]
            assert "dead" in await peer_names(far)
            proxy.refusing = False
            await eventually(lambda: "dead" not in far._parts.cluster.peers)
            await wait_empty(near)
            del ref
            dead.thaw()
            await wait_alive(near, "far", "dead")
            await eventually(lambda: not is_forgotten(near, "dead") and not is_forgotten(far, "dead"))


async def test_a_call_that_waits_for_its_restart_ends(tmp_path):
    async with open_server(peer_timeout=600) as stays:
        async with trionode.open_node(name="dead", data_dir=tmp_path, peers=[stays.address]) as dead:
            await dead.put(b"only there", name="x")

        async def get():
            with pytest.raises((trionode.ObjectLostError, trionode.PeerUnreachableError)):
                await stays.get("x")

        async def push():
            with pytest.raises(trionode.PushError):
                await stays.push(await stays.put(b"new"), "dead")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(get)
            nursery.start_soon(push)
            await eventually(lambda: stays._parts.fetcher.stranded and stays._parts.pusher._queued)
            await forget(stays, "dead")


async def test_its_address_is_not_dialled_even_after_a_restart_and_it_comes_back_whole(
    tmp_path, monkeypatch, caplog
):
    dials = []
    real = Gate.dial

    async def dial(gate, address):
        dials.append(str(address))
        return await real(gate, address)

    async def wait_given_up():
        await eventually(lambda: "no longer dialling" in caplog.text)
        caplog.clear()
        dials.clear()

    monkeypatch.setattr(Gate, "dial", dial)
    port = free_port()
    dead = {"name": "dead", "data_dir": tmp_path / "dead", "listen": f"127.0.0.1:{port}"}
    stays = {"name": "stays", "data_dir": tmp_path / "stays", "peers": [dead["listen"]], "peer_timeout": 0.5}
    async with trionode.open_node(**stays) as node:
        async with trionode.open_node(**dead) as other:
            await eventually(lambda: node._parts.membership.seeds_of("dead"))
            for name in "unchanged", "replaced", "deleted":
                await other.put("old", name=name)
        await forget(node, "dead")
        await node.put("new", name="replaced", replace=True)
        await node.delete("deleted")
        await wait_given_up()
        await eventually(lambda: not node._parts.membership._tried)
        await node._parts.membership.dial_servers()
        assert not dials
    async with trionode.open_node(**stays) as node:
        await wait_given_up()
        await node._parts.membership.dial_servers()
        assert not dials
        async with trionode.open_node(**dead, peers=[node.address]) as other:
            for session in node, other:
                assert {info.name: await session.get(info.name) for info in await session.ls()} == {
                    "unchanged": "old",
                    "replaced": "new",
                }
            await eventually(lambda: not is_forgotten(node, "dead"))
        async with trionode.open_node(**dead):
            await wait_alive(node, "dead")


async def test_a_disk_that_fails_is_reported_and_tried_again_and_the_record_ends(tmp_path, monkeypatch):
    disk = FaultyDisk()
    record = tmp_path / "forgotten.json"
    async with disk.open_node(data_dir=tmp_path, peer_timeout=0.5) as node:
        async with open_server(name="dead", peers=[node.address]):
            pass
        disk.fail("remember_absences")
        with pytest.raises(trionode.StoreFullError, match="a restart may undo"):
            await forget(node, "dead")
        disk.fail()
        await eventually(record.exists)
        monkeypatch.setattr(node._parts.forgetting, "_unix_time", lambda: time.time() + limits.ABSENCE_S)
        await eventually(lambda: not record.exists())
    record.write_text("{damaged")
    async with trionode.open_node(data_dir=tmp_path):
        pass


def test_a_saved_absence_that_no_message_could_hold_is_damage():
    table = AbsenceTable()
    table.merge(Absence("x", 2**64 + 1, (), 100), 0)
    with pytest.raises(ValueError, match="too large"):
        AbsenceTable().load(table.pack(), 0)


def test_absences_converge_in_any_order_and_are_bounded(monkeypatch):
    events = [Absence("x", serial, (f"host:{serial}",), 100) for serial in (1, 2, 3)]
    for order in itertools.permutations(events):
        table = AbsenceTable()
        for absence in order:
            table.merge(absence, now=0)
        assert table.describe(now=40) == [Absence("x", 3, ("host:3",), 60)]
    assert not table.merge(events[2], now=50)
    assert table.has_address("host:3")
    table.release_addresses({"host:3"})
    assert table.is_forgotten("x") and not table.has_address("host:3")
    monkeypatch.setattr(limits, "PEERS", 2)
    for name in "yz":
        table.merge(table.propose(name, []), now=0)
    assert table.forgotten_names() == ["y", "z"]

"""The limits that whole nodes enforce, each at and past its edge. The others are tried where they apply."""

import os
import re
import resource
from pathlib import Path

import numpy as np
import psutil
import pytest
import trio

import trionode
from tests.support import SECRET, KiB
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode import limits
from trionode.testing import open_cluster


def test_every_limit_is_documented():
    page = (Path(__file__).parent.parent / "docs/limits.md").read_text()
    assert set(re.findall(r"`([A-Z_]+)`", page)) == {name for name in vars(limits) if name.isupper()}


async def test_an_object_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        for session in node, client:
            with pytest.raises(trionode.LimitError, match="split it"):
                await session.put(np.broadcast_to(np.zeros(1, "u1"), limits.OBJECT_BYTES + 1))
        monkeypatch.setattr(limits, "OBJECT_BYTES", 100 * KiB)
        assert (await client.stat(await client.put(bytes(100 * KiB)))).size == 100 * KiB


async def test_names(monkeypatch):
    monkeypatch.setattr(limits, "NAMES", 2)
    async with open_cluster(2) as (a, b):
        await a.put(1, name="1")
        await b.put(2, name="2")
        with pytest.raises(trionode.LimitError, match="delete some"):
            await a.put(3, name="3")
        await a.put(3, name="2", replace=True)
        await a.delete("1")
        await b.put(3, name="3")


async def test_kept_versions():
    most = limits.KEPT_VERSIONS
    async with open_cluster(2, secret=SECRET) as (a, b), trionode.connect(a.address) as client:
        for number in range(1, most + 2):
            await client.put(number, name="n", replace=True, keep=most)
        with pytest.raises(trionode.LimitError, match="names of their own"):
            await client.put(0, name="n", replace=True, keep=most + 1)
        assert [info.version for info in await b.history("n")] == list(range(most + 1, 1, -1))
        assert await b.get(await b.lookup("n", version=2)) == 2


async def test_env():
    value = "é" * ((limits.ENV_BYTES - len("A=")) // 2)
    async with (
        trionode.open_node(workers=1) as node,
        trionode.connect(node.address, env={"A": value}) as client,
    ):
        assert await client.get(await client.submit(os.getenv, "A")) == value
    with pytest.raises(trionode.LimitError, match=r"65,537 bytes.*as arguments"):
        trionode.connect(env={"A": value + "x"})


async def test_a_nodes_name():
    async with (
        trionode.open_node(name="n" * limits.NODE_NAME_BYTES) as node,
        trionode.open_node(peers=node.address) as peer,
    ):
        assert (await peer.stat(await node.put(1))).owner == node.name
    with pytest.raises(trionode.LimitError):
        trionode.open_node(name="n" * (limits.NODE_NAME_BYTES + 1))


async def test_peers(monkeypatch):
    monkeypatch.setattr(limits, "PEERS", 2)
    async with open_cluster(3, secret=SECRET) as nodes:
        with pytest.raises(trionode.TrionodeError, match="2 peers, which is the limit"):
            async with trionode.open_node(peers=[nodes[0].address]):
                pass
        await wait_alive(nodes[0], "node1", "node2")


async def test_clients(monkeypatch):
    monkeypatch.setattr(limits, "CLIENTS", 1)
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        with pytest.raises(trionode.LimitError, match="1 clients"):
            async with trionode.connect(node.address):
                pass
        assert await client.get(await client.put(1)) == 1


async def test_callers_wait_beyond_the_queued_pushes(monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 4)
    monkeypatch.setattr(limits, "QUEUED_PUSHES", 8)
    async with open_cluster(2) as (a, b):
        most = 0

        def measure(step):
            nonlocal most
            most = max(most, *a._parts.pusher._queued.values())

        refs = await a.put_many(range(100))
        await a.push(refs, b.name, progress=measure)
        assert most == 8
        del refs
        await wait_empty(a, b)


async def test_the_receiver_reserves_no_more_than_a_window_for_each_holder(monkeypatch):
    monkeypatch.setattr(limits, "WINDOW_BYTES", 200 * KiB)
    async with open_cluster(2) as (a, b):
        store, most = b._parts.store, 0

        def measure(step):
            nonlocal most
            most = max(most, store.memory_used - 100 * KiB * len(store.copies))

        refs = await a.put_many([bytes(100 * KiB)] * 50)
        await b.get_many(refs, progress=measure)
        assert most <= 200 * KiB


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_node_out_of_descriptors_keeps_its_peers_and_recovers():
    async with node_process(name="b") as other, trionode.open_node(peers=[other.address]) as node:
        room = psutil.Process(other.pid).num_fds() + 5
        resource.prlimit(other.pid, resource.RLIMIT_NOFILE, (room, room))
        host, port = other.address.split(":")
        strangers = [await trio.open_tcp_stream(host, int(port)) for _ in range(30)]
        await eventually(lambda: psutil.Process(other.pid).num_fds() >= room - 1)
        await node.push(await node.put(bytes(500 * KiB), name="n"), "b")
        async with trionode.connect(other.address) as client:
            assert await client.get("n") == bytes(500 * KiB)
        for stranger in strangers:
            await stranger.aclose()

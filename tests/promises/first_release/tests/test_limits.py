"""The limits that whole nodes enforce, each at and past its edge. The others are tried where they apply."""

import resource

import numpy as np
import psutil
import pytest
import trio

import trionode
from tests.support import KiB, limits
from tests.support.processes import node_process
from tests.support.waiting import eventually


async def test_an_object_past_the_limit_is_refused_before_it_is_read():
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        for session in node, client:
            with pytest.raises(trionode.LimitError, match="split it"):
                await session.put(np.broadcast_to(np.zeros(1, "u1"), limits.OBJECT_BYTES + 1))


async def test_a_nodes_name():
    async with (
        trionode.open_node(name="n" * limits.NODE_NAME_BYTES) as node,
        trionode.open_node(peers=node.address) as peer,
    ):
        assert (await peer.stat(await node.put(1))).owner == node.name
    with pytest.raises(trionode.LimitError):
        trionode.open_node(name="n" * (limits.NODE_NAME_BYTES + 1))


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

"""Whole nodes and clients over TLS and WebSocket."""

import pytest

import trionode
from tests.support import MiB
from tests.support.clusters import random_bytes
from tests.support.sessions import connect_by_socket

DATA = random_bytes(3 * MiB + 5)


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("scheme", ["tcp", "ws", "wss"])
async def test_nodes_and_clients_work_beside_tcp(scheme, tls):
    async with (
        trionode.open_node(name="a", listen=f"{scheme}://127.0.0.1:0", tls=tls) as a,
        trionode.open_node(name="b", peers=[a.address], tls=tls) as b,
        trionode.open_node(name="c", peers=[b.address], tls=tls) as c,
        connect_by_socket(a.address) as client,
    ):
        await client.broadcast(await client.put(DATA, name="up"))
        await c.put(DATA[::-1], name="down")
        assert await b.get("up") == DATA
        assert await client.get("down") == DATA[::-1]


async def test_a_client_finds_out_about_tls_and_can_insist():
    async with trionode.open_node(tls=True) as secure, trionode.open_node() as plain:
        bare_address = secure.address.removeprefix("tls://")
        async with trionode.connect(bare_address) as client:
            assert client.host == secure.name
        for opening in (
            trionode.connect(plain.address, tls=True),
            trionode.open_node(peers=[plain.address], tls=True),
            trionode.open_node(peers=[bare_address]),
        ):
            with pytest.raises(trionode.ProtocolError, match="TLS"):
                async with opening:
                    pass

"""Whole nodes and clients over TLS and WebSocket."""

import pytest

import trionode
from tests.support import SECRET, MiB
from tests.support.clusters import free_port, proxied_pair, random_bytes
from tests.support.nginx import run_nginx
from tests.support.sessions import connect_by_socket
from tests.support.waiting import wait_alive
from trionode.node import check_options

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
    assert not a._parts.cluster.peers  # both said goodbye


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


@pytest.mark.parametrize("tls", [False, True])
async def test_what_an_eavesdropper_sees(tls):
    async with proxied_pair(record=True, tls=tls) as (near, far, proxy):
        await near.push(await near.put(DATA, name="a telling name"), "far")
        seen = proxy.up.recorded + proxy.down.recorded
        assert SECRET.encode() not in seen
        assert (DATA[:64] in seen, b"a telling name" in seen) == (not tls, not tls)
        proxy.up.flip_at = proxy.up.count + MiB
        ref = await near.put(DATA[::-1])
        await near.push(ref, "far")
        assert await far.get(ref) == DATA[::-1]
        assert (proxy.connections > 1) == tls  # TLS cannot go on after damage; a plain link asks again
        assert SECRET not in repr([near, far, check_options(secret=SECRET)])


async def test_through_nginx_under_a_prefix_and_its_own_certificate(tmp_path, monkeypatch):
    inner = f"ws://127.0.0.22:{free_port()}"
    with run_nginx(inner, tmp_path) as nginx:
        monkeypatch.setenv("SSL_CERT_FILE", str(nginx.authority_file))
        async with (
            trionode.open_node(name="inside", listen=inner, advertise=str(nginx.wss)) as inside,
            trionode.open_node(name="outside", peers=[inside.address]) as outside,
            connect_by_socket(str(nginx.ws)) as client,
        ):
            await wait_alive(inside, "outside")
            await outside.put(DATA, name="n")
            assert await client.get("n") == DATA


async def test_plain_tcp_beyond_loopback_draws_a_warning(caplog):
    async with trionode.open_node(listen="127.0.0.1:0"), trionode.open_node(listen="0.0.0.0:0", tls=True):
        assert "not encrypted" not in caplog.text
    async with trionode.open_node(listen="0.0.0.0:0") as node:
        assert "not encrypted" in caplog.text
        assert not node.address.startswith("0.0.0.0")

import logging
import socket
import time
from contextlib import AsyncExitStack

import pytest
import trio

import trionode
from tests.support import SECRET
from tests.support.clusters import free_port
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive
from trionode.testing import open_cluster


async def test_one_address_is_enough_to_join_and_see_the_names():
    async with open_cluster(3, secret=SECRET) as nodes:
        await nodes[0].put(1, name="n")
        async with trionode.open_node(peers=nodes[2].address) as newcomer:
            assert [peer.name for peer in await newcomer.peers() if peer.alive] == ["node0", "node1", "node2"]
            assert await newcomer.get("n") == 1
        await wait_alive(nodes[0], "node1", "node2")
        assert [peer.name for peer in await nodes[0].peers()] == ["node1", "node2"]


async def test_nodes_given_the_same_list_start_at_once_and_keep_one_link_each(nursery):
    addresses = [f"127.0.0.{10 + n}:{free_port()}" for n in range(5)]
    nodes = []

    async def run(address):
        async with trionode.open_node(name=address, listen=address, peers=addresses) as node:
            nodes.append(node)
            await trio.sleep_forever()

    for address in addresses:
        nursery.start_soon(run, address)
    await eventually(lambda: len(nodes) == 5)
    for node in nodes:
        await wait_alive(node, *set(addresses) - {node.name})
    await nodes[0].put(b"x", name="n", copies="all")
    assert (await nodes[4].stat("n")).holders == tuple(sorted(addresses))


async def test_a_peer_that_is_down_is_logged_and_found_later(caplog):
    address = f"127.0.0.20:{free_port()}"
    async with trionode.open_node(name="early", peers=[address]) as early:
        assert "retrying in the background" in caplog.text
        for _ in range(2):
            async with trionode.open_node(name="late", listen=address):
                await wait_alive(early, "late")
            await wait_alive(early)


async def test_two_clusters_become_one():
    async with trionode.open_node(name="a") as a, trionode.open_node(name="b") as b:
        async with trionode.open_node(name="bridge", peers=[a.address, b.address]):
            await wait_alive(a, "b", "bridge")
        await a.put(1, name="n")
        assert await b.get("n") == 1


async def test_ipv6_and_several_listeners():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("not applicable: this machine has no IPv6")
    port = free_port()
    async with trionode.open_node(listen=["[::1]:0", f"127.0.0.21:{port}"]) as node:
        assert node.address.startswith("[::1]:")
        async with (
            trionode.open_node(peers=[node.address]) as peer,
            trionode.connect(f"127.0.0.21:{port}") as client,
        ):
            await peer.put("six", name="n")
            assert await client.get("n") == "six"


@pytest.mark.parametrize("taken", ["node0", "node1"])
async def test_a_duplicate_name_is_refused(taken):
    async with open_cluster(2, secret=SECRET) as (a, b):
        with pytest.raises(trionode.ConfigError, match=f"already has a node named '{taken}'"):
            async with trionode.open_node(name=taken, peers=[a.address]):
                pass
        await a.put(1, name="n")
        assert await b.get("n") == 1


async def test_a_killed_node_comes_back_under_its_name():
    async with trionode.open_node() as node:
        for round in range(2):
            async with node_process(name="phoenix", peers=[node.address]) as process:
                await node.push(await node.put(round), "phoenix")
                await process.kill()
        await wait_alive(node)


async def test_a_wrong_secret_raises_and_changes_nothing(caplog):
    caplog.set_level(logging.DEBUG)
    wrong = "another secret, just as long"
    async with node_process() as other:
        for opening in (
            trionode.open_node(peers=[other.address], secret=wrong),
            trionode.connect(other.address, secret=wrong),
        ):
            with pytest.raises(trionode.AuthenticationError) as caught:
                async with opening:
                    pass
            assert wrong not in str(caught.value) + caplog.text
        async with trionode.connect(other.address) as client:
            assert await client.peers() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"listen": "host:port"}, "port must be a number"),
        ({"peers": ["a:1,b:2"]}, "separately"),
        ({"peers": ["127.0.0.1:0"]}, "give the port"),
        ({"advertise": "0.0.0.0"}, "other machines can dial"),
        ({"memory": "lots"}, "512MiB"),
        ({"memory": 0}, "above zero"),
        ({"disk": -1}, "512MiB"),
        ({"secret": "short"}, "16"),
        ({"name": ""}, "empty"),
        ({"workers": -1}, "workers"),
        ({"workers": 1, "allow_pickle": False}, "pickle"),
        ({"resources": {"gpu": "one"}}, "amounts"),
        ({"peer_timeout": 0}, "seconds"),
    ],
)
async def test_a_bad_setting_names_its_cure(options, words):
    with pytest.raises(trionode.ConfigError, match=words):
        async with trionode.open_node(**options):
            pass


async def test_a_busy_port_and_an_absent_host_are_clear_errors():
    async with trionode.open_node() as node:
        with pytest.raises(trionode.ConfigError, match="in use"):
            async with trionode.open_node(listen=node.address):
                pass
    with pytest.raises(trionode.PeerUnreachableError, match="trionode run"):
        async with trionode.connect(node.address):
            pass


async def test_junk_on_the_port_harms_nobody():
    async with open_cluster(2) as (a, b):
        for junk in b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", b"\xff" * 64, b"trionode\r\n\r\n\x00\x01\xff\xff":
            host, port = a.address.split(":")
            async with await trio.open_tcp_stream(host, int(port)) as stream:
                await stream.send_all(junk)
                while await stream.receive_some():
                    pass
        assert await b.get(await a.put("fine")) == "fine"


@pytest.mark.parametrize("blocked_s", [1.5, pytest.param(20, marks=pytest.mark.slow)])
async def test_a_node_whose_program_blocks_loses_nothing_and_blames_nobody(blocked_s, caplog):
    timeout = 30 if blocked_s == 20 else 1  # the short run even outlasts the time-out
    async with AsyncExitStack() as stack:
        other = await stack.enter_async_context(node_process(name="other", peer_timeout=timeout))
        node = await stack.enter_async_context(
            trionode.open_node(peers=[other.address], peer_timeout=timeout)
        )
        async with trionode.connect(other.address) as client:
            await client.put("theirs", name="n")
        ref = await node.lookup("n")
        await node.delete("n")
        time.sleep(blocked_s)
        assert await node.get(ref) == "theirs"
        assert "silent" not in caplog.text


async def test_a_client_may_block_and_notices_a_silent_host():
    async with node_process(peer_timeout=1) as host, trionode.connect(host.address) as client:
        await client.put(1, name="n")
        time.sleep(1.5)
        assert await client.get("n") == 1
        host.freeze()
        with pytest.raises(trionode.PeerUnreachableError, match="silent"):
            await client.get("n")

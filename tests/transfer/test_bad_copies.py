"""A block that fails its checksum cuts no link. Its sender finds out whose fault it was, and mends its own."""

import os

import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.support.proxy import open_proxy
from tests.support.sessions import connect_by_socket
from tests.support.waiting import eventually, wait_empty
from trionode.testing import open_cluster

LARGE = random_bytes(3 * MiB + 5)
SMALL = random_bytes(1000)
both_sizes = pytest.mark.parametrize("value", [LARGE, SMALL], ids=["large", "small"])


@pytest.fixture(autouse=True)
def no_link_is_cut(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if "closing the link" in record.getMessage()]


def spoil(node, ref):
    """Change one byte of the node's copy in memory."""
    copy = node._parts.store.copies[ref._key]
    if copy.small:
        copy.data = bytes([copy.data[0] ^ 1]) + copy.data[1:]
    else:
        copy.extent.view()[MiB + 7] ^= 1
    return copy


@both_sizes
async def test_a_holder_reloads_from_its_disk(value, tmp_path, caplog):
    async with proxied_pair(far_options={"data_dir": tmp_path}) as (near, far, proxy):
        spoil(far, await far.put(value, name="n"))
        assert await near.get("n") == value
        assert await far.get("n") == value
        assert proxy.connections == 1
    assert caplog.text.count("reloading it from disk") == 1


@both_sizes
async def test_a_holder_fetches_a_good_copy_again(value):
    async with open_cluster(3) as (first, second, getter):
        ref = await first.put(value, name="n")
        await first.push(ref, second.name)
        bad = spoil(first, ref)
        assert await getter.get("n") == value
        await eventually(lambda: first._parts.store.copies.get(ref._key) not in (None, bad))
        assert await first.get(ref) == value


@both_sizes
@pytest.mark.parametrize("holders", [1, 2])
async def test_with_no_good_copy_the_getter_is_told_promptly(value, holders):
    async with open_cluster(holders + 1, peer_timeout=300) as (getter, *others):
        ref = await others[0].put(value, name="n", copies=1)
        await others[0].push(ref, [node.name for node in others])
        for node in others:
            spoil(node, ref)
        with trio.fail_after(60), pytest.raises(trionode.CorruptObjectError, match="put it again"):
            await getter.get("n")
        await wait_empty(getter, *others)


async def test_a_borrowed_buffer_that_was_changed():
    async with proxied_pair() as (near, far, _proxy):
        buffer = bytearray(LARGE)
        await far.put(buffer, name="n", copy=False)
        buffer[MiB] ^= 1
        with pytest.raises(trionode.CorruptObjectError):
            await near.get("n")


async def test_a_relay_whose_memory_changes_starts_again(caplog):
    value = LARGE * 8
    async with (
        proxied_pair() as (relay, origin, proxy),
        trionode.open_node(name="last", peers=[origin.address, str(relay._local_address)]) as last,
    ):
        ref = await origin.put(value)
        proxy.down.bytes_per_s = 2 * MiB
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.get, ref)
            draft = await eventually(lambda: relay._parts.fetcher.arriving(ref._key))
            await eventually(lambda: draft.done_bytes)
            draft.memory[7] ^= 1
            nursery.start_soon(last.get, ref)
            await eventually(lambda: draft.error)
            proxy.down.bytes_per_s = float("inf")
        assert await relay.get(ref) == await last.get(ref) == value
    assert caplog.text.count("fetching it again") == 1


@both_sizes
async def test_damage_on_the_wire_is_asked_for_again(value, caplog):
    async with proxied_pair() as (near, far, proxy):
        await far.put(value, name="n")
        await near.stat("n")
        proxy.down.flip_at = proxy.down.count + len(value) // 2
        assert await near.get("n") == value
        assert (await far.statistics()).bytes_sent > len(value)
        assert proxy.connections == 1
    assert "damaged" not in caplog.text


async def fetch(client, how, folder):
    if how == "get":
        return await client.get("n")
    if how == "get_many":
        before, value, after = await client.get_many(["other", "n", "other"])
        assert before == after == LARGE[:MiB]
        return value
    await client.get_path("n", folder / "out")
    return (folder / "out").read_bytes()


@pytest.mark.parametrize("how", ["get", "get_many", "get_path"])
@pytest.mark.parametrize("good_copy", ["on disk", "at a peer", None])
async def test_a_client_whose_host_has_a_bad_copy(how, good_copy, tmp_path):
    data_dir = tmp_path / "data" if good_copy == "on disk" else None
    async with (
        open_cluster(1, secret=os.environ["TRIONODE_SECRET"]) as (peer,),
        trionode.open_node(peers=[peer.address], data_dir=data_dir) as host,
        connect_by_socket(host.address) as client,
    ):
        await host.put(LARGE[:MiB], name="other")
        spoil(host, await host.put(LARGE, name="n", copies=2 if good_copy == "at a peer" else 1))
        if good_copy:
            assert await fetch(client, how, tmp_path) == LARGE
        else:
            with pytest.raises(trionode.CorruptObjectError, match="put it again"):
                await fetch(client, how, tmp_path)


@pytest.mark.parametrize("how", ["get", "get_path"])
async def test_damage_on_a_clients_wire_in_either_direction(how, tmp_path):
    async with (
        trionode.open_node() as host,
        open_proxy(host.address, record=False) as proxy,
        connect_by_socket(str(proxy.address)) as client,
    ):
        proxy.up.flip_at = proxy.up.count + 3 * MiB // 2
        await client.put(LARGE, name="n")
        assert proxy.up.count > len(LARGE) + MiB
        proxy.down.flip_at = proxy.down.count + 3 * MiB // 2
        assert await fetch(client, how, tmp_path) == LARGE
        assert proxy.down.count > len(LARGE) + MiB
        await client.delete("n")
        await wait_empty(host)

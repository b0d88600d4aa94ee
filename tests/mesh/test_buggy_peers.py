"""A peer or client with the right secret and a bug loses its link, and harms nothing else."""

import contextlib

import msgspec
import numpy as np
import pytest
import trio

import trionode
from tests.support import SECRET, MiB
from tests.support.clusters import random_bytes
from tests.support.impostor import impostor
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode import limits
from trionode.testing import open_cluster
from trionode.wire import client_messages as client
from trionode.wire import frames
from trionode.wire import peer_messages as peer
from trionode.wire.messages import ErrorReport, Ok, encode
from trionode.wire.objects import Descriptor, Located, NameState, Version
from trionode.wire.work import Blob, Spec

DATA = random_bytes(2 * MiB)
UNKNOWN = b"?" * 16


@pytest.fixture
async def victim():
    """A node with objects and an honest peer, all of which must be unharmed afterwards."""
    async with open_cluster(2, secret=SECRET) as (node, friend):
        node.large, node.small = await node.put(DATA), await node.put(b"small")
        link = node._parts.cluster.peers[friend.name].link
        yield node
        assert await friend.get_many([node.large, node.small]) == [DATA, b"small"]
        assert not link.closed
        del node.large, node.small
        await wait_empty(node, friend)


def framed(value):
    return frames.frame_message(msgspec.msgpack.encode(value))


def described(size, checksum=0, kind="bytes", meta=b""):
    return Descriptor(UNKNOWN, size, checksum, kind, meta, "impostor")


def pull(id, size=2 * MiB, order=((0, 1),)):
    return encode(0, peer.Pull(1, [(id, size)], list(order), 0, False, True))


def keep(descriptor):
    return peer.Keep([Located(descriptor, ("impostor",))], {}, False, 0)


async def granted(fake):
    """The token of the victim's pull, once it allows bytes to flow."""
    while True:
        _, message = await fake.expect((peer.PullSmall, peer.Pull, peer.More))
        if isinstance(message, peer.PullSmall) or message.credit:
            return message.token


JOB = peer.JobRequest([UNKNOWN], Spec("f", b"digest", Blob("plain", b"", b""), None, {}), [], 1, False)
PEER_BUGS = {
    "not msgpack": lambda node: frames.frame_message(b"\xc1"),
    "a message without a tag": lambda node: framed([0, []]),
    "a wrong type": lambda node: framed([0, ["release", "everything"]]),
    "a short id": lambda node: framed([0, ["release", [b"id"]]]),
    "a huge frame": lambda node: frames.pack_header(frames.CONTROL, 2**32 - 1, 0, 0, 0),
    "an answer to nothing": lambda node: encode(-999, Ok()),
    "a chunk for nothing": lambda node: frames.pack_header(frames.CHUNK, 1, 999, 0, 0) + b"x",
    "a second join": lambda node: encode(0, peer.Verdict("accept")),
    "a pull past the end": lambda node: pull(node.large._key, order=[(0, 3)]),
    "a pull of another size": lambda node: pull(node.large._key, size=2**50),
    "a pull backwards": lambda node: pull(node.large._key, order=[(2, 1)]),
    "a pull of a block twice": lambda node: pull(node.large._key, order=[(0, 2), (1, 2)]),
    "a pull of nothing": lambda node: encode(0, peer.Pull(1, [], [], 0, False, True)),
    "a want past the end": lambda node: pull(node.large._key) + encode(0, peer.Want(1, [2])),
    "an unwant past the end": lambda node: pull(node.large._key) + encode(0, peer.Unwant(1, [(0, 2**60)])),
    "a token twice": lambda node: pull(node.large._key) * 2,
    "a small pull of a large object": lambda node: encode(0, peer.PullSmall(1, [node.large._key], True)),
    "a large pull of a small object": lambda node: pull(node.small._key, size=5),
    "an object past the limit": lambda node: encode(1, keep(described(limits.OBJECT_BYTES + 1))),
    "a negative size": lambda node: encode(1, keep(described(-1))),
    "a job for a node without workers": lambda node: encode(0, peer.Run([JOB], {}, False)),
    "a version that was never seen": lambda node: encode(
        0, peer.Names([NameState("n", ((1, 1),), (Version(2, 5, described(1), 1),))], {})
    ),
}


@pytest.mark.parametrize("bug", PEER_BUGS)
async def test_a_peer_that_breaks_the_rules_loses_its_link(victim, bug):
    async with impostor(victim) as fake:
        await fake.send_bytes(PEER_BUGS[bug](victim))
        await fake.wait_dropped()
    assert await victim.ls() == []


async def test_a_bad_name_ends_the_link_even_in_an_answer(victim, caplog):
    """Otherwise the names would be asked for again without end, and a node that is starting would wait for them."""
    state = NameState("n", ((1, 1),), (Version(2, 5, described(1), 1),))
    async with impostor(victim) as fake:
        await wait_alive(victim, "node1", "impostor")
        await eventually(lambda: not victim._parts.name_sync._pulling)
        victim._parts.name_sync.start(victim._parts.cluster.peers["impostor"])
        await fake.send(peer.Digests([1]), -(await fake.expect(peer.AskDigests))[0])
        await fake.send(peer.Names([state], {}, 1), -(await fake.expect(peer.AskBuckets))[0])
        await fake.wait_dropped()
    assert "contradicts itself" in caplog.text


async def test_a_get_fails_if_the_search_for_its_object_does(victim):
    async def answer_with_a_bug(fake):
        call, _ = await fake.expect(peer.Locate)
        await fake.send(ErrorReport("TrionodeError", "an internal error"), -call)

    registry = victim._parts.registry
    async with impostor(victim) as fake, trio.open_nursery() as nursery:
        nursery.start_soon(answer_with_a_bug, fake)
        await wait_alive(victim, "node1", "impostor")
        with (
            victim._parts.fetcher.start([registry.learn(described(5))]) as fetch,
            pytest.raises(trionode.TrionodeError, match="an internal error"),
            trio.fail_after(20),
        ):
            await fetch.wait()


async def test_unknown_ids_are_answered_and_not_recorded(victim):
    """An honest peer can name an object that has just been freed."""
    async with impostor(victim) as fake:
        for message in peer.Release([UNKNOWN, victim.small._key]), peer.Stop(5), peer.Forget([UNKNOWN]):
            await fake.send(message)
        await fake.send(peer.Locate([UNKNOWN], True))
        await fake.send_bytes(pull(UNKNOWN))
        assert (await fake.expect(peer.Missing))[1].ids == [UNKNOWN]
    assert UNKNOWN not in victim._parts.registry.records


@pytest.mark.parametrize(("offset", "length"), [(2 * MiB, MiB), (0, MiB - 1), (1, MiB), (2**60, 1)])
async def test_a_chunk_in_the_wrong_place_is_not_written(victim, offset, length):
    async with impostor(victim) as fake:
        await fake.send(keep(described(2 * MiB)), 1)
        with contextlib.suppress(OSError):
            await fake.send_chunk(await granted(fake), offset, bytes(length))
        await fake.wait_dropped()
    victim._parts.liveness.mark_exited(victim._parts.cluster.peers["impostor"])


@pytest.mark.parametrize("size", [5, MiB])
async def test_bytes_that_are_not_the_objects_are_never_stored(victim, size):
    async with impostor(victim) as fake:
        await fake.send(keep(described(size, checksum=123)), 1)
        await fake.send_chunk(await granted(fake), 0, bytes(size))
        while True:  # a holder of a small object may be able to reload it, so it is asked a few times
            call, message = await fake.expect((peer.PullSmall, peer.Locate))
            if isinstance(message, peer.Locate):
                break
            await fake.send_chunk(message.token, 0, bytes(size))
        await fake.send(peer.Copies([UNKNOWN], [], False, [], []), -call)
        assert (await fake.expect(ErrorReport))[1].error == "CorruptObjectError"
        assert (await victim.statistics()).objects == 2


async def test_a_false_size_is_refused_before_any_room_is_taken():
    async with trionode.open_node(disk="1GiB") as node, impostor(node) as fake:
        await fake.send(keep(described(limits.OBJECT_BYTES)), 1)
        assert (await fake.expect(ErrorReport))[1].error == "StoreFullError"
        await wait_empty(node)


async def test_an_object_dtype_from_the_wire_is_never_built(victim):
    meta = trionode.values.encode(np.zeros(1, "<i8")).meta.replace(b"<i8", b"|O8")
    async with impostor(victim, "client") as fake:
        await fake.send(client.PutSmall([Blob("array", meta, b"A" * 8)]), 1)
        await fake.send(client.Publish((await fake.expect(client.Refs))[1].ids[0], "evil", False, 1), 2)
        await fake.expect(client.Copied)
    with pytest.raises(trionode.CorruptObjectError):
        await victim.get("evil")
    await victim.delete("evil")


CLIENT_BUGS = {
    "dropping another's ref": lambda node: client.Drop([node.small._key], []),
    "a small value that is not": lambda node: client.PutSmall([Blob("bytes", b"", DATA[:100_000])]),
    "a large value that is not": lambda node: client.Begin(5, "bytes", b""),
    "an answer as a question": lambda node: client.Refs([]),
    "a task without its function": lambda node: client.Submit(JOB.spec, None, [], 0, None, "3"),
}


@pytest.mark.parametrize("bug", CLIENT_BUGS)
async def test_a_client_that_breaks_the_rules_loses_its_link(victim, bug):
    async with impostor(victim, "client") as fake:
        await fake.send(client.Begin(MiB, "bytes", b""), 1)
        await fake.expect(client.Room)
        await fake.send(CLIENT_BUGS[bug](victim), 2)
        await fake.wait_dropped()


async def test_one_that_asks_and_never_reads_cannot_grow_memory(victim, monkeypatch):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", MiB)
    ref = await victim.put(bytes(60_000))
    async with impostor(victim, "client") as fake:
        with contextlib.suppress(OSError):
            for call in range(1, 2000):
                await fake.send(client.Get([ref._key], False), call)
        await fake.wait_dropped()
    ref.release()

"""A cluster upgrades a node at a time, so a node must get on with what a later release sends."""

import msgspec
import pytest
import trio
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import trionode
from tests.support import SECRET
from tests.support.impostor import Impostor, impostor
from tests.support.waiting import eventually, wait_alive
from trionode.names.table import NameTable
from trionode.objects.keeper_choice import spread
from trionode.testing import open_cluster
from trionode.wire import client_messages as client
from trionode.wire import frames
from trionode.wire import peer_messages as peer
from trionode.wire.messages import ErrorReport, Message, Ok, Unsupported
from trionode.wire.objects import Descriptor, NameState, Version
from trionode.wire.work import Blob


class Teleport(Message, tag="teleport"):
    where: dict


@pytest.mark.parametrize(
    ("role", "question", "answer"),
    [("node", peer.AskMembers(), peer.Members), ("client", client.AskPeers(), client.Peers)],
)
async def test_an_unknown_question_is_unsupported_and_an_unknown_notice_is_ignored(role, question, answer):
    async with trionode.open_node() as node, impostor(node, role) as later:
        await later.send(Teleport({1: [2]}))
        await later.send(Teleport({}), 1)
        await later.send(question, 2)
        assert await later.expect((Unsupported, answer)) == (-1, Unsupported())
        assert (await later.expect(answer))[0] == -2


async def test_a_question_that_the_other_side_does_not_know_fails_alone():
    async with trionode.open_node() as node, trionode.connect(node.address) as session:
        with pytest.raises(trionode.ProtocolError, match=r"teleport.*upgrade the older"):
            await session._host.call(Teleport({}), Ok)
        assert await session.get(await session.put(b"still linked")) == b"still linked"


async def test_a_later_release_may_send_what_is_new_before_it_joins(monkeypatch):
    send = Impostor.send

    async def send_with_news(later, message, call=0):
        await send(later, Teleport({}))
        await send(later, message, call)

    monkeypatch.setattr(Impostor, "send", send_with_news)
    async with trionode.open_node() as node, impostor(node):
        await wait_alive(node, "impostor")


@pytest.mark.parametrize(
    ("answer", "error", "text"),
    [
        (Teleport({}), trionode.ProtocolError, "upgrade the older"),
        (ErrorReport("TeleportError", "too far"), trionode.TrionodeError, "too far"),
        (ErrorReport("ProtocolError", "a third is older"), trionode.ProtocolError, "a third is older"),
    ],
    ids=["a new answer", "a new error", "a call that a third node does not know"],
)
async def test_an_answer_of_a_later_release_fails_one_call_and_ends_no_link(answer, error, text):
    async def reply(later):
        call, _ = await later.expect(peer.AskStack)
        await later.send(answer, -call)

    async with (
        trionode.open_node() as node,
        trionode.connect(node.address) as session,
        impostor(node) as later,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(reply, later)
        with pytest.raises(error, match=text):
            await session._ask(client.ReadStack("impostor", "task"), client.Stack)
        assert [info.name for info in await session.peers()] == ["impostor"]
        assert node._parts.cluster.peers["impostor"].usable


async def test_fields_from_the_future_change_neither_a_name_nor_its_digest():
    descriptor = Descriptor(b"i" * 16, 0, xxh3_64_intdigest(b""), "bytes", b"", "impostor")
    state = NameState("name", ((7, 1),), (Version(7, 1, descriptor, 1),))
    longer_descriptor = [*msgspec.structs.astuple(descriptor), "more"]
    longer_state = [
        "name",
        [[7, 1]],
        [[7, 1, longer_descriptor, 1, False, 1, None, b"", 1, [], {"signed": 5}]],
        3,
    ]
    async with trionode.open_node() as node, impostor(node) as later:
        body = msgspec.msgpack.encode([1, ["names", [longer_state], {}, 0, {}, "", "more"]])
        await later.send_bytes(frames.frame_message(body))
        await eventually(node.ls)
        assert node._parts.name_service.table.state("name") == state


def test_the_digest_of_a_name_never_changes():
    """Nodes whose digests differ for equal names would compare their tables without end."""
    table = NameTable()
    descriptor = Descriptor(b"i" * 16, 1, 2, "bytes", b"", "owner")
    table.apply(NameState("name", ((7, 1),), (Version(7, 1, descriptor, 1),)))
    assert table.digest == xxh3_64_intdigest(bytes.fromhex("93 a46e616d65 91920701 91930701c2"))
    assert len(table.digests) == 1024
    assert table.digests[xxh3_64_intdigest(b"name") % 1024] == table.digest


def test_the_winner_of_a_conflict_and_the_name_of_its_loser_never_change():
    table = NameTable()
    descriptor = Descriptor(b"i" * 16, 1, 2, "bytes", b"", "owner")
    loser = Version(7, 1, descriptor, 1)
    winner = Version(8, 1, descriptor, 1)
    table.apply(NameState("name", ((7, 1), (8, 1)), (loser, winner)))
    conflict = "name.conflict-" + xxh3_64_hexdigest(b"7/1/name")[:12]
    assert table.page("", "", 10) == [("name", winner), (conflict, loser)]


async def test_the_arbiter_of_a_name_and_the_order_of_keepers_never_change():
    async with open_cluster(3) as nodes:
        parts = nodes[0]._parts
        for name in "abcdefgh":
            scores = {xxh3_64_intdigest((name + node.name).encode()): node.name for node in nodes}
            assert parts.claims._arbiter(name).name == scores[max(scores)]
        assert spread(b"id", parts.cluster.me.member) == xxh3_64_intdigest(b"idnode0")


async def test_an_object_of_an_unknown_kind_is_listed_moved_and_stored(tmp_path):
    async with open_cluster(2, secret=SECRET, data_dir=tmp_path) as nodes:
        first, second = nodes
        async with impostor(first, "client") as later:
            await later.send(client.PutSmall([Blob("hologram", b"recipe", b"bytes")]), 1)
            id = (await later.expect(client.Refs))[1].ids[0]
            await later.send(client.Publish(id, "new", False, 1), 2)
            await eventually(second.ls)
            await first.push("new", second.name)
    async with trionode.open_node(data_dir=tmp_path / "node1") as again:
        assert [(info.kind, info.holders) for info in await again.ls()] == [("hologram", ("node1",))]
        with pytest.raises(trionode.ProtocolError, match=r"'hologram'.*upgrade"):
            await again.get("new")

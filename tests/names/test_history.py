"""A name's kept versions: what the calls say of them, and that each counts as named everywhere."""

import enum
import math
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trio
import trio.testing
from msgspec.structs import replace

import trionode
from tests.support import MiB
from tests.support.clusters import open_server, proxied_pair, random_bytes
from tests.support.sessions import KINDS, open_session
from tests.support.versions import first_version, next_version, publish, received
from tests.support.waiting import eventually, wait_alive, wait_empty
from trionode import limits
from trionode.testing import open_cluster
from trionode.wire import client_messages as ask
from trionode.wire.objects import EarlierVersion
from trionode.wire.peer_messages import AskBuckets, Names


async def numbers(session, name="x"):
    return [info.version for info in await session.history(name)]


async def values(session, name="x"):
    return [await session.get(await session.lookup(name, version=n)) for n in await numbers(session, name)]


async def put_each(session, *values, **options):
    for value in values:
        await publish(session, value, "x", **options)


@pytest.mark.parametrize("kind", KINDS)
async def test_each_way_of_naming_makes_a_version(kind, tmp_path):
    (tmp_path / "file").write_bytes(b"two")
    async with open_session(kind) as session:
        before = time.time()
        await session.put(b"one", name="x", keep=3, metadata={"step": 1, "tags": ("a", None)})
        await session.put_path(tmp_path / "file", name="x", replace=True, metadata={"step": 2})
        ref = await session.put(b"three")
        await session.publish(ref, "x", replace=True)
        history = await session.history("x")
        assert [(info.name, info.version, info.metadata) for info in history] == [
            ("x", 3, {}),
            ("x", 2, {"step": 2}),
            ("x", 1, {"step": 1, "tags": ["a", None]}),
        ]
        assert before <= history[2].created <= history[1].created <= history[0].created <= time.time()
        assert [history[0]] == [await session.stat("x")] == await session.ls()
        assert len(set(history)) == 3
        assert await values(session) == [b"three", b"two", b"one"]
        unnamed = await session.stat(ref)
        assert (unnamed.version, unnamed.created, unnamed.metadata) == (None, None, {})
        await session.publish(ref, "x", replace=True, keep=2, metadata={"again": True})
        assert [info.metadata for info in await session.history("x")] == [{"again": True}, {}]


async def test_a_name_keeps_its_newest_versions_and_frees_the_rest():
    async with open_cluster(2) as (a, b):
        await put_each(a, 1, 2)
        assert await numbers(b) == [2]
        await put_each(a, 3, keep=3)
        await put_each(b, 4, 5)
        assert await values(a) == [5, 4, 3]
        with pytest.raises(trionode.ObjectNotFoundError, match="is gone: it has versions 3 to 5"):
            await b.lookup("x", version=2)
        with pytest.raises(trionode.ObjectNotFoundError, match="no version 6 yet"):
            await b.lookup("x", version=6)
        ref = await b.lookup("x", version=3)
        await put_each(b, 6, keep=1)
        assert await b.get(ref) == 3
        ref.release()
        await wait_empty(a)
        await put_each(a, 7, keep=5)
        await b.delete("x")
        await wait_empty(a, b)
        with pytest.raises(trionode.ObjectNotFoundError):
            await a.history("x")
        await put_each(a, 1, 2)
        assert await numbers(b) == [2]


async def test_racing_writers_each_get_a_version_of_their_own():
    async with open_cluster(3) as nodes:
        async with trio.open_nursery() as nursery:
            for value in range(12):
                nursery.start_soon(lambda value=value: put_each(nodes[value % 3], value, keep=20))
        assert await numbers(nodes[0]) == list(range(12, 0, -1))
        assert sorted(await values(nodes[1])) == list(range(12))


async def test_a_lookup_can_wait_for_a_version():
    async with trionode.open_node() as node, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: put_each(node, "a", "b", "c", "d", keep=4))
        assert await node.get(await node.lookup("x", version=3, wait=True)) == "c"


class Stage(str, enum.Enum):  # noqa: UP042  # Its ``str`` is not its value.
    BEST = "best"


async def test_metadata_takes_what_a_training_loop_has():
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        given = {"loss": np.float32(0.5), "step": np.int64(7), "norm": math.inf, Stage.BEST: Stage.BEST}
        await client.put(1, name="x", metadata=given)
        (await node.stat("x")).metadata.clear()
        for session in node, client:
            assert (await session.stat("x")).metadata == {
                "loss": 0.5,
                "step": 7,
                "norm": math.inf,
                "best": "best",
            }


async def test_bad_options_store_nothing_and_leave_the_name():
    loop = {}
    loop["self"] = loop
    mistakes = [
        ({"keep": 0}, trionode.ConfigError, "from 1 up"),
        ({"keep": True}, trionode.ConfigError, "from 1 up"),
        ({"keep": limits.KEPT_VERSIONS + 1}, trionode.LimitError, "at most 100"),
        ({"metadata": ["step"]}, TypeError, "is a dict"),
        ({"metadata": {1: 2}}, TypeError, "keys of metadata"),
        ({"metadata": {"a": b"bytes"}}, TypeError, "not bytes"),
        ({"metadata": {"a": np.zeros(2)}}, TypeError, "not ndarray"),
        ({"metadata": {"a": 2**64}}, trionode.LimitError, "64 bits"),
        ({"metadata": {"a": "\ud800"}}, trionode.ConfigError, "not valid Unicode"),
        ({"metadata": {"a": "x" * 4091}}, trionode.LimitError, "4097 bytes"),
        ({"metadata": {"a": [0] * 5000}}, trionode.LimitError, "over 4096"),
        ({"metadata": loop}, trionode.LimitError, "contains itself"),
    ]
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        ref = await client.put("old", name="x", metadata={"a": "x" * 4090})
        for options, error, text in mistakes:
            with pytest.raises(error, match=text):
                await client.put("new", name="x", replace=True, **options)
            with pytest.raises(error, match=text):
                await client.publish(ref, "x", replace=True, **options)
        for options in {"keep": 2}, {"metadata": {"a": 1}}:
            with pytest.raises(trionode.ConfigError, match="belong to a name"):
                await client.put("new", **options)
        with pytest.raises(trionode.ConfigError, match="version"):
            await client.lookup("x", version=0)
        assert (await numbers(node), (await node.statistics()).objects) == ([1], 1)
        with pytest.raises(trionode.ProtocolError, match="malformed"):
            await node._ask(ask.Publish(ref._key, "x", True, 1, metadata=b"\x81\xa1a\xc4\x00"), ask.Copied)


async def test_metadata_may_be_32_deep_and_no_deeper():
    deepest = 1
    for _ in range(31):
        deepest = {"in": deepest}
    async with open_cluster(2) as (first, second):
        await first.put("old", name="x", metadata=deepest)
        with pytest.raises(trionode.LimitError, match=r"over 32 deep.*flatten"):
            await first.put("new", name="x", replace=True, metadata={"in": deepest})
        assert [info.metadata for info in await second.history("x")] == [deepest]


async def test_the_longest_history_with_the_largest_metadata_reaches_a_newcomer():
    largest = {"a": "x" * (limits.METADATA_BYTES - 6)}
    async with trionode.open_node() as first:
        await put_each(first, *range(limits.KEPT_VERSIONS + 1), keep=limits.KEPT_VERSIONS, metadata=largest)
        async with trionode.open_node(peers=[first.address]) as second:
            history = await second.history("x")
            assert [info.version for info in history] == list(range(limits.KEPT_VERSIONS + 1, 1, -1))
            assert history[-1].metadata == largest
            assert await second.get(await second.lookup("x", version=2)) == 1


async def test_a_peer_that_links_is_first_told_of_just_the_names_last_replaced(monkeypatch):
    monkeypatch.setattr(limits, "RECENT_NAMES", 2)
    async with open_cluster(2) as (node, _):
        for name in "aabbcc":
            await publish(node, first_version(MiB), name)
        told = []
        node._parts.name_service.tell_recent(SimpleNamespace(send=told.append))
        assert [state.name for message in told for state in message.states] == ["c", "b"]


async def test_a_peers_malformed_metadata_is_refused_wherever_it_lies_in_a_history():
    async with trionode.open_node() as node:
        await put_each(node, 1, keep=2)
        service = node._parts.name_service
        state = service.table.state("x")
        (good,) = state.versions
        earlier = EarlierVersion(good.descriptor, 1, 1, None, b"not msgpack")
        for bad in replace(good, metadata=earlier.metadata), replace(good, earlier=(earlier,)):
            with pytest.raises(trionode.ProtocolError, match="malformed"):
                service.absorb(Names([replace(state, name="y", versions=(bad,))], {}))
        assert len(await node.ls()) == 1


async def test_a_version_that_is_published_again_keeps_its_copies():
    async with open_cluster(2) as (trainer, other):
        await put_each(trainer, 1, copies=2, keep=2)
        await put_each(trainer, 2)
        await trainer.publish(await trainer.lookup("x", version=1), "x", replace=True, keep=1)
        with pytest.raises(trionode.ConfigError, match="copies=2"):
            await trainer.drop("x", other.name)
        await put_each(trainer, 3)  # A new object has only its own.
        await trainer.push("x", other.name)
        await trainer.drop("x", other.name)


async def test_a_rollback_wakes_a_watcher_whose_node_needs_no_bytes():
    data = [random_bytes(MiB, 1), random_bytes(MiB, 2)]
    async with open_cluster(2) as (trainer, follower), follower.watch("x") as refs:
        for value in data:
            await put_each(trainer, value, keep=2)
            assert await follower.get(await anext(refs)) == value
        before = await received(follower)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trainer._ask, ask.RollBack("x", None), ask.RolledBack)
            assert await follower.get(await anext(refs)) == data[0]
        assert (await received(follower), await received(trainer)) == (before, 0)


async def test_a_rollback_does_not_bring_back_a_name_that_was_deleted_while_it_waited():
    async def roll_back():
        with pytest.raises(trionode.ObjectNotFoundError, match="removed during the rollback"):
            await node._ask(ask.RollBack("x", None), ask.RolledBack)

    async with trionode.open_node() as node:
        await put_each(node, 1, 2, keep=2)
        async with trio.open_nursery() as nursery, node._parts.claims.claim("x"):
            nursery.start_soon(node.delete, "x")
            await trio.testing.wait_all_tasks_blocked()
            nursery.start_soon(roll_back)
            await trio.testing.wait_all_tasks_blocked()
        assert await node.ls() == []
        await wait_empty(node)


async def test_a_full_disk_refuses_the_new_version_and_a_lower_keep_makes_room(tmp_path):
    data = [random_bytes(MiB, seed) for seed in range(4)]
    async with trionode.open_node(data_dir=tmp_path, disk=3 * MiB + 1000) as node:
        await put_each(node, *data[:3], keep=3)
        with pytest.raises(trionode.StoreFullError):
            await put_each(node, data[3])
        assert await numbers(node) == [3, 2, 1]
        await node.publish(await node.lookup("x"), "x", replace=True, keep=2)
        await put_each(node, data[3])
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert await values(node) == [data[3], data[2]]


async def test_keepers_are_the_holders_whose_copy_is_not_only_cached():
    async with open_cluster(3) as (a, b, c):
        await a.put(random_bytes(MiB), name="x")
        await a.push("x", b.name)
        await c.get("x")
        for node in a, b, c:
            info = await node.stat("x")
            assert (info.holders, info.keepers) == ((a.name, b.name, c.name), (a.name, b.name))
        await b.drain()
        assert b.name in (await a.stat("x")).keepers


async def test_versions_outlast_a_restart(tmp_path):
    data = [random_bytes(MiB, 1), b"small", random_bytes(MiB, 2)]
    async with trionode.open_node(data_dir=tmp_path) as node:
        for step, value in enumerate([random_bytes(MiB), *data]):
            await put_each(node, value, keep=3, metadata={"step": step})
        history = await node.history("x")
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert await node.history("x") == history
        assert await values(node) == data[::-1]
        await put_each(node, b"next")
        assert await numbers(node) == [5, 4, 3]
        await node.delete("x")
        await wait_empty(node)


async def test_a_name_from_the_first_release_is_version_1(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store/version_1", tmp_path, dirs_exist_ok=True)
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert [(it.version, it.created, it.metadata) for it in await node.ls()] == [(1, None, {})] * 6
        await node.put(b"newer", name="bytes", replace=True, keep=2)
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert await values(node, "bytes") == [b"newer", b"second version"]


async def test_each_version_is_repaired_to_its_own_number_of_copies():
    async with open_server(name="a", peer_timeout=1) as a:
        async with open_server(name="b", peers=[a.address], peer_timeout=1):
            await put_each(a, "twice", copies=2, keep=2)
            await put_each(a, "once")
        async with open_server(name="c", peers=[a.address], peer_timeout=1):

            async def repaired():
                return [info.keepers for info in await a.history("x")] == [("a",), ("a", "c")]

            await eventually(repaired)


async def test_a_drain_hands_over_every_version_and_leaving_without_one_names_them(caplog):
    async with open_server(name="server") as server:
        async with trionode.open_node(peers=[server.address], drain=True) as script:
            await put_each(script, 1, 2, keep=4)
        assert await values(server) == [2, 1]
        async with trionode.open_node(peers=[server.address]) as script:
            await put_each(script, 3, 4)
        assert "2 named objects will be lost with it: 'x', version 3 of 'x'." in caplog.text
        with pytest.raises((trionode.ObjectLostError, trionode.PeerUnreachableError)):
            await server._ask(ask.RollBack("x", 3), ask.RolledBack)
        with pytest.raises(trionode.ConfigError, match="at version 4 already"):
            await server._ask(ask.RollBack("x", 4), ask.RolledBack)
        await server._ask(ask.RollBack("x", 2), ask.RolledBack)
        assert (await server.get("x"), await numbers(server)) == (2, [5, 4, 3, 2])


async def test_the_loser_of_a_conflict_takes_its_history_along():
    async with proxied_pair(peer_timeout=1) as (near, far, proxy):
        await put_each(near, "shared", keep=3, copies=2)
        proxy.refusing = True
        proxy.cut()
        await wait_alive(near)
        await wait_alive(far)
        await put_each(near, "near")
        await put_each(far, "far")
        proxy.refusing = False

        async def met():
            return len(await near.ls()) == len(await far.ls()) == 2

        await eventually(met)
        names = [info.name for info in await near.ls()]
        histories = [await values(near, name) for name in names]
        assert histories == [await values(far, name) for name in names]
        assert sorted(histories) == [["far", "shared"], ["near", "shared"]]
        await far.delete("x")
        assert await values(near, names[1]) == histories[1]
        await far.delete(names[1])
        await wait_empty(near, far)


async def test_a_kept_version_is_a_base_however_far_back_and_in_either_direction(monkeypatch):
    monkeypatch.setattr(limits, "PATCHES_KEPT", 2)
    versions = [first_version(MiB)]
    async with open_cluster(2) as (trainer, follower):
        await publish(trainer, versions[0], keep=10)
        await follower.get("weights")
        for seed in range(6):
            versions.append(next_version(versions[-1], seed, share=0.002))
            await publish(trainer, versions[-1])
        for number in 7, 3:
            before = await received(follower)
            ref = await follower.lookup("weights", version=number)
            assert np.array_equal(await follower.get(ref), versions[number - 1])
            assert await received(follower) - before < MiB / 10
        ref.release()
        await trainer.delete("weights")
        await wait_empty(trainer, follower)


async def test_large_names_are_listed_and_synced_in_pages_that_fit_a_message(monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 10_000)
    monkeypatch.setattr("trionode.names.table._bucket", lambda name: int(name) % 2)
    names = [f"{number:02}" for number in range(20)]
    async with trionode.open_node() as first:
        for name in names * 2:
            await first.put(0, name=name, replace=True, keep=2, metadata={"note": name * 2000})
        assert len((await first._ask(ask.List(""), ask.Infos)).infos) == 3
        assert len(first._parts.name_sync._on_ask_buckets(None, AskBuckets([0, 1])).states) == 2
        async with trionode.open_node(peers=[first.address]) as second:
            assert [info.name for info in await second.ls()] == names
            assert await second.history("19") == await first.history("19")


async def test_a_row_of_a_listing_is_refused_with_the_cure():
    async with trionode.open_node() as node:
        await node.put(b"kept", name="x")
        with pytest.raises(TypeError, match=r"lookup\(info\.name, version=info\.version\)"):
            await node.get((await node.history("x"))[0])
        with pytest.raises(TypeError, match=r"pass its \.name"):
            await node.delete(await node.ls())

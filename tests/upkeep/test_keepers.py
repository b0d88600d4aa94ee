"""Copies go where they will last, and those that a drain or a repair made go again."""

import subprocess
import sys
from contextlib import AsyncExitStack

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import trionode
from tests.support import MiB
from tests.support.clusters import holders, open_server, random_bytes
from tests.support.waiting import eventually, wait_alive
from trionode.mesh.membership import Membership
from trionode.objects.keeper_choice import KeptAt, count_replacements
from trionode.upkeep.handover import Handover
from trionode.wire.peer_messages import Member

DATA = random_bytes(MiB)
NAMES = [f"name{number}" for number in range(8)]


async def wait_holders(session, name, *expected):
    async def settled():
        return await holders(session, name) == expected

    await eventually(settled)


@pytest.fixture
async def mixed(tmp_path):
    """A server named origin, and a node of each rank."""
    async with (
        open_server(name="origin", peer_timeout=3) as origin,
        trionode.open_node(name="script", peers=[origin.address], peer_timeout=3) as script,
        open_server(name="server", peers=[origin.address], peer_timeout=3),
        trionode.open_node(name="disk", peers=[origin.address], data_dir=tmp_path, peer_timeout=3),
    ):
        yield origin, script


async def test_copies_go_to_a_data_directory_then_to_a_server_then_to_a_script(mixed):
    origin, _ = mixed
    for name in NAMES:
        for copies, expected in (2, ("disk", "origin")), (3, ("disk", "origin", "server")):
            await origin.put(name, name=name, copies=copies, replace=True)
            assert await holders(origin, name) == expected


async def test_a_drain_does_not_count_on_a_script_even_if_that_has_a_copy(mixed):
    origin, script = mixed
    for name in NAMES:
        await origin.push(await origin.put(name, name=name), "script")
    await origin.drain()
    assert {await holders(script, name) for name in NAMES} == {("disk", "origin", "script")}


async def test_a_drain_passes_over_a_node_with_no_room(tmp_path):
    async with (
        open_server(name="origin") as origin,
        trionode.open_node(name="full", peers=[origin.address], data_dir=tmp_path, disk=MiB) as full,
        open_server(name="server", peers=[origin.address]),
    ):
        for name in NAMES[:3]:
            await origin.put(DATA, name=name)
        await origin.drain()
        assert (await full.statistics()).disk_used == MiB
        assert sum(["server" in await holders(origin, name) for name in NAMES[:3]]) >= 2


async def test_a_drain_hands_over_a_last_copy_that_is_only_cached():
    async with open_server() as stays:
        async with open_server(peers=[stays.address], drain=True) as reader:  # noqa: SIM117
            async with trionode.open_node(peers=[stays.address]) as script:
                await script.put(DATA, name="model")
                await reader.get("model")
        assert await stays.get("model") == DATA


async def test_a_drain_with_nobody_to_take_a_cached_last_copy_saves_it(tmp_path):
    async with trionode.open_node(data_dir=tmp_path, drain=True) as reader:  # noqa: SIM117
        async with trionode.open_node(peers=[reader.address]) as script:
            await script.put(DATA, name="model")
            await reader.get("model")
    async with trionode.open_node(data_dir=tmp_path) as again:
        assert await again.get("model") == DATA


@pytest.mark.parametrize("publisher", ["itself", "another node"])
async def test_what_is_named_after_a_drain_began_does_not_leave_with_the_node(publisher):
    async with open_server() as stays:
        async with open_server(peers=[stays.address]) as leaves:
            ref = await leaves.put(DATA)
            await leaves.drain()
            await (leaves if publisher == "itself" else stays).publish(ref, "late")
        assert await stays.get("late") == DATA


async def test_a_drain_hands_over_an_object_whose_name_is_on_its_way():
    async with open_server() as stays:
        async with open_server(peers=[stays.address], drain=True) as leaves:
            await leaves.put(DATA, name="first")
            ref = await stays.lookup("first")
            await stays.delete("first")
            await stays._parts.publisher._secure(stays._parts.registry.records[ref._key], "second")
        assert await stays.get(ref) == DATA


async def test_a_draining_node_that_is_alone_names_nothing():
    async with open_server() as node:
        ref = await node.put(DATA)
        await node.drain()
        with pytest.raises(trionode.ClosedError, match="draining"):
            await node.publish(ref, "late")
        assert await node.ls() == []


async def test_a_rolling_restart_leaves_each_object_where_it_was(tmp_path):
    stacks = {name: AsyncExitStack() for name in "abc"}
    nodes = {}

    async def restart_in_turn(name, task_status):
        seeds = [node.address for node in nodes.values()]
        async with trionode.open_node(
            name=name, data_dir=tmp_path / name, peers=seeds, drain=True, peer_timeout=3
        ) as nodes[name]:
            stop, stopped = trio.Event(), trio.Event()
            stacks[name].push_async_callback(stopped.wait)
            stacks[name].callback(stop.set)
            task_status.started()
            await stop.wait()
        del nodes[name]
        stopped.set()

    async with trio.open_nursery() as nursery:
        for name in stacks:
            await nursery.start(restart_in_turn, name)
            for number in range(3):
                await nodes[name].put(DATA, name=f"{name}/{number}")
        for name in stacks:
            await stacks[name].aclose()
            assert await next(iter(nodes.values())).get(f"{name}/0") == DATA
            await nursery.start(restart_in_turn, name)

        async def each_is_kept_only_at_home():
            return all(info.keepers == (info.name[0],) for info in await nodes["a"].ls())

        await eventually(each_is_kept_only_at_home)
        assert len(await nodes["a"].ls()) == 9
        for name in stacks:  # Those that were read may still be cached elsewhere.
            assert await holders(nodes["a"], f"{name}/2") == (name,)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("pushed", [False, True])
async def test_a_repair_s_copy_goes_when_the_keeper_is_back_unless_a_user_pushed_it(tmp_path, pushed):
    async with trionode.open_node(name="a", data_dir=tmp_path / "a", peer_timeout=3) as first:
        options = {"peers": [first.address], "peer_timeout": 3}
        async with AsyncExitStack() as stack:
            async with trionode.open_node(name="b", data_dir=tmp_path / "b", **options):
                await first.put(DATA, name="model", copies=2)
                await first.put(DATA, name="witness", copies=2)
            await stack.enter_async_context(open_server(name="c", **options))
            for name in "model", "witness":
                await wait_holders(first, name, "a", "c")
            if pushed:
                await first.push("model", "c")
            async with trionode.open_node(name="b", data_dir=tmp_path / "b", **options):
                await wait_holders(first, "witness", "a", "b")
                await wait_holders(first, "model", *(("a", "b", "c") if pushed else ("a", "b")))


async def test_what_a_script_took_over_moves_to_the_next_server():
    async with trionode.open_node(name="script", peer_timeout=3) as script:
        async with open_server(name="first", peers=[script.address], drain=True) as first:
            await first.put(DATA, name="model")
        async with open_server(name="second", peers=[script.address]):
            await wait_holders(script, "model", "second")


@pytest.mark.parametrize(
    ("server", "drain", "copies", "warned"),
    [(True, False, 1, True), (True, True, 1, False), (True, False, 2, False), (False, False, 1, False)],
)
async def test_a_script_that_takes_a_last_copy_from_a_server_warns(caplog, server, drain, copies, warned):
    async with (open_server if server else trionode.open_node)() as stays:
        async with trionode.open_node(peers=[stays.address], drain=drain) as script:
            await script.put(DATA, name="model", copies=copies)
        assert ("1 named object will be lost with it: 'model'" in caplog.text) == warned
        await wait_alive(stays)
        assert bool(await holders(stays, "model")) == (drain or copies == 2)


@pytest.mark.parametrize("back_first", [True, False])
async def test_a_script_drains_to_a_server_that_is_restarting(tmp_path, monkeypatch, back_first):
    async with trionode.open_node(listen="127.0.0.1:0") as placeholder:
        options = {"name": "server", "listen": placeholder.address, "data_dir": tmp_path}
    async with trio.open_nursery() as nursery:
        first = await nursery.start(serve_until_cancelled, options)
        if back_first:  # Then only the drain's own dial can find it.
            monkeypatch.setattr(Membership, "_pause", lambda self, failures: trio.sleep_forever())
        script = await nursery.start(hold_open, trionode.open_node(peers=[options["listen"]]))
        await script.put(DATA, name="model")
        first.cancel()
        await eventually(lambda: script._parts.cluster.peers["server"].exited)
        await eventually(lambda: first.cancelled_caught)
        async with trio.open_nursery() as draining:
            if not back_first:
                draining.start_soon(script.drain)
                await eventually(lambda: script._parts.cluster.draining)
            await nursery.start(serve_until_cancelled, options)
            if back_first:
                await script.drain()
        assert await holders(script, "model") == tuple(sorted(["server", script.name]))
        nursery.cancel_scope.cancel()


async def test_a_script_drains_to_a_server_that_is_still_draining_for_its_restart(tmp_path, monkeypatch):
    async with trionode.open_node(listen="127.0.0.1:0") as placeholder:
        options = {"name": "server", "listen": placeholder.address, "data_dir": tmp_path}
    refused = trio.Event()
    real_offer = Handover.offer

    async def offer(self, wanted):
        progress = await real_offer(self, wanted)
        if wanted and not progress:
            refused.set()
        return progress

    async with (
        trionode.open_node(name="script", peers=[options["listen"]], peer_timeout=10) as script,
        trio.open_nursery() as nursery,
    ):
        async with trionode.open_node(peers=[script.address], **options) as first:
            await script.put(DATA, name="model")
            await first.drain()
            monkeypatch.setattr(Handover, "offer", offer)
            nursery.start_soon(script.drain)
            await refused.wait()
        async with trionode.open_node(peers=[script.address], **options):
            await wait_holders(script, "model", "script", "server")


async def serve_until_cancelled(options, task_status):
    with trio.CancelScope() as scope:
        async with trionode.open_node(**options):
            task_status.started(scope)
            await trio.sleep_forever()


async def hold_open(opening, task_status):
    async with opening as node:
        task_status.started(node)
        await trio.sleep_forever()


async def test_a_drain_says_what_a_server_took_but_could_not_save(tmp_path, caplog):
    async with open_server(name="server", data_dir=tmp_path, disk=MiB // 2) as server:
        async with trionode.open_node(peers=[server.address], drain=True) as script:
            await script.put(DATA, name="model")
        assert "only in the memory of a node whose disk failed to take a copy: 'model'" in caplog.text
        assert "No node could take over: for 'server'" in caplog.text


async def test_a_blocking_node_drains_when_its_script_ends_without_closing_it():
    async with open_server() as server:
        program = (
            "import trionode.blocking.base; trionode.blocking.base.EXIT_S = 0\n"
            f"node = trionode.blocking.open_node(peers=[{server.address!r}], drain=True)\n"
            "node.put(bytes(1 << 24), name='result')"
        )
        await trio.run_process([sys.executable, "-c", program], stdin=subprocess.DEVNULL)
        assert await server.get("result") == bytes(1 << 24)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=6),
    st.integers(1, 4),
    st.binary(min_size=16, max_size=16),
)
def test_stand_ins_that_all_decide_at_once_leave_enough_copies(keepers, copies, id):
    everyone = [
        KeptAt(Member(f"n{index}", index, (), False, rank == 0, 0, {}, "3", rank < 2), stand_in, True)
        for index, (rank, stand_in) in enumerate(keepers)
    ]
    left = [
        it
        for it in everyone
        if not it.stand_in
        or count_replacements(id, it.member, [other for other in everyone if other is not it]) < copies
    ]
    assert len(left) >= min(copies, len(everyone))
    assert any(it.member.durable for it in left) == any(it.member.durable for it in everyone)

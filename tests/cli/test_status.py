"""What ``top`` and ``stats`` say of memory, of tasks and of nodes in trouble."""

import re
import time
from contextlib import suppress

import numpy as np
import pytest
import trio
from msgspec.structs import replace

import trionode
import trionode.blocking
from tests.support import SECRET, KiB, MiB
from tests.support.clusters import open_server, proxied_pair
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive
from trionode.cli import status_text, table, transfer_text
from trionode.cli.commands import top
from trionode.cli.output import Styled, fold, render
from trionode.objects import push_log
from trionode.testing import open_cluster
from trionode.web.picture import Painter
from trionode.wire.client_messages import ForgetNode
from trionode.wire.messages import Ok
from trionode.wire.status import TransferStatus

CLOUD = "ip-172-31-24-117.eu-central-1.compute.internal-7470"


async def picture(session):
    nodes = await status_text.ask_cluster(session)
    return "\n".join(map(render, [status_text.summary(nodes), *top._body(nodes, None)]))


async def picture_with(session, pattern):
    shown = ""

    async def matches():
        nonlocal shown
        shown = await picture(session)
        return re.search(pattern, shown)

    try:
        await eventually(matches)
    except AssertionError:
        raise AssertionError(f"no {pattern!r} in:\n{shown}") from None
    return shown


def make_suspect(node, name):
    """Skip the seconds of silence that this takes."""
    peer = node._parts.cluster.peers[name]
    peer.link.take_heard()
    peer.silence_s = 10
    node._parts.liveness._changed(peer)


async def try_to(function, *args):
    with suppress(trionode.TrionodeError):
        await function(*args)


async def test_a_view_of_a_removed_object_explains_its_room():
    async with (
        open_cluster(1, secret=SECRET, memory="8MiB") as (node,),
        trionode.connect(node.address, secret=SECRET) as client,
    ):
        views = []
        for reader, size in (client, 2 * MiB), (node, 3 * MiB), (client, 9 * MiB):
            await node.put(np.zeros(size, np.uint8), name="x")
            views.append(await reader.get("x"))
            shown = await picture(client)
            assert shown.count("removed, but") == len(views) - 1 and "view in" in shown
            await node.delete("x")
        shown = await picture_with(client, "pinned on disk")
        assert "memory: 5.0 MiB pinned\n" in shown
        assert re.search(r"2.0 MiB  removed, but pinned in memory by views in client .*pid", shown)
        assert "3.0 MiB  removed, but pinned in memory by views in this node's own program" in shown
        views.clear()
        await picture_with(client, r"OBJECTS\n.*$")


async def test_each_node_has_its_own_largest_copies():
    async with open_cluster(3) as (first, second, _):
        for number in range(2):
            await first.put(bytes(MiB), name=f"everywhere-{number}", copies=3)
        await second.put(bytes(200 * KiB), name="local")
        await first.get("local")
        fullest, next_fullest, emptiest = (await picture(first)).split("\nON ")[1:]
    assert fullest.startswith("node0  memory: 2.0 MiB kept, 200.0 KiB cached")
    assert "local  kept in memory" in next_fullest and "local" not in emptiest


async def test_an_inbox_and_a_drain_are_named_as_holders():
    async def refs():
        return [copy.refs for copy in (await near._inspector.status(10)).largest]

    async with proxied_pair() as (near, far, proxy), trio.open_nursery() as nursery:
        async with near.open_inbox("frames"):
            await far.push(await far.put(bytes(MiB)), near.name, inbox="frames")
            assert await refs() == [("the inbox 'frames'",)]
        await near.put(bytes(MiB), name="last")
        proxy.up.bytes_per_s = 64 * KiB
        nursery.start_soon(near.drain)

        async def drain_holds_it():
            return ("the drain",) in await refs()

        await eventually(drain_holds_it)
        proxy.up.bytes_per_s = 100 * MiB


async def test_queued_tasks_wait_and_cancelled_ones_have_not_failed():
    async with open_cluster(1, workers=1) as (node,):
        with pytest.raises(trionode.TaskError):
            await node.get(await node.submit(int, "x"))
        tasks = [await node.submit(time.sleep, 600) for _ in range(20)]
        tasks.append(await node.submit(print, await node.put(bytes(MiB)), tasks[-1]))
        await picture_with(node, r"node0 +1 +1 +20 +21 +0 +1 +0\n")
        await picture_with(node, "held by: ref of tasks")
        await node.cancel(tasks[-2])  # The last one needs its result.
        await picture_with(node, r"CANCELLED\nnode0 +1 +1 +18 +19 +0 +1 +2")
        assert (await node._inspector.status()).tasks.failed == 3  # This is the released meaning.


async def test_an_actor_pins_what_it_keeps_and_its_calls_are_counted_as_tasks_are():
    class Keeper:
        def keep(self, array):
            self.array = array

        def nap(self):
            time.sleep(600)

    def wait_for_a_child():
        with trionode.blocking.connect() as session:
            session.get(session.submit(time.sleep, 600))

    async with open_cluster(1, workers=1) as (node,):
        actor = await node.start_actor(Keeper)
        await node.put(np.zeros(MiB), name="x")
        await node.get(await node.submit(actor.keep, await node.lookup("x")))
        await picture_with(node, "view in an actor")
        calls = [await node.submit(actor.nap) for _ in range(200)]
        await picture_with(node, r"WORKERS +ACTORS +RUNNING +WAITING.*\nnode0 +1 +1 +1 +199 +200 ")
        tasks = [await node.submit(time.sleep, 600) for _ in range(3)]
        await picture_with(node, r"CANCELLED\nnode0 +1 +1 +2 +201 +203 ")
        rows = [
            rf" +\d+\.\d s  {ref.id}  {name}  on node0, pid \d+\n"
            for ref, name in [(calls[0], "Keeper.nap"), (tasks[0], "sleep")]
        ]
        await picture_with(node, "RUNNING LONGEST.*\n" + "".join(rows))

        for task in tasks:
            await node.cancel(task)
        tasks.append(await node.submit(wait_for_a_child))
        await picture_with(node, r"CANCELLED\nnode0 +1 +1 +3 +199 +202 ")
        (painted,) = Painter().paint(0, await status_text.ask_cluster(node))["nodes"]
        assert painted["busy_workers"] == 1  # The parent has lent out its place.


async def test_the_latest_failures_of_all_nodes_are_in_order_and_are_only_text(monkeypatch):
    def fail(text):
        raise ValueError(text)

    async with open_cluster(2, workers=1) as (near, far):
        ids = []
        for owner, minutes_ago in [*[(near, 60)] * 5, (near, 30), (far, 20), (near, 10)]:
            text = "\x1b[2J\u202e\udcff" + "x" * 5000
            ref = await owner.submit(fail, text, name="\x1b[31m" + "long/" * 150, on="node0")
            await owner.wait([ref])
            ids.insert(0, ref.id)
            log = owner._parts.owner.failures._failures
            failed_at, row = log[0]
            log[0] = (failed_at - 60 * minutes_ago, row)

        shown = await picture(near)
        rows = re.findall(r"(\d+) min ago  (\w+)  \\x1b\[31mlong/\S+\.\.\.  on node0", shown)
        assert rows == [("10", ids[0]), ("20", ids[1]), ("30", ids[2])]
        assert shown.count(r"ValueError: \x1b[2J\u202e\udcffxxx") == 3
        assert max(map(len, shown.splitlines())) < 300

        # The peer's answer grows older while this node surveys its memory.
        survey = near._parts.memory_use.survey

        async def slow_survey(most):
            await trio.sleep(0.2)
            return await survey(most)

        monkeypatch.setattr(near._parts.memory_use, "survey", slow_survey)
        (before,) = (await far._inspector.status()).tasks.failures
        here, there = await status_text.ask_cluster(near)
        assert there.tasks.failures[0].age_s >= before.age_s + 0.2
        assert [failure.task.id for failure in here.tasks.failures] == [ids[0], *ids[2:6]]


async def test_a_node_that_stops_and_is_killed(monkeypatch):
    options = {"secret": SECRET, "peer_timeout": 120}
    async with (
        trionode.open_node(name="here", **options) as here,
        node_process(name="there", peers=[here.address], **options) as there,
        trio.open_nursery() as nursery,
    ):
        async with trionode.connect(there.address, secret=SECRET) as visitor:
            await visitor.put(bytes(MiB), name="only-there")
        await here.put(bytes(2 * MiB), name="pushed")
        there.freeze()
        nursery.start_soon(try_to, here.push, "pushed", "there")
        nursery.start_soon(try_to, here.get, "only-there")
        here._parts.cluster.peers["there"].link.take_heard()
        assert "1 node, 1 slow" in await picture(here)  # It did not wait until the node was suspect.

        make_suspect(here, "there")
        shown = await picture_with(here, "no holder answers")
        assert re.search(r"pushed  2.0 MiB\n  to there +0% \S+ stalled, pushed by here", shown)
        assert re.search(r"only-there  1.0 MiB\n  to here +0% \S+ stalled: no holder answers", shown)
        assert "no copy" not in shown

        await there.kill()
        shown = await picture_with(here, r"failed, pushed by here\n +node 'there' .* has exited")
        assert "1 node, 1 lost" in shown and "stalled" not in shown
        assert "1 name with no copy on any node that is up\n  only-there" in await picture(here)

        monkeypatch.setattr(push_log, "FAILURE_S", 0)
        await here.put(b"again", name="only-there", replace=True)
        await here._ask(ForgetNode("there"), Ok)
        assert not re.search("lost|failed|no copy", await picture(here))


async def test_a_get_whose_holder_is_out_of_reach_stays_listed():
    async with proxied_pair(peer_timeout=120) as (near, far, proxy), trio.open_nursery() as nursery:
        await far.put(bytes(16 * MiB), name="x")
        proxy.down.bytes_per_s = 8 * MiB
        nursery.start_soon(near.get, "x")
        await eventually(lambda: any(it.reported for it in near._parts.fetcher.arrivals.values()))
        assert "stalled" not in await picture(near)
        proxy.freeze()
        make_suspect(near, "far")
        await picture_with(near, r"to near +[1-9]\d?% \S+ stalled: far sends nothing")
        make_suspect(far, "near")
        await picture_with(far, "1 object on the way to near, which does not answer")
        proxy.refusing = True
        proxy.cut()
        await picture_with(near, r"to near +[1-9]\d?% \S+ stalled: no holder answers")
        nursery.cancel_scope.cancel()


async def test_a_holder_that_came_back_empty_has_no_copy_and_one_that_left_is_not_lost():
    async with open_server(name="here", secret=SECRET) as here:
        options = {"name": "there", "secret": SECRET, "peers": [here.address]}
        async with open_server(**options) as there:
            await there.put(b"x", name="gone")
            await there.put(b"y", name="cached")
            await here.get("cached")
            assert "no copy" not in await picture(here)
        await wait_alive(here)
        assert (await picture(here)).startswith("1 node, 2 names")
        async with open_server(**options):
            assert "1 name with no copy on any node that is up\n  gone" in await picture(here)


async def test_long_names_of_nodes_cost_no_column_and_are_never_cut(monkeypatch):
    for module in table, status_text, transfer_text:
        monkeypatch.setattr(module, "terminal_width", lambda: 80)
    async with open_cluster(1) as (node,):
        status = await node._inspector.status()
    transfer = TransferStatus("id", "x", CLOUD, MiB, 2 * MiB, {CLOUD: MiB})
    nodes = [replace(status, name=CLOUD, transfers=(transfer,)), status]
    heading, name, figures, short = map(render, status_text.node_table(nodes))
    assert heading.endswith("OBJECTS") and name == CLOUD
    assert figures.split() == short.split()[1:]
    assert max(len(render(line)) for line in transfer_text.transfer_lines(nodes)) <= 80


async def test_top_forgets_the_nodes_that_have_left():
    async with open_cluster(1) as (node,):
        status = await node._inspector.status()
    traffic = top._Traffic()
    for number in range(3):
        traffic.add([replace(status, name=f"script-{number}")])
    assert list(traffic._before) == list(traffic.rates) == ["script-2"]


async def test_top_does_not_spin_on_a_link_that_has_ended(monkeypatch, autojump_clock):
    async def ask_cluster(session):
        asked_at.append(trio.current_time())
        if len(asked_at) < 3:
            raise trionode.PeerUnreachableError("the link has ended")
        return ["a status"]

    asked_at = []
    monkeypatch.setattr(status_text, "ask_cluster", ask_cluster)
    assert await top._next_status(None) == ["a status"]
    assert asked_at == [0, 1, 2]


def test_a_line_that_is_too_long_for_the_screen_is_folded():
    rows = fold(["ab", Styled("c\x1b模型d", bold=True)], 4)
    assert [render(row) for row in rows] == ["abc\\", "x1b", "模型", "d"]
    assert rows[-1][0].style == {"bold": True}
    assert [render(row) for row in fold("one two three", 7)] == ["one two", "three"]
    assert [render(row) for row in fold("", 4) + fold("模", 1)] == ["", "模"]

"""What ``top`` and the progress bars say of objects that come from several nodes."""

import io
import re
import sys

import pytest
import trio
from msgspec.structs import replace

from tests.cli.support import TRIONODE
from tests.objects.test_go_betweens import split_cluster
from tests.support import KiB, MiB
from tests.support.clusters import proxied_pair
from tests.support.waiting import PATIENCE_S
from trionode.cli import progress_display, transfer_text
from trionode.cli.output import render
from trionode.cli.progress_bars import show_get_bars
from trionode.records import Progress
from trionode.testing import open_cluster
from trionode.wire.status import TransferStatus

EIGHT = {f"source-{number}": number * MiB for number in range(1, 9)}


@pytest.fixture
async def receiving():
    """Makes the status of a node that receives these."""
    async with open_cluster(1) as (node,):
        status = await node._inspector.status()
    return lambda name, *transfers: replace(status, name=name, transfers=transfers, fetching=len(transfers))


def shown(nodes):
    """Without the heading and the gauges."""
    return [re.sub(" [█░#.]{2,}", "", render(line)) for line in transfer_text.transfer_lines(nodes)[2:]]


async def watch(pattern, *nodes):
    """Look at these nodes until a line matches."""
    with trio.fail_after(PATIENCE_S):
        while True:
            lines = shown([await node._inspector.status() for node in nodes])
            if any(re.fullmatch(pattern, line) for line in lines):
                return lines
            await trio.sleep(0.01)


async def test_eight_sources_are_all_named_within_the_terminal(receiving, monkeypatch):
    monkeypatch.setattr(transfer_text, "terminal_width", lambda: 80)
    nodes = [receiving("a", TransferStatus("id", "weights", "source-1", 36 * MiB, 72 * MiB, EIGHT))]
    assert [line.strip() for line in shown(nodes)] == [
        "weights  72.0 MiB",
        "to a  50% from source-8 22%, source-7 19%, source-6 17%,",
        "source-5 14%, source-4 11%, source-3 8%, source-2 6%,",
        "source-1 3%",
    ]
    assert max(len(render(line)) for line in transfer_text.transfer_lines(nodes)) <= 80


async def test_with_many_receivers_the_smallest_sources_are_added_up(receiving, monkeypatch):
    monkeypatch.setattr(transfer_text, "terminal_width", lambda: 80)
    transfer = TransferStatus("id", None, "source-1", 36 * MiB, 72 * MiB, EIGHT)
    _, *rows = shown([receiving(name, transfer) for name in "ihgfedcba"])
    sources = "source-8 22%, source-7 19%, source-6 17%, 5 more 42%"
    assert rows == [f"  to {name}  50% from {sources}" for name in "abcdefghi"]


async def test_bytes_of_unknown_source_are_credited_to_nobody(receiving):
    resumed = TransferStatus("id", None, "b", 999 * MiB, 1000 * MiB, {"c": MiB})
    waiting = TransferStatus("id", None, "b", 0, 1000 * MiB)
    assert shown([receiving("a", resumed), receiving("d", waiting)])[1:] == [
        "  to a  99% from c <1%, (earlier) 99%",
        "  to d   0% asked b",
    ]


async def test_a_push_of_many_objects_lists_the_largest_and_counts_the_rest():
    async with split_cluster() as it, trio.open_nursery() as nursery:
        refs = await it.far.put_many([bytes(64 * KiB)] * 127)
        refs.append(await it.far.put(bytes(MiB), name="largest"))
        it.proxy.up.bytes_per_s = 64 * KiB
        nursery.start_soon(it.far.push, refs, "gateway0")
        lines = await watch(r"largest  1.0 MiB", it.gateway)
        nursery.cancel_scope.cancel()
    assert lines[0].startswith("largest") and len(lines) == 17
    assert re.fullmatch(r"other objects yet to arrive: 1[012]\d at gateway0", lines[-1])


async def test_an_object_through_a_go_between_shows_both_legs():
    async with split_cluster() as it, trio.open_nursery() as nursery:
        ref = await it.far.put(bytes(64 * MiB))
        it.proxy.up.bytes_per_s = 4 * MiB
        nursery.start_soon(it.laptop.get, ref)
        _, first_leg, _ = await watch(r"  to laptop +\d+% from gateway0 100%", it.gateway, it.laptop)
        nursery.cancel_scope.cancel()
    assert re.fullmatch(r"  to gateway0 +\d+% from far 100%", first_leg)


def test_a_get_has_one_bar_for_the_fetch_whichever_holder_is_asked(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    display = progress_display.make_display()
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress_display, "make_display", lambda: display)
    with show_get_bars("here", "saving") as update:
        for peer, done in ("first", 300), ("second", 999), ("here", 10):
            update(Progress(peer, done, 1000))
        assert [(bar.description, bar.completed) for bar in display.tasks] == [
            ("fetching", 999),
            ("saving", 10),
        ]
        assert " 99%" in [column.render(display.tasks[0]).plain for column in display.columns[2:]]


async def test_a_push_to_all_names_the_nodes_that_it_leaves_out():
    async with proxied_pair(peer_timeout=60) as (near, _, proxy):
        await near.put(b"x", name="x")
        proxy.freeze()
        far = near._parts.cluster.peers["far"]
        far.link.take_heard()  # Otherwise the next tick would end the silence.
        far.silence_s = 6
        command = [*TRIONODE, "push", "x", "--all", "--node", str(near._local_address)]
        done = await trio.run_process(command, capture_stdout=True, capture_stderr=True)
    assert b"left out far, which near does not hear from" in done.stderr

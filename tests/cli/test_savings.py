"""What the commands say and show when only what changed is sent."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import trio

import trionode
from tests.cli.support import TRIONODE, running
from tests.cli.test_transfers import shown, watch
from tests.support import SECRET, KiB, MiB
from tests.support.clusters import proxied_pair
from tests.support.versions import SIZE, cost_of_get, first_version, next_version, publish, received
from tests.support.waiting import PATIENCE_S, eventually
from trionode.cli.memory_text import memory_lines
from trionode.cli.output import render
from trionode.cli.savings import sent_json, size_and_sent
from trionode.testing import open_cluster
from trionode.wire.status import Receipt


async def shell(script, *flags):
    command = [*TRIONODE, "shell", *flags]
    done = await trio.run_process(command, stdin=script.encode(), capture_stdout=True, capture_stderr=True)
    return done.stdout.decode().splitlines()


def write_versions(count):
    weights = first_version()
    for step in range(count):
        weights = next_version(weights, step)
        weights.tofile(f"v{step}")


async def test_put_and_push_say_what_crossed_to_each_node():
    write_versions(4)
    async with (
        trionode.open_node(name="a") as a,
        trionode.open_node(name="b", peers=a.address) as b,
        trionode.open_node(name="c", peers=a.address, delta=False),
        b.open_inbox("i"),
    ):
        script = """put v0 --copies all
            put v1 --base v0 --copies all
            put v2 --base v1
            push v2 --to b
            push v2 --to b
            put v3 --base v2 --json
            push v3 v3 v0 --to b --inbox i --json
            push v3 --to c --json
            stats --json
            stats"""
        whole, copied, _, pushed, again, *rest = await shell(script, "--node", a.address)
        alone, delivered, undiffed, stats = map(json.loads, rest[:4])
        assert "sent" not in whole + again and "sent" not in alone and "sent" not in undiffed
        assert re.search(r": 4.0 MiB, \S+ KiB sent to b, 4.0 MiB sent to c, in \S+ s$", copied)
        assert re.fullmatch(r"pushed v2 to b: 4.0 MiB, \S+ KiB sent, in \S+ s, verified", pushed)
        assert delivered["sent"] == {"b": pytest.approx((await received(b) - SIZE) / 3, rel=0.05)}
        assert stats["nodes"][1]["statistics"]["bytes_saved"] == 4 * SIZE - await received(b)
        assert re.search("RECEIVED +SAVED", rest[4]) and "11.9 MiB" in rest[6]


async def test_get_says_what_crossed_for_a_file_and_for_an_array():
    write_versions(2)
    old = first_version(seed=9)
    new = next_version(old)
    async with open_cluster(2, secret=SECRET) as (trainer, follower):
        for step, array in enumerate([old, new]):
            await trainer.put_path(f"v{step}", name="file", replace=True)
            await publish(trainer, array)
            if step == 0:
                await follower.get_many(["file", "weights"])
        script = "get file -o file\nget weights -o w.npy --json\nget file -o again\ntop"
        file, array, again, summary, *_ = await shell(script, "--node", follower.address)
        assert re.fullmatch(r"saved file as file: 4.0 MiB, \S+ KiB sent, in \S+ s", file)
        assert 0 < json.loads(array)["sent"][follower.name] < 0.02 * SIZE
        assert "sent" not in again
        assert summary.endswith("7.9 MiB saved by patches")
        assert np.array_equal(np.load("w.npy"), new)
        assert Path("file").read_bytes() == Path("v1").read_bytes()


def test_nodes_that_were_sent_the_same_are_named_together():
    patched = Receipt(KiB, MiB - KiB)
    receipts = {"a": Receipt(), "b": Receipt(MiB, 0), "c": patched, "d": patched, "e": patched}
    expected = "1.0 MiB, 1.0 KiB sent to each of c, d and e, 1.0 MiB sent to b, in 0.50 s"
    assert size_and_sent(MiB, 0.5, receipts) == expected
    assert sent_json(receipts) == {"sent": {"b": MiB, "c": KiB, "d": KiB, "e": KiB}}


async def test_a_missing_base_is_refused_before_standard_input_is_read():
    async with open_cluster(1, secret=SECRET) as (node,):
        command = [*TRIONODE, "put", "-", "--base", "absent", "--node", node.address]
        reader, writer = os.pipe()  # It never ends.
        with open(reader) as stdin, open(writer, "w"), trio.fail_after(PATIENCE_S):
            done = await trio.run_process(command, stdin=stdin, capture_stderr=True, check=False)
        assert done.returncode == 1 and b"--base" in done.stderr and b"'absent'" in done.stderr


@pytest.mark.parametrize("variable", [pytest.param("0", marks=pytest.mark.slow), "1"])
async def test_the_variable_turns_patches_off(variable, monkeypatch):
    monkeypatch.setenv("TRIONODE_NO_DELTA", variable)
    with running() as server:
        async with (
            trionode.connect(server.address) as client,
            trionode.open_node(peers=server.address) as node,
        ):
            weights = first_version()
            await publish(client, weights)
            await node.get("weights")
            weights = next_version(weights)
            await publish(client, weights)
            assert (await cost_of_get(node, weights) == 1) == (variable == "1")


@pytest.mark.slow
async def test_a_shells_own_node_takes_the_flag():
    write_versions(2)
    async with open_cluster(1, secret=SECRET) as (node,):
        await shell("put v0 --copies 2\nput v1 --base v0 --copies 2", "--peers", node.address, "--no-delta")
        assert await received(node) == 2 * SIZE


async def test_an_object_being_patched_is_one_transfer_and_its_pieces_are_not_listed():
    async with proxied_pair() as (follower, trainer, proxy), trio.open_nursery() as nursery:
        old = first_version(24 * MiB)
        await publish(trainer, old)
        await follower.get("weights")
        await publish(trainer, next_version(old, share=0.06))
        proxy.down.bytes_per_s = 2 * MiB
        nursery.start_soon(follower.get, "weights")
        await watch(r"  to near +[1-9]\d% from \(patch\) 100%", follower)
        status = await follower._inspector.status()
        nursery.cancel_scope.cancel()
    assert [transfer.name for transfer in status.transfers] == ["weights"]
    assert len(shown([status])) == 2 and status.fetching == 1


async def test_bases_and_patches_say_what_they_are_and_make_no_holder():
    async def explained():
        status = await follower._inspector.status(10)
        return "\n".join(map(render, memory_lines([status], 10)))

    async with open_cluster(2) as (trainer, follower):
        old = first_version()
        await publish(trainer, old)
        await follower.get("weights")
        await publish(trainer, next_version(old))
        await eventually(lambda: follower._parts.store.spares)
        assert "its use as a base for patches, which can be evicted" in await explained()
        assert [info.holders for info in await follower.ls()] == [(trainer.name,)]
        await follower.get("weights")
        assert [copy.names for copy in (await follower._inspector.status(10)).largest] == [("weights",)]
        assert "nothing" not in await explained()

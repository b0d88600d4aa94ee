"""The commands that run until they are stopped outlive their node."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

import trionode.blocking
from tests.cli.support import finish, read_until, started, terminal
from tests.support.clusters import free_port
from tests.support.processes import node_process
from tests.support.waiting import eventually
from trionode.cli import path_follower
from trionode.cli.commands.watch import watch
from trionode.concurrency import open_background


@pytest.fixture
def open_node(nowhere, monkeypatch):
    """Opens the default node, by a name, with ``w`` on it."""
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("TRIONODE_NODE", address)

    def open_node(name):
        node = trionode.blocking.open_node(name=name, listen=address)
        node.put(name.encode(), name="w")
        return node

    return open_node


def test_watch_and_the_shell_outlive_a_restart(open_node):
    with ExitStack() as stack:
        with open_node("first"):
            lines = stack.enter_context(started("watch", "w", "--json"))
            saving = stack.enter_context(started("watch", "w", "-o", "kept"))
            shell = stack.enter_context(started("shell", "--json", bufsize=0))
            shell.stdin.write(b"stat w\n")
            read_until(shell.stdout, "first")
            assert json.loads(lines.stdout.readline())["owner"] == "first"
            read_until(saving.stdout, "from first")
        read_until(lines.stderr, "connecting again")
        shell.stdin.write(b"get w --wait -o out\nstat w\n")
        with open_node("second"):
            assert json.loads(lines.stdout.readline())["owner"] == "second"
            read_until(saving.stdout, "from second")
            assert Path("kept").read_bytes() == b"second"
            read_until(shell.stdout, "second")


@pytest.mark.parametrize("is_durable", [False, True])
async def test_a_path_is_kept_up_to_date_when_its_node_is_killed_in_the_middle_of_a_save(
    is_durable, monkeypatch, tmp_path
):
    options = {"listen": f"127.0.0.1:{free_port()}"}
    if is_durable:
        options["data_dir"] = tmp_path / "data"
    out = tmp_path / "out"
    ran = tmp_path / "ran"
    returned = trio.Event()
    killed = trio.Event()
    save = path_follower.to_path

    async def kill_and_save(*args, **kwargs):
        if out.exists() and not killed.is_set():
            await returned.wait()
            await first.kill()
            killed.set()
        return await save(*args, **kwargs)

    async def publish(data):
        async with trionode.connect(first.address) as client:
            await client.put(data, name="w", replace=True)

    def has_run_for(text):
        return eventually(lambda: ran.exists() and ran.read_text() == text)

    monkeypatch.setattr(path_follower, "to_path", kill_and_save)
    async with (
        node_process(**options) as first,
        trionode.connect(first.address, reconnect=True) as follower,
        open_background() as background,
    ):
        background.start_soon(watch.callback, follower, "w", str(out), f"cat {out} >> {ran}", False)
        await publish(b"1")
        await has_run_for("1")
        await publish(b"2")
        returned.set()
        await killed.wait()
        async with trionode.open_node(**options):
            if not is_durable:
                await publish(b"2")
            await has_run_for("12")
            await publish(b"3")
            await has_run_for("123")


@pytest.mark.slow
def test_top_says_that_its_node_is_away_and_goes_on(open_node):
    with ExitStack() as stack:
        with open_node("first"):
            top = stack.enter_context(terminal("top"))
            top.expect("first")
        top.expect("waiting for first")
        with open_node("second"):
            top.expect("second")
        top.expect("waiting for second")
        top.send("q")
        assert finish(top)[1] == 0

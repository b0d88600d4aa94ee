"""The commands that run until they are stopped outlive their node."""

import json
from contextlib import ExitStack

import pytest

import trionode.blocking
from tests.cli.support import finish, read_until, started, terminal
from tests.support.clusters import free_port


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
            watch = stack.enter_context(started("watch", "w", "--json"))
            shell = stack.enter_context(started("shell", "--json", bufsize=0))
            shell.stdin.write(b"stat w\n")
            read_until(shell.stdout, "first")
            assert json.loads(watch.stdout.readline())["owner"] == "first"
        read_until(watch.stderr, "connecting again")
        shell.stdin.write(b"get w --wait -o out\nstat w\n")
        with open_node("second"):
            assert json.loads(watch.stdout.readline())["owner"] == "second"
            read_until(shell.stdout, "second")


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

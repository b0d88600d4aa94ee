"""``rm -r``, ``rm --from``, ``stop`` and ``forget``."""

import json

import pytest
import trio

import trionode
from tests.cli.support import cli, cli_json, enter, prompt, refusal, running, terminal
from tests.support import MiB

NAMES = ["run1", "run1.log", "run1/a", "run1/b/c", "run10", "step", "step-1", "step-2"]


def names_on(node):
    return [info.name for info in node.call("ls")]


@pytest.fixture
def filled(alpha):
    for name in NAMES:
        alpha.call("put", b"x", name=name)
    return alpha


def test_a_prefix_ends_at_a_boundary_and_a_slip_removes_nothing(filled):
    assert "empty" in refusal("rm", "-r", "--yes", "", status=2)
    assert "variable is not set" in refusal("rm", "-r", "--yes", "run1", "/", status=2)
    assert "For the likes of 'run1'" in refusal("rm", "-r", "step-", "run")
    assert names_on(filled) == NAMES
    assert cli_json("rm", "-r", "run1", "run1/", "step-") == {
        "removed": ["run1", "run1/a", "run1/b/c", "step-1", "step-2"],
        "missing": [],
    }
    assert names_on(filled) == ["run1.log", "run10", "step"]


def test_a_folder_or_a_pattern_is_pointed_to_r_and_removes_nothing(filled):
    assert "With -r, 'run1/' means 2 names, such as 'run1/a'" in refusal("rm", "run1/")
    assert "no wildcards. With -r, 'step-' means 2 names" in refusal("rm", "-r", "step-*")
    assert "With -r, 'run1/b' means 1 name" in refusal("rm", "step", "run1/b", "--from", "beta")
    assert refusal("rm", "*").rstrip().endswith("no object is named '*': see `ls`")
    assert names_on(filled) == NAMES


def test_stop_does_not_take_a_name_and_ends_no_node(alpha):
    assert "To stop 'beta', run `trionode stop --node ADDRESS`" in refusal("stop", "beta", status=2)
    assert b"To stop 'beta'" in cli("shell", input=b"stop beta", status=2).stderr
    assert [peer.alive for peer in alpha.call("peers")] == [True]


def test_a_terminal_is_asked_first(filled):
    with terminal("shell") as child:
        prompt(child)
        for answer in "\r", "\x03", "\x04", "y\r":
            assert names_on(filled) == NAMES
            child.send("rm -r run1\r")
            child.expect_exact("Remove 3 names (3 B), with all versions? [y/N]")
            if answer == "y\r":
                filled.call("put", b"x", name="run1/late")
            child.send(answer)
            shown = prompt(child)
        assert "removed 3 names" in shown
        assert "removed 2 names" in enter(child, "rm -r -y step-")
    assert names_on(filled) == ["run1.log", "run1/late", "run10", "step"]


def test_rm_from_undoes_a_push(filled):
    filled.call("push", NAMES, "beta")
    script = b"rm -r run1 --from beta\nrm step --from alpha\nrm step --from beta\n"
    done = cli("shell", input=script, status=1)
    assert done.stdout == b"dropped 3 names from beta\ndropped step from alpha\n"
    assert b"no other live node keeps it" in done.stderr
    assert [len(info.holders) for info in filled.call("ls")] == [1, 2, 1, 1, 2, 1, 2, 2]


def test_stop_loses_nothing_and_waits_for_the_process_and_forget_tidies_up():
    with running("--name", "first") as first:
        first.call("put", bytes(MiB), name="model")
        error = refusal("stop", "--node", first.address)
        assert "goes on running" in error and "'model'" in error and f"kill {first.process.pid}" in error
        first.call("put", b"still served", name="later")

        with running("--name", "second", "--data-dir", "data", "--peers", first.address) as second:
            assert cli("stop", "--node", first.address).stdout == b"stopped first\n"
            assert first.process.poll() == 0
            assert second.call("get", "model") == bytes(MiB)
            done = cli("shell", "--json", "--node", second.address, input=b"forget first\nstop\n")
            assert second.process.poll() == 0
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"name": "first", "without_copy": []},
        {"name": "second", "unavailable": 2},
    ]


@pytest.mark.parametrize("has_data_dir", [False, True])
def test_stop_warns_of_what_is_left_on_no_disk_since_one_was_full(has_data_dir):
    options = ["--data-dir", "own"] if has_data_dir else []
    with running("--name", "first", *options) as first:
        first.call("put", bytes(MiB), name="model")
        with running("--data-dir", "data", "--disk", "100KiB", "--peers", first.address) as full:
            done = cli("stop", "--node", first.address)
            assert full.call("get", "model") == bytes(MiB)
    assert done.stdout == b"stopped first\n"
    assert (b"took 1 named object into memory, and has not saved" in done.stderr) != has_data_dir


def test_a_stop_that_is_refused_names_each_full_disk_and_does_not_blame_memory():
    with running("--name", "first") as first:
        first.call("put", bytes(MiB), name="model")
        options = "--name", "full", "--data-dir", "data", "--disk", "100KiB", "--peers", first.address
        with running(*options) as full:
            cli("stop", "--node", first.address)
            error = refusal("stop", "--node", full.address)
    assert "own data directory failed: on node 'full', no room for 1.0 MiB: disk has 0 B" in error
    assert "memory" not in error
    assert "A node that is down may have a copy" in error


async def test_a_node_in_a_program_is_not_stopped_and_forget_says_what_has_no_copy(tmp_path):
    async with trionode.open_node() as node:
        async with trionode.open_node(name="dead", data_dir=tmp_path / "data", peers=[node.address]) as dead:
            await dead.put(b"x", name="orphan")
        script = b"forget dead\nstop\n"
        done = await trio.to_thread.run_sync(
            lambda: cli("shell", "--node", node.address, input=script, status=1)
        )
        assert done.stdout == b"forgot dead\n"
        assert b"orphan" in done.stderr and b"is part of a program" in done.stderr
        await node.put(b"it is not draining")

"""``watch -o`` keeps a path at the newest version, and ``put`` takes a folder's options."""

import errno
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

import trionode
from tests.cli.support import cli, started
from tests.support.waiting import PATIENCE_S, eventually, eventually_blocking, wait_empty
from tests.values.paths.support import identity, make, mode, read
from trionode.cli import change_command, path_follower
from trionode.cli.commands.watch import watch
from trionode.cli.error_report import CommandError
from trionode.concurrency import open_background
from trionode.values.paths import durable, mount_point

LOG = "cat out/w >> ran"


def ran():
    return Path("ran").read_text() if Path("ran").exists() else ""


def test_a_model_is_shipped_and_a_killed_watch_catches_up(alpha):
    source = make(Path("in"), {"w": b"1", "same": b"x", "train.log": b"", "l": "w"})
    cli("put", source, "--name", "model", "--exclude", "*.log", "--links", "keep")
    command = f"echo noise; {LOG}; test -e ready || kill -9 $PPID"
    with started("watch", "model", "-o", "out", "--exec", command, "--json") as watching:
        assert json.loads(watching.stdout.read())["path"] == "out"
    assert read(Path("out")) == {"w": b"1", "same": b"x", "l": "w"}
    before = identity(Path("out/same"))
    Path("ready").touch()
    with started("watch", "model", "-o", "out", "--exec", command):
        eventually_blocking(lambda: ran() == "11")
        alpha.call("put_path", make(Path("next"), {"w": b"2", "same": b"x"}), name="model", replace=True)
        eventually_blocking(lambda: ran() == "112" and not list(Path().glob(".trionode-exec-*")))
    assert identity(Path("out/same")) == before


def test_standard_input_is_not_as_private_as_its_temporary_file(alpha):
    cli("put", "-", "--name", "x", input=b"x", umask=0o022)
    alpha.call("get_path", "x", "out")
    assert mode("out") == mode(make(Path("new"), b"")) & 0o644


@pytest.fixture
async def node():
    async with trionode.open_node() as node:
        yield node


@asynccontextmanager
async def watching(node, command=LOG):
    async with open_background() as background:
        background.start_soon(watch.callback, node, "model", "out", command, False)
        yield


async def publish(node, text):
    await node.put_path(make(Path("in"), {"w": text}), name="model", replace=True)


async def test_a_folder_with_other_files_is_refused_until_it_is_the_watchs_own(node):
    await publish(node, b"1")
    make(Path("out"), {"w": b"0", "notes": b"mine"})
    with pytest.raises(CommandError, match=r"1 file that model lacks, such as 'notes'.*-o out/current"):
        await watch.callback(node, "model", "out", None, False)
    assert read(Path("out")) == {"w": b"0", "notes": b"mine"}

    Path("out/notes").unlink()
    async with watching(node):
        await eventually(lambda: ran() == "1")
    assert Path(".trionode-followed-762069bc07a6e1b5").exists()  # Later releases look for this very name.

    await node.put_path(make(Path("renamed"), {"v": b"2"}), name="model", replace=True)
    async with watching(node, None):
        await eventually(Path("out/v").exists)
    assert read(Path("out")) == {"v": b"2"}


async def test_a_watch_says_that_it_waits_for_a_name_that_does_not_exist(node, capfd):
    async with watching(node):
        await printed(capfd, "no object is named 'model' yet")
        await publish(node, b"1")
        await eventually(lambda: ran() == "1")


async def printed(capfd, text):
    seen = []

    def has_it():
        seen.extend(capfd.readouterr())
        return text in "".join(seen)

    await eventually(has_it)


async def test_only_a_change_runs_the_command(node, capfd):
    await publish(node, b"1")
    await node.get_path("model", "out")
    async with watching(node):
        await printed(capfd, "folder")
        await node.delete("model")
        await wait_empty(node)
        assert read(Path("out")) == {"w": b"1"}
        await publish(node, b"2")
        await eventually(ran)
    assert ran() == "2"


async def test_versions_wait_for_a_slow_command_and_outlast_a_failing_one(node, capfd):
    await publish(node, b"1")
    async with watching(node, f"{LOG}; until test -e go; do sleep 0.01; done; {LOG}; exit 3"):
        await eventually(ran)
        await publish(node, b"2")
        await publish(node, b"3")
        Path("go").touch()
        await printed(capfd, "--exec failed with status 3")
        await eventually(lambda: ran() == "1133")


@pytest.mark.parametrize("prelude", ["true", "trap '' TERM"], ids=["willing", "ignores SIGTERM"])
async def test_an_interrupted_watch_ends_all_of_its_command(node, monkeypatch, prelude):
    monkeypatch.setattr(change_command, "_GRACE_S", 0.1)
    await publish(node, b"1")
    os.mkfifo("alive")
    alive = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    async with watching(node, f"({prelude}; exec > alive; {LOG}; sleep {2 * PATIENCE_S}) & wait"):
        await eventually(ran)
    with trio.fail_after(PATIENCE_S):
        await trio.lowlevel.wait_readable(alive)
    assert os.read(alive, 1) == b""
    os.close(alive)


async def test_a_full_disk_or_a_wrong_version_leaves_the_old_one(node, capfd, monkeypatch):
    def full(tree):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(path_follower, "_FIRST_RETRY_S", 0.01)
    make(Path("out"), {"w": b"0"})
    await publish(node, b"1")
    async with watching(node):
        with monkeypatch.context() as patch:
            patch.setattr(durable.TreeSync, "sync", full)
            await printed(capfd, "No space left")
            assert (read(Path("out")), ran()) == ({"w": b"0"}, "")
        await eventually(ran)
        await node.put(b"a file", name="model", replace=True)
        await printed(capfd, "waiting for the next version")
        assert read(Path("out")) == {"w": b"1"}
        await publish(node, b"2")
        await eventually(lambda: ran() == "12")


@pytest.mark.parametrize(
    ("path", "words"), [("..", "your working folder"), ("volume", "mount point"), ("mine", "is a folder")]
)
async def test_a_path_that_cannot_be_meant_ends_the_watch(node, monkeypatch, path, words):
    monkeypatch.setattr(mount_point, "is_mount_point", lambda path: path.name == "volume")
    monkeypatch.chdir(make(Path("work"), {"here": {"mine": {}, "volume": {}}}) / "here")
    await node.put(b"a file", name="model")
    with pytest.raises(CommandError, match=words):
        await watch.callback(node, "model", path, LOG, False)
    assert sorted(os.listdir()) == ["mine", "volume"]

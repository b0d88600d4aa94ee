import json
import signal
import termios
from pathlib import Path

import pytest
import trio

from tests.cli.support import cli, enter, finish, prompt, refusal, slow_link, terminal
from tests.support import MiB

SCRIPT = """# it's a comment
put "my file.txt" --name café#1   # and so is this

  trionode put --random 1.5 KiB --name r
ls --json"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_script_runs_however_it_was_saved(alpha, encoding, newline):
    Path("my file.txt").write_text("hi")
    output = cli("shell", input=SCRIPT.replace("\n", newline).encode(encoding)).stdout
    assert {row["name"]: row["size"] for row in json.loads(output.splitlines()[-1])} == {
        "café#1": 2,
        "r": 1536,
    }


@pytest.mark.parametrize(("line", "status"), [("get missing", 1), ("put - --name x", 2)])
def test_a_script_stops_at_its_first_failure(alpha, line, status):
    assert "line 2: " in refusal("shell", input=f"\n{line}\nput --text late\n".encode(), status=status)
    assert not alpha.call("ls")


def test_the_shell_knows_its_own_commands(alpha):
    assert cli("shell", input=b"help exit\nhelp help").stdout.count(b"Leave the shell") == 2
    assert "takes no arguments" in refusal("shell", input=b"exit 0", status=2)


def test_with_peers_the_shell_is_a_node_and_hands_over_when_it_leaves(alpha):
    done = cli("shell", "--peers", alpha.address, input=b"put --text hi --name x\nexit\nnonsense\n")
    assert b"node of its own" in done.stderr and b"on alpha" not in done.stdout
    assert alpha.call("get", "x") == b"hi"


def complete(child, typed, added):
    child.send(typed + "\t")
    child.expect_exact(added)


def test_the_shell_completes_helps_suggests_and_remembers(alpha, private_home):
    Path("some folder").mkdir()
    Path("some folder/notes.txt").write_text("hello there")
    with terminal("shell") as child:
        prompt(child)
        assert "Store a file" in enter(child, "help")
        assert "--copies" in enter(child, "help put")
        assert "did you mean `watch`" in enter(child, "wtach")
        assert "no object is named" in enter(child, "get missing")
        complete(child, "put so", "folder/")
        complete(child, "", "notes.txt")
        assert "put notes.txt on alpha" in enter(child, "")
        complete(child, "push no", "tes.txt")
        complete(child, " --to alpha,b", "eta")
        assert "pushed notes.txt to alpha, beta" in enter(child, "")
        complete(child, "get 'no", "tes.txt'")
        assert "hello there" in enter(child, "")
        complete(child, "pee", "rs")
        assert "alive" in enter(child, "")
        child.sendeof()
        assert finish(child)[1] == 0
    with terminal("shell") as child:
        prompt(child)
        child.send("\x1b[A")
        child.expect_exact("peers")
        assert "alive" in enter(child, "")
    assert (private_home / ".local/state/trionode/history").stat().st_mode & 0o77 == 0


def test_ctrl_c_stops_only_the_running_command(alpha):
    alpha.call("put", b"x", name="x")
    with terminal("shell") as child:
        prompt(child)
        child.send("half a line\x03")
        prompt(child)
        for command, sign in ("watch x", "from alpha"), ("top", "OBJECTS"):
            child.send(command + "\r")
            child.expect_exact(sign)
            child.sendintr()
            assert "interrupted" in prompt(child)
        assert "beta" in enter(child, "peers")
        child.kill(signal.SIGTERM)
        child.expect_exact("\x1b[?2004l")
        assert finish(child)[1] == 130
        assert termios.tcgetattr(child.child_fd)[3] & termios.ECHO


async def test_a_transfer_shows_in_a_bar_and_in_top():
    def look(address):
        with terminal("push", "[b]x", "--to", "far", "--node", address) as push:
            push.expect(r"far .*\d+% of 256.0 MiB +[\d.]+ .iB/s +\d+:\d\d left")
            with terminal("top", "--node", address, columns=60) as top:
                top.expect(r"\[b\]x  256.0 MiB\s.*far +\d+%")
                top.send("q")
                shown, status = finish(top)
                assert status == 0 and shown.endswith("\x1b[?1049l")
            push.sendintr()
            assert finish(push)[1] == 130

    async with slow_link() as (near, _, _):
        await near.put(bytes(256 * MiB), name="[b]x")
        await trio.to_thread.run_sync(look, near.address)

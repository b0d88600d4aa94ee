import os
import socket
import stat
import threading
from pathlib import Path

import pytest
import trio

from tests.cli.support import cli, refusal, slow_link
from tests.support import SECRET, MiB

RUN = "run", "--listen", "127.0.0.1:0"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["psuh"], "did you mean `push`"),
        (["ls", "--node", "7470"], "a port needs a host"),
        ([*RUN, "--memory", "lots"], "512MiB"),
        ([*RUN, "--resources", "gpu"], "gpu=1"),
        ([*RUN, "--peer-timeout", "0"], "--peer-timeout is a positive"),
        ([*RUN, "--advertise", "0.0.0.0"], "cannot advertise"),
        ([*RUN, "--data-dir", "data", "--http", "localhost"], "give a port"),
        (["push", "x"], "give one of --to or --all"),
        (["put"], "one of PATH, --text or --random"),
        (["push", "x", "--to", "a", "--all"], "only one of --to or --all"),
        (["put", "x", "--copies", "0"], "from 1 up"),
        (["shell", "--node", "127.0.0.1:1", "--peers", "127.0.0.1:1"], "only one of --node"),
    ],
)
def test_wrong_usage_is_refused_before_connecting(arguments, words):
    assert words in refusal(*arguments, status=2)
    assert not os.listdir()


def test_a_bad_variable_is_named():
    assert "$TRIONODE_DISK" in refusal(*RUN, status=2, env={"TRIONODE_DISK": "-1"})


@pytest.mark.parametrize("command", ["ls", "shell"])
def test_with_no_node_the_error_says_how_to_start_one(command, nowhere):
    error = refusal(command)
    assert nowhere in error and "`trionode run`" in error and "--node" in error


def test_mistakes_leave_the_node_and_its_objects_unharmed(alpha):
    alpha.call("put", b"safe", name="x")
    host, port = alpha.address.split(":")
    with socket.create_connection((host, int(port))) as junk:
        junk.sendall(b"GET / HTTP/1.1\r\n\r\n" + b"\xff" * 100)
    wrong = {"TRIONODE_SECRET": "some other cluster's secret"}
    assert "secret --set" in refusal("ls", env=wrong)
    assert "secret --set" in refusal(*RUN, "--peers", alpha.address, env=wrong)
    assert "in use" in refusal("run", "--listen", alpha.address)
    assert "does not use TLS" in refusal("ls", "--tls")
    assert "data_dir: No such file" in refusal("put", "data_dir")
    assert "'copies=1'" in refusal("get", "copies=1")
    assert "'beta'" in refusal("push", "x", "--to", "bta")
    assert alpha.call("get", "x") == b"safe"


def test_something_else_on_the_port_is_not_taken_for_a_node():
    def answer():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"SSH-2.0-OpenSSH\r\n\x1b[2J")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        error = refusal("ls", "--node", f"127.0.0.1:{server.getsockname()[1]}")
    assert "trionode" in error and "\x1b" not in error


async def test_a_peer_that_dies_in_a_transfer_gives_one_error_and_no_file():
    async with slow_link(peer_timeout=3) as (near, far, proxy):
        await trio.to_thread.run_sync(lambda: far.call("put", bytes(32 * MiB), name="x"))

        async def kill():
            await proxy.down.wait_for(MiB)
            far.process.kill()
            proxy.cut()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(kill)
            error = await trio.to_thread.run_sync(refusal, "get", "x", "-o", "out", "--node", near.address)
        assert "'far'" in error and not os.listdir()
        await near.put(b"still fine", name="y")


def test_a_secret_is_made_printed_and_installed_elsewhere(monkeypatch, tmp_path):
    monkeypatch.delenv("TRIONODE_SECRET")
    secret = cli("secret").stdout
    there = {"HOME": str(tmp_path)}
    done = cli("secret", "--set", input=b"\xef\xbb\xbf" + secret.replace(b"\n", b"\r\n"), env=there)
    assert secret.strip() not in done.stdout + done.stderr
    installed = Path(".config/trionode/secret")
    assert installed.read_bytes() == secret and stat.S_IMODE(installed.stat().st_mode) == 0o600
    assert "shorter than 16" in refusal("secret", "--set", input=b"short", env=there)
    assert SECRET not in refusal("secret", "--set", SECRET, status=2, env=there)
    assert installed.read_bytes() == secret


def test_a_secret_file_comes_before_the_variable(alpha):
    Path("key").write_text(SECRET + "\n")
    os.chmod("key", 0o644)
    done = cli("ls", "--secret-file", "key", env={"TRIONODE_SECRET": "some other cluster's secret"})
    assert b"chmod 600" in done.stderr
    assert "cannot read the secret file" in refusal("ls", "--secret-file", "missing")

import json
import os
import re
import signal
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.cli.support import (
    HOSTILE,
    SMALL_MACHINE,
    SPELT_OUT,
    TRIONODE,
    cli_json,
    enter,
    prompt,
    read_until,
    running,
    started,
    terminal,
)
from tests.support import SECRET
from tests.support.waiting import eventually_blocking
from tools import netns


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_node_and_it_exits(alpha, number):
    with running("--peers", alpha.address) as node:
        node.call("put", b"precious", name="x")
        node.process.send_signal(number)
        output, log = node.process.communicate()
    assert (node.process.returncode, output) == (0, b"")  # the ready line was the only one
    assert b"--listen 0.0.0.0:" in log and SECRET.encode() not in log
    assert alpha.call("get", "x") == b"precious"


def test_a_second_signal_exits_at_once():
    with running("--name", HOSTILE) as frozen, running("--peers", frozen.address) as node:
        node.call("put", b"precious", name="x")
        frozen.process.send_signal(signal.SIGSTOP)
        node.process.terminate()
        log = read_until(node.process.stderr, "draining")
        node.process.terminate()
        assert node.process.wait() == 130
    assert frozen.name == SPELT_OUT and SPELT_OUT in log and "\x1b" not in log


def test_variables_set_a_node_up_and_flags_come_first():
    env = {
        "TRIONODE_NAME": "loses",
        "TRIONODE_MEMORY": "1.5 GiB",
        "TRIONODE_TLS": "1",
        "TRIONODE_DATA_DIR": "data",
    }
    with running("--name", "wins", env=os.environ | env) as node:
        (status,) = cli_json("top", "--tls", "--node", node.address)
    assert (status["name"], status["memory_budget"]) == ("wins", 3 << 29)
    assert node.address.startswith("tls://") and os.listdir("data")


def test_the_status_page_is_at_the_address_in_the_log():
    pytest.importorskip("hypercorn")
    with running("--http", "127.0.0.1:0") as node:
        url = re.search(r"status page: (\S+)", read_until(node.process.stderr, "status page"))[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert b"<html" in page.read().lower()


def test_the_defaults_need_no_set_up(monkeypatch):
    if reason := netns.why_unavailable():
        pytest.skip(reason)
    monkeypatch.delenv("TRIONODE_NODE")
    monkeypatch.delenv("TRIONODE_SECRET")
    script = (
        '"$@" shell; "$@" run --name solo | { read -r line; echo "$line"; "$@" stats; echo "status $?"; }'
    )
    with terminal(command=netns.private(["sh", "-c", script, "sh", *TRIONODE])) as child:
        assert "runs a node of its own" in prompt(child)
        assert "put x on" in enter(child, "put --text hi --name x")
        child.sendeof()
        for expected in "lost with it: 'x'", "solo listening on 127.0.0.1:7470", "solo", "status 0":
            child.expect_exact(expected)


def test_the_demo_fits_the_memory_verifies_and_leaves_nothing(private_home, monkeypatch):
    monkeypatch.delenv("TRIONODE_SECRET")
    with started("demo", command=SMALL_MACHINE) as demo:
        output, errors = map(bytes.decode, demo.communicate())
    assert (demo.returncode, errors) == (0, "")
    assert output.count("verified: ") >= 2 and output.count("iB/s") == 6
    pids = set(map(int, re.findall(r"pid (\d+)", output)))
    assert len(pids) == 3 and not any(map(psutil.pid_exists, pids))
    assert not list(private_home.iterdir())


def test_other_clients_attach_to_a_demo_that_was_given_their_secret(monkeypatch):
    monkeypatch.delenv("TRIONODE_SECRET")
    Path("key").write_text(SECRET)
    with started("demo", "--shell", "--json", "--secret-file", "key", command=SMALL_MACHINE) as demo:
        demo.stdin.write(b"peers\n")
        demo.stdin.flush()
        peer = json.loads(demo.stdout.readline())[0]
        assert cli_json("stats", "--node", peer["address"], "--secret-file", "key")["name"] == peer["name"]
        demo.stdin.close()
        assert demo.wait() == 0


def test_the_demos_nodes_outlive_ctrl_c_but_not_the_demo(private_home):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with terminal("demo", "--shell", command=SMALL_MACHINE) as child:
        prompt(child)
        nodes = psutil.Process(child.pid).children()
        child.send("inbox i\r")
        child.expect("is open")
        child.sendintr()
        prompt(child)
        assert "to alpha, beta, gamma" in enter(child, "put --text hi --name x") + enter(
            child, "push x --all"
        )
        child.kill(signal.SIGKILL)
        assert len(nodes) == 3
        eventually_blocking(lambda: all(map(ended, nodes)))
    assert not list(private_home.iterdir())

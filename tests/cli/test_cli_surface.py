"""What is pinned here is promised for every later release. Add to it, and never take away."""

import json
import re
import time
from pathlib import Path

import click
import pytest

from tests.cli.support import SMALL_MACHINE, cli, cli_json, running, started
from tests.support import SECRET
from tests.support.waiting import eventually_blocking
from trionode import blocking
from trionode.cli.app import trionode
from trionode.cli.savings import sent_json
from trionode.cli.session_commands import COMMANDS
from trionode.cli.status_json import _memory_json, _push_json, _transfer_json
from trionode.wire.status import MemoryStatus, PinStatus, PushStatus, Receipt, TransferStatus

ROOT = Path(__file__).parents[2]

# `=` takes a value, with the default after it and any choices in braces; `...` may be repeated; `$` is the variable.
CLIENT = "--json --node=$TRIONODE_NODE --tls$TRIONODE_TLS --secret-file=$TRIONODE_SECRET_FILE"
PARAMETERS = {
    "demo": "--shell --secret-file= --no-delta$TRIONODE_NO_DELTA --json",
    "run": """--listen=...$TRIONODE_LISTEN --advertise=...$TRIONODE_ADVERTISE --peers=...$TRIONODE_PEERS
        --name=$TRIONODE_NAME --memory=$TRIONODE_MEMORY --disk=$TRIONODE_DISK --data-dir=$TRIONODE_DATA_DIR
        --workers=0$TRIONODE_WORKERS --resources=...$TRIONODE_RESOURCES --peer-timeout=30$TRIONODE_PEER_TIMEOUT
        --tls$TRIONODE_TLS --no-delta$TRIONODE_NO_DELTA
        --http=$TRIONODE_HTTP --secret-file=$TRIONODE_SECRET_FILE""",
    "shell": f"--peers=...$TRIONODE_PEERS --no-delta$TRIONODE_NO_DELTA {CLIENT}",
    "put": f"""[PATH] --text= --random= --name= --replace --copies=1 --base= --keep= --meta=...
        --exclude=... --links=follow{{follow,keep}} {CLIENT}""",
    "get": f"NAME -o/--output= --replace --version= --wait --key=... {CLIENT}",
    "contents": f"NAME {CLIENT}",
    "push": f"NAMES... --to=... --all --inbox= {CLIENT}",
    "ls": f"[PREFIX] {CLIENT}",
    "tasks": f"--stack= {CLIENT}",
    "stat": f"NAME {CLIENT}",
    "history": f"NAME {CLIENT}",
    "rollback": f"NAME --version= {CLIENT}",
    "rm": f"NAMES... -r/--recursive -y/--yes --from=... {CLIENT}",
    "stop": CLIENT,
    "forget": f"NAME {CLIENT}",
    "watch": f"NAME -o/--output= --exec= {CLIENT}",
    "inbox": f"NAME -o/--output= {CLIENT}",
    "peers": CLIENT,
    "stats": CLIENT,
    "top": CLIENT,
    "secret": "--set --secret-file=$TRIONODE_SECRET_FILE --json",
}

OBJECT = "id name size kind checksum owner holders version created metadata keepers"
COPY = "id size kind kept in_memory on_disk names refs holds views spare"
ENTRY = "key size dtype shape"
TASK = "id name state node pid seconds error"
COUNTERS = """bytes_sent bytes_received bytes_sent_from_memory bytes_sent_from_disk chunks_sent scheduler_steps
    objects memory_used disk_used workers bytes_saved"""
NODE = """name address draining statistics memory_budget disk_budget spills evictions names clients fetching
    peers transfers largest tasks pushes memory lost_names"""


def spelt(param):
    if isinstance(param, click.Argument):
        name = param.name.upper() + "..." * (param.nargs == -1)
        return name if param.required else f"[{name}]"
    default = param.default if isinstance(param.default, str | int | float) else ""
    value = "=" + f"{default}" + "..." * param.multiple
    if isinstance(param.type, click.Choice):
        value += "{" + ",".join(param.type.choices) + "}"
    if param.is_flag:
        value = "=on" * (default is True)
    return "/".join(param.opts) + value + (f"${param.envvar}" if param.envvar else "")


def assert_keys(value, keys):
    assert sorted(value) == sorted(keys.split())


def test_the_commands_and_their_parameters():
    found = {name: sorted(map(spelt, command.params)) for name, command in trionode.commands.items()}
    assert found == {name: sorted(parameters.split()) for name, parameters in PARAMETERS.items()}
    assert (
        " ".join(command.name for command in COMMANDS)
        == "put get push ls stat contents history rollback rm watch inbox peers tasks stats top stop forget"
    )


def test_help_and_version():
    assert cli("ls", "-h").stdout == cli("ls", "--help").stdout
    assert re.fullmatch(rb"trionode \d\S+\n", cli("--version").stdout)
    assert b"Commands:" in cli(status=2).stderr


def test_the_variables_that_have_no_flag():
    def named(*texts):
        return set(re.findall(r"TRIONODE_[A-Z_]+", " ".join(texts)))

    with_flags = named(*PARAMETERS.values())
    code = named(*(path.read_text() for path in (ROOT / "trionode").rglob("*.py")))
    assert code - with_flags == {"TRIONODE_SECRET", "TRIONODE_DEBUG"}
    assert named((ROOT / "docs/cli.md").read_text()) == code | with_flags


def test_the_json_of_the_commands_that_end(alpha):
    alpha.call("put", {"k": 1}, name="dict")
    script = {
        "contents dict": ENTRY,
        "get dict --key k": f"{OBJECT} entry preview",
        "get dict --key k -o item": f"{OBJECT} entry path seconds",
        "put --text hi --name x": f"{OBJECT} seconds",
        "get x": f"{OBJECT} preview",
        "get x -o saved": f"{OBJECT} path seconds",
        "push x --all": "names to size seconds",
        "ls": OBJECT,
        "put --text ho --name x --replace --keep 2": f"{OBJECT} seconds",
        "history x": OBJECT,
        "rollback x": f"{OBJECT} restored",
        "peers": "name address alive workers",
        "stat x": f"{OBJECT} copy",
        "stats": f"name {COUNTERS} nodes",
        "top": NODE,
        "rm x --from beta": "names from versions_left",
        "rm x": "removed missing",
    }
    lines = cli("shell", "--json", input="\n".join(script).encode()).stdout.splitlines()
    results = dict(zip(script, map(json.loads, lines), strict=True))
    for line, keys in script.items():
        is_list = line in ("contents dict", "ls", "history x", "peers", "top")
        assert_keys(results[line][0] if is_list else results[line], keys)
    assert_keys(results["get dict --key k"]["entry"], ENTRY)
    assert_keys(results["stat x"]["copy"], COPY)
    node = results["stats"]["nodes"][0]
    assert_keys(node, NODE)
    assert_keys(node["statistics"], COUNTERS)
    assert_keys(node["peers"][0], "name address state sent_from_memory sent_from_disk received queued lost")
    assert_keys(node["largest"][0], COPY)
    assert_keys(node["tasks"], "workers running waiting pending done failed queued cancelled")
    assert_keys(node["memory"], "kept cached spare pinned other pins")
    assert_keys(node["lost_names"], "count first")


def test_the_json_that_only_a_busy_cluster_shows():
    memory = MemoryStatus(kept=0, cached=0, spare=0, pinned=1, other=0, pins=(PinStatus("a", 1, True),))
    assert_keys(_memory_json(memory)["pins"][0], "reader size in_memory")
    assert sent_json({"b": Receipt(received_bytes=1, saved_bytes=2)}) == {"sent": {"b": 1}}
    assert_keys(
        _push_json(PushStatus("id", None, "b", 1, 0, 1, False, None)),
        "id name target objects done size stalled error",
    )
    assert_keys(
        _transfer_json(TransferStatus("id", None, None, 0, 1)),
        "id name source done size sources patched stalled",
    )


@pytest.mark.lengthy
def test_the_json_of_tasks_forget_and_stop():
    with running("--workers", "1") as server:
        with blocking.open_node(name="script", data_dir="data", peers=[server.address]) as node:
            task = node.submit(time.sleep, 600)
            eventually_blocking(lambda: node.tasks()[0].state == "running")
            script = f"tasks\ntasks --stack {task.id}".encode()
            lines = cli("shell", "--json", "--node", node.address, input=script).stdout.splitlines()
        script = b"forget script\nstop"
        lines += cli("shell", "--json", "--node", server.address, input=script).stdout.splitlines()
    (listed,), stack, forgotten, stopped = map(json.loads, lines)
    assert_keys(listed, TASK)
    assert_keys(stack, f"{TASK} stack")
    assert_keys(forgotten, "name without_copy")
    assert_keys(stopped, "name unavailable")


def test_the_json_of_the_commands_that_follow(alpha):
    alpha.call("put", b"x", name="x")
    with (
        started("watch", "x", "--json") as watch,
        started("watch", "x", "-o", "out", "--json") as saving,
        started("inbox", "i", "-o", "in", "--json") as inbox,
    ):
        alpha.call("push", "x", "alpha", inbox="i")
        assert_keys(json.loads(watch.stdout.readline()), OBJECT)
        assert_keys(json.loads(saving.stdout.readline()), f"{OBJECT} path")
        assert_keys(json.loads(inbox.stdout.readline()), f"{OBJECT} path")


def test_the_json_of_secret(private_home):
    assert cli_json("secret") == {"secret": SECRET}
    assert cli_json("secret", "--set", input=SECRET.encode()) == {
        "path": f"{private_home}/.config/trionode/secret"
    }
    assert_keys(cli_json("secret", "--set", input=b"another" + SECRET.encode()), "path previous")


def test_the_json_of_demo():
    with started("demo", "--json", command=SMALL_MACHINE) as demo:
        result = json.loads(demo.communicate()[0])
    assert_keys(result, "size cold warm patch")
    assert_keys(result["patch"], "size sent")
    assert 0 < result["patch"]["sent"] < result["patch"]["size"] / 40
    assert_keys(result["cold"], "put push get")
    assert_keys(result["warm"], "put push get")

"""What is pinned here is promised for every later release. Add to it, and never take away."""

import json
import re

import click

from tests.cli.support import SMALL_MACHINE, cli, cli_json, started
from tests.support import SECRET
from trionode.cli.app import trionode

# `=` takes a value, with the default after it; `...` may be repeated; `$` is the variable.
CLIENT = "--json --node=$TRIONODE_NODE --tls$TRIONODE_TLS --secret-file=$TRIONODE_SECRET_FILE"
PARAMETERS = {
    "demo": "--shell --secret-file= --json",
    "run": """--listen=...$TRIONODE_LISTEN --advertise=...$TRIONODE_ADVERTISE --peers=...$TRIONODE_PEERS
        --name=$TRIONODE_NAME --memory=$TRIONODE_MEMORY --disk=$TRIONODE_DISK --data-dir=$TRIONODE_DATA_DIR
        --workers=0$TRIONODE_WORKERS --resources=...$TRIONODE_RESOURCES --peer-timeout=30$TRIONODE_PEER_TIMEOUT
        --tls$TRIONODE_TLS --http=$TRIONODE_HTTP --secret-file=$TRIONODE_SECRET_FILE""",
    "shell": f"--peers=...$TRIONODE_PEERS {CLIENT}",
    "put": f"[PATH] --text= --random= --name= --replace --copies=1 {CLIENT}",
    "get": f"NAME -o/--output= --replace --wait {CLIENT}",
    "push": f"NAMES... --to=... --all --inbox= {CLIENT}",
    "ls": f"[PREFIX] {CLIENT}",
    "stat": f"NAME {CLIENT}",
    "rm": f"NAMES... {CLIENT}",
    "watch": f"NAME {CLIENT}",
    "inbox": f"NAME -o/--output= {CLIENT}",
    "peers": CLIENT,
    "stats": CLIENT,
    "top": CLIENT,
    "secret": "--set --secret-file=$TRIONODE_SECRET_FILE --json",
}

OBJECT = "id name size kind checksum owner holders"
COPY = "id size kind kept in_memory on_disk names refs holds views"
COUNTERS = """bytes_sent bytes_received bytes_sent_from_memory bytes_sent_from_disk chunks_sent scheduler_steps
    objects memory_used disk_used workers"""
NODE = """name address draining statistics memory_budget disk_budget spills evictions names clients fetching
    peers transfers largest tasks"""


def spelt(param):
    if isinstance(param, click.Argument):
        name = param.name.upper() + "..." * (param.nargs == -1)
        return name if param.required else f"[{name}]"
    default = param.default if isinstance(param.default, str | int | float) else ""
    value = "=" + f"{default}" + "..." * param.multiple
    if param.is_flag:
        value = "=on" * (default is True)
    return "/".join(param.opts) + value + (f"${param.envvar}" if param.envvar else "")


def assert_keys(value, keys):
    assert set(value) >= set(keys.split())


def test_the_commands_and_their_parameters():
    for name, parameters in PARAMETERS.items():
        params = trionode.commands[name].params
        assert set(map(spelt, params)) >= set(parameters.split()), name
        assert {spelt(param) for param in params if param.required} <= set(parameters.split()), name


def test_help_and_version():
    assert cli("ls", "-h").stdout == cli("ls", "--help").stdout
    assert re.fullmatch(rb"trionode \d\S+\n", cli("--version").stdout)
    assert b"Commands:" in cli(status=2).stderr


def test_the_json_of_the_commands_that_end(alpha):
    script = {
        "put --text hi --name x": f"{OBJECT} seconds",
        "get x": f"{OBJECT} preview",
        "get x -o saved": f"{OBJECT} path seconds",
        "push x --all": "names to size seconds",
        "ls": OBJECT,
        "peers": "name address alive workers",
        "stat x": f"{OBJECT} copy",
        "stats": f"name {COUNTERS} nodes",
        "top": NODE,
        "rm x": "removed missing",
    }
    lines = cli("shell", "--json", input="\n".join(script).encode()).stdout.splitlines()
    results = dict(zip(script, map(json.loads, lines), strict=True))
    for line, keys in script.items():
        assert_keys(results[line][0] if line in ("ls", "peers", "top") else results[line], keys)
    assert_keys(results["stat x"]["copy"], COPY)
    node = results["stats"]["nodes"][0]
    assert_keys(node, NODE)
    assert_keys(node["statistics"], COUNTERS)
    assert_keys(node["peers"][0], "name address state sent_from_memory sent_from_disk received queued")
    assert_keys(node["largest"][0], COPY)
    assert_keys(node["tasks"], "workers running waiting pending done failed")


def test_the_json_of_the_commands_that_follow(alpha):
    alpha.call("put", b"x", name="x")
    with started("watch", "x", "--json") as watch, started("inbox", "i", "-o", "in", "--json") as inbox:
        alpha.call("push", "x", "alpha", inbox="i")
        assert_keys(json.loads(watch.stdout.readline()), OBJECT)
        assert_keys(json.loads(inbox.stdout.readline()), f"{OBJECT} path")


def test_the_json_of_secret(private_home):
    assert cli_json("secret") == {"secret": SECRET}
    assert cli_json("secret", "--set", input=SECRET.encode()) == {
        "path": f"{private_home}/.config/trionode/secret"
    }


def test_the_json_of_demo():
    with started("demo", "--json", command=SMALL_MACHINE) as demo:
        result = json.loads(demo.communicate()[0])
    assert_keys(result, "size cold warm")
    assert_keys(result["cold"], "put push get")
    assert_keys(result["warm"], "put push get")

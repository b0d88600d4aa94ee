"""The soak's guards and measures can fail, and its scripts work. The soak itself is too long for the checks."""

import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import trionode
from tools import netns
from tools.soak import arrays, measures, newcomer, scenario
from tools.soak.measures import Measure
from tools.soak.promises import Promises
from tools.soak.scripts import Scripts
from tools.soak.supervisor import Bounds, OutOfBoundsError, supervise

ROOT = Path(__file__).parents[2]
ROOMY = Bounds(memory_bytes=100_000_000, disk_bytes=10_000_000, processes=10, seconds=60)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="not applicable: the soak needs Linux")


@pytest.fixture
def private_network():
    if reason := netns.why_unavailable():
        pytest.skip(reason)


def program(code, folder):
    """It has ``folder`` in its command line, and leaves a daemon that has it too."""
    start = "import os, sys, signal, tempfile\nif not os.fork():\n    os.setsid()\n    signal.pause()\n"
    return netns.private([sys.executable, "-c", start + code, str(folder)])


def survivors(folder):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(folder) in (process.info["cmdline"] or ())
    ]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("code", "what"),
    [
        ("held = b'x' * 120_000_000", "memory_bytes"),
        ("fd = os.memfd_create('unmapped'); os.posix_fallocate(fd, 0, 120_000_000)", "memory_bytes"),
        ("open(sys.argv[1] + '/file', 'wb').write(os.urandom(12_000_000))", "disk_bytes"),
        ("file = tempfile.TemporaryFile(); file.write(os.urandom(12_000_000))", "disk_bytes"),
        ("os.system('for i in 1 2 3 4 5 6 7 8 9; do sleep 100 & done')", "processes"),
    ],
)
def test_a_run_that_passes_a_bound_is_ended_whole(private_network, tmp_path, code, what):
    with pytest.raises(OutOfBoundsError, match=what):
        supervise(program(f"{code}\nsignal.pause()", tmp_path), tmp_path, ROOMY)
    assert not survivors(tmp_path)


@pytest.mark.lengthy
def test_a_run_within_bounds_gives_its_status_and_leaves_no_daemon(private_network, tmp_path):
    assert supervise(program("sys.exit(3)", tmp_path), tmp_path, ROOMY) == 3
    assert not survivors(tmp_path)


@pytest.mark.lengthy
def test_a_run_ends_with_a_supervisor_that_is_killed(private_network, tmp_path):
    command = program("print(flush=True); os.kill(os.getpid(), signal.SIGSTOP)", tmp_path)
    code = f"from tools.soak.supervisor import *; supervise({command}, {str(tmp_path)!r}, {ROOMY})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        supervisor.kill()
        assert supervisor.stdout.read() == b""  # The pipe ends only when all that have it are gone.


def test_only_growth_beyond_the_slack_after_the_second_quarter_fails():
    rows = {"warms up": [0, 50, 50, 50], "creeps": [50, 50, 55, 60], "leaks": [50, 50, 55, 61]}
    quarters = [[Measure(label, values[number], 10) for label, values in rows.items()] for number in range(4)]
    assert measures.grown(quarters) == ["leaks"]
    assert measures.table(quarters).splitlines()[2].split() == ["creeps", "50", "50", "55", "60", "10"]


def test_a_promise_is_kept_by_its_name_or_by_a_conflict_of_that_name():
    promises = Promises()
    promises.possible["n/1"] = [7]
    promises.check({"n/1": 6, "n/1.conflict-ab": 7})
    for broken in {}, {"n/1": 6, "n/10": 7}:
        with pytest.raises(AssertionError):
            promises.check(broken)


async def test_the_measure_of_messages_sees_what_a_server_remembers():
    async with trionode.open_node() as node:
        await node.put(b"", name="first")  # With no name at all, no digests would be exchanged.
        before = await newcomer.measure(node.name, node.address)
        await node.put(b"", name="x" * 1000)
        await node.delete("x" * 1000)
        after = await newcomer.measure(node.name, node.address)
    assert 1000 < after.name_bytes - before.name_bytes < 1100
    assert 1000 < after.link_bytes - before.link_bytes < 1200
    assert after.arbiters == 1


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["client", "node"])
async def test_a_script_does_every_step_or_is_killed(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for name in "logs", "scripts":
        (tmp_path / name).mkdir()
    promises = Promises()
    counts = Counter()
    scripts = Scripts(0, tmp_path, promises, random.Random(0), counts)
    async with trionode.open_node(workers=1, data_dir=tmp_path / "data") as node:
        await node.put(scenario.LANDMARK_BYTES, name=scenario.LANDMARK)
        await node.start_actor(dict, name=scenario.SHARED_ACTOR)
        await scripts.run_one(kind, [node.address], [], kill_after=None)
        assert len([what for what in counts if what.startswith("script: did")]) == 6, counts
        [(name, possible)] = promises.possible.items()
        assert possible == [arrays.check(await node.get(name))]
        await scripts.run_one(kind, [node.address], [], kill_after=1)
    assert counts[f"script: {kind}s that ended"] == counts[f"script: {kind}s that were killed"] == 1

"""Real Dask clusters. ``test_plugin.py`` runs each of these functions in a private network of its own."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from tests.support import SECRET, MiB
from tests.support.waiting import eventually_blocking as eventually
from tools import netns
from trionode import ConfigError
from trionode.integrations.dask import TrionodePlugin, get_session

WEIGHTS = np.arange(MiB, dtype=np.float64)


def node_processes():
    found = []
    for process in psutil.process_iter():  # this network has its own process ids too
        with suppress(psutil.Error):
            if any("dask.machine_node" in argument for argument in process.cmdline()):
                found.append(process)
    return found


def wait_clean():
    eventually(lambda: not node_processes() and not list(Path(tempfile.gettempdir()).glob("trionode*")))


def read_weights():
    """The name of the node, and the file whose memory the array is."""
    session = get_session()
    array = session.get("weights")
    assert np.array_equal(array, np.arange(len(array))) and len(array) == MiB
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *path = line.split()
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= array.ctypes.data < end:
            assert "memfd" in path[0]
            return session.host, inode
    raise AssertionError


def read_everywhere(client):
    """What the workers of each machine read, which must be the same."""
    found = {}
    for worker in client.nthreads():
        answer = client.submit(read_weights, workers=[worker], pure=False).result()
        assert found.setdefault(worker.split("//")[1].split(":")[0], answer) == answer
    return found


def start_worker(scheduler, host, *options):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, f"--host={host.address}"]
    quiet = ["--nthreads=1", "--no-dashboard"]
    return subprocess.Popen(host.command([*command, *quiet, *options]))


def machines():
    a, b, late = (netns.add_host() for _ in range(3))
    with (
        LocalCluster(n_workers=0, host=netns.SWITCH_ADDRESS, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        workers = [start_worker(cluster.scheduler_address, host, "--no-nanny") for host in (a, a, b)]
        client.wait_for_workers(3)
        client.register_plugin(TrionodePlugin(memory="64MiB", secret=SECRET, tls=True))
        assert len(node_processes()) == 2
        for process in node_processes():
            assert SECRET not in repr((process.cmdline(), process.environ()))

        store = get_session()  # this machine has no worker, so no node
        store.broadcast(store.put(WEIGHTS, name="weights"))
        holders = store.stat("weights").holders
        before = read_everywhere(client)
        assert sorted(node for node, _ in before.values()) == sorted(holders) and len(set(holders)) == 2

        workers[0].kill()
        eventually(lambda: len(client.nthreads()) == 2)
        workers.append(start_worker(cluster.scheduler_address, late, "--no-nanny"))
        client.wait_for_workers(3)
        after = read_everywhere(client)
        assert after.items() > before.items() and len(node_processes()) == 3

        # A machine that is retired hands over what only it has.
        (leaver,) = [worker for worker in client.nthreads() if late.address + ":" in worker]
        client.submit(lambda: get_session().put(b"precious", name="result").id, workers=[leaver]).result()
        assert store.stat("result").holders == (after[late.address][0],)
        client.retire_workers([leaver], close_workers=True)
        eventually(lambda: len(node_processes()) == 2)
        assert store.get("result") == b"precious"

        for worker in workers:
            worker.kill()
        wait_clean()


def restarts():
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        with pytest.raises(ConfigError, match="register_plugin"):
            get_session()
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            with pytest.raises(ConfigError, match="in use"):
                client.register_plugin(TrionodePlugin(port=port))
        client.register_plugin(TrionodePlugin(port=port))
        get_session().put(WEIGHTS, name="weights")
        before = read_everywhere(client)
        assert list(before.values()) == [read_weights()]  # the driver maps the same memory

        client.restart_workers(list(client.nthreads()))
        assert read_everywhere(client) == before

        # A node that is killed comes back, empty, and a session that is closed is replaced.
        (node,) = node_processes()
        os.kill(node.pid, signal.SIGKILL)
        eventually(lambda: not node_processes())
        assert client.submit(lambda: get_session().ls()).result() == []
        with get_session(client) as store:
            store.put(WEIGHTS, name="weights")
        read_weights()

        client.unregister_worker_plugin("trionode")
        assert not node_processes()
        wait_clean()


def manual():
    """The manual's example, whose cluster is closed with the plugin still registered."""
    text = (Path(__file__).parents[3] / "docs/dask.md").read_text()
    program = Path(tempfile.gettempdir(), "example.py")
    program.write_text(text.split("```python notest\n")[1].split("```")[0])
    subprocess.run([sys.executable, program], check=True)
    wait_clean()


if __name__ == "__main__":
    netns.require_private()
    globals()[sys.argv[1]]()

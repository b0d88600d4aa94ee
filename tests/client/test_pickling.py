"""A blocking or an asyncio client travels as its address and its options, and connects on first use."""

import asyncio
import copy
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trionode
import trionode.asyncio
from tests.support import SECRET, MiB
from tests.support.clusters import free_port
from tests.support.waiting import PATIENCE_S, eventually_blocking
from trionode import AuthenticationError, ClosedError, PeerUnreachableError, PickleRefusedError, blocking


@pytest.fixture
def node():
    with blocking.open_node(name="host") as node:
        yield node


def client_count(node):
    return len(node._portal.session._parts.clients.connections)


def unpickled(client):
    return pickle.loads(pickle.dumps(client))


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_it_has_no_secret_connects_once_on_first_use_and_closes_by_itself(node, protocol):
    node.put(7, name="n")
    with blocking.connect(node.address, secret=SECRET) as client:
        data = pickle.dumps(client, protocol)
    assert SECRET.encode() not in data
    eventually_blocking(lambda: client_count(node) == 0)

    client = pickle.loads(data)
    assert pickle.dumps(client, protocol) == data
    assert client.host == "host" and "host" in repr(client)
    assert client._portal is None
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(client.get, "nnnn")) == [7] * 4
    assert client_count(node) == 1
    del client
    eventually_blocking(lambda: client_count(node) == 0)


def test_a_stored_pickle_still_opens(node):
    state = {
        "address": node.address,
        "tls": None,
        "allow_pickle": True,
        "environment": {"env": None},
        "reconnect": False,
        "host": "host",
        "closed": False,
    }
    stored = b"ccopyreg\n__newobj__\n(ctrionode.blocking\nClient\ntR" + pickle.dumps(state, 0)[:-1] + b"b."
    with pickle.loads(stored) as client:
        assert client.ls() == []


def test_a_poll_may_be_the_first_use(node):
    node.put(7, name="n")
    with blocking.connect(node.address) as client, unpickled(client) as other:
        assert other.get("n", timeout=0) == 7


def test_it_keeps_its_options():
    with (
        blocking.open_node(tls=True, listen=f"127.0.0.1:{free_port()}") as node,
        blocking.connect(node.address, tls=True, allow_pickle=False) as client,
    ):
        data = pickle.dumps(client)
        with pickle.loads(data) as other, pytest.raises(PickleRefusedError):
            other.put(range(3))
    with (
        blocking.open_node(listen=node.address.rpartition("/")[2]),
        pytest.raises(trionode.TrionodeError, match="TLS"),
    ):
        pickle.loads(data).ls()


@pytest.mark.lengthy
def test_one_that_a_task_made_keeps_its_code_too(tmp_path):
    (tmp_path / "word.txt").write_text("shipped")

    def task(folder):
        with blocking.connect(code=[folder]) as client:
            return pickle.dumps(client)

    with blocking.open_node(workers=1) as node, pickle.loads(node.get(node.submit(task, tmp_path))) as client:
        assert client.get(client.submit(lambda: Path("word.txt").read_text())) == "shipped"


def test_a_task_can_use_one_and_it_keeps_its_code_as_it_was(tmp_path):
    (tmp_path / "word.txt").write_text("old")

    def task(client):
        import os

        with open("word.txt") as file:
            client.put(file.read() + os.environ["MORE"], name="seen")

    with (
        blocking.open_node(workers=1) as node,
        blocking.connect(node.address, code=[tmp_path], env={"MORE": "er"}) as client,
    ):
        (tmp_path / "word.txt").unlink()
        with unpickled(client) as other:
            other.get(other.submit(task, client))
        assert node.get("seen") == "older"


@pytest.mark.parametrize("reconnect", [False, True])
def test_a_process_without_the_secret_is_told_so_and_may_try_again(reconnect, monkeypatch):
    secret = "one that only this test has"
    with (
        blocking.open_node(secret=secret) as node,
        blocking.connect(node.address, secret=secret, reconnect=reconnect) as client,
        unpickled(client) as other,
    ):
        with pytest.raises(AuthenticationError, match=r"came in a pickle.*TRIONODE_SECRET.*different secret"):
            other.ls()
        monkeypatch.setenv("TRIONODE_SECRET", secret)
        assert other.ls() == []


def test_a_first_use_while_the_host_is_away_waits_only_with_reconnect():
    address = f"127.0.0.1:{free_port()}"
    with (
        blocking.open_node(listen=address),
        blocking.connect(address) as plain,
        blocking.connect(address, reconnect=True) as patient,
    ):
        plain, patient = unpickled([plain, patient])
    with plain, patient, ThreadPoolExecutor(1) as pool:
        with pytest.raises(PeerUnreachableError, match="no node is listening"):
            plain.ls()
        waiting = pool.submit(patient.ls)
        eventually_blocking(lambda: patient._portal or waiting.done())
        with blocking.open_node(listen=address, name="again"):
            assert waiting.result() == plain.ls() == []
            assert patient.host == "again"


def test_a_closed_client_stays_closed_and_a_copy_is_the_client_itself(node):
    with blocking.connect(node.address) as client:
        assert copy.copy(client) is copy.deepcopy(client) is client
        unused = unpickled(client)
        unused.close()
    for closed in unused, unpickled(client):
        with pytest.raises(ClosedError):
            closed.ls()


@pytest.mark.parametrize("used", [False, True])
def test_a_forked_child_connects_for_itself_and_can_pickle_it_again(node, used):
    def in_child():
        client.put(1, name="a")
        unpickled(client).put(2, name="b")
        client.close()

    with blocking.connect(node.address) as original, unpickled(original) as client:
        if used:
            client.ls()
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        assert client.get_many(["a", "b"]) == [1, 2]


def test_an_asyncio_client_goes_to_another_process_and_needs_no_closing(node):
    program = """
import asyncio, pickle, sys
client = pickle.load(sys.stdin.buffer)
async def twice():
    return await asyncio.gather(client.get("n"), client.get("n"))
print(client, asyncio.run(twice()), asyncio.run(client.get("n")))
"""

    async def pickled():
        async with trionode.asyncio.connect(node.address, secret=SECRET) as client:
            return pickle.dumps(client)

    node.put(7, name="n")
    data = asyncio.run(pickled())
    assert SECRET.encode() not in data
    done = subprocess.run(
        [sys.executable, "-c", program], input=data, capture_output=True, timeout=PATIENCE_S
    )
    assert (done.stdout, done.stderr) == (b"<trionode.asyncio.Client of 'host'> [7, 7] 7\n", b"")


def test_a_node_says_what_to_pickle_instead(node):
    async def under_asyncio():
        async with trionode.asyncio.open_node() as node:
            pickle.dumps(node)

    with pytest.raises(TypeError, match=r"trionode.blocking.connect\(node.address\)"):
        pickle.dumps(node)
    with pytest.raises(TypeError, match=r"trionode.asyncio.connect\(node.address\)"):
        asyncio.run(under_asyncio())


async def test_a_trio_session_says_what_to_pickle_instead():
    async with trionode.open_node() as node, trionode.connect(node.address) as client:
        for session in node, client:
            with pytest.raises(TypeError, match=r"trio session cannot be pickled.*trionode.blocking"):
                pickle.dumps(session)


# This takes the place of the recipe's last part. Each item also says where its process has the array.
_LOADING = """
class Located(Rows):
    def __getitem__(self, index):
        row = super().__getitem__(index)
        address = self.array.ctypes.data
        for line in open("/proc/self/maps"):
            start, end = (int(text, 16) for text in line.split()[0].split("-"))
            if start <= address < end:
                return int(row[0]), torch.utils.data.get_worker_info().id, line.split(maxsplit=5)[-1].strip()

if __name__ == "__main__":
    import json, multiprocessing, pickle, sys

    multiprocessing.set_forkserver_preload(["torch"])
    with trionode.blocking.connect(sys.argv[1]) as client:
        rows = Located(client, "rows")
        Rows.__getitem__(rows, 0)
        client.put(0, name="rows", replace=True, keep=2)
        loader = DataLoader(rows, batch_size=None, num_workers=2, multiprocessing_context=sys.argv[2])
        print(json.dumps([len(pickle.dumps(rows)), list(loader)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="not applicable: only Linux maps the store")
@pytest.mark.parametrize("method", ["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_manuals_dataset_shares_one_copy_among_its_workers(node, method, tmp_path):
    pytest.importorskip("torch")
    page = (Path(__file__).parents[2] / "docs/sessions.md").read_text()
    recipe = re.search(r"```python\n([^`]*class Rows[^`]*)if __name__", page)[1]
    (tmp_path / "program.py").write_text(recipe + _LOADING)
    node.put(np.arange(8, dtype="u1").repeat(MiB).reshape(8, MiB), name="rows")

    command = [sys.executable, tmp_path / "program.py", node.address, method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_S)
    assert done.returncode == 0, done.stderr
    pickle_bytes, items = json.loads(done.stdout)
    values, workers, places = zip(*items, strict=True)
    assert values == tuple(range(8)) and set(workers) == {0, 1}
    assert set(places) == {f"/memfd:{node._portal.session._parts.store.arena.segment.title} (deleted)"}
    assert pickle_bytes < 1000

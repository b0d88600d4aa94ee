import contextlib
import operator
import os
import subprocess
import sys
import threading
import time
import traceback

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from dask.utils_test import GetFunctionTestMixin

import trionode.blocking
from tests.support import SECRET, KiB, MiB
from tests.support.waiting import eventually_blocking
from tests.test_public_surface import parameters
from trionode import UnschedulableError
from trionode.integrations.dask import get

MEMORY = 16 * MiB


class Refusal(Exception):
    pass


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The host has no workers, so all that passes through the driver's side is in its counters.

    Each other node has a temporary folder of its own, as on another machine.
    """
    folders = [tmp_path_factory.mktemp("machine") for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(trionode.blocking.open_node(secret=SECRET))]
        for folder in folders:
            patch.setenv("TMPDIR", str(folder))
            options = {"peers": [nodes[0].address], "workers": 1, "memory": MEMORY}
            nodes.append(stack.enter_context(trionode.blocking.open_node(secret=SECRET, **options)))
        patch.undo()
        eventually_blocking(lambda: len(nodes[0].peers()) == 2)
        yield nodes, folders


@pytest.fixture(autouse=True)
def nodes(cluster, private_home, monkeypatch):
    nodes, _ = cluster
    monkeypatch.setenv("TRIONODE_NODE", nodes[0].address)
    yield nodes
    eventually_blocking(lambda: [node.statistics().objects for node in nodes] == [0, 0, 0])


class TestDasksOwnCases(GetFunctionTestMixin):
    get = staticmethod(get)


def both(collection):
    return collection.compute(scheduler=get), collection.compute(scheduler="sync")


def through(host):
    statistics = host.statistics()
    return statistics.bytes_sent + statistics.bytes_received


def test_the_promised_signature():
    assert parameters(get) == "dsk, keys, **options"


@pytest.mark.slow
def test_it_does_not_need_distributed():
    program = (
        "import sys; sys.modules['distributed'] = None; from trionode.integrations.dask import get; "
        "print(get({'x': (abs, -1)}, 'x')); from trionode.integrations.dask import TrionodePlugin"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "needs the dask extra" in done.stderr


def test_keys_of_any_type_and_aliases():
    graph = {1: (abs, -5), 2: (str, 1), 3: (abs, -7), 4: (str, 3), "data": "x", "alias": "data", "twice": 4}
    assert get(graph, [2, [4, "alias"], 2, "twice"]) == ("5", ("7", "x"), "5", "7")
    assert get(graph, []) == ()


@pytest.mark.parametrize("key", ["\U0001f600" * 2000, "read\udcff"], ids=["long", "not Unicode"])
def test_a_key_need_not_be_usable_as_a_tasks_name(key):
    assert get({key: (abs, -5)}, key) == 5


def test_arrays():
    x = da.random.default_rng(0).normal(size=(400, 400), chunks=(200, 100))
    weights = da.from_array(np.arange(400.0), chunks=100)
    ours, theirs = both((x @ x.T).rechunk((400, 200))[::3].cumsum(axis=1) - x.std(axis=0) * weights)
    np.testing.assert_array_equal(ours, theirs)
    assert ours.flags.writeable


@pytest.mark.parametrize("shuffle", ["disk", "tasks"])
def test_bags(shuffle, cluster):
    words = db.from_sequence(range(500), npartitions=4).map(lambda number: f"word {number % 7}")
    groups = words.groupby(lambda word: word, shuffle=shuffle).starmap(lambda key, items: (key, len(items)))
    ours, theirs = both(groups)
    assert sorted(ours) == sorted(theirs) == sorted(words.frequencies().compute(scheduler=get))
    assert [list(folder.glob("*.partd")) for folder in cluster[1]] == [[], []]


@pytest.mark.parametrize("shuffle", ["disk", "tasks"])
def test_data_frames(shuffle, cluster, caplog):
    numbers = np.arange(2000)
    table = pd.DataFrame({"id": numbers[::-1], "key": [f"k{n % 13}" for n in numbers], "x": numbers / 7})
    with dask.config.set({"dataframe.shuffle.method": shuffle}):
        frame = dd.from_pandas(table, npartitions=4)
        means = frame.groupby("key").x.mean().rename("mean").reset_index()
        ours, theirs = both(frame.merge(means, on="key").set_index("id", divisions=[0, 700, 1400, 1999]))
    pd.testing.assert_frame_equal(ours, theirs)
    assert len(ours) == len(table)
    assert ("runs on one node" in caplog.text) == (shuffle == "disk")
    assert [list(folder.glob("*.partd")) for folder in cluster[1]] == [[], []]


def test_a_disk_shuffle_stays_on_one_machine():
    bag = db.from_sequence(range(100), npartitions=8).groupby(lambda number: number % 16, shuffle="disk")
    assert len(set(bag.map(lambda _: os.environ["TMPDIR"]).compute(scheduler=get))) == 1


class Peaks(Callback):
    def __init__(self, nodes):
        self.nodes = nodes
        self.stored = 0
        self.on_disk = 0

    def _posttask(self, *_):
        statistics = [node.statistics() for node in self.nodes]
        self.stored = max(self.stored, sum(one.memory_used + one.disk_used for one in statistics))
        self.on_disk = max(self.on_disk, sum(one.disk_used for one in statistics))


def test_intermediate_results_are_freed_as_it_goes(nodes):
    x = da.ones(48 * MiB // 8, chunks=MiB // 8) * 2
    with Peaks(nodes) as peaks:
        assert dask.compute(x.sum(), x.max(), scheduler=get) == (2 * x.size, 2)
    assert 0 < peaks.stored < x.nbytes / 3


@pytest.mark.slow
def test_more_than_fits_in_memory_is_kept_on_the_nodes_disks(nodes):
    x = da.random.default_rng(0).random(64 * MiB // 8, chunks=4 * MiB // 8)
    before = through(nodes[0])
    with Peaks(nodes) as peaks:
        # The mean needs every chunk, and so does the rest.
        ours = (x - x.mean()).max().compute(scheduler=get)
    assert ours == (x - x.mean()).max().compute(scheduler="sync")
    assert peaks.stored >= x.nbytes > 2 * MEMORY
    assert peaks.on_disk > 0
    assert through(nodes[0]) - before < x.nbytes / 100


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bag", "frame"])
def test_a_shuffle_of_more_than_fits_in_memory(nodes, kind):
    def part(number):
        return pd.DataFrame(
            np.random.default_rng(number).integers(1000, size=(65536, 8)), columns=[*"abcdefgh"]
        )

    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        if kind == "frame":
            total = (
                dd.from_map(part, range(16)).shuffle("a").map_partitions(lambda one: one.groupby("a").b.sum())
            )
        else:
            items = db.range(1024, npartitions=16).map(lambda number: (number, number.to_bytes(64 * KiB)))
            total = items.groupby(lambda item: item[0] % 50).starmap(lambda key, group: len(group) + key)
        before = through(nodes[0])
        with Peaks(nodes) as peaks:
            ours = total.compute(scheduler=get)
        theirs = total.compute(scheduler="sync")
    assert sorted(ours) == sorted(theirs)
    assert peaks.on_disk > 0
    assert through(nodes[0]) - before < 64 * MiB / 100


def test_small_results_stay_on_the_nodes_too(nodes):
    graph = {("part", number): (bytes, 32 * KiB) for number in range(20)}
    graph["total"] = (lambda parts: sum(map(len, parts)), list(graph))
    stored = []
    with Callback(posttask=lambda *_: stored.append(nodes[0].statistics().memory_used)):
        assert get(graph, "total") == 20 * 32 * KiB
    assert max(stored) < KiB


def test_a_value_that_many_tasks_use_goes_to_each_node_once(nodes):
    graph = {"data": np.ones(MiB // 8)} | {
        ("sum", n): (lambda x, n: x.sum() + n, "data", n) for n in range(12)
    }
    before = through(nodes[0])
    assert get(graph, [("sum", n) for n in range(12)]) == tuple(MiB // 8 + n for n in range(12))
    assert through(nodes[0]) - before < 2.1 * MiB


def test_a_task_may_change_its_arguments_and_no_other_sees_that():
    graph = {"x": (np.zeros, MiB // 8), "a": (operator.iadd, "x", 1), "b": (operator.iadd, "x", 2)}
    assert [array[0] for array in get(graph, ["x", "a", "b"])] == [0, 1, 2]


def test_an_error_comes_as_itself_and_stops_the_other_tasks(tmp_path):
    def hang():
        (tmp_path / "new").write_text(str(os.getpid()))
        (tmp_path / "new").rename(tmp_path / "pid")
        time.sleep(3600)

    def refuse(*_):
        while not (tmp_path / "pid").exists():
            time.sleep(0.005)
        raise Refusal("no")

    graph = {"data": (np.ones, MiB // 8), "hangs": (hang,), "fails": (refuse, "data")}
    with pytest.raises(Refusal, match="no") as caught:
        get(graph, ["data", "hangs", "fails"])
    assert "in refuse" in "".join(traceback.format_exception(caught.value))
    eventually_blocking(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_a_task_whose_worker_crashes_runs_again(tmp_path):
    def crash_once():
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return 1

    assert get({"x": (crash_once,)}, "x") == 1


@pytest.mark.parametrize(
    ("graph", "error", "text"),
    [
        ({"x": (id, threading.Lock())}, TypeError, "cannot be pickled"),
        ({"x": (abs, "y"), "y": (abs, "x")}, RuntimeError, "Cycle"),
        ({"x": (abs, "y"), "y": (abs, "z"), "z": (abs, "y")}, RuntimeError, "Cycle"),
        ({"x": Task("x", abs, TaskRef("missing"))}, KeyError, "missing"),
    ],
)
def test_a_bad_graph_is_refused(graph, error, text):
    with pytest.raises(error, match=text):
        get(graph, "x")


def test_a_cluster_with_no_workers_says_so(monkeypatch):
    with trionode.blocking.open_node() as node, pytest.raises(UnschedulableError):
        monkeypatch.setenv("TRIONODE_NODE", node.address)
        get({"x": (abs, -1)}, "x")

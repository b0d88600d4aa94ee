import os
import threading
import time
import traceback
import warnings

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
from joblib import Parallel, delayed

import trionode.blocking
from tests.support import SECRET, MiB
from tests.support.waiting import eventually_blocking
from trionode import UnschedulableError, WorkerCrashedError
from trionode.integrations import joblib as integration


class Refusal(Exception):
    pass


@pytest.fixture(scope="module")
def nodes():
    """The host has no workers, so whatever a task is given crosses a link."""
    integration.register()
    with (
        trionode.blocking.open_node(secret=SECRET) as host,
        trionode.blocking.open_node(secret=SECRET, peers=[host.address], workers=2) as first,
        trionode.blocking.open_node(secret=SECRET, peers=[host.address], workers=1) as second,
    ):
        eventually_blocking(lambda: len(host.peers()) == 2)
        yield host, first, second


@pytest.fixture
def backend(nodes, monkeypatch):
    monkeypatch.setenv("TRIONODE_NODE", nodes[0].address)
    with joblib.parallel_config(backend="trionode"):
        yield
    eventually_blocking(lambda: [node.statistics().objects for node in nodes] == [0, 0, 0])


def received(nodes):
    return np.array([node.statistics().bytes_received for node in nodes[1:]])


def hang(path):
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    time.sleep(3600)


def wait_for(path):
    while not path.exists():
        time.sleep(0.005)


def test_the_promised_names():
    """Add to these, and never take away."""
    assert integration.__all__ == ["register"]


@pytest.mark.slow
def test_a_grid_search_gives_the_same_result_and_sends_x_once_a_node(nodes, backend):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 200))
    y = x[:, 0] + random.normal(size=len(x))
    grid = {"alpha": [0.1, 10, 1000, 100_000]}
    expected = GridSearchCV(Ridge(), grid, cv=3, n_jobs=1).fit(x, y)

    before = received(nodes)
    search = GridSearchCV(Ridge(), grid, cv=3).fit(x, y)
    copies = (received(nodes) - before) / x.nbytes
    assert 1 <= copies.max() < 1.2
    assert search.best_params_ == expected.best_params_
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame({"x": np.arange(MiB / 8)}),
        lambda: scipy.sparse.csr_matrix(np.ones((300, 300))),
        lambda: [f"{number:1024}" for number in range(1024)],
    ],
    ids=["frame", "sparse", "texts"],
)
def test_other_large_arguments_go_once_too_also_inside_a_dict(nodes, backend, make):
    value = make()
    before = received(nodes)
    calls = (delayed(lambda params: type(params["data"]).__name__)(params={"data": value}) for _ in range(12))
    assert Parallel(batch_size=1)(calls) == [type(value).__name__] * 12
    assert 0.9 * MiB < (received(nodes) - before).max() < 1.5 * MiB


def test_arguments_and_results_are_writable_and_a_later_call_sees_a_change(backend):
    def add_one(array):
        array += 1
        return array

    array = np.zeros(MiB)
    with Parallel(batch_size=1) as parallel:
        for value in (1, 2):
            for result in parallel(delayed(add_one)(array) for _ in range(4)):
                result -= value
                assert not result.any()
            array += 1


def test_n_jobs_counts_the_clusters_workers(backend):
    assert [joblib.effective_n_jobs(n) for n in (None, -1, -2, -9, 1, 7)] == [3, 3, 2, 2, 1, 7]
    assert os.getpid() not in Parallel(n_jobs=-1)(delayed(os.getpid)() for _ in range(9))
    with pytest.raises(ValueError, match="n_jobs == 0"):
        Parallel(n_jobs=0)([delayed(int)()])


def test_no_more_than_n_jobs_run_at_once(backend, tmp_path):
    def count_running(number):
        (tmp_path / str(number)).touch()
        time.sleep(0.02)
        count = len(list(tmp_path.iterdir()))
        (tmp_path / str(number)).unlink()
        return count

    assert max(Parallel(n_jobs=2, pre_dispatch="all")(map(delayed(count_running), range(20)))) <= 2


def test_many_quick_calls_keep_their_order(backend):
    assert Parallel()(delayed(abs)(-number) for number in range(3000)) == list(range(3000))


def test_a_nested_parallel_runs_in_threads_of_its_worker(backend):
    def inner():
        return os.getpid(), threading.current_thread() is threading.main_thread()

    def outer():
        return set(Parallel(n_jobs=2)(delayed(inner)() for _ in range(4))) == {(os.getpid(), False)}

    assert Parallel()(delayed(outer)() for _ in range(6)) == [True] * 6


@pytest.mark.slow
def test_a_nested_parallel_may_use_the_cluster_while_every_worker_waits(backend):
    def outer():
        integration.register()
        with joblib.parallel_config(backend="trionode"):
            return os.getpid() not in Parallel()(delayed(os.getpid)() for _ in range(4))

    assert Parallel(batch_size=1)(delayed(outer)() for _ in range(4)) == [True] * 4


def test_an_error_comes_as_itself_and_stops_the_other_calls(backend, tmp_path):
    def refuse(array):
        wait_for(tmp_path / "pid")
        raise Refusal("no")

    with pytest.raises(Refusal, match="no") as caught:
        Parallel()([delayed(hang)(tmp_path / "pid"), delayed(refuse)(np.ones(MiB))])
    assert "in refuse" in "".join(traceback.format_exception(caught.value))
    eventually_blocking(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_a_call_that_cannot_travel_or_always_crashes_raises(backend):
    with pytest.raises(TypeError, match="cannot be pickled"):
        Parallel()([delayed(id)(threading.Lock())])
    with pytest.raises(WorkerCrashedError):
        Parallel()([delayed(os._exit)(1)])


def test_generators_give_results_as_they_come_and_may_overlap(backend, tmp_path):
    calls = [delayed(wait_for)(tmp_path / "go"), delayed(abs)(-1)]
    unordered = Parallel(return_as="generator_unordered")(calls)
    assert next(unordered) == 1
    assert list(Parallel(return_as="generator")(delayed(abs)(-number) for number in range(9))) == [*range(9)]
    (tmp_path / "go").touch()
    assert list(unordered) == [None]


def test_closing_a_generator_stops_its_calls(backend, tmp_path):
    results = Parallel(return_as="generator")([delayed(abs)(-1), delayed(hang)(tmp_path / "pid")])
    assert next(results) == 1
    eventually_blocking((tmp_path / "pid").exists)
    with warnings.catch_warnings(action="ignore"):
        results.close()
    eventually_blocking(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_a_cluster_with_no_workers_is_not_passed_over_in_silence():
    integration.register()
    with (
        trionode.blocking.open_node() as node,
        joblib.parallel_config("trionode", address=node.address),
        pytest.raises(UnschedulableError),
    ):
        Parallel()([delayed(int)()])


@pytest.mark.slow
def test_with_no_address_it_runs_a_node_whose_workers_serve_the_next_call_too():
    integration.register()
    seen = set()
    for _ in range(2):
        with joblib.parallel_config("trionode", workers=1, env={"COLOUR": "red"}):
            seen.update(Parallel()([delayed(lambda: (os.getpid(), os.environ["COLOUR"]))()]))
    ((pid, colour),) = seen
    assert colour == "red"
    assert psutil.Process(pid) in psutil.Process().children(recursive=True)

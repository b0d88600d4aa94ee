import concurrent.futures
import gc
import multiprocessing
import os
import threading
import uuid
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import psutil
import pytest

import trionode.blocking
from tests.integrations.futures.support import has_begun, wait_for
from tests.support import MiB
from tests.support.clusters import free_port
from tests.support.waiting import eventually_blocking
from trionode import PeerUnreachableError
from trionode.integrations.futures import TrionodeExecutor

SETUPS = []


def load(weights, folder):
    global MODEL  # This process has no such variable.
    MODEL = weights
    SETUPS.append(uuid.uuid4())
    os.chdir(folder)


def describe_worker(_=None):
    return os.getpid(), int(MODEL.sum()), tuple(SETUPS), os.getcwd()


def test_max_workers_holds_on_a_larger_cluster_and_queued_calls_can_be_cancelled(host, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIONODE_NODE", host.address)
    paths = [tmp_path / str(number) for number in range(6)]
    with TrionodeExecutor(max_workers=2) as executor:
        calls = [executor.submit(wait_for, path) for path in paths]
        eventually_blocking(lambda: has_begun(paths[0]) and has_begun(paths[1]))
        assert [future.running() for future in calls] == [True] * 2 + [False] * 4
        assert not calls[0].cancel()
        assert calls[2].cancel()

        paths[0].touch()
        eventually_blocking(lambda: has_begun(paths[3]))
        executor.shutdown(wait=False, cancel_futures=True)
        assert concurrent.futures.wait(calls[4:], timeout=0).not_done == set()
        with pytest.raises(RuntimeError, match="after shutdown"):
            executor.submit(int)
        paths[1].touch()
        paths[3].touch()
    assert [None if one.cancelled() else one.result() for one in calls] == ["0", "1", None, "3", None, None]
    assert [has_begun(path) for path in paths] == [True, True, False, True, False, False]


def test_the_initializer_runs_once_in_each_worker_and_again_after_a_crash(host, tmp_path):
    with TrionodeExecutor(host.address, initializer=load, initargs=(np.ones(MiB), tmp_path)) as executor:
        first = set(executor.map(describe_worker, range(100)))
        for pid, *_ in first:
            psutil.Process(pid).kill()
        # A call may be sent to a worker whose end the node has yet to see.
        eventually_blocking(lambda: not executor.submit(int).exception())
        later = [executor.submit(lambda: describe_worker()) for _ in range(20)]
        second = {future.result() for future in later if not future.exception()}
    assert second
    assert len({pid for pid, *_ in first | second}) == len(first) + len(second)
    assert {(total, len(setups), cwd) for _, total, setups, cwd in first | second} == {
        (MiB, 1, str(tmp_path))
    }


def test_an_initializer_that_fails_breaks_the_executor(host, tmp_path, caplog):
    def fail():
        wait_for(tmp_path / "go")
        raise ValueError("no model")

    with TrionodeExecutor(host.address, initializer=fail) as executor:
        calls = [executor.submit(int) for _ in range(20)]
        (tmp_path / "go").touch()
        assert {type(future.exception()) for future in calls} == {BrokenProcessPool}
        with pytest.raises(BrokenProcessPool, match="initializer") as caught:
            executor.submit(int)
    assert type(caught.value.__cause__) is ValueError
    assert "no model" in caplog.text


def test_the_end_of_the_host_breaks_the_executor(tmp_path):
    with trionode.blocking.open_node(workers=1) as node, TrionodeExecutor(node.address) as executor:
        calls = [executor.submit(wait_for, tmp_path / "never") for _ in range(5)]
        eventually_blocking(lambda: has_begun(tmp_path / "never"))
        node.close()
        assert not concurrent.futures.wait(calls, timeout=60).not_done
        assert isinstance(calls[-1].exception(), BrokenProcessPool)
        with pytest.raises(BrokenProcessPool):
            executor.submit(int)


def test_an_address_with_no_node_is_refused_at_once():
    with pytest.raises(PeerUnreachableError):
        TrionodeExecutor(f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize("ending", ["with", "no wait", "dropped"])
def test_its_calls_finish_and_then_its_workers_and_its_thread_end(host, ending):
    before = set(threading.enumerate())
    executor = TrionodeExecutor(None if ending == "with" else host.address, max_workers=1)
    (thread,) = [one for one in set(threading.enumerate()) - before if one.name == "TrionodeExecutor"]
    pids = executor.map(lambda _: os.getpid(), range(10))
    if ending == "with":
        with executor:
            pass
        assert not thread.is_alive()
    elif ending == "no wait":
        executor.shutdown(wait=False)
    else:
        del executor
        gc.collect()
    thread.join()
    pids = list(pids)
    assert len(pids) == 10
    eventually_blocking(lambda: not any(map(psutil.pid_exists, pids)))


def test_ctrl_c_in_the_block_stops_the_running_calls(host, tmp_path):
    with pytest.raises(KeyboardInterrupt), TrionodeExecutor(host.address, max_workers=1) as executor:
        running, queued = (executor.submit(wait_for, tmp_path / "never") for _ in range(2))
        eventually_blocking(lambda: has_begun(tmp_path / "never"))
        raise KeyboardInterrupt
    assert isinstance(running.exception(), BrokenProcessPool)
    assert queued.cancelled()


@pytest.mark.slow
def test_on_its_own_node_calls_may_use_a_managers_proxies():
    with (
        multiprocessing.get_context("spawn").Manager() as manager,
        TrionodeExecutor(max_workers=1) as executor,
    ):
        queue = manager.Queue()
        executor.submit(queue.put, 1).result()
        executor.submit(lambda queue: queue.put(2), queue).result()
        assert [queue.get(), queue.get()] == [1, 2]


def test_a_callback_may_submit(executor):
    done = concurrent.futures.Future()
    executor.submit(abs, -1).add_done_callback(
        lambda one: done.set_result(executor.submit(str, one.result()))
    )
    assert done.result().result() == "1"

"""A blocking ``submit`` that does not wait for the session's thread, or for the host."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import trio

from tests.support import SECRET
from tests.support.processes import node_process
from tests.support.waiting import eventually_blocking
from trionode import (
    ObjectLostError,
    ObjectNotFoundError,
    PeerUnreachableError,
    TaskCancelledError,
    UnschedulableError,
    blocking,
    limits,
)


@pytest.fixture(autouse=True)
def _short_bursts(monkeypatch):
    """A burst begins after two submits, and no pause of a busy machine ends it."""
    monkeypatch.setattr(limits, "BURST_SUBMITS", 2)
    monkeypatch.setattr("trionode.host.burst._PAUSE_S", 600)


@pytest.fixture(scope="module")
def node():
    with blocking.open_node(workers=1, secret=SECRET) as node:
        yield node


@pytest.fixture(params=["node", "client", "reconnecting"])
def session(request, node):
    if request.param == "node":
        yield node
    else:
        with blocking.connect(node.address, secret=SECRET, reconnect=request.param != "client") as client:
            yield client


@pytest.fixture
def client(node):
    with blocking.connect(node.address, secret=SECRET) as client:
        yield with_shortcut(client)


def with_shortcut(client):
    client.put(0)
    eventually_blocking(lambda: client._portal.session._host._shortcut)
    return client


def begin_burst(session, function=abs, **options):
    for _ in range(2):
        session.submit(function, 0, **options)
    burst = session._portal.session._host.burst
    eventually_blocking(lambda: burst._is_allowed and not burst._is_running)


@contextmanager
def thread_held_up(session):
    """What is submitted in the block stays unsent until after it."""
    entered = threading.Event()
    leave = threading.Event()

    async def hold(_):
        entered.set()
        leave.wait()

    session._portal.post(hold)
    entered.wait()
    try:
        yield leave
    finally:
        leave.set()


def test_a_burst_waits_for_nobody_and_nothing_overtakes_it(session):
    argument = session.put(-5)
    begin_burst(session)
    with thread_held_up(session):
        first = session.submit(abs, argument)
        argument.release()
        second = session.submit(lambda number: number + 1, first)
        first.release()
        session.submit(abs, 0)
        endless = session.submit(time.sleep, 600)
    session.cancel(endless)
    assert session.get(second) == 6
    with pytest.raises(TaskCancelledError):
        session.get(endless)


def test_a_burst_goes_on_with_any_amount_that_a_node_has(session):
    begin_burst(session)
    with thread_held_up(session):
        refs = [session.submit(abs, -tenths, resources={"cpu": tenths / 10}) for tenths in range(1, 6)]
    assert session.get_many(refs) == [1, 2, 3, 4, 5]


def test_submit_itself_still_raises_in_a_burst(session):
    released = session.put(1)
    released.release()
    begin_burst(session)
    with pytest.raises(UnschedulableError):
        session.submit(abs, 0, resources={"tpu": 1})
    with pytest.raises(UnschedulableError):
        session.submit(abs, 0, on="nobody")
    with pytest.raises(TypeError):
        session.submit(abs, threading.Lock())
    with pytest.raises(ObjectNotFoundError):
        session.submit(abs, released)


def test_calls_keep_their_order_whichever_way_each_goes(client, monkeypatch):
    monkeypatch.setattr(limits, "AHEAD_TASKS", 20)
    actor = client.start_actor(list)

    def append_all(thread):
        for number in range(150):
            padding = bytes({50: 30_000, 100: 100_000}.get(number, 0))
            client.submit(actor.append, (thread, number, padding))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append_all, range(3)))
    calls = client.get(client.submit(actor.copy))
    for thread in range(3):
        assert [number for caller, number, _ in calls if caller == thread] == list(range(150))


@pytest.mark.parametrize("use", ["get", "cancel", "as_completed", "fork"])
def test_others_can_use_a_ref_at_once(node, client, use):
    begin_burst(client)
    with thread_held_up(client) as leave:
        ref = client.submit(time.sleep, 600 if use == "cancel" else 0)
        threading.Timer(0.1, leave.set).start()
        if use == "get":
            assert node.get(ref) is None
        elif use == "cancel":
            node.cancel(ref)
            with pytest.raises(TaskCancelledError):
                client.get(ref, timeout=30)
        elif use == "as_completed":
            with node.as_completed([ref]) as done:
                assert node.get(next(done), timeout=0) is None
        else:
            child = os.fork()
            if child == 0:
                try:
                    os._exit(0 if leave.is_set() and client.get(ref) is None else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0


def test_a_node_that_goes_during_a_burst_fails_its_tasks_and_ends_it():
    with blocking.open_node(secret=SECRET) as owner:
        with blocking.open_node(workers=1, peers=[owner.address], secret=SECRET):
            eventually_blocking(owner.peers)
            begin_burst(owner)
        peers = owner._portal.session._parts.cluster.peers
        eventually_blocking(lambda: all(peer.down for peer in list(peers.values())))
        ref = owner.submit(abs, 0)
        eventually_blocking(lambda: not owner._portal.session._host.burst._is_allowed)
        with pytest.raises(UnschedulableError):
            owner.submit(abs, 0)
        with pytest.raises(UnschedulableError):
            owner.get(ref)


def test_a_burst_waits_at_the_limit_of_tasks(node, client, monkeypatch):
    graph = node._portal.session._parts.owner.graph
    eventually_blocking(lambda: graph.pending == 0)
    monkeypatch.setattr(limits, "QUEUED_TASKS", 60)
    monkeypatch.setattr(limits, "AHEAD_TASKS", 10)
    refs = []
    with pytest.raises(TimeoutError):
        for _ in range(100):
            refs.append(client.submit(time.sleep, 600, timeout=1))
    assert len(refs) == graph.pending == 60


def test_a_burst_begins_at_its_limit_and_goes_no_further_ahead_than_the_other(client, monkeypatch):
    monkeypatch.setattr(limits, "AHEAD_TASKS", 5)
    burst = client._portal.session._host.burst
    with ThreadPoolExecutor(1) as pool:
        with thread_held_up(client):  # The shortcut needs no thread of the session's.
            client.submit(abs, 0)
            assert not burst.needs_run
            client.submit(abs, 0)
            assert burst.needs_run
        eventually_blocking(lambda: burst._is_allowed and not burst._is_running)
        with thread_held_up(client):
            refs = [client.submit(abs, -number) for number in range(5)]
            one_more = pool.submit(client.submit, abs, -5)
            eventually_blocking(lambda: client._portal._calls)
            assert len(burst.unsent) == 5 and not one_more.done()
        assert client.get_many([*refs, one_more.result()]) == [0, 1, 2, 3, 4, 5]


def test_a_burst_ends_with_its_link(node):
    with blocking.connect(node.address, secret=SECRET, reconnect=True) as client:
        begin_burst(client)
        link = client._portal.session._host._link.remote.link
        with thread_held_up(client):
            client._portal._soon(link.close)
            ref = client.submit(abs, -1)
        with pytest.raises(ObjectLostError):
            client.get(ref)
        begin_burst(client)
        assert client.get(client.submit(abs, -2)) == 2


def test_as_completed_raises_once_its_link_has_ended(node):
    with blocking.connect(node.address, secret=SECRET, reconnect=True) as client:
        refs = client.map(time.sleep, [600])
        with client.as_completed(refs, timeout=60) as done:
            client._portal._soon(client._portal.session._host._link.remote.link.close)
            with pytest.raises(PeerUnreachableError, match="submit them again"):
                next(done)


def test_one_task_at_a_time_needs_no_event_loop(client, monkeypatch):
    monkeypatch.setattr("trionode.client.shortcut.PATIENCE_S", 60)
    monkeypatch.setattr("trionode.host.client_connection._QUICK_TASK_S", 60)
    with thread_held_up(client):
        assert [client.get(client.submit(abs, -number)) for number in range(3)] == [0, 1, 2]


def test_a_result_does_not_overtake_what_its_task_printed(client, capfd, monkeypatch):
    monkeypatch.setattr("trionode.client.shortcut.PATIENCE_S", 60)
    monkeypatch.setattr("trionode.host.client_connection._QUICK_TASK_S", 60)
    client.get(client.submit(abs, 0))
    with thread_held_up(client) as leave:
        threading.Timer(0.2, leave.set).start()
        client.get(client.submit(print, "first"))
        assert "first" in capfd.readouterr().err


async def test_a_host_that_answers_late_runs_the_task_once():
    def use(host):
        with blocking.connect(host.address) as client:
            actor = with_shortcut(client).start_actor(list)
            host.freeze()
            threading.Timer(0.2, host.thaw).start()
            time.sleep(0.05)  # A signal takes a moment to arrive.
            client.submit(actor.append, 1)
            assert client.get(client.submit(actor.copy)) == [1]

            host.freeze()
            with pytest.raises(TimeoutError):
                while True:
                    client.submit(abs, 0, timeout=0.3)
            host.thaw()
            assert client.get(client.submit(abs, -1)) == 1

    async with node_process(workers=1) as host:
        await trio.to_thread.run_sync(use, host)

"""Ctrl-C at each bytecode of a blocking call, in turn, loses nothing and leaves the session usable."""

import contextlib
import gc
import itertools
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import trionode
from tests.support.waiting import PATIENCE_S, eventually_blocking
from trionode import blocking
from trionode.blocking.portal import Portal
from trionode.values import pacing

LIBRARY = str(Path(trionode.__file__).parent)


def in_finalizer(frame):
    return any(caller.f_code is trionode.Ref.__del__.__code__ for caller, _ in traceback.walk_stack(frame))


def interrupt_at(step, action):
    """Whether ``action`` ran more than ``step`` of the library's bytecodes in this thread, and was stopped."""
    steps = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(LIBRARY) or in_finalizer(frame):
            return None  # an exception in a finalizer interrupts nothing
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == step:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this when tracing starts
    gc.disable()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
        gc.enable()
    return False


def interrupt_everywhere(action):
    """Yields after each interrupted run."""
    for step in itertools.count():
        if not interrupt_at(step, action):
            assert step > 20
            return
        yield step


@pytest.fixture(params=["node", "client"])
def session(request):
    with blocking.open_node(name="a") as node, blocking.connect(node.address) as client:
        yield node if request.param == "node" else client


def test_an_inbox_loses_nothing(session):
    received = []
    sent = session.put_many(range(1000))
    with session.open_inbox("in", buffer=1000, timeout=PATIENCE_S) as refs:
        session.push(sent, "a", inbox="in")
        for _ in interrupt_everywhere(lambda: received.append(next(refs))):
            received.append(next(refs))
        received += itertools.islice(refs, len(sent) - len(received))
    assert received == sent


def test_a_watch_loses_no_version(session):
    received = []
    published = [session.put(0, name="model")]
    with session.watch("model", timeout=PATIENCE_S) as refs:
        for step in interrupt_everywhere(lambda: received.append(next(refs))):
            received.append(next(refs))
            published.append(session.put(step, name="model", replace=True))
    assert received == published


@pytest.mark.slow
def test_a_burst_of_submits_keeps_its_order_and_runs_nothing_twice(monkeypatch):
    monkeypatch.setattr("trionode.host.burst._PAUSE_S", PATIENCE_S)
    numbers = itertools.count()
    returned = []

    def call():
        number = next(numbers)
        node.submit(actor.append, number)
        returned.append(number)

    with blocking.open_node(workers=1) as node:
        actor = node.start_actor(list)
        burst = node._portal.session._host.burst
        while not burst._is_allowed:
            call()
        for _ in interrupt_everywhere(call):
            call()
        ran = node.get(node.submit(actor.copy), timeout=PATIENCE_S)
        eventually_blocking(lambda: burst.is_settled)
    assert ran == sorted(set(ran))
    assert set(returned) <= set(ran)
    assert pacing._pace.get() is None


def test_threads_that_share_an_inbox_get_each_object_once(session):
    sent = session.put_many(range(400))
    with session.open_inbox("in", buffer=400, timeout=PATIENCE_S) as refs, ThreadPoolExecutor(4) as pool:
        session.push(sent, "a", inbox="in")
        received = list(pool.map(lambda _: next(refs), sent))
    assert sorted(session.get_many(received)) == list(range(400))


def test_an_inbox_is_never_left_open(session):
    def open_and_close():
        with contextlib.suppress(trionode.NameTakenError), session.open_inbox("in"):
            return True
        return False

    for _ in interrupt_everywhere(open_and_close):
        eventually_blocking(open_and_close)


def test_a_call_leaves_nothing_behind(session):
    for _ in interrupt_everywhere(lambda: session.put_many([bytes(100_000)])):
        session.statistics(timeout=PATIENCE_S)
    eventually_blocking(lambda: not session._portal._calls and not session.statistics().objects)


def test_connecting_leaves_no_session_behind():
    def portals():
        return sum(
            isinstance(getattr(getattr(thread, "_target", None), "__self__", None), Portal)
            for thread in threading.enumerate()
        )

    def connect():
        clients.append(blocking.connect(node.address))

    clients = []
    with blocking.open_node() as node:
        before = portals()
        for _ in interrupt_everywhere(connect):
            pass
        clients.pop().close()
        gc.collect()
        eventually_blocking(lambda: portals() == before)

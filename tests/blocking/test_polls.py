"""``timeout=0`` gives what is there now."""

import time

import numpy as np
import pytest

from tests.support import SECRET, MiB
from trionode import ConfigError, ObjectNotFoundError, TaskError, blocking


@pytest.fixture(scope="module")
def node():
    with blocking.open_node(workers=2, secret=SECRET) as node:
        yield node


@pytest.fixture(params=["node", "client"])
def session(request, node):
    if request.param == "node":
        yield node
    else:
        with blocking.connect(node.address, secret=SECRET) as client:
            yield client


def test_a_poll_gives_what_has_ended_and_waits_for_nothing_else(session):
    running = session.submit(time.sleep, 600)
    ended = [session.submit(abs, -1), session.submit(np.ones, MiB), session.submit(int, "x")]
    small, large, failed = ended
    session.wait(ended, 3)

    assert session.wait([running, small], timeout=0) == ([small], [running])
    assert session.wait(iter([running, *ended]), 3, timeout=0) == (ended, [running])
    assert session.get(small, timeout=0) == 1
    assert session.get(large, timeout=0).sum() == MiB
    assert session.get_many(iter([small, small]), timeout=0) == [1, 1]
    with pytest.raises(TaskError):
        session.get(failed, timeout=0)

    with pytest.raises(TimeoutError, match="3 of 4 tasks"):
        session.wait([running, *ended], 4, timeout=0)
    with pytest.raises(TimeoutError, match="0 of 1 tasks"):
        session.get(running, timeout=0)
    with pytest.raises(TimeoutError, match="1 of 2 tasks"):
        session.get_many([small, running], timeout=0)
    with pytest.raises(ConfigError, match="2 of 1"):
        session.wait([running], 2, timeout=0)
    session.cancel(running)


def test_a_poll_does_not_wait_for_a_name(session):
    with pytest.raises(TimeoutError, match="no name 'polled' yet"):
        session.get("polled", wait=True, timeout=0)
    with pytest.raises(ObjectNotFoundError):
        session.get("polled", timeout=0)
    session.put(1, name="polled")
    assert session.get("polled", wait=True, timeout=0) == 1
    session.delete("polled")


def test_a_poll_may_have_progress():
    steps = []
    with blocking.open_node() as node:
        ref = node.put(b"here")
        assert node.get(ref, timeout=0, progress=steps.append) == b"here"
        assert node.get_many([ref], timeout=0, progress=steps.append) == [b"here"]
    assert steps[-1].done_bytes == 4

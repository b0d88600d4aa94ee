"""The sessions that joblib's and Dask's computations share."""

import gc

import trionode.blocking
from tests.support.waiting import eventually_blocking
from trionode.integrations import _sessions


def test_a_session_waits_for_the_next_computation():
    with trionode.blocking.open_node() as node:
        with _sessions.shared_session(node.address, {}) as first:
            pass
        gc.collect()
        with _sessions.shared_session(node.address, {}) as second:
            assert second is first
        second.close()


def test_nothing_is_left_of_a_session_that_was_closed(monkeypatch):
    def is_forgotten():
        gc.collect()
        return "only here" not in repr(list(_sessions._shared))

    monkeypatch.setattr(_sessions, "_SPARE_S", 0)
    with trionode.blocking.open_node() as node:
        with _sessions.shared_session(node.address, {"env": {"RUN": "only here"}}):
            assert not is_forgotten()
        eventually_blocking(is_forgotten)

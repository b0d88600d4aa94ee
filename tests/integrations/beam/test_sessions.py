"""A driver's pipelines share workers when one follows another, and hold on to nothing for long."""

# ruff: noqa: E402

import pytest

beam = pytest.importorskip("apache_beam")

from tests.integrations.beam.support import note, notes, pipeline
from tests.support.waiting import eventually_blocking
from trionode import ClosedError, blocking
from trionode.integrations.beam import sessions


def test_the_next_pipeline_finds_its_workers_ready(cluster, tmp_path):
    log = str(tmp_path / "log")
    for _ in range(4):
        with pipeline(partitions=1) as p:
            p | beam.Impulse() | beam.Map(lambda _: note(log))
    assert len({pid for pid, _ in notes(log)}) <= 2  # The cluster has two workers.


def test_pipelines_that_overlap_have_a_session_each():
    with blocking.open_node() as node:
        first = sessions.SessionLease(node.address)
        first.end(reusable=True)
        second = sessions.SessionLease(node.address)
        third = sessions.SessionLease(node.address)
        assert first.session is second.session is not third.session
        second.end(reusable=False)
        third.end(reusable=False)


def test_a_spare_session_is_closed_when_no_pipeline_follows(monkeypatch):
    def is_closed():
        try:
            lease.session.peers()
        except ClosedError:
            return True
        return False

    monkeypatch.setattr(sessions, "_SPARE_S", 0)
    with blocking.open_node() as node:
        lease = sessions.SessionLease(node.address)
        lease.end(reusable=True)
        eventually_blocking(is_closed)


def test_a_spare_session_whose_host_has_restarted_is_replaced():
    with blocking.open_node() as node:
        sessions.SessionLease(node.address).end(reusable=True)
    with blocking.open_node(listen=node.address) as node:
        lease = sessions.SessionLease(node.address)
        assert lease.session.get(lease.session.put(1)) == 1
        lease.end(reusable=False)

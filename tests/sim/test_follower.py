"""The simulator's reconnecting client passes under the faults that end its link, and its checks can fail."""

import pytest
import trio

from tests.sim.simulation import simulate
from tests.sim.test_simulation import assert_passes
from trionode.client.host_link import HostLink
from trionode.client.reconnecting_host import ReconnectingHost

pytestmark = pytest.mark.slow

SEEDS = range(20, 180, 3)
CALLS = ["put_named"]


@pytest.mark.parametrize("faults", [["reset"], ["blackout"], ["rolling_restart"]])
def test_a_follower_catches_up_on_a_later_link(faults):
    traces = (assert_passes(seed, calls=CALLS, faults=faults, has_follower=True).trace for seed in SEEDS)
    assert any("connected to the host" in line for trace in traces for line in trace)


def a_watch_starts_afresh_on_each_link(monkeypatch):
    links = []
    for_host = HostLink.for_host

    def forget(link, message):
        if link.number and link not in links and getattr(message, "unlike", None):
            links.append(link)
            message.unlike = None
        return for_host(link, message)

    monkeypatch.setattr(HostLink, "for_host", forget)
    return "repeated version"


def refs_are_never_given_back_on_a_later_link(monkeypatch):
    drop = HostLink.drop
    monkeypatch.setattr(
        HostLink, "drop", lambda link, ids, handles: drop(link, [] if link.number else ids, handles)
    )
    return "leak", "too many copies"


def the_host_is_not_dialled_again(monkeypatch):
    monkeypatch.setattr(ReconnectingHost, "run", lambda host: trio.sleep_forever())
    return "stale follower", "hang"


@pytest.mark.parametrize(
    "plant",
    [
        a_watch_starts_afresh_on_each_link,
        refs_are_never_given_back_on_a_later_link,
        the_host_is_not_dialled_again,
    ],
)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    complaints = plant(monkeypatch)
    failures = (
        simulate(seed, calls=CALLS, faults=["blackout"], has_follower=True).failure or "" for seed in SEEDS
    )
    assert any(failure.startswith(complaints) for failure in failures)

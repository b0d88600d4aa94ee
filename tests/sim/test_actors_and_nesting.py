"""Actors and nested tasks under faults, and the proof that the simulator's checks of them can fail."""

import pytest
import trio

import trionode
from tests.sim.machine import PEER_TIMEOUT_S
from tests.sim.runtime import Pause
from tests.sim.simulation import simulate
from tests.sim.stage import play, until
from tests.sim.worker import FUNCTION
from trionode.tasks.actors.call_line import CallLine
from trionode.tasks.actors.names import ActorNames
from trionode.tasks.executor.executor import Executor
from trionode.tasks.executor.worker_link import Worker

ACTORS = ["start_actor", "call_actor", "ls", "ls", "ls", "ls"]
NESTED = ["recurse", "cancel_recursion", "ls", "ls", "ls", "ls"]


async def _start_on_a_node_that_pauses(stage):
    owner = await stage.add()
    host = await stage.add(workers=1)
    await until(lambda: host.name in owner.life.services.owner._placement.nodes)
    actors = host.life.services.executor.actors.actors

    async def pause():
        await trio.sleep(0.5)
        with Pause(host.life):
            await trio.sleep(3 * PEER_TIMEOUT_S)
        resumed.set()

    resumed = trio.Event()
    stage.nursery.start_soon(pause)
    with pytest.raises(trionode.ActorDiedError):
        await owner.node.start_actor(FUNCTION, 0, [8], 1, resources={"cpu": 1})
    assert actors
    await resumed.wait()
    await trio.sleep(PEER_TIMEOUT_S)
    assert not actors


def test_an_actor_whose_start_failed_is_stopped_once_its_node_is_back():
    play(_start_on_a_node_that_pauses)


def _never_follows(self, real=CallLine.on_sent):
    real(self)


def _denies_having_run(self, peer, message, real=Executor._on_expect):
    self._abandoned.clear()
    self._forget(peer.name, list(self._jobs[peer.name]))
    real(self, peer, message)


async def _asks_nobody(self, question):
    return None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "attribute", "replacement", "complaint", "calls", "faults"),
    [
        (CallLine, "on_sent", _never_follows, "call order", ACTORS, ["crash", "flaky"]),
        (Executor, "_on_expect", _denies_having_run, "call repeated", ACTORS, ["flaky"]),
        (ActorNames, "_ask_peers", _asks_nobody, "two actors", ACTORS, []),
        (Worker, "_set_waiting", lambda self, is_waiting: None, "hang", NESTED, []),
    ],
    ids=["overtaking", "repeating", "two names", "lending nothing"],
)
def test_a_planted_bug_is_caught(owner, attribute, replacement, complaint, calls, faults, monkeypatch):
    monkeypatch.setattr(owner, attribute, replacement)
    failures = (simulate(seed, calls=calls, faults=faults).failure or "" for seed in range(12))
    assert any(failure.startswith(complaint) for failure in failures)

"""What a job asks of every worker. A task can name a node but not a worker, so this is best effort."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ... import TrionodeError, blocking
from . import bundles

_LINGERS_S = 0, 0.02, 0.1, 0.5  # a task that lingers sends the next one to another worker
_TEARDOWN_S = 10


def count_workers(session: blocking.Client | blocking.Node) -> dict[str, int]:
    """For each live node."""
    here = session.host if isinstance(session, blocking.Client) else session.name
    counts = {peer.name: peer.workers for peer in session.peers() if peer.alive}
    return counts | {here: session.statistics().workers}


def import_beam() -> None:
    """Loading this task is the work. Otherwise workers would import Beam in turn, as the stages widen."""


def tear_down(session: blocking.Client | blocking.Node, job: str) -> None:
    """Have each worker tear down the job's DoFns."""
    deadline, visit = time.monotonic() + _TEARDOWN_S, _visitor(bundles.__name__)
    with suppress(TrionodeError, TimeoutError):
        counts = count_workers(session)
        visited: dict[str, set[int]] = {node: set() for node in counts}
        for linger_s in _LINGERS_S:
            nodes = [
                node for node, count in counts.items() if len(visited[node]) < count for _ in range(count)
            ]
            visits = [session.submit(visit, job, linger_s, on=node, retries=0) for node in nodes]
            for node, ref in zip(nodes, visits, strict=True):
                with suppress(TrionodeError):
                    visited[node].add(session.get(ref, timeout=max(0, deadline - time.monotonic())))


def _visitor(module: str) -> Callable[[str, float], int]:
    # A nested function travels by value, so a worker that has not imported Beam need not do so now.
    def end_beam_job(job: str, linger_s: float) -> int:
        if module in sys.modules:
            sys.modules[module].end_job(job)
        time.sleep(linger_s)
        return os.getpid()

    return end_beam_job

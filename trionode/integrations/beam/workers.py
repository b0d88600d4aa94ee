"""What a run of a pipeline asks of every worker. A task can name a node but not a worker, so this is best effort."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ... import TrionodeError, blocking
from . import bundles
from .sessions import Session

# A task that lingers keeps its worker busy, so the next goes to another. Each round lingers for longer.
_LINGERS_S = (0, 0.02, 0.1, 0.5)
_TEARDOWN_S = 10


def count_workers(session: Session) -> dict[str, int]:
    """How many workers each live node has."""
    here = session.host if isinstance(session, blocking.Client) else session.name
    counts = {peer.name: peer.workers for peer in session.peers() if peer.alive}
    return counts | {here: session.statistics().workers}


def import_beam() -> None:
    """Loading this task is the work. Otherwise workers would import Beam in turn, as the stages widen."""


def tear_down(session: Session, run_id: str) -> None:
    """Have each worker tear down the run's DoFns."""
    deadline = time.monotonic() + _TEARDOWN_S
    task = _teardown_task(bundles.__name__)
    with suppress(TrionodeError, TimeoutError):
        counts = count_workers(session)
        reached: dict[str, set[int]] = {node: set() for node in counts}  # The pids of workers, by node.
        for linger_s in _LINGERS_S:
            submitted = []
            for node, count in counts.items():
                if len(reached[node]) < count:
                    for _ in range(count):
                        submitted.append((node, session.submit(task, run_id, linger_s, on=node, retries=0)))
            for node, ref in submitted:
                with suppress(TrionodeError):
                    reached[node].add(session.get(ref, timeout=max(0, deadline - time.monotonic())))


def _teardown_task(module: str) -> Callable[[str, float], int]:
    # A nested function travels by value, so a worker that has not imported Beam need not do so now.
    def end_beam_run(run_id: str, linger_s: float) -> int:
        if module in sys.modules:
            sys.modules[module].end_run(run_id)
        time.sleep(linger_s)
        return os.getpid()

    return end_beam_run

"""What a run of a pipeline asks of every worker. A task can name a node but not a worker, so this is best effort."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ... import TrionodeError
from .._sessions import BlockingSession, workers_by_node
from . import bundles

# A task that lingers keeps its worker busy, so the next goes to another. Each round lingers for longer.
_LINGERS_S = (0, 0.02, 0.1, 0.5)
_TEARDOWN_S = 10


def import_beam() -> None:
    """Loading this task is the work. Otherwise workers would import Beam in turn, as the stages widen."""


def tear_down(session: BlockingSession, run_id: str) -> None:
    """Have each worker tear down the run's DoFns."""
    deadline = time.monotonic() + _TEARDOWN_S
    task = _teardown_task(bundles.__name__)
    with suppress(TrionodeError, TimeoutError):
        counts = workers_by_node(session)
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

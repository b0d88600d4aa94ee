"""Tells a caller when a method may be waiting for a call of its own actor, since that would be for ever."""

import trio

from ..executor.reports import Reports
from ..executor.worker_link import Worker
from ..logs import warning_entry
from ..worker.enclosing import ACTOR_DEPTH
from .call_queue import CallQueue

_PATIENCE_S = 10.0


class SelfWaitWarning:
    """Warns once for each wait of one actor's methods.

    It is no error, since the node does not know what a method waits for. It sees only that a call behind it is
    deep enough to have come from it, directly or by way of tasks and other actors.
    """

    def __init__(self, node_name: str, reports: Reports) -> None:
        self._node_name = node_name
        self._reports = reports
        self._warn_at: float | None = None  # None unless a method waits, and nobody has been warned.

    def on_waiting(self, worker: Worker) -> None:
        self._warn_at = trio.current_time() + _PATIENCE_S if worker.is_waiting else None

    def review(self, worker: Worker, queue: CallQueue) -> None:
        if self._warn_at is None or trio.current_time() < self._warn_at:
            return
        running, *pipelined = worker.jobs
        for call in *pipelined, *queue.all():
            if call.spec.depth >= running.spec.depth + ACTOR_DEPTH:
                text = (
                    f"{running.spec.label} waits on node {self._node_name!r}, and {call.spec.label} cannot begin "
                    "until it ends, since an actor runs one call at a time. If it waits for that call, it waits "
                    "for ever: use stop_actor, and have the method call self directly, or not wait"
                )
                self._reports.send_log_entry(running.session, warning_entry(text))
                self._warn_at = None
                return

"""Tells owners how their jobs ended, and what they printed."""

from collections import defaultdict, deque

from ... import limits
from ...mesh.cluster import Cluster
from ...wire.peer_messages import Finished, JobsWaiting, Outcome, Output
from ...wire.work import LogEntry
from ..batches import BatchSender
from .sessions import ServedSession

_BATCH_BYTES = limits.MiB
_LOG_BACKLOG_BYTES = 32 * limits.MiB
_DESCRIPTOR_BYTES = 200  # About what one result's descriptor takes in a message.


class Reports:
    """Owns the outcomes that have yet to be sent. One that is lost with a link is added again on ``Expect``."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unsent: defaultdict[str, deque[Outcome]] = defaultdict(deque)  # By owner. No queue is empty.
        self._batches = BatchSender(cluster, self._unsent, self._send_batch)

    def add(self, owner: str, outcome: Outcome) -> None:
        self._unsent[owner].append(outcome)

    def discard(self, owner: str) -> None:
        self._unsent.pop(owner, None)

    def send_outcomes(self) -> None:
        for owner in list(self._unsent):
            self._batches.send(owner)

    def _send_batch(self, owner: str) -> None:
        outcomes = self._unsent[owner]
        batch = []
        size = 0
        while outcomes and size <= _BATCH_BYTES:
            outcome = outcomes.popleft()
            batch.append(outcome)
            size += _encoded_size(outcome)
        if not outcomes:
            del self._unsent[owner]
        self._send(owner, Finished(batch))

    def send_waiting(self, owner: str, keys: list[bytes]) -> None:
        self._send(owner, JobsWaiting(keys))

    def send_log_entry(self, session: ServedSession, entry: LogEntry) -> None:
        """A task that logs faster than its owner reads loses records, since the link must not overflow."""
        peer = self._cluster.peers.get(session.owner)
        if peer is None or peer.link is None or peer.link.backlog_bytes < _LOG_BACKLOG_BYTES:
            self.send_output(session, entry)

    def send_output(self, session: ServedSession, output: str | LogEntry) -> None:
        # A named actor outlives its session, whose number a restarted owner gives to another.
        if not session.ended:
            self._send(session.owner, Output(session.submitter, output))

    async def wait_for_output_room(self, session: ServedSession) -> None:
        peer = self._cluster.peers.get(session.owner)
        if peer is not None and peer.link is not None and peer.link.busy:
            await peer.link.wait_for_room()

    def _send(self, owner: str, message: Finished | JobsWaiting | Output) -> None:
        if owner == self._cluster.name or owner in self._cluster.peers:
            self._cluster.find(owner).send(message)


def _encoded_size(outcome: Outcome) -> int:
    size = _DESCRIPTOR_BYTES * len(outcome.results)
    if outcome.inline is not None:
        size += len(outcome.inline)
    if outcome.failure is not None:
        size += len(outcome.failure.text) + len(outcome.failure.cause)
    return size

"""Keeps placement's nodes in step with the mesh: which have workers, and which can be used now."""

from collections.abc import Callable

from ...errors import UnschedulableError
from ...mesh.cluster import Cluster
from ...mesh.peer import Peer
from ..capacity import why_unable
from .placement import Placement
from .task import Task
from .worker_node import WorkerNode

_LISTED_NAMES = 20  # In an error.
_LISTED_REASONS = 10


class NodeTracker:
    """Only this adds nodes to placement and removes them. ``on_lost`` must take back all of a node's jobs."""

    def __init__(
        self,
        cluster: Cluster,
        placement: Placement,
        on_lost: Callable[[WorkerNode, Peer], None],
        count_foreign_jobs: Callable[[Peer], int],
    ) -> None:
        self._cluster = cluster
        self._placement = placement
        self._on_lost = on_lost
        self._count_foreign_jobs = count_foreign_jobs
        self.update(cluster.me)

    def update(self, peer: Peer) -> WorkerNode | None:
        """Returns what placement now has for this peer, if anything."""
        node = self._placement.nodes.get(peer.name)
        expected = self._is_expected(peer)
        if node is not None:
            restarted = node.member.incarnation != peer.member.incarnation
            if restarted or not expected:
                self.lose(peer)
                self._placement.remove_node(node)
                node = None
        if not expected:
            return None
        if node is None:
            node = WorkerNode(peer.member)
            self._placement.add_node(node)
        node.usable = peer.usable
        return node

    def _is_expected(self, peer: Peer) -> bool:
        """Whether tasks should wait for it. One that has exited is given a few seconds to be replaced."""
        cluster = self._cluster
        patience_s = cluster.timing.suspect_s if peer.exited else cluster.timing.timeout_s
        known = peer is cluster.me or cluster.peers.get(peer.name) is peer
        return known and peer.member.workers > 0 and peer.silence_s < patience_s

    def lose(self, peer: Peer) -> None:
        node = self._placement.nodes.get(peer.name)
        if node is not None:
            node.usable = False
            self._on_lost(node, peer)

    def update_foreign_jobs(self) -> None:
        for node in self._placement.nodes.values():
            peer = self._cluster.find(node.name)
            if peer is self._cluster.me:
                node.foreign_jobs = self._count_foreign_jobs(peer)
            else:
                node.foreign_jobs = peer.foreign_tasks

    def check(self, task: Task) -> None:
        """Raise unless some node could run this task."""
        if self._has_node_for(task):
            return
        for peer in self._cluster.peers.values():  # We may have heard of one that is not linked yet.
            self.update(peer)
        if not self._has_node_for(task):
            raise self.unschedulable(task)

    def _has_node_for(self, task: Task) -> bool:
        for node in self._placement.eligible(task):  # noqa: SIM110 - every submit would pay for a generator
            if node.usable or not self._cluster.find(node.name).down:
                return True
        return False

    def unschedulable(self, task: Task) -> UnschedulableError:
        problem = f"no node can run task {task.spec.label}"
        peers = [self._cluster.me, *self._cluster.peers.values()]
        allowed = [peer for peer in peers if task.on in (None, peer.name)]
        if not allowed:
            known = ", ".join(sorted(repr(peer.name) for peer in peers[:_LISTED_NAMES]))
            return UnschedulableError(f"{problem}: none is named {task.on!r}. Give `on` one of {known}")
        if task.on is not None and not why_unable(allowed[0].member, task.spec.resources, task.python):
            return UnschedulableError(
                f"{problem}: {task.on!r} is down, and `on` allows no other. "
                "Start that node again, or submit the task without `on`"
            )
        allowed.sort(key=lambda peer: not peer.member.workers)  # Those with workers come first.
        reasons = []
        for peer in allowed[:_LISTED_REASONS]:
            reason = why_unable(peer.member, task.spec.resources, task.python) or "is down"
            reasons.append(f"{peer.name!r} {reason}")
        return UnschedulableError(
            f"{problem}: {'; '.join(reasons)}. Start a node with workers (workers=N or --workers N), "
            "this version of Python, and the resources that the task needs"
        )

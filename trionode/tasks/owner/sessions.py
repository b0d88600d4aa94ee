"""Tells the nodes that ran a session's tasks when it has ended, since they keep workers for it."""

from ...mesh.cluster import Cluster
from ...wire.peer_messages import SessionEnded
from .graph import Graph


class SessionTracker:
    """Knows which nodes may have workers for each of this node's sessions. Sessions go by their numbers.

    A closed session can have tasks again, when a result that it published is rebuilt. Its end is then announced
    anew. An announcement that is lost with a link is made up for by the next link's ``Expect``.
    """

    def __init__(self, cluster: Cluster, graph: Graph) -> None:
        self._cluster = cluster
        self._graph = graph
        self._nodes: dict[int, dict[str, None]] = {}  # The names of those that were sent its jobs.
        self._closed: dict[int, None] = {}  # Those among them that wait only for their last task to end.

    def open(self, submitter: int) -> None:
        self._nodes[submitter] = {}

    def close(self, submitter: int) -> None:
        self._closed[submitter] = None
        self.announce_ends()

    def on_job_sent(self, submitter: int, node: str) -> None:
        if submitter not in self._nodes:
            self._nodes[submitter] = {}
            self._closed[submitter] = None
        self._nodes[submitter][node] = None

    def known_to(self, node: str) -> list[int]:
        return [submitter for submitter, nodes in self._nodes.items() if node in nodes]

    def forget_node(self, node: str) -> None:
        for nodes in self._nodes.values():
            nodes.pop(node, None)

    def announce_ends(self) -> None:
        for submitter in list(self._closed):
            if self._graph.has_tasks_of(submitter):
                continue
            del self._closed[submitter]
            for node in self._nodes.pop(submitter):
                self._cluster.find(node).send(SessionEnded(submitter))

"""Chooses the node for each actor that this node's sessions start, and the moment to send each call."""

import itertools
from collections.abc import Iterator

from ... import limits
from ...errors import TrionodeError
from ...mesh.cluster import Cluster
from ...wire.messages import ErrorReport
from ..failures import lost_actor
from ..owner.graph import Graph
from ..owner.node_tracker import NodeTracker
from ..owner.placement import Placement
from ..owner.task import Task
from ..owner.worker_node import WorkerNode
from .call_line import CallLine

_EAGER_CALLS = 2  # With this many out, the next call waits for an outcome, and then goes in a batch.

_LineKey = tuple[int, bytes]  # A session's number, and an actor's id.


class ActorDispatch:
    """Does for the tasks of actors what ``Placement`` does for the rest. They take none of a node's ``workers``."""

    def __init__(self, cluster: Cluster, graph: Graph, placement: Placement, nodes: NodeTracker) -> None:
        self.starts: dict[Task, None] = {}  # The constructors that are ready, and wait for a node.
        self.has_news = False  # Something should be sent now, and not with the next batch.
        self._cluster = cluster
        self._graph = graph
        self._placement = placement
        self._nodes = nodes
        self._lines: dict[_LineKey, CallLine] = {}  # Each has a call that has not ended.
        self._changed: dict[CallLine, None] = {}  # Those that may have a call to send.
        self._serials = itertools.count()

    @property
    def busy(self) -> bool:
        return bool(self._changed or self.starts)

    def add_call(self, task: Task) -> None:
        """A call takes its place in line as it is submitted, even if its arguments are not ready."""
        assert task.on is not None
        key = _line_key(task)
        if key not in self._lines:
            self._lines[key] = CallLine(task.on)
        task.serial = next(self._serials)
        self._lines[key].add(task)

    # What becomes of a task.

    def on_ready(self, task: Task) -> None:
        if task.spec.method is None:
            self.starts[task] = None
            self.has_news = True
            return
        line = self._line_of(task)
        if len(line.sent) < _EAGER_CALLS:
            self.has_news = True

    def on_call_sent(self, task: Task) -> bytes | None:
        """Returns the key of the job that this one must not overtake."""
        return self._lines[_line_key(task)].on_sent()

    def on_came_back(self, task: Task) -> None:
        if task.spec.method is not None:
            self._line_of(task).on_came_back(task)

    def on_ended(self, task: Task) -> None:
        if task.spec.method is None:
            self.starts.pop(task, None)
            return
        line = self._line_of(task)
        line.on_ended(task)
        if not line.unended:
            del self._lines[_line_key(task)]
            del self._changed[line]

    def on_peer_changed(self) -> None:
        self._changed.update(dict.fromkeys(self._lines.values()))

    def _line_of(self, task: Task) -> CallLine:
        """The line is looked at again, since something has become of this call."""
        line = self._lines[_line_key(task)]
        self._changed[line] = None
        return line

    # What to send.

    def assignments(self) -> Iterator[tuple[Task, WorkerNode]]:
        """The caller must send each, or put it back in the graph."""
        self.has_news = False
        for task in list(self.starts):
            node = self._node_for_start(task)
            if node is not None:
                del self.starts[task]
                yield task, node
        while self._changed:
            line, _ = self._changed.popitem()
            node = self._node_for_calls(line)
            while node is not None and (call := line.next_to_send()) is not None:
                if call.python == node.member.python:
                    yield call, node
                else:
                    self._fail(call, self._nodes.unschedulable(call))

    def _node_for_start(self, task: Task) -> WorkerNode | None:
        """Actors are spread out, since each is a process that stays. Large arguments only break a tie."""
        eligible = self._placement.eligible(task)
        if not eligible:
            self._fail(task, self._nodes.unschedulable(task))
            return None
        able = [node for node in eligible if node.usable and node.has_spare_for(task)]

        def cost(node: WorkerNode) -> tuple[float, int, bool]:
            starting = [other for other in node.actor_jobs.values() if other.spec.method is None]
            crowding = (node.actor_count + len(starting)) / node.member.workers
            large_moves = node.bytes_to_move(task) // limits.SMALL_BYTES
            return crowding, large_moves, node.name != self._cluster.name

        return min(self._placement.avoided.preferred(task, able), key=cost, default=None)

    def _node_for_calls(self, line: CallLine) -> WorkerNode | None:
        """None while the actor's node is silent. If it is gone, the line's calls fail."""
        name = line.node_name
        peer = self._cluster.me if name == self._cluster.name else self._cluster.peers.get(name)
        node = self._placement.nodes.get(name)
        if node is None and peer is not None:
            node = self._nodes.update(peer)  # We may have heard of it, and not be linked yet.
        if node is not None and peer is not None and not peer.down:
            return node if node.usable else None
        for task in line.unsent():
            self._fail(task, lost_actor(task.spec, f"node {name!r} is gone"))
        return None

    def _fail(self, task: Task, error: TrionodeError) -> None:
        self._graph.fail(task, ErrorReport.of(error))


def _line_key(task: Task) -> _LineKey:
    assert task.spec.method is not None
    return task.submitter, task.spec.method.actor

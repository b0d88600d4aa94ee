"""What the status page and the terminal both read from the nodes' statuses. It needs no extra."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..records import TaskInfo
from ..wire.status import FailureStatus, NodeStatus, PeerStatus, PushStatus, TaskStatus, TransferStatus


class Arriving(NamedTuple):
    """An object that is on its way to one or more nodes."""

    id: str
    name: str | None
    size: int
    receivers: dict[str, TransferStatus]  # By node, in the order of their names.

    @property
    def stalled(self) -> bool:
        return any(transfer.stalled for transfer in self.receivers.values())


class TaskCounts(NamedTuple):
    """One node's tasks as ``top`` and the page show them. The metrics and ``--json`` divide them differently."""

    workers: int
    actors: int
    running: int  # With the calls of actors.
    waiting: int  # Sent here and not begun, or submitted here and not sent anywhere.
    pending: int
    done: int
    failed: int  # Without the cancelled.
    cancelled: int


def task_counts(tasks: TaskStatus) -> TaskCounts:
    return TaskCounts(
        workers=tasks.workers,
        actors=tasks.actors,
        running=tasks.running + tasks.running_calls,
        waiting=tasks.waiting + tasks.queued,
        pending=tasks.pending,
        done=tasks.done,
        failed=tasks.failed - tasks.cancelled,
        cancelled=tasks.cancelled,
    )


def longest_running(nodes: Sequence[NodeStatus], most: int) -> list[TaskInfo]:
    tasks = [task for node in nodes for task in node.tasks.longest]
    return sorted(tasks, key=lambda task: -task.seconds)[:most]


def latest_failures(nodes: Sequence[NodeStatus], most: int) -> list[FailureStatus]:
    failures = [failure for node in nodes for failure in node.tasks.failures]
    return sorted(failures, key=lambda failure: failure.age_s)[:most]


def unanswered(nodes: Sequence[NodeStatus]) -> list[tuple[PeerStatus, str]]:
    """The first node's peers that sent no status, each with the state to show for it."""
    answered = {node.name for node in nodes}
    return [(peer, _unanswered_state(peer)) for peer in nodes[0].peers if peer.name not in answered]


def _unanswered_state(peer: PeerStatus) -> str:
    if peer.lost:
        return "lost"
    return "slow" if peer.state == "alive" else peer.state


def unseen_pushes(nodes: Sequence[NodeStatus]) -> list[tuple[str, PushStatus]]:
    """The pushes that no receiver reports, each with its sender: the target did not answer, or they failed."""
    answered = {node.name for node in nodes}
    pushes = [
        (node.name, push)
        for node in nodes
        for push in node.pushes
        if push.error is not None or push.target not in answered
    ]
    return sorted(pushes, key=lambda pair: (pair[1].error is not None, -pair[1].size))


def unsent(nodes: Sequence[NodeStatus]) -> list[tuple[str, int]]:
    """The nodes that do not answer and were getting objects, each with how many. Pushes have rows of their own."""
    reported = {node.name for node in nodes}
    reported.update(push.target for node in nodes for push in node.pushes if push.error is None)
    counts = Counter[str]()
    for node in nodes:
        for peer in node.peers:
            if peer.queued and peer.name not in reported:
                counts[peer.name] = max(counts[peer.name], peer.queued)  # Several may send one object.
    return sorted(counts.items())


def arriving(nodes: Sequence[NodeStatus], most_receivers: int) -> list[Arriving]:
    """The objects that nodes are receiving: first those that have stalled, then the largest.

    The list ends before their receivers add up to more than ``most_receivers``, but the first is always in it.
    """
    by_object = defaultdict[str, dict[str, TransferStatus]](dict)
    for node in sorted(nodes, key=lambda node: node.name):
        for transfer in node.transfers:
            by_object[transfer.id][node.name] = transfer
    objects = []
    for id, receivers in by_object.items():
        name = next((transfer.name for transfer in receivers.values() if transfer.name), None)
        size = next(iter(receivers.values())).size
        objects.append(Arriving(id, name, size, receivers))
    shown: list[Arriving] = []
    receiver_count = 0
    for found in sorted(objects, key=lambda found: (not found.stalled, -found.size)):
        receiver_count += len(found.receivers)
        if shown and receiver_count > most_receivers:
            break
        shown.append(found)
    return shown


def other_arrivals(nodes: Sequence[NodeStatus], shown: Sequence[Arriving]) -> list[tuple[str, int]]:
    """The nodes that wait for more objects than those shown, each with how many more."""
    counts = Counter({node.name: node.fetching for node in nodes})
    counts.subtract(node for found in shown for node in found.receivers)
    return sorted((node, count) for node, count in counts.items() if count > 0)


def shares(transfer: TransferStatus) -> list[tuple[str | None, int]]:
    """The bytes from each source, the most first. None stands for the rest.

    That was made from patches if the transfer is ``patched``, and otherwise came before it resumed.
    """
    sources: list[tuple[str | None, int]] = []
    sources += sorted(transfer.sources.items(), key=lambda source: (-source[1], source[0]))
    rest_bytes = transfer.done - sum(transfer.sources.values())
    if rest_bytes > 0:
        sources.append((None, rest_bytes))
    return sources

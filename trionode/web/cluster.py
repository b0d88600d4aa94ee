"""What the status page and the terminal both read from the nodes' statuses. It needs no extra."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..wire.status import CopyStatus, NodeStatus, PeerStatus, TransferStatus

LARGEST = 10  # how many of its copies each node is asked for


class Arriving(NamedTuple):
    """An object that is on its way to one or more nodes."""

    id: str
    name: str | None
    size: int
    receivers: dict[str, TransferStatus]  # in relay order


def unanswered_state(peer: PeerStatus) -> str:
    """The state to show for a peer that sent no status."""
    return "slow" if peer.state == "alive" else peer.state


def largest_copies(nodes: Sequence[NodeStatus]) -> list[tuple[str, CopyStatus]]:
    """Each with its node's name. Those in memory come first."""
    copies = [(node.name, copy) for node in nodes for copy in node.largest]
    return sorted(copies, key=lambda pair: (not pair[1].in_memory, -pair[1].size, pair[1].id))


def arriving(nodes: Sequence[NodeStatus]) -> list[Arriving]:
    """The largest first."""
    by_object = defaultdict[str, dict[str, TransferStatus]](dict)
    for node in nodes:
        for transfer in node.transfers:
            by_object[transfer.id][node.name] = transfer
    objects = []
    for id, receivers in by_object.items():
        name = next((transfer.name for transfer in receivers.values() if transfer.name), None)
        order = relay_order({node: transfer.source for node, transfer in receivers.items()})
        objects.append(
            Arriving(id, name, receivers[order[0]].size, {node: receivers[node] for node in order})
        )
    return sorted(objects, key=lambda found: (-found.size, found.id))


def relay_order(sources: Mapping[str, str | None]) -> list[str]:
    """The receivers of one object, given where each gets it: a relay comes before those that it feeds."""
    feeds = defaultdict(list)
    for receiver, source in sorted(sources.items()):
        feeds[source].append(receiver)
    # Nodes answer at different moments, so their sources may seem to form a ring, which has no head.
    todo = sorted(sources, key=lambda receiver: (sources[receiver] in sources, receiver), reverse=True)
    order: dict[str, None] = {}
    while todo:
        if (receiver := todo.pop()) not in order:
            order[receiver] = None
            todo += reversed(feeds[receiver])
    return list(order)

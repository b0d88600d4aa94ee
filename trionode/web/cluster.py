"""What the status page and the terminal both read from the nodes' statuses. It needs no extra."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..wire.status import CopyStatus, NodeStatus, PeerStatus, TransferStatus

LARGEST = 10  # Each node is asked for this many of its largest copies.


class Arriving(NamedTuple):
    """An object that is on its way to one or more nodes."""

    id: str
    name: str | None
    size: int
    receivers: dict[str, TransferStatus]  # By node, in the order of their names.


def unanswered_state(peer: PeerStatus) -> str:
    """The state to show for a peer that sent no status."""
    return "slow" if peer.state == "alive" else peer.state


def largest_copies(nodes: Sequence[NodeStatus]) -> list[tuple[str, CopyStatus]]:
    """Each copy with its node's name. Those in memory come first, and then the larger before the smaller."""

    def rank(pair: tuple[str, CopyStatus]) -> tuple[bool, int, str]:
        _, copy = pair
        return not copy.in_memory, -copy.size, copy.id

    return sorted([(node.name, copy) for node in nodes for copy in node.largest], key=rank)


def arriving(nodes: Sequence[NodeStatus], most_receivers: int) -> list[Arriving]:
    """The largest objects that any node is receiving: one, and more while their receivers add up to no more."""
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
    for found in sorted(objects, key=lambda found: -found.size):
        most_receivers -= len(found.receivers)
        if shown and most_receivers < 0:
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

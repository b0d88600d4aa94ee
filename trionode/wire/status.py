"""A node's picture of itself, for ``stats``, ``top``, the metrics and the status page."""

from msgspec import field

from ..records import Kind, Statistics
from .objects import Fields


class Receipt(Fields, frozen=True):
    """What it took to bring the objects of one call to one node. Those that were there already count for nothing."""

    received_bytes: int = 0
    saved_bytes: int = 0  # The rest of their size, which patches spared it.

    def __add__(self, other: "Receipt") -> "Receipt":
        return Receipt(self.received_bytes + other.received_bytes, self.saved_bytes + other.saved_bytes)


Receipts = dict[str, Receipt]  # By the name of the receiving node.


class PeerStatus(Fields, frozen=True):
    """One peer as this node sees it, with the bytes that have passed between them."""

    name: str
    address: str
    state: str  # One of alive, suspect, down and exited.
    sent_from_memory: int
    sent_from_disk: int
    received: int
    queued: int  # How many objects wait to be sent to it.


class TransferStatus(Fields, frozen=True):
    """A large object on its way to this node."""

    id: str
    name: str | None
    source: str | None  # The holder that was asked. Any share of the bytes may come from other nodes.
    done: int
    size: int
    # The bytes that each node has sent since that holder was asked. The rest of ``done`` came before.
    sources: dict[str, int] = field(default_factory=dict)
    patched: bool = False  # That rest was made here, from a base and patches.


class CopyStatus(Fields, frozen=True):
    """One of this node's copies, and what keeps it."""

    id: str
    size: int
    kind: Kind
    kept: bool
    in_memory: bool
    on_disk: bool
    names: tuple[str, ...]
    refs: tuple[str, ...]  # This node's sessions that have a ref to it.
    holds: tuple[str, ...]  # The peers that have a ref to it.
    views: tuple[str, ...]  # Those who read its memory in place.
    spare: bool = False  # It is only a base, or a piece of a patch.


class TaskStatus(Fields, frozen=True):
    """The counts of this node's workers and tasks."""

    workers: int
    running: int
    waiting: int  # These wait on this node, for their arguments or for a worker.
    pending: int  # These were submitted on this node, and have not ended.
    done: int
    failed: int


class NodeStatus(Fields, frozen=True):
    """All that one node reports of itself, at one moment."""

    name: str
    address: str
    draining: bool
    statistics: Statistics
    memory_budget: int
    disk_budget: int
    spills: int
    evictions: int
    names: int
    clients: int
    fetching: int  # How many objects were asked for, and are not yet here.
    peers: tuple[PeerStatus, ...]
    transfers: tuple[TransferStatus, ...]
    largest: tuple[CopyStatus, ...]
    tasks: TaskStatus
    unfinished_bytes: int = 0  # Disk space kept for transfers that a restart cut short.

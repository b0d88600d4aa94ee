"""A node's picture of itself, for ``stats``, ``top``, the metrics and the status page."""

from msgspec import field

from ..records import Kind, Statistics, TaskInfo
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
    lost: bool = False  # It has exited without saying goodbye.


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
    # No source has sent anything for a few seconds. With no ``source``, none is in reach.
    stalled: bool = False


class PushStatus(Fields, frozen=True):
    """Objects that this node is pushing to another, or has just failed to."""

    id: str  # Of the first of them, as is the name.
    name: str | None
    target: str
    objects: int
    done: int  # The bytes that the target last said it had.
    size: int
    stalled: bool  # The target has been silent for a few seconds.
    error: str | None


class CopyStatus(Fields, frozen=True):
    """One of this node's copies, and what keeps it."""

    id: str
    size: int
    kind: Kind
    kept: bool
    in_memory: bool
    on_disk: bool
    names: tuple[str, ...]
    refs: tuple[str, ...]  # Who on this node has a ref to it: sessions, inboxes, tasks, a drain and so on.
    holds: tuple[str, ...]  # The peers that have a ref to it.
    views: tuple[str, ...]  # Those who read it in place.
    spare: bool = False  # It is only a base, or a piece of a patch.


class PinStatus(Fields, frozen=True):
    """The room that one process's views keep in use, although their copies are gone."""

    reader: str
    size: int
    in_memory: bool  # Otherwise it is on disk.


class MemoryStatus(Fields, frozen=True):
    """The bytes of this node's memory, by their use."""

    kept: int
    cached: int
    spare: int  # Bases and patches.
    pinned: int  # Views of copies that are gone.
    other: int  # Objects that are arriving or being written, and cached blocks.
    pins: tuple[PinStatus, ...]


class LostNames(Fields, frozen=True):
    """The names that no node which is up has a copy for."""

    count: int
    first: tuple[str, ...]


class FailureStatus(Fields, frozen=True):
    """A task of this node that has failed."""

    task: TaskInfo
    age_s: float  # How long ago. It is not a time of day, since the clocks of two nodes may differ.


class TaskStatus(Fields, frozen=True):
    """The counts of this node's workers and tasks, and a few of those tasks."""

    workers: int
    running: int  # Without the calls of actors, which take none of the ``workers``.
    waiting: int  # These wait on this node, for their arguments, for a worker or for an actor.
    pending: int  # These were submitted on this node, and have not ended.
    done: int
    failed: int
    queued: int = 0  # Those of ``pending`` that have not been sent to any node.
    cancelled: int = 0  # Those of ``failed`` that were cancelled.
    blocked: int = 0  # Those of ``running`` that wait for other tasks, and have lent out their places.
    actors: int = 0
    running_calls: int = 0  # Of those actors, constructors included.
    longest: tuple[TaskInfo, ...] = ()  # Of the running tasks and calls. The longest is first.
    failures: tuple[FailureStatus, ...] = ()  # The newest is first.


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
    pushes: tuple[PushStatus, ...] = ()
    memory: MemoryStatus | None = None  # Only with the largest copies, since it takes the same scan.
    lost_names: LostNames | None = None  # Only from the node that was asked about the cluster.

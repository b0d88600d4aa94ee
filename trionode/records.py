"""The frozen records that calls return."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

R = TypeVar("R")

Kind = str
"""``bytes``, ``array``, ``plain``, ``pickle``, ``file`` or ``folder``. A later release may add others."""


def _has_gained_fields(record: type[R]) -> type[R]:
    """An earlier release pickled fewer fields. The others get their defaults, and would otherwise be unset.

    A method in the class would not do: on Python 3.11.2, which Debian 12 has, ``dataclass`` replaces it.
    """

    def set_state(self: R, state: list[Any]) -> None:
        record.__init__(self, *state)

    record.__setstate__ = set_state  # type: ignore[attr-defined]
    return record


@_has_gained_fields
@dataclass(frozen=True, slots=True)
class ObjectInfo:
    """What ``stat``, ``ls`` and ``history`` know of an object without fetching it."""

    id: str
    name: str | None
    """The name that was asked for, or None for a ref."""
    size: int
    """In bytes, as it is stored."""
    kind: Kind
    checksum: str
    owner: str
    """The name of the node that put the object, or that submitted its task."""
    holders: tuple[str, ...]
    """The names of the nodes that have a copy."""
    version: int | None = None
    """Which version of the name this is, counted from 1. None for a ref."""
    created: float | None = None
    """When the version got the name, as ``time.time`` gives it. None for a ref, or if it was not recorded."""
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    """What was given with the version. Empty for a ref."""
    keepers: tuple[str, ...] = ()
    """The holders that have just said that their copy is kept, and not only cached."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One file of a folder, one item of a dict, or the whole of an array or a tensor."""

    key: Any
    """What ``get`` takes among its ``keys``. None for a whole array or tensor."""
    size: int
    """In bytes. A list or a dict has the sum of its values' sizes, and a Python number has 8."""
    dtype: str | None
    """Such as ``float32`` or ``bfloat16``. None for all but arrays, NumPy scalars and tensors, as is ``shape``."""
    shape: tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """Another node, seen from this one. It is ``alive`` if it was heard from in the last few seconds."""

    name: str
    address: str
    alive: bool
    workers: int


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """A task, or a call of an actor, that has not ended or has lately failed."""

    id: str
    """The ``id`` of its ref, or of the first of them."""
    name: str
    """Its ``name``, or else that of its function."""
    state: str
    """``waiting`` for other tasks, ``queued`` for a worker or for its arguments' bytes, ``running`` or ``failed``."""
    node: str | None
    """Where it runs, is queued or ran last. None if it has not been sent to a node."""
    pid: int | None
    """Of its worker, while it runs."""
    seconds: float
    """How long it has run. 0 if it has not begun, or if its worker died."""
    error: str | None
    """The class and the first line of a failed one's error."""


@dataclass(frozen=True, slots=True)
class Progress:
    """How far one call has come with one peer."""

    peer: str
    """The holder that a get asked, though others may help; the target of a push; or this node."""
    done_bytes: int
    total_bytes: int


@_has_gained_fields
@dataclass(frozen=True, slots=True)
class Statistics:
    """One node's counters. Bytes sent and received are object bytes, to and from peers."""

    bytes_sent: int
    bytes_received: int
    bytes_sent_from_memory: int
    bytes_sent_from_disk: int
    chunks_sent: int
    scheduler_steps: int
    objects: int
    """How many objects the store has a copy of, in memory or on disk. Bases and patches are left out."""
    memory_used: int
    """The bytes that count towards the ``memory`` budget."""
    disk_used: int
    """The bytes that count towards the ``disk`` budget."""
    workers: int
    bytes_saved: int = 0
    """The bytes that this node did not have to receive, because it was sent only what had changed."""

"""What a session asks of its host. A question's docstring names its answer after an arrow.

A node's own session passes these in memory, and a client sends them over its link.
``progress`` is the token for ``Advanced``, or 0.
"""

from typing import Annotated, Literal

from msgspec import Meta

from .. import limits
from ..records import Kind, ObjectInfo, PeerInfo, Statistics, TaskInfo
from .messages import Message
from .objects import Count, Descriptor, Fields, Id, KeepCount, Metadata, Name, Number, Recipe, Size
from .status import CopyStatus, NodeStatus, Receipt, Receipts
from .work import ActorAddress, Blob, Capacity, LogEntry, Mapped, Spec

# msgspec cannot tell bytes from text in a union, so a name is wrapped. Not in tuple[Name]: a fixed tuple
# beside a constrained type crashes msgspec 0.23 in the garbage collector.
Key = Id | tuple[Name, ...]


def wrap(key: bytes | str) -> Key:
    return (key,) if isinstance(key, str) else key


def unwrap(key: Key) -> bytes | str:
    return "".join(key) if isinstance(key, tuple) else key


class Hello(Message, tag="hello"):
    """→ Welcome"""

    label: str


class ArenaAccess(Fields, frozen=True):
    """How to open the host's shared memory, from its own machine."""

    path: str
    title: str
    size: Count
    client_number: Count  # the client locks this byte past the end of the arena, for as long as it has views


class Welcome(Message, tag="welcome"):
    peer_timeout: float
    arena: ArenaAccess | None


class ArenaMapped(Message, tag="arena_mapped"):
    """The client has mapped the arena."""


class AwaitStart(Message, tag="await_start"):
    """Wait until the host has tried its peers, and its names are in step with theirs. → Ok"""


class Beat(Message, tag="beat"):
    """The host is alive. It is sent at each tick when nothing else is."""


# Refs.


class Refs(Message, tag="refs"):
    """The session now has one more ref to each. ``version`` identifies the version of a name."""

    ids: list[Id]
    version: tuple[int, int] | None = None


class Drop(Message, tag="drop"):
    """End one ref to each id, and each of the leases, uploads and inboxes in ``handles``."""

    ids: list[Id]
    handles: list[int]


class Adopt(Message, tag="adopt"):
    """Take a ref to an object that another session has one to. → Refs"""

    id: Id


class Resolve(Message, tag="resolve"):
    """Wait until the object exists. → Resolved"""

    id: Id


class Resolved(Message, tag="resolved"):
    descriptor: Descriptor
    in_memory: bool = False  # that of the host


# Bytes.


class PutSmall(Message, tag="put_small"):
    """→ Refs"""

    blobs: list[Blob]


class Begin(Message, tag="begin"):
    """Reserve room for a large object. → Room"""

    size: Size
    kind: Kind
    meta: Recipe


class Room(Message, tag="room"):
    """Write at ``offset`` in the arena or, if there is a ``token``, send chunks under it."""

    handle: int
    token: int
    offset: int
    cold: bool  # the room has no pages yet, so the writer should make them ahead of its copying


class AskCredit(Message, tag="ask_credit"):
    """Wait until the upload may go past ``sent``. → Credit"""

    handle: int
    sent: Size


class Credit(Message, tag="credit"):
    limit: Size


class Seal(Message, tag="seal"):
    """``sums`` has the blocks' checksums, if the client wrote in place. → Refs"""

    handle: int
    sums: list[int] | None


class Get(Message, tag="get"):
    """→ Values, for as many of the first objects as fit one message. On a shortcut, ``wait`` is for a task."""

    keys: list[Key]
    wait: bool
    progress: int = 0


class ValueOrLease(Fields, frozen=True):
    """A small value, or a lease on a large one."""

    blob: Blob | None
    mapped: Mapped | None


class Values(Message, tag="values"):
    values: list[ValueOrLease]


class Download(Message, tag="download"):
    """Send a leased object as chunks, from the block at ``offset`` on. → Ok"""

    handle: int
    token: int
    offset: Size = 0


class CheckBlock(Message, tag="check_block"):
    """A block of a download failed its checksum. ``key`` is what the lease was got by. → Checked"""

    handle: int
    key: Key
    offset: Size


class Checked(Message, tag="checked"):
    """If the block is ``sound``, the wire was at fault. If not, the lease is useless: get the object again."""

    sound: bool


class BringCopy(Message, tag="bring_copy"):
    """Bring a copy to the host, and keep it there until the handle is dropped. → CopyAtHost"""

    id: Id
    progress: int = 0


class CopyAtHost(Message, tag="copy_at_host"):
    handle: int
    receipt: Receipt


class Handle(Message, tag="handle"):
    handle: int


class ReadRange(Message, tag="read_range"):
    """Send a range as chunks, which have their offsets in the object and end where its blocks do. → Ok"""

    id: Id
    offset: Size
    length: Size
    token: int


# Copies and names.


class Push(Message, tag="push"):
    """``to`` is None for every live node. → Copied"""

    ids: list[Id]
    to: list[str] | None
    inbox: Name | None
    progress: int = 0


class Publish(Message, tag="publish"):
    """Make the copies, then give the name if there is one. → Copied"""

    id: Id
    name: Name | None
    replace: bool
    copies: Annotated[int, Meta(ge=1)] | Literal["all"]
    progress: int = 0
    base: Id | None = None  # an earlier object that it resembles
    keep: KeepCount | None = None
    metadata: Metadata = b""


class Copied(Message, tag="copied"):
    skipped: list[str]  # the suspect nodes, if every live one was to have a copy
    receipts: Receipts
    published: Id | None = None  # the object's own id, which for a task's result is not that in its ref


class CheckFree(Message, tag="check_free"):
    """Fail early if the name is taken, before a large put. → Ok"""

    name: Name


class Lookup(Message, tag="lookup"):
    """With ``wait``, wait for a version other than ``unlike``, or until there has been ``number``. → Refs"""

    name: Name
    wait: bool
    unlike: tuple[int, int] | None = None
    number: Number | None = None  # of a kept version, if it is not to be the current one


class RollBack(Message, tag="roll_back"):
    """Publish a kept version again: by default, the one before the current. → RolledBack"""

    name: Name
    number: Number | None


class RolledBack(Message, tag="rolled_back"):
    restored: Number
    info: ObjectInfo  # of the new version
    pushed_out: Number | None = None  # The version that the new one took the place of.


class Delete(Message, tag="delete"):
    """Remove those of these that exist. → Deleted"""

    names: list[Name]


class Deleted(Message, tag="deleted"):
    missing: list[Name]


class DropCopies(Message, tag="drop_copies"):
    """Take these objects, and the versions of these names, off these nodes. → CopiesDropped"""

    ids: list[Id]
    names: list[Name]
    nodes: list[str]


class CopiesDropped(Message, tag="copies_dropped"):
    left: Count  # how many earlier versions stay there, because too few other nodes keep them


class Stat(Message, tag="stat"):
    """→ Infos"""

    key: Key
    name: Name | None = None  # describe a ref's object as a version of this name, if it still is one
    # Which version, since a rollback gives an object a second one. By default it is the newest.
    number: Number | None = None


class History(Message, tag="history"):
    """→ Infos"""

    name: Name


class List(Message, tag="list"):
    """A page of the names that start with ``prefix``, in order, from the first beyond ``after``. → Infos"""

    prefix: str
    after: str = ""


class Infos(Message, tag="infos"):
    infos: list[ObjectInfo]
    has_more: bool = False


class OpenInbox(Message, tag="open_inbox"):
    """→ Handle"""

    inbox: Name
    buffer: Annotated[int, Meta(ge=1)]


class Next(Message, tag="next"):
    """→ Refs to the first object of an inbox"""

    handle: int


class Taken(Message, tag="taken"):
    """The session has the inbox's first object, so its place is free."""

    handle: int


# Tasks.


class Submit(Message, tag="submit"):
    """→ Refs"""

    spec: Spec
    function: Blob | None
    arguments: Annotated[list[Id], Meta(max_length=limits.TASK_REFS + 3)]
    retries: Count
    on: str | None
    python: str


class FurtherTask(Fields, frozen=True):
    """What a task of a ``map`` does not share with the first. The fields are those of ``Spec`` and ``Submit``."""

    function: bytes | Count
    function_blob: Blob | None  # None also if the task before has the same.
    call: Blob | Count
    arguments: Annotated[list[Id], Meta(max_length=limits.TASK_REFS + 3)]


class SubmitMany(Message, tag="submit_many"):
    """→ Submitted, for as many of the first tasks as the host has room for"""

    first: Submit
    further: Annotated[list[FurtherTask], Meta(max_length=limits.PAGE_ITEMS)]


class Submitted(Message, tag="submitted"):
    """Like ``Refs``. A session whose caller has left cancels these tasks."""

    ids: list[Id]


class BorrowIds(Message, tag="borrow_ids"):
    """Ask for ids to give to results, in ``SubmitAhead``. The answer also confirms those before it. → LentIds"""


class LentIds(Message, tag="lent_ids"):
    ids: list[Id]
    may_go_on: bool  # false near the limit of tasks, or if one was refused since the last answer
    capacities: tuple[Capacity, ...] = ()  # each kind of node that could be sent a task now


class SubmitAhead(Message, tag="submit_ahead"):
    """Tasks with one result each, under lent ids. The session now has a ref to each, and any error is that result's.

    A task comes without its function if the one before it has the same.
    """

    ids: list[Id]
    submits: Annotated[list[Submit], Meta(max_length=limits.PAGE_ITEMS)]


class CancelTasks(Message, tag="cancel_tasks"):
    """Cancel those of the session's own tasks that make these results."""

    ids: list[Id]


class Track(Message, tag="track"):
    """Start to list the places of these ids as their tasks end. → Handle"""

    ids: list[Id]


class NextCompleted(Message, tag="next_completed"):
    """Wait until that list has more than ``seen`` places. → Completed"""

    handle: int
    seen: Count


class Completed(Message, tag="completed"):
    """The next page of the list. The counts are of all the ids that stand for results of the host's tasks."""

    places: list[Count]
    results: Count
    made: Count  # those whose tasks have ended
    made_bytes: Count
    has_failure: bool


class Wait(Message, tag="wait"):
    """→ Ended"""

    ids: list[Id]
    count: Count


class Ended(Message, tag="ended"):
    indices: list[Count]


class CancelTask(Message, tag="cancel_task"):
    """→ Ok"""

    id: Id


class StartActor(Message, tag="start_actor"):
    """Like ``Submit``, but it is answered once the constructor has returned. → ActorStarted"""

    spec: Spec
    function: Blob | None
    arguments: Annotated[list[Id], Meta(max_length=limits.TASK_REFS + 3)]
    on: str | None
    python: str


class ActorStarted(Message, tag="actor_started"):
    actor: ActorAddress


class LookupActor(Message, tag="lookup_actor"):
    """→ ActorFound"""

    name: Name


class ActorFound(Message, tag="actor_found"):
    actor: ActorAddress


class EndActor(Message, tag="end_actor"):
    """→ Ok"""

    actor: ActorAddress


class Printed(Message, tag="printed"):
    output: str | LogEntry


# Nodes that leave.


class DrainToStop(Message, tag="drain_to_stop"):
    """Drain the host and, unless that would lose a named object, end it. → Drained"""


class Drained(Message, tag="drained"):
    unavailable: Count  # how many named objects are only in the host's data directory
    peer_timeout: float
    unsaved: Count = 0  # how many are only in the memory of nodes whose disks did not take them


class AwaitExit(Message, tag="await_exit"):
    """A host that has drained never answers, and the connection ends with its process. Any other does. → Ok"""


class ForgetNode(Message, tag="forget_node"):
    """Have every node forget one that is down. → Ok"""

    name: str


# Watching.


class AskPeers(Message, tag="ask_peers"):
    """→ Peers"""


class Peers(Message, tag="peers"):
    peers: list[PeerInfo]


class AskStatistics(Message, tag="ask_statistics"):
    """→ Counters"""


class Counters(Message, tag="counters"):
    statistics: Statistics


class AskCluster(Message, tag="ask_cluster"):
    """The host's status, then that of each peer that answers, each with its ``largest`` copies. → ClusterStatus"""

    largest: Count


class ClusterStatus(Message, tag="cluster_status"):
    nodes: list[NodeStatus]


class AskCopy(Message, tag="ask_copy"):
    """What keeps the host's copy of a named object? → CopyReport"""

    name: Name


class CopyReport(Message, tag="copy_report"):
    copy: CopyStatus | None


class ListTasks(Message, tag="list_tasks"):
    """The host passes this on to ``node``, as ``AskTasks``. → TaskPage"""

    node: str
    snapshot: Count
    start: Count


class TaskPage(Message, tag="task_page"):
    tasks: list[TaskInfo]
    snapshot: Count
    next: Count | None


class ReadStack(Message, tag="read_stack"):
    """The host passes this on to ``node``, as ``AskStack``. → Stack"""

    node: str
    task: str


class Stack(Message, tag="stack"):
    text: str

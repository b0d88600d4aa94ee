"""What nodes say to each other. A question's docstring names its answer after an arrow."""

from typing import Literal

from .messages import Failure, Message
from .objects import Count, Descriptor, Fields, Id, Located, Name, NameState, NodeName, Size
from .status import NodeStatus
from .work import Blob, Resources, Spec

# Membership.


class Member(Fields, frozen=True):
    name: NodeName
    incarnation: int
    addresses: tuple[str, ...]
    advertised: bool  # its address belongs to a NAT or a proxy, so a refusal there proves nothing
    durable: bool  # it has a data directory, so it may come back with its objects
    workers: Count
    resources: Resources
    python: str


class Join(Message):
    """The first message, both ways."""

    member: Member
    linked: bool  # the sender already has a link to the receiver


class Verdict(Message):
    """The higher incarnation gives its verdict first, and the lower has the last word."""

    choice: Literal["accept", "redundant", "refuse"]
    reason: str = ""


class AskMembers(Message):
    """→ Members"""


class Members(Message):
    members: list[Member]


class Heartbeat(Message):
    """The digests let two nodes notice that they disagree."""

    members: int
    names: int
    tasks: Count  # how many tasks of other owners the sender has
    echo: bool  # answer at once


class Goodbye(Message):
    pass


# Transfers.


class PullSmall(Message):
    """Send these objects end to end, as one chunk."""

    token: int
    ids: list[Id]
    urgent: bool


class Pull(Message):
    """Send the blocks from ``offset`` to ``end``, for now no further than ``limit``."""

    token: int
    id: Id
    offset: Size
    end: Size
    limit: Size
    urgent: bool
    chain: int | None  # a holder may redirect to others that asked under this number


class More(Message):
    token: int
    limit: Size


class Hurry(Message):
    """A get now waits for this pull."""

    token: int


class Stop(Message):
    """The pull is complete or abandoned, and the sender may let go of the memory."""

    token: int


class Missing(Message):
    token: int
    ids: list[Id]
    corrupt: bool


class Redirect(Message):
    """Pull from the first of these that answers."""

    token: int
    relays: list[NodeName]


# Copies and holds.


class Keep(Message):
    """Fetch and keep these, held for the sender and for the nodes in ``holds``. → Ok"""

    objects: list[Located]
    holds: dict[Id, tuple[NodeName, ...]]
    chain: int | None
    durable: bool
    progress: int


class Deliver(Message):
    """Keep, and put in an inbox. Objects are numbered from ``serial``, so a repeat is harmless. → Ok"""

    keep: Keep
    inbox: Name
    serial: int


class Locate(Message):
    """Which of these do you have? With ``hold``, keep them for the sender. → Copies, if asked as a question"""

    ids: list[Id]
    hold: bool


class Copies(Message):
    kept: list[Id]
    cached: list[Id]
    draining: bool


class Describe(Message):
    """→ Described"""

    id: Id


class Described(Message):
    object: Located | None


class Have(Message):
    """The sender keeps these. With ``held``, it keeps them for the receiver, which must hold or release."""

    ids: list[Id]
    held: bool


class Release(Message):
    ids: list[Id]


# Names.


class Claim(Message):
    """Wait for the sole right to change a name. → Names"""

    name: Name
    token: int


class Unclaim(Message):
    token: int


class AskName(Message):
    """→ Names"""

    name: Name


class Names(Message):
    """→ Ok, once merged and on disk, if asked as a question"""

    states: list[NameState]
    holders: dict[Id, tuple[NodeName, ...]]
    buckets: Count = 0  # how many of the buckets asked for are covered


class AskDigests(Message):
    """→ Digests, empty if the whole table has this digest"""

    total: int


class Digests(Message):
    buckets: list[int]


class AskBuckets(Message):
    """→ Names"""

    buckets: list[Count]


# Tasks. A job is one attempt at a task, and its key is the id of its first result.


class Job(Fields, frozen=True):
    results: list[Id]
    spec: Spec
    arguments: list[Located]
    submitter: int
    quick: bool  # worth queueing inside a worker


class Run(Message):
    """Small functions are defined once a link. With ``forget``, all definitions are dropped afterwards."""

    jobs: list[Job]
    functions: dict[bytes, Blob]
    forget: bool


class Outcome(Fields, frozen=True):
    key: Id
    state: Literal["done", "failed", "crashed", "starved", "returned"]
    seconds: float = 0.0
    results: tuple[Descriptor, ...] = ()
    inline: bytes | None = None  # a lone small result
    failure: Failure | None = None
    missing: Id | None = None  # the argument that a starved job could not fetch


class Finished(Message):
    outcomes: list[Outcome]


class Forget(Message):
    """Stop these jobs if they still run, and let go of their results."""

    keys: list[Id]


class Recall(Message):
    """Return these jobs if they have not started."""

    keys: list[Id]


class Expect(Message):
    """After a new link: the owner waits for exactly these jobs."""

    keys: list[Id]


class Abort(Message):
    """To the owner: cancel the task that makes this result. → Ok"""

    id: Id


class Output(Message):
    submitter: int
    text: str


# Watching.


class AskStatus(Message):
    """→ Status"""

    largest: Count


class Status(Message):
    node: NodeStatus

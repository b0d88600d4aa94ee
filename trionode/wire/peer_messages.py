"""What nodes say to each other. A question's docstring names its answer after an arrow."""

import enum
from typing import Annotated, Literal

from msgspec import Meta, field

from ..records import TaskInfo
from .messages import ErrorReport, Message
from .objects import Count, Descriptor, Fields, Id, Located, Name, NameState, NodeName, Size, Stamp
from .status import NodeStatus, Receipt
from .work import ActorAddress, Blob, LogEntry, Resources, Spec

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
    server: bool = False  # it is meant to stay, and to come back under its name if it restarts
    port_by_chance: bool = False  # the system chose its port, so nobody knew of it before it started


class Join(Message, tag="join"):
    """The first message, both ways."""

    member: Member
    linked: bool  # the sender already has a link to the receiver


class Verdict(Message, tag="verdict"):
    """The higher incarnation gives its verdict first, and the lower has the last word."""

    choice: Literal["accept", "redundant", "refuse"]
    reason: str = ""


class AskMembers(Message, tag="ask_members"):
    """→ Members"""


class Members(Message, tag="members"):
    members: list[Member]


class Heartbeat(Message, tag="heartbeat"):
    """The digests let two nodes notice that they disagree."""

    members: int
    names: int
    tasks: Count  # how many tasks of other owners the sender has
    echo: bool  # answer at once


class Goodbye(Message, tag="goodbye"):
    pass


class AskSeen(Message, tag="ask_seen"):
    """Is this node alive? If it is only suspect, find out first. → Seen"""

    name: NodeName


class Seen(Message, tag="seen"):
    state: Literal["alive", "down", "unknown"]
    addresses: list[str]  # where the sender would dial it


class Absence(Fields, frozen=True):
    """The word that a node is down for good. Of two about one name, the higher serial wins."""

    name: NodeName
    serial: Count  # odd while it is forgotten, and even once it has come back after all
    addresses: tuple[str, ...]
    remaining_s: Annotated[float, Meta(ge=0, le=2**32)]  # then this ends


class Absences(Message, tag="absences"):
    """Forget these nodes, and pass on whatever is news."""

    absences: list[Absence]


class RecordAbsences(Message, tag="record_absences"):
    """The same, answered once it is in the data directory, if there is one. → Ok"""

    absences: list[Absence]


# Transfers.


class PullSmall(Message, tag="pull_small"):
    """Send these objects end to end, as one chunk."""

    token: int
    ids: list[Id]
    urgent: bool


Runs = list[tuple[Count, Count]]
"""Some blocks of a pull, as ranges: for each, its first block and the one after its last."""


class Pull(Message, tag="pull"):
    """Opens a stream of blocks. They are numbered from 0, through all of these objects, each given with its size.

    The sender sends those in ``order`` unasked, until it has sent ``credit`` blocks in all. With no order, it
    says which blocks it has, now and as they come, and sends those that are wanted.
    """

    token: int
    objects: list[tuple[Id, Size]]
    order: Runs
    credit: Count
    urgent: bool
    shares: bool  # the receiver passes blocks on, so the sender may leave out those that it gave to others


class More(Message, tag="more"):
    """The receiver now has room for this many blocks of the pull, counting those that it has had."""

    token: int
    credit: Count


class Has(Message, tag="has"):
    token: int
    blocks: Runs


class Want(Message, tag="want"):
    """Send these, ahead of the order, even with no credit left."""

    token: int
    blocks: list[Count]


class Unwant(Message, tag="unwant"):
    """Do not send these after all."""

    token: int
    blocks: Runs


class Neighbours(Message, tag="neighbours"):
    """These nodes are receiving the same objects. Get from them what the order leaves out."""

    token: int
    names: list[NodeName]


class Dealt(Message, tag="dealt"):
    """No more of the order will come. Whatever is still missing has to be wanted."""

    token: int


class Hurry(Message, tag="hurry"):
    """A get now waits for this pull."""

    token: int


class Stop(Message, tag="stop"):
    """The pull is complete or abandoned, and the sender may let go of the memory."""

    token: int


class Damaged(Message, tag="damaged"):
    """The block at ``offset`` of these failed its checksum. The sender checks its copies before it reads on."""

    ids: list[Id]
    offset: Size


class Missing(Message, tag="missing"):
    """The sender has no copy of these, and sends nothing more for this pull."""

    token: int
    ids: list[Id]
    corrupt: bool  # it had one, and dropped it as damaged


class SendFailed(Message, tag="send_failed"):
    """The sender still has these, but cannot send them now, as when its disk is stuck."""

    token: int
    ids: list[Id]
    failure: ErrorReport


# Patches.

Share = Annotated[float, Meta(ge=0, le=1)]


class AskPatch(Message, tag="ask_patch"):
    """The sender has these bases, and expects whole blocks at ``rate`` bytes a second. → PatchPlan"""

    target: Id
    bases: list[Id]
    rate: Annotated[int, Meta(ge=1)]


class PatchStep(Fields, frozen=True):
    """One patch. The shares are of its target's ``size``, as estimated from samples."""

    base: Id
    target: Id
    size: Size
    patch_share: Share  # what still has to be sent
    changed_share: Share  # what is in blocks that differ


class PatchPlan(Message, tag="patch_plan"):
    """The patches to apply in turn. With none, either they would not pay or the sender has no base."""

    steps: list[PatchStep]
    has_base: bool


class AskPieces(Message, tag="ask_pieces"):
    """The pieces of a patch from this one on, as soon as one has been made. → Pieces"""

    base: Id
    target: Id
    start: Count


class Pieces(Message, tag="pieces"):
    pieces: list[Descriptor]
    is_last: bool


# Copies and holds.


class Keep(Message, tag="keep"):
    """Fetch and keep these, held for the sender and for the nodes in ``holds``. → Kept"""

    objects: list[Located]
    holds: dict[Id, tuple[NodeName, ...]]
    durable: bool  # they have names or are about to, so they go to disk
    progress: int
    stand_in: bool = False  # a drain or a repair sends them, so new copies go again once they are surplus


class Kept(Message, tag="kept"):
    receipt: Receipt


class Deliver(Message, tag="deliver"):
    """Keep, and put in an inbox. Objects are numbered from ``serial``, so a repeat is harmless. → Kept"""

    keep: Keep
    inbox: Name
    serial: int


class Delivered(Message, tag="delivered"):
    """The sender will repeat no earlier ``Deliver`` to this inbox, so its serial can be forgotten."""

    inbox: Name


class SerialKept(Message, tag="serial_kept"):
    """On a new link, since a ``Delivered`` may have been lost with the last. The sender repeats that, if due."""

    inbox: Name


class Locate(Message, tag="locate"):
    """Which of these do you have? With ``hold``, keep them for the sender. → Copies, if asked as a question"""

    ids: list[Id]
    hold: bool


class Copies(Message, tag="copies"):
    kept: list[Id]
    cached: list[Id]
    draining: bool
    stand_ins: list[Id]  # those of the kept that a drain or a repair made
    unsettled: list[Id]  # those of the kept that have no name there, or have yet to reach its disk


class GiveUp(Message, tag="give_up"):
    """Remove your copies of these, each if so many nodes besides ``nodes`` keep it. → GivenUp"""

    needed: dict[Id, Count]
    nodes: list[NodeName]  # all those that are being asked this


class GivenUp(Message, tag="given_up"):
    refused: list[Id]


class Vouch(Message, tag="vouch"):
    """Which of these will you go on keeping, for the nodes in ``holds`` too, if the sender does not? → Vouched"""

    ids: list[Id]
    named: list[Id]  # those of them that have a name at the sender
    holds: dict[Id, tuple[NodeName, ...]]


class Vouched(Message, tag="vouched"):
    ids: list[Id]


class Secure(Message, tag="secure"):
    """This is about to be named. If you keep it, hold it for the sender and put it on disk. → Secured"""

    id: Id


class Secured(Message, tag="secured"):
    kept: bool  # false also if the node is draining


class Describe(Message, tag="describe"):
    """With ``skip``, as in ``Scout``, ask your other peers if you do not know it. → Described"""

    id: Id
    skip: list[int] | None = None


class Described(Message, tag="described"):
    object: Located | None


class Have(Message, tag="have"):
    """The sender keeps these. With ``held``, it keeps them for the receiver, which must hold or release."""

    ids: list[Id]
    held: bool


class Release(Message, tag="release"):
    ids: list[Id]


# Go-betweens, for nodes that have no link to each other.


class Scout(Message, tag="scout"):
    """Ask your other peers which of these they have. With ``hold``, hold them there for the sender. → Scouted"""

    objects: list[Located]
    skip: list[int]  # the incarnations that the sender needs no help with
    hold: bool  # it lasts as long as the sender's hold on the receiver, which this also takes


class Scouted(Message, tag="scouted"):
    asked: list[NodeName]  # the peers that answered
    holders: dict[Id, tuple[NodeName, ...]]  # those of them that have a copy
    held: list[Id]
    keepers: dict[Id, tuple[NodeName, ...]] = field(default_factory=dict)  # the holders whose copy is kept


class Bring(Message, tag="bring"):
    """Fetch these straight from their holders, and pin them until ``Dismiss`` or the link's end. → Brought"""

    token: int
    objects: list[Located]
    urgent: bool


class Brought(Message, tag="brought"):
    """With no failure, each can now be pulled from the sender, which may still be receiving it."""

    failure: ErrorReport | None = None
    failed: Id | None = None  # the object that the failure is about, if it is about one


class AskExcerpt(Message, tag="ask_excerpt"):
    """Read these blocks from a holder, and make them an object that is pinned as for ``Bring``. → Excerpt"""

    token: int
    source: Located
    start: Size
    end: Size


class Excerpt(Message, tag="excerpt"):
    descriptor: Descriptor


class Dismiss(Message, tag="dismiss"):
    """The sender no longer needs what it asked for under this token."""

    token: int


# Names.


class Claim(Message, tag="claim"):
    """Wait for the sole right to change a name. → Claimed"""

    name: Name
    token: int


class ClaimMany(Message, tag="claim_many"):
    """The same for several names, with no stamp. → ClaimedMany"""

    names: list[Name]
    token: int


class Unclaim(Message, tag="unclaim"):
    token: int
    stamped: bool  # the stamp was used


class AskName(Message, tag="ask_name"):
    """→ Names"""

    name: Name


class Names(Message, tag="names"):
    """→ Merged, if asked as a question"""

    states: list[NameState]
    holders: dict[Id, tuple[NodeName, ...]]
    buckets: Count = 0  # how many of the buckets asked for are covered
    bases: dict[Id, Id] = field(default_factory=dict)  # as in ``Located``
    after: str = ""  # the next bucket is covered as far as this name


class Claimed(Message, tag="claimed"):
    known: Names
    stamp: Stamp  # for the new version, if there is to be one


class ClaimedMany(Message, tag="claimed_many"):
    known: Names
    count: Count  # how many of the names, from the first, ``known`` has room for


class Merged(Message, tag="merged"):
    """The names are in effect. The fields say what became of them on disk, if there is a data directory."""

    recorded: bool = False
    saved: tuple[Id, ...] = ()  # their objects that are on that disk too
    problem: str = ""  # why they were not recorded


class CatchUp(Message, tag="catch_up"):
    """The sender is leaving: pull what you lack of its names. → Ok"""


class AskDigests(Message, tag="ask_digests"):
    """→ Digests, empty if the whole table has this digest"""

    total: int


class Digests(Message, tag="digests"):
    buckets: list[int]


class AskBuckets(Message, tag="ask_buckets"):
    """→ Names"""

    buckets: list[Count]
    after: str = ""  # of the first bucket, only the names beyond this are wanted


# Tasks. A job is one attempt at a task, and its key is the id of its first result.


class JobRequest(Fields, frozen=True):
    results: list[Id]
    spec: Spec
    arguments: list[Located]
    submitter: int  # The number of the session, at the owner, that sees what it prints.
    may_pipeline: bool  # It is expected to be so quick that it is worth queueing inside a busy worker.
    follows: Id | None = None  # For a call of an actor: the job that it must not overtake.


class Run(Message, tag="run"):
    """Small functions are defined once a link. With ``forget``, all definitions are dropped afterwards."""

    jobs: list[JobRequest]
    functions: dict[bytes, Blob]  # By digest.
    forget: bool


class JobEnding(enum.Enum):
    DONE = "done"
    FAILED = "failed"  # The function raised, or there was no room for its arguments or results.
    RETRYABLE = "retryable"  # The function raised one of its ``retry_on``. Running it again costs a retry.
    CRASHED = "crashed"  # It may have begun, and was cut short. Running it again costs a retry.
    ARGUMENT_MISSING = "argument_missing"  # It never began, since an argument could not be fetched.
    NOT_SET_UP = "not_set_up"  # This node could not unpack its code or start its worker. Another may.
    NOT_STARTED = "not_started"  # It was recalled, or lost with a link. Placing it again costs nothing.


class Outcome(Fields, frozen=True):
    key: Id
    ending: JobEnding
    seconds: float = 0.0  # How long the function ran: 0 if it never began.
    results: tuple[Descriptor, ...] = ()
    inline: bytes | None = None  # The bytes of a lone small result, which the executor does not store.
    failure: ErrorReport | None = None
    missing: Id | None = None  # The argument that could not be fetched, if that is known.


class Finished(Message, tag="finished"):
    outcomes: list[Outcome]


class JobsWaiting(Message, tag="jobs_waiting"):
    """To the owner, after each change and each ``Expect``: all its jobs that have lent out their places."""

    keys: list[Id]


class Forget(Message, tag="forget"):
    """Stop these jobs if they still run, and let go of their results."""

    keys: list[Id]


class Recall(Message, tag="recall"):
    """End these jobs as ``NOT_STARTED``, if they have not begun."""

    keys: list[Id]


class Expect(Message, tag="expect"):
    """After a new link: the owner waits for exactly these jobs, and its other sessions have ended."""

    keys: list[Id]
    submitters: list[int]


class SessionEnded(Message, tag="session_ended"):
    """This session will send no more jobs, so its workers can end."""

    submitter: int


class Abort(Message, tag="abort"):
    """To the owner: cancel the task that makes this result. → Ok"""

    id: Id


class Output(Message, tag="output"):
    """To the owner: a task of this session has printed or logged something."""

    submitter: int
    output: str | LogEntry


class AskSpare(Message, tag="ask_spare"):
    """The sender's store is full. Which of your holds there are only for lineage? → Spare"""


class Spare(Message, tag="spare"):
    ids: list[Id]  # Oldest first.
    searched: Count  # How many inputs it looked through. The asker rests accordingly if none was of use.


class GiveUpSpare(Message, tag="give_up_spare"):
    """Drop the lineage that keeps about so many bytes of these, and release them before answering. → Ok"""

    ids: list[Id]
    needed_bytes: Count


# Actors. Their constructors and calls are jobs.


class ActorLoad(Message, tag="actor_load"):
    """On each new link and after each change: how many actors the sender has, and what is left for a job.

    That is less what the actors hold, and what waiting tasks have not lent.
    """

    count: Count
    spare: Resources


class FindActor(Message, tag="find_actor"):
    """``rival`` is the id of the sender's own actor, if that wants the name. → FoundActor"""

    name: Name
    rival: Id | None


class FoundActor(Message, tag="found_actor"):
    actor: ActorAddress | None


class AskActorNames(Message, tag="ask_actor_names"):
    """→ ActorNameList"""


class ActorNameList(Message, tag="actor_name_list"):
    names: list[Name]


class StopActor(Message, tag="stop_actor"):
    """It is answered once the actor's process is gone. → Ok"""

    id: Id


# Watching.


class AskStatus(Message, tag="ask_status"):
    """→ Status"""

    largest: Count


class Status(Message, tag="status"):
    node: NodeStatus


class AskTasks(Message, tag="ask_tasks"):
    """``snapshot`` is 0 for the first page, which also has the running jobs and the latest failures. → TaskRows"""

    snapshot: Count
    start: Count


class TaskRows(Message, tag="task_rows"):
    tasks: list[TaskInfo]
    snapshot: Count
    next: Count | None  # The ``start`` of the next page, if there is one.


class AskStack(Message, tag="ask_stack"):
    """→ StackText"""

    task: str  # Its public id.


class StackText(Message, tag="stack_text"):
    text: str

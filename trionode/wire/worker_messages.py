"""What a node and its workers say to each other."""

import struct

from .. import limits
from ..records import Kind
from .messages import Message
from .objects import Count, Fields, Recipe, Size
from .work import Blob, LogEntry, Mapped, Spec, UnpackedCode

# The most arguments or results in one message.
SMALL_VALUES = limits.MESSAGE_BYTES // limits.SMALL_BYTES // 2

# A recall is not a message. It is the serial of the last job to skip, in this many bytes, on a socket of its own.
RECALL_BYTES = 8

# Nor is the end of a time limit: the kernel kills the worker with this real-time signal, which nothing else uses.
TIME_LIMIT_SIGNAL = 59

# This one makes a worker write out its Python stacks.
STACK_SIGNAL = 60

# A template and its workers write process ids and exit statuses in this form. See ``executor/process.py``.
NUMBER = struct.Struct("i")


class Ready(Message, tag="ready"):
    """The worker has started, and can be sent jobs."""

    pid: int = 0
    stack_fd: int = -1  # Its descriptor of the pipe to which it writes its stacks.


class Arguments(Message, tag="arguments"):
    """The first arguments of the next job, when they do not fit one message."""

    small: list[Blob | None]


class Execute(Message, tag="execute"):
    """Run a job, after those sent before it. It ends with ``Returned`` or ``Raised``, unless it is recalled."""

    serial: int  # Counts the jobs that this worker has been sent.
    spec: Spec
    function: Blob | None  # None if the worker has it already, or it is among the arguments.
    forget: bool  # First drop the functions defined so far.
    function_key: bytes
    small: list[Blob | None]  # The arguments, with a gap for each large one.
    large: list[Mapped]  # These fill the gaps, in order.
    code: UnpackedCode | None = None


class Reserve(Message, tag="reserve"):
    """Room for the running job's result number ``index``. → Reserved"""

    index: Count
    size: Size
    kind: Kind
    meta: Recipe


class Reserved(Message, tag="reserved"):
    """Write at ``offset`` in the arena or, if there is a ``path``, to that file."""

    offset: int
    cold: bool  # The system has yet to make its pages.
    path: str


class Written(Fields, frozen=True):
    """A small result, or the checksums of the blocks of one that was written in place."""

    blob: Blob | None
    sums: list[int]


class Results(Message, tag="results"):
    """The first results of the running job, when they do not fit one message."""

    results: list[Written]


class Returned(Message, tag="returned"):
    """The running job has ended well."""

    seconds: float
    results: list[Written]


class Raised(Message, tag="raised"):
    """The running job has failed. ``error``, ``text`` and ``cause`` are those of an ``ErrorReport``."""

    seconds: float
    error: str
    text: str
    cause: bytes
    retryable: bool = False  # What it raised is among the task's ``retry_on``.


class Waiting(Message, tag="waiting"):
    """The running job has begun to wait for other tasks, or has ceased to. Its ending ends the wait too."""

    is_waiting: bool


class Recalled(Message, tag="recalled"):
    """The worker will not run the jobs that it has been sent after number ``started``."""

    started: int


class Unlease(Message, tag="unlease"):
    """The worker has no more views of these arguments. It says so just before a job's ending."""

    leases: list[int]


class Tidy(Message, tag="tidy"):
    """The worker is idle: collect its garbage, and give freed memory back. It then says ``Tidied``."""


class Tidied(Message, tag="tidied"):
    leases: list[int]  # As in ``Unlease``.


class Logged(Message, tag="logged"):
    label: str  # Of the task that is running, or else of the last one.
    entry: LogEntry

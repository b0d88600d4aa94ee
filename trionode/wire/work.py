"""How tasks and their values are described, between clients, nodes and workers."""

import logging
from typing import Annotated

from msgspec import Meta

from .. import limits
from ..records import Kind
from .objects import Count, Fields, Id, Name, NodeName, Recipe

Resources = dict[str, Annotated[float, Meta(ge=0)]]
Returns = Annotated[int, Meta(ge=1, le=limits.TASK_RETURNS)]


class Blob(Fields, frozen=True):
    """A small value, whole."""

    kind: Kind
    meta: Recipe
    data: bytes


class Mapped(Fields, frozen=True):
    """Where a process on the node's machine finds a large value: in the arena, or else in a file."""

    kind: Kind
    meta: Recipe
    size: Count
    lease: int  # The number by which the process ends its use of the value.
    offset: int
    path: str  # This is empty for a value in the arena.


class UnpackedCode(Fields, frozen=True):
    """Where a worker finds its session's ``code=``."""

    path: str
    unpackings: Count  # More than 1 if a cleaner took files, and the node has put them back.
    id: Id  # Of the object that it was unpacked from.


class LogEntry(Fields, frozen=True):
    """A record that a task has logged."""

    logger: str
    level: int
    text: str
    details: dict[str, str | int | float | bool | None]  # Its other attributes, such as ``lineno``.


class Capacity(Fields, frozen=True):
    """What a node with workers has in all."""

    python: str
    totals: Resources


class ActorAddress(Fields, frozen=True):
    """An actor never moves, so this finds it for as long as it lives."""

    node: NodeName
    id: Id  # The key of the job that started it.


class ActorStart(Fields, frozen=True):
    """The task's function is a class, whose instance stays in its worker as an actor."""

    name: Name | None
    restarts: Count


class MethodCall(Fields, frozen=True):
    """The task calls a method of an actor."""

    actor: Id
    name: str


class Spec(Fields, frozen=True, omit_defaults=True):
    """What to run. A large function or call is stored as an object, and is then an index into the arguments.

    Defaults at the end are not sent, so they are part of the protocol, and never change.
    """

    label: str
    function: bytes | Count  # A small function's digest, or the index of a large one.
    call: Blob | Count  # The encoded args and kwargs, or their index.
    returns: Returns | None  # How many results the function's value is split into, if it is split.
    resources: Resources
    # The rest are rarely set. The first two are the session's, and the same in all its tasks.
    env: dict[str, str] | None = None  # The variables that its worker starts with, beside the node's.
    code: Count | None = None  # The index of the folder that its worker imports from: the last argument.
    log_level: int = logging.WARNING  # Records below this are of no interest to the submitter.
    time_limit: Annotated[float, Meta(gt=0)] | None = None  # In seconds of running.
    copy: bool = False  # Its arguments are writable copies.
    function_label: str | None = None  # If the user chose the label: the one that it would have had.
    has_retry_on: bool = False  # Its call's first argument is not the function's, but the errors to retry on.
    retry_on_timeout: bool = False  # Those errors include ``TaskTimeoutError``.
    logger_levels: dict[str, int] | None = None  # The submitter's loggers that want more than ``log_level``.
    start: ActorStart | None = None
    method: MethodCall | None = None
    depth: Count = 0  # If a task submitted it: more than that task's.

    @property
    def is_for_actor(self) -> bool:
        return self.method is not None or self.start is not None

    @property
    def name(self) -> str:
        """The label without the quotes that it has for use in a sentence. A lambda's goes on after the second."""
        quote = self.label[:1]
        return self.label[1:].replace(quote, "", 1)

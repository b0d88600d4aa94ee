"""How tasks and their values are described, between clients, nodes and workers."""

from typing import Annotated

from msgspec import Meta

from .. import limits
from ..records import Kind
from .objects import Count, Fields, Recipe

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
    lease: int
    offset: int
    path: str


class Spec(Fields, frozen=True):
    """What to run. A large function or call is stored as an object, and is then an index into the arguments."""

    label: str
    function: bytes | Count  # a small function's digest
    call: Blob | Count
    returns: Returns | None
    resources: Resources

"""What a task's code consists of, and which parts of it can travel."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..by_value.origins import Address
from .format import Kind
from .mentions import Pickled


class Vertex:
    """Something to send. It cannot travel without what it ``requires``, and takes what it ``wants`` if it can."""

    def __init__(self, label: str = "") -> None:
        self.label = label  # What a user would call it. Empty if it is a detail of something else.
        self.requires: list[Vertex] = []
        self.wants: list[Vertex] = []
        self.key = ""  # That of the definition that it stands for, if it stands for one.
        self.error: Exception | None = None  # Why it cannot be pickled.
        self.spoiled_by: Vertex | None = None  # What it requires that cannot travel, or itself.


class Definition(Vertex):
    def __init__(self, key: str, kind: Kind, label: str = "") -> None:
        super().__init__(label)
        self.key = key
        self.kind = kind
        self.target: Any = None  # The user's object.
        self.address: Address = None
        self.needs: list[Vertex] = []  # What must exist before it can be made. It requires these, too.
        self.args: tuple[Any, ...] = ()  # What else it takes to make it.
        self.variables: dict[str, Variable] = {}
        # The names that were looked for and have no value, or None if all its variables are here.
        self.absent: list[str] | None = None


class Variable(Vertex):
    def __init__(self, holder: Definition, name: str, value: object, label: str) -> None:
        super().__init__(label)
        self.holder = holder
        self.name = name
        self.value = value
        self.pickled: Pickled | None = None  # None for a constant.


def spoil(vertices: Sequence[Vertex]) -> None:
    """Mark all that cannot travel."""
    spoiled = [vertex for vertex in vertices if vertex.error is not None]
    if not spoiled:
        return
    users: dict[Vertex, list[Vertex]] = {}
    for vertex in vertices:
        for required in vertex.requires:
            users.setdefault(required, []).append(vertex)
    for vertex in spoiled:
        vertex.spoiled_by = vertex
    for vertex in spoiled:  # The list grows as the loop goes.
        for user in users.get(vertex, ()):
            if user.spoiled_by is None:
                user.spoiled_by = vertex
                spoiled.append(user)


def culprit(vertex: Vertex) -> tuple[str, Exception]:
    """For a vertex that cannot travel: the label nearest to the cause, and the cause."""
    label = vertex.label
    while vertex.error is None:
        assert vertex.spoiled_by is not None
        vertex = vertex.spoiled_by
        label = vertex.label or label
    return label, vertex.error


def reachable(roots: Iterable[Vertex]) -> dict[Vertex, None]:
    """All that the roots lead to and that can travel. Except in a cycle, each comes after what it leads to."""
    done: dict[Vertex, None] = {}
    seen = set()
    stack = [(root, False) for root in roots]
    while stack:
        vertex, is_finished = stack.pop()
        if is_finished:
            done[vertex] = None
        elif vertex not in seen and vertex.spoiled_by is None:
            seen.add(vertex)
            stack.append((vertex, True))
            stack += [(child, False) for child in reversed((*vertex.requires, *vertex.wants))]
    return done

"""What a task's code consists of, and which parts of it can travel."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..by_value.origins import Address
from .format import Kind
from .mentions import Pickled


class Node:
    """Something to send. It cannot travel without what it ``requires``, and takes what it ``wants`` if it can."""

    def __init__(self, label: str = "") -> None:
        self.label = label  # What a user would call it. Empty if it is a detail of something else.
        self.requires: list[Node] = []
        self.wants: list[Node] = []
        self.key = ""  # That of the definition that it stands for, if it stands for one.
        self.error: Exception | None = None  # Why it cannot be pickled.
        self.spoiled_by: Node | None = None  # What it requires that cannot travel, or itself.


class Definition(Node):
    def __init__(self, key: str, kind: Kind, label: str = "") -> None:
        super().__init__(label)
        self.key = key
        self.kind = kind
        self.target: Any = None  # The user's object.
        self.address: Address = None
        self.needs: list[Node] = []  # What must exist before it can be made. It requires these, too.
        self.args: tuple[Any, ...] = ()  # What else it takes to make it.
        self.variables: dict[str, Variable] = {}
        # The names that were looked for and have no value, or None if all its variables are here.
        self.absent: list[str] | None = None


class Variable(Node):
    def __init__(self, holder: Definition, name: str, value: object, label: str) -> None:
        super().__init__(label)
        self.holder = holder
        self.name = name
        self.value = value
        self.pickled: Pickled | None = None  # None for a constant.


def spoil(nodes: Sequence[Node]) -> None:
    """Mark all that cannot travel."""
    spoiled = [node for node in nodes if node.error is not None]
    if not spoiled:
        return
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for required in node.requires:
            users.setdefault(required, []).append(node)
    for node in spoiled:
        node.spoiled_by = node
    for node in spoiled:  # The list grows as the loop goes.
        for user in users.get(node, ()):
            if user.spoiled_by is None:
                user.spoiled_by = node
                spoiled.append(user)


def culprit(node: Node) -> tuple[str, Exception]:
    """For a node that cannot travel: the label nearest to the cause, and the cause."""
    label = node.label
    while node.error is None:
        assert node.spoiled_by is not None
        node = node.spoiled_by
        label = node.label or label
    return label, node.error


def reachable(roots: Iterable[Node]) -> dict[Node, None]:
    """All that the roots lead to and that can travel. Except in a cycle, each comes after what it leads to."""
    done: dict[Node, None] = {}
    seen = set()
    stack = [(root, False) for root in roots]
    while stack:
        node, is_finished = stack.pop()
        if is_finished:
            done[node] = None
        elif node not in seen and node.spoiled_by is None:
            seen.add(node)
            stack.append((node, True))
            stack += [(child, False) for child in reversed((*node.requires, *node.wants))]
    return done

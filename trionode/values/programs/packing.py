"""Packs the code that a task leads to, or says which part of it cannot travel."""

import logging
import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ... import limits
from ..by_value import keys
from ..by_value.recipes import Call
from ..payload import Encoded, digest_of
from ..pickler import refusal
from ..references import MisplacedReference
from . import graph, sharing, workspace
from .format import Group, Manifest, Outline, Piece, Program, Variables
from .graph import Definition, Variable, Vertex
from .mentions import Pickled
from .snapshots import StateSnapshot
from .walker import Walker

logger = logging.getLogger("trionode.tasks")

_SMALL_VALUE_BYTES = 4096
# The values of these variables are made anew for each program.
_COMPUTED = "_value2member_map_", "_abc_impl"

_warned_of: set[str] = set()


class CannotTravel(Exception):
    def __init__(self, root: Vertex, is_in_arguments: bool) -> None:
        self.label, self.cause = graph.culprit(root)
        self.is_in_arguments = is_in_arguments

    def refusal(self, what: str) -> TypeError:
        if not self.label:
            return refusal(what, self.cause)
        if isinstance(self.cause, MisplacedReference):
            return TypeError(f"{self.label} holds a ref, and {self.cause}")
        return TypeError(
            f"{what} cannot be pickled, because of {self.label} ({self.cause}): create that where it is "
            "used, or define it in a module, and name the module in code=[...] of connect or open_node"
        )


class Code(NamedTuple):
    """All of a program but its callable."""

    header: tuple[bytes, bytes]
    groups: list[Piece]
    large: list[tuple[bytes, Encoded]]
    classes: tuple[object, ...]
    snapshot: StateSnapshot | None  # None if only packing it again can tell whether it has changed.

    def is_current(self) -> bool:
        return self.snapshot is not None and self.snapshot.is_current()

    def with_callable(self, pickled: Encoded, is_constant: bool) -> Program:
        large = list(self.large)
        callable = _piece(pickled, large)
        manifest = Manifest(self.header, self.groups, callable, is_constant, len(large))
        return Program(manifest.encode(), large, self.classes)


def pack(in_callable: Iterable[object], in_arguments: Iterable[object], in_refs: Iterable[object]) -> Code:
    """Each argument is some definitions. Those that the values of refs may hold go only if they can."""
    with Walker() as walker:
        required = [walker.mention_all(in_callable), walker.mention_all(in_arguments)]
        optional = walker.mention_all(in_refs)
        walker.finish()
        graph.spoil(walker.vertices)
        for roots, is_in_arguments in zip(required, (False, True), strict=True):
            for root in roots:
                if root.spoiled_by is not None:
                    raise CannotTravel(root, is_in_arguments)
        sent = graph.reachable([*required[0], *required[1], *optional])
        definitions = [definition for definition in walker.definitions if definition in sent]

        mutable = [vertex for vertex in sent if isinstance(vertex, Variable) and vertex.pickled is not None]
        mutable.sort(key=_turn)
        large: list[tuple[bytes, Encoded]] = []
        packed = [_pack_group(variables, large) for variables in sharing.groups(mutable)]

        outlines = [Call(workspace.define, *_outline(definition)) for definition in definitions]
        variables = [_variables(definition, sent) for definition in definitions]
        header = Pickled((outlines, variables, [group for group, _ in packed])).encoded
        is_watched = not large and header.size < limits.SMALL_BYTES and not walker.lists_subclasses
        return Code(
            (header.meta, header.to_bytes()),
            [piece for _, piece in packed],
            large,
            tuple(definition.target for definition in definitions if definition.kind == "class"),
            StateSnapshot.of(walker.definitions) if is_watched else None,
        )


def _pack_group(variables: list[Variable], large: list[tuple[bytes, Encoded]]) -> tuple[Group, Piece]:
    group = []
    for variable in variables:
        assert variable.pickled is not None
        _warn_of_generator(variable)
        encoded = variable.pickled.encoded
        digest = digest_of(encoded)
        group.append((variable.holder.key, variable.name, digest + _identity(variable, encoded).encode()))
    if len(variables) == 1:
        return group, _piece(encoded, large, digest)
    return group, _piece(Pickled([variable.value for variable in variables], is_state=True).encoded, large)


def _piece(encoded: Encoded, large: list[tuple[bytes, Encoded]], digest: bytes | None = None) -> Piece:
    if encoded.size < limits.SMALL_BYTES:
        return encoded.meta, encoded.to_bytes()
    large.append((digest or digest_of(encoded), encoded))
    return len(large) - 1


def _turn(variable: Variable) -> int:
    """Loading a value may run the user's code. What that code may need is loaded first."""
    if variable.pickled is not None and variable.pickled.has_instances():
        return 2
    # ``Box[int]`` is loaded by subscripting the class.
    return 1 if variable.requires and variable.name != "__parameters__" else 0


def _identity(variable: Variable, encoded: Encoded) -> str:
    """After ``LOG = []`` the variable has changed, though its value may equal the one before."""
    is_scope = variable.holder.key.endswith(".scope")
    if variable.name in _COMPUTED or is_scope or type(variable.value) in (tuple, str, bytes):
        return ""
    return keys.of_value(variable.value, small=encoded.size < _SMALL_VALUE_BYTES)


def _outline(definition: Definition) -> Outline:
    needs = tuple(vertex.key for vertex in definition.needs)
    return definition.key, definition.kind, definition.address, needs, definition.args


def _variables(definition: Definition, sent: dict[Vertex, None]) -> Variables:
    mentions = {}
    values = {}
    left_out = []
    for name, variable in definition.variables.items():
        if variable in sent:
            mentions[name] = tuple([vertex.key for vertex in variable.requires])
            if variable.pickled is None:
                values[name] = variable.value
        elif variable.spoiled_by is not None:
            left_out.append(name)
    absent = None if definition.absent is None else tuple(definition.absent)
    return definition.key, mentions, values, absent, tuple(left_out)


def _warn_of_generator(variable: Variable) -> None:
    cls = type(variable.value)
    is_numpy = cls.__module__.startswith("numpy.random") and cls in (
        np.random.Generator,
        np.random.RandomState,
    )
    if (is_numpy or cls is random.Random) and variable.label not in _warned_of:
        _warned_of.add(variable.label)
        logger.warning(
            "Each worker gets a copy of %s, a random generator, so their tasks will draw the same numbers. "
            "Pass each task a seed of its own instead.",
            variable.label or "a variable",
        )

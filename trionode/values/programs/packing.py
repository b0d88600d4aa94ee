"""Makes the program of a task, or says which part of the user's code cannot travel."""

import logging
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import limits
from ..by_value import keys
from ..by_value.recipes import Call
from ..codec import encode_pickle
from ..payload import Encoded, digest_of
from ..pickler import Pickler, refusal
from ..references import MisplacedReference, Numbering
from . import graph, sharing, workspace
from .format import Group, Manifest, Outline, Piece, Program, Variables
from .graph import Definition, Node, Variable
from .walker import Reducer, Walker

logger = logging.getLogger("trionode.tasks")

_SMALL_VALUE_BYTES = 4096
# The values of these variables are made anew for each program.
_COMPUTED = "_value2member_map_", "_abc_impl"

_warned_of: set[str] = set()


class Packer:
    """Makes one program. Give it the arguments and the originals, if there are any, and then the callable."""

    def __init__(self) -> None:
        self._walker = Walker()
        self._roots: list[Node] = []
        self._large: list[tuple[bytes, Encoded]] = []

    @property
    def has_code(self) -> bool:
        """Whether what has been added so far holds any of the user's code."""
        return bool(self._walker.definitions)

    def add_call(self, call: list[Any], numbering: Numbering) -> Encoded:
        """The pickle of a task's arguments, which only a worker that has loaded the program can load."""
        root = self._walk("the task's arguments", call, numbering)
        if root.spoiled_by is None:
            assert root.pickled is not None
            self._roots.append(root)
            return root.pickled
        try:
            # The worker may be able to import what cannot travel.
            return encode_pickle(call, root.name, numbering=numbering)
        except TypeError:
            raise _refusal(root) from graph.culprit(root)[1]

    def add_originals(self, originals: Iterable[object]) -> None:
        """Classes and functions that the values of the task's refs may hold. They go too, if they can."""
        self._roots += filter(None, map(self._walker.mention, originals))

    def pack(self, fn: object) -> Program:
        root = self._walk("the task's function", fn, None)
        if root.spoiled_by is not None:
            raise _refusal(root) from graph.culprit(root)[1]
        sent = graph.reachable([root, *self._roots])
        definitions = [definition for definition in self._walker.definitions if definition in sent]
        mutable = [node for node in sent if isinstance(node, Variable) and node.holder and node.pickled]
        mutable.sort(key=_turn)
        groups = []
        pieces = []
        for variables in sharing.groups(mutable):
            group, piece = self._pack_group(variables)
            groups.append(group)
            pieces.append(piece)
        outlines = [Call(workspace.define, *_outline(definition)) for definition in definitions]
        header = self._pickle((outlines, [_variables(one, sent) for one in definitions], groups))
        callable = self._piece(root.pickled or self._pickle(fn))
        is_constant = root.pickled is None
        manifest = Manifest((header.meta, header.to_bytes()), pieces, callable, is_constant, len(self._large))
        classes = tuple(definition.target for definition in definitions if definition.kind == "class")
        return Program(manifest.encode(), self._large, classes)

    def _walk(self, name: str, value: object, numbering: Numbering) -> Variable:
        root = self._walker.variable(None, name, value, numbering=numbering)
        self._walker.finish()
        graph.spoil(self._walker.nodes)
        return root

    def _pickle(self, value: object) -> Encoded:
        return Pickler(Reducer(self._walker), None).run(value)

    def _pack_group(self, variables: list[Variable]) -> tuple[Group, Piece]:
        group = []
        for variable in variables:
            assert variable.holder is not None and variable.pickled is not None
            _warn_of_generator(variable)
            digest = digest_of(variable.pickled)
            group.append((variable.holder.key, variable.name, digest + _identity(variable).encode()))
        if len(variables) == 1:
            assert variable.pickled is not None
            return group, self._piece(variable.pickled, digest)
        return group, self._piece(self._pickle([variable.value for variable in variables]))

    def _piece(self, pickled: Encoded, digest: bytes | None = None) -> Piece:
        if pickled.size < limits.SMALL_BYTES:
            return pickled.meta, pickled.to_bytes()
        self._large.append((digest or digest_of(pickled), pickled))
        return len(self._large) - 1


def _turn(variable: Variable) -> int:
    """Loading a value may run the user's code. What that code may need is loaded first."""
    if variable.has_instances:
        return 2
    # ``Box[int]`` is loaded by subscripting the class.
    return 1 if variable.requires and variable.name != "__parameters__" else 0


def _identity(variable: Variable) -> str:
    """After ``LOG = []`` the variable has changed, though its value may equal the one before."""
    assert variable.holder is not None and variable.pickled is not None
    is_scope = variable.holder.key.endswith(".scope")
    if variable.name in _COMPUTED or is_scope or type(variable.value) in (tuple, str, bytes):
        return ""
    return keys.of_value(variable.value, small=variable.pickled.size < _SMALL_VALUE_BYTES)


def _outline(definition: Definition) -> Outline:
    needs = tuple(node.key for node in definition.needs)
    return definition.key, definition.kind, definition.address, needs, definition.args


def _variables(definition: Definition, sent: dict[Node, None]) -> Variables:
    mentions = {}
    values = {}
    left_out = []
    for name, variable in definition.variables.items():
        if variable in sent:
            mentions[name] = tuple([node.key for node in variable.requires])
            if variable.pickled is None:
                values[name] = variable.value
        elif variable.spoiled_by is not None:
            left_out.append(name)
    absent = None if definition.absent is None else tuple(definition.absent)
    return definition.key, mentions, values, absent, tuple(left_out)


def _refusal(root: Variable) -> TypeError:
    label, error = graph.culprit(root)
    if not label:
        return refusal(root.name, error)
    if isinstance(error, MisplacedReference):
        return TypeError(f"{label} holds a ref, and {error}")
    return TypeError(
        f"{root.name} cannot be pickled, because of {label} ({error}): create that where it is used, or "
        "define it in a module, and name the module in code=[...] of connect or open_node"
    )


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

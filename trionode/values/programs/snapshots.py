"""Tells that a program would come out as it did before, in a fraction of the time that making it takes."""

import abc
import copyreg
import functools
import logging
import operator
import sys
import types
from collections.abc import Iterable
from itertools import chain, repeat
from types import FunctionType, MappingProxyType
from typing import Any

import numpy as np

from ... import limits
from ..by_value import origins
from . import constants
from .format import LABEL_NAMES
from .graph import Definition, Variable

_MOST_PARTS = 5000
_UNSET = object()  # It stands for a variable that has no value, and marks the end of a container.

_UNCHANGING: tuple[Any, ...] = (
    *origins.CODE_TYPES,  # These go by name, or are definitions, which are watched in their own right.
    logging.Logger,
    np.dtype,
    functools.cached_property,
    types.BuiltinFunctionType,
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MemberDescriptorType,
)
_UNCHANGING_EXACTLY = constants.ATOMS | {tuple, frozenset, range, object}
_UNCHANGING_PACKAGES = "typing", "re", "datetime", "decimal", "pathlib", "pydantic_core"
_PICKLING_METHODS = "__reduce__", "__reduce_ex__", "__getstate__"

_OF_FUNCTIONS = (*LABEL_NAMES, "__defaults__", "__kwdefaults__", "__dict__")
_OF_CLASSES = "__name__", "__qualname__", "__bases__"


class _Unwatchable(Exception):
    """A value could change in a way that comparing objects would not show, as an array can."""


class StateSnapshot:
    """Every object that a program was made from, and where each was found. It keeps them alive."""

    def __init__(self) -> None:
        self._containers: list[Iterable[object]] = []  # Each is live: it shows what is there now.
        # Pairs of lists: things, and the name to look up in each.
        self._objects: list[object] = []
        self._attributes: list[str] = []
        self._namespaces: list[dict[str, Any]] = []
        self._globals: list[str] = []
        self._parts: list[object] = []
        self._counts = _counts()

    @classmethod
    def of(cls, definitions: Iterable[Definition]) -> "StateSnapshot | None":
        snapshot = cls()
        try:
            for definition in definitions:
                snapshot._watch_definition(definition)
            snapshot._parts = snapshot._read()
        except (_Unwatchable, ValueError):  # The second is from a cell that is empty.
            return None
        return snapshot if len(snapshot._parts) <= _MOST_PARTS else None

    def is_current(self) -> bool:
        try:
            parts = self._read()
        except ValueError:
            return False
        return (
            self._counts == _counts()
            and len(parts) == len(self._parts)
            and all(map(operator.is_, parts, self._parts))
        )

    def _read(self) -> list[object]:
        return [
            *chain.from_iterable(self._containers),
            *map(getattr, self._objects, self._attributes, repeat(_UNSET)),
            *map(dict.get, self._namespaces, self._globals, repeat(_UNSET)),
        ]

    def _watch_items(self, table: Any) -> None:
        self._containers += table.keys(), table.values(), (_UNSET,)

    def _watch_attributes(self, obj: object, names: Iterable[str]) -> None:
        for name in names:
            self._objects.append(obj)
            self._attributes.append(name)

    def _watch_definition(self, definition: Definition) -> None:
        target = definition.target
        if definition.kind == "cell":
            self._watch_attributes(target, ["cell_contents"])
        elif definition.kind != "namespace":
            self._watch_items(vars(target))
        elif definition.absent is None:
            self._watch_items(target)
        else:
            for name in (*definition.variables, *definition.absent):
                self._namespaces.append(target)
                self._globals.append(name)
        if definition.kind == "class":
            self._watch_attributes(target, _OF_CLASSES)
        elif definition.kind == "function":
            self._watch_function(target)
        for variable in definition.variables.values():
            self._watch_variable(variable)

    def _watch_function(self, fn: FunctionType) -> None:
        annotations = origins.unevaluated_annotations(fn)
        self._watch_attributes(fn, _OF_FUNCTIONS)
        self._watch_attributes(fn, ["__annotate__" if callable(annotations) else "__annotations__"])
        for table in annotations, fn.__kwdefaults__:
            if isinstance(table, dict):
                self._watch_items(table)

    def _watch_variable(self, variable: Variable) -> None:
        if variable.pickled is None:
            if type(variable.value) is dict:
                self._watch_items(variable.value)
            return
        if variable.pickled.encoded.size >= limits.SMALL_BYTES:
            raise _Unwatchable
        for obj in variable.pickled.objects():
            self._watch_object(obj)

    def _watch_object(self, obj: Any) -> None:
        cls = type(obj)
        if cls in _UNCHANGING_EXACTLY:
            return
        if cls is dict or cls is MappingProxyType:
            self._watch_items(obj)
        elif cls is list or cls is set:
            self._containers += obj, (_UNSET,)
        elif cls is functools.partial:
            self._watch_attributes(obj, ["func", "args", "keywords"])
        elif issubclass(cls, _UNCHANGING) or cls.__module__.partition(".")[0] in _UNCHANGING_PACKAGES:
            return
        elif constants.parts(obj) is None:
            self._watch_instance(obj)

    def _watch_instance(self, obj: object) -> None:
        """Only one that is pickled as its attributes, and as nothing else."""
        cls = type(obj)
        if any(getattr(cls, name) is not getattr(object, name) for name in _PICKLING_METHODS):
            raise _Unwatchable
        if any(map(origins.is_written_in_c, cls.__mro__[:-1])):
            raise _Unwatchable
        self._watch_attributes(obj, ["__class__", *copyreg._slotnames(cls)])  # type: ignore[attr-defined]
        if cls.__dictoffset__:
            self._watch_attributes(obj, ["__dict__"])
            self._watch_items(vars(obj))


def _counts() -> tuple[int, object]:
    """A program also names the imported submodules that its code mentions, and what its ABCs have registered."""
    return len(sys.modules), abc.get_cache_token()

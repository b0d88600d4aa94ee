"""Finds the variables whose values have an object in common. They are pickled together, to keep it so."""

import logging
from collections.abc import Sequence
from types import BuiltinFunctionType, CodeType, MethodType, MethodWrapperType, WrapperDescriptorType
from typing import Any

from ..by_value import origins
from .graph import Variable

# Each of these cannot change, or is the same object however often it is loaded.
_ALWAYS_ONE = (*origins.CODE_TYPES, BuiltinFunctionType, MethodType, CodeType, logging.Logger)
_ALWAYS_ONE += (MethodWrapperType, WrapperDescriptorType)
_SCALARS = frozenset({str, bytes, tuple, frozenset, object})


def groups(variables: Sequence[Variable]) -> list[list[Variable]]:
    """Each group has the place of its last variable."""
    if len(variables) < 2:
        return [[variable] for variable in variables]
    group_of = {variable: [variable] for variable in variables}
    first_user: dict[int, Variable] = {}  # By the id() of an object.
    for variable in variables:
        assert variable.pickled is not None
        for obj in variable.pickled.objects():
            if type(obj) in _SCALARS:
                continue
            other = first_user.setdefault(id(obj), variable)
            if group_of[other] is not group_of[variable] and _has_state(obj):
                _merge(group_of, other, variable)
    ordered = {id(group_of[variable]): group_of[variable] for variable in reversed(variables)}
    return list(reversed(ordered.values()))


def _merge(group_of: dict[Variable, list[Variable]], one: Variable, other: Variable) -> None:
    kept = group_of[one]
    for variable in group_of[other]:
        kept.append(variable)
        group_of[variable] = kept


def _has_state(obj: Any) -> bool:
    """Whether two copies of it could come to differ, or be told apart."""
    cls: Any = type(obj)
    if issubclass(cls, _ALWAYS_ONE):
        return False
    if cls.__module__ == "dataclasses":
        return False
    if cls.__hash__ is None or not origins.goes_by_name(cls):
        return True
    try:
        # What is hashed by its value is a value, such as a date or a dtype. A tensor's hash is its id().
        if cls.__hash__ is not object.__hash__ and hash(obj) != id(obj):
            return False
        return not isinstance(obj.__reduce_ex__(5), str)  # A string is the name of a global.
    except Exception:
        return True

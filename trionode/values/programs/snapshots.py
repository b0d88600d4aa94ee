"""Tells when a function would pickle as it did before, which takes a fraction of the time of pickling it."""

import operator
import weakref
from types import BuiltinFunctionType, CodeType, FunctionType, GenericAlias, ModuleType, NoneType, UnionType
from typing import Any

from ..by_value import origins

_ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes})
_MOST_PARTS = 500
_UNSET = object()  # It stands for a variable that has no value, and marks the end of a dict.


def snapshot(fn: FunctionType) -> list[object] | None:
    """All that goes into the pickle of ``fn``, to be compared by identity; None if any of it is mutable.

    The user's functions are in it as weak references, so it keeps no namespace alive.
    """
    parts: list[Any] = [fn]
    seen = set()
    for index, part in enumerate(parts):  # The list grows as the loop goes.
        cls = type(part)
        if cls in _ATOMS or part is _UNSET or part is NoneType:
            continue
        if len(parts) > _MOST_PARTS:
            return None
        if cls is tuple:
            parts += part
        elif cls is GenericAlias or cls is UnionType:
            parts += getattr(part, "__origin__", None), *part.__args__
        elif cls is FunctionType and not _goes_by_name(part):
            if _reaches_further(part):
                return None
            parts[index] = weakref.ref(part)
            if part not in seen:
                seen.add(part)
                parts += _contents(part)
        elif cls is not CodeType and not _goes_by_name(part):
            return None
    return parts


def _reaches_further(fn: FunctionType) -> bool:
    """Whether it may use variables that its code does not name as globals."""
    used, _ = origins.names_in(fn.__code__)
    return "globals" in used or bool(origins.imports_in(fn.__code__) and origins.own_imports(fn))


def _contents(fn: FunctionType) -> list[object]:
    namespace = fn.__globals__
    used, _ = origins.names_in(fn.__code__)
    found: list[object] = [
        fn.__code__,
        fn.__name__,
        fn.__qualname__,
        fn.__module__,
        fn.__doc__,
        fn.__defaults__,
    ]
    found += [namespace.get(name, _UNSET) for name in ("__name__", "__package__", "__file__", *used)]
    for table in fn.__kwdefaults__, origins.unevaluated_annotations(fn), fn.__dict__:
        if isinstance(table, dict):
            found += (*table, *table.values(), _UNSET)
        else:
            found.append(table)
    for cell in fn.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # The variable is not assigned yet.
            found.append(_UNSET)
    return found


def _goes_by_name(obj: Any) -> bool:
    cls = type(obj)
    if cls is ModuleType or cls is FunctionType or cls is BuiltinFunctionType or issubclass(cls, type):
        return origins.goes_by_name(obj)
    return False


def are_twins(one: FunctionType, other: FunctionType) -> bool:
    """Whether no task could tell them apart, as with the lambdas that one line of a loop makes."""
    return (
        one.__code__ is other.__code__
        and one.__globals__ is other.__globals__
        and all(map(operator.is_, one.__closure__ or (), other.__closure__ or ()))
        and one.__defaults__ is other.__defaults__
        and one.__kwdefaults__ is other.__kwdefaults__
        and not one.__dict__
        and not other.__dict__
    )

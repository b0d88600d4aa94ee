"""Constants: values that cannot change, and that load without running any of the user's code.

Most variables have one. They travel together, and are told apart by comparing them, which is much quicker than
pickling and hashing each.
"""

from types import CodeType, GenericAlias, NoneType, UnionType
from typing import Any

ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes, CodeType})

# The variables whose dicts only their function has, and only reads, so that they count as constants.
TABLES = "__annotations__", "__kwdefaults__"


def parts(value: Any) -> tuple[Any, ...] | None:
    """What an immutable container holds. None for any other value."""
    cls = type(value)
    if cls is tuple:
        return tuple(value)
    if cls is staticmethod or cls is classmethod:
        return (value.__func__,)
    if cls is property:
        return value.fget, value.fset, value.fdel, value.__doc__
    if cls is GenericAlias:
        return value.__origin__, *value.__args__
    if cls is UnionType:
        return tuple(value.__args__)
    return None


def are_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    cls = type(one)
    if cls is not type(other):
        return False
    if cls is float or cls is complex:
        return repr(one) == repr(other)  # NaN is itself, and -0.0 is not 0.0.
    if cls in ATOMS:
        return bool(one == other)
    if cls is dict:
        return are_same(tuple(one.items()), tuple(other.items()))
    ones = parts(one)
    others = parts(other)
    if ones is None or others is None:
        return False
    return len(ones) == len(others) and all(map(are_same, ones, others))

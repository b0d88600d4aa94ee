"""Tells whether a coroutine was written for trio or for asyncio, without running any of it.

Trying one and then the other would run its start twice. So its code is searched, and then the async functions
that it could await, nearest first. The first mention of either library decides. Code that mentions neither
gets asyncio, which most packages assume.
"""

import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ...values.by_value import origins

_LIBRARIES = ("asyncio", "trio")
_TRIO_SESSIONS = ("trionode.client.connect", "trionode.node")  # Where ``connect`` and ``open_node`` are.
_SEARCHED_OBJECTS = 2000  # This keeps a search to milliseconds.
_SEARCHED_ITEMS = 8  # Of each list, tuple or dict.
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_ASYNC_FLAGS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# The attributes that async code uses without naming them.
_IMPLIED_NAMES = ("__call__", "__aenter__", "__aiter__", "__anext__")

# An object, and the names in the code that uses it. Only its attributes of those names can matter.
_Lead = tuple[Any, tuple[str, ...]]


def library_of(frame: FrameType) -> str:
    """The name of the library, given the frame of a coroutine or an async generator that has not begun."""
    names = _names_in(frame.f_code)
    leads = deque(_used_by(frame.f_code, frame.f_globals))
    leads.extend((value, names) for value in frame.f_locals.values())  # Its arguments and its closure.
    seen: dict[tuple[int, tuple[str, ...]], object] = {}  # It keeps the objects, or an id could be reused.
    while leads and len(seen) < _SEARCHED_OBJECTS:
        value, names = leads.popleft()
        key = (id(value), names)
        if type(value) in _ATOMS or key in seen:
            continue
        seen[key] = value
        package = _package_of(value)
        if package in _LIBRARIES:
            return package
        leads.extend(_leads_from(value, names))
    return "asyncio"


def _package_of(value: object) -> str:
    # Not ``isinstance``, here or below: it asks for ``__class__``, which runs the code of a proxy.
    kind = type(value)
    if issubclass(kind, ModuleType):
        module = inspect.getattr_static(value, "__name__", "")
    elif issubclass(kind, FunctionType | type):
        module = value.__module__
    else:
        module = kind.__module__
    if str(module) in _TRIO_SESSIONS:
        return "trio"
    return str(module).partition(".")[0]


def _leads_from(value: Any, names: tuple[str, ...]) -> Iterator[_Lead]:
    kind = type(value)
    parts: list[Any]
    if kind is FunctionType:
        used = _used_by(value.__code__, value.__globals__)
        if _is_async(value):
            yield from used
            names = _names_in(value.__code__)
        else:
            # It may return something to await. Anything else that it uses could be for a loop in another thread.
            yield from (lead for lead in used if _is_async(lead[0]))
        parts = _closure_of(value)
    elif kind is MethodType:
        parts = [value.__func__, value.__self__]
    elif kind is staticmethod or kind is classmethod:
        parts = [value.__func__]
    elif kind is partial:
        parts = [value.func, value.args, value.keywords]
    elif kind is list or kind is tuple:
        parts = list(value[:_SEARCHED_ITEMS])
    elif kind is dict:
        parts = list(islice(value.values(), _SEARCHED_ITEMS))
    elif value is sys.modules["trionode"] and "blocking" not in names:
        parts = [getattr(value, name, None) for name in names]  # It imports its sessions on first use.
    else:
        parts = [inspect.getattr_static(value, name, None) for name in names]
        # A method's own code names further attributes of this object.
        for part in parts:
            if _is_async(part):
                yield value, _names_in(getattr(inspect.unwrap(part), "__code__", part.__code__))
    for part in parts:
        yield part, names


def _is_async(value: object) -> bool:
    """Whether it is an ``async def`` function, under any decorators."""
    if type(value) is not FunctionType:
        return False
    return any(
        type(function) is FunctionType and function.__code__.co_flags & _ASYNC_FLAGS
        for function in (value, inspect.unwrap(value))
    )


def _used_by(code: CodeType, namespace: Mapping[str, object]) -> Iterator[_Lead]:
    """The globals that this code uses, and the libraries that it imports."""
    names = _names_in(code)
    given = _given_globals(code)
    for name in names:
        if name in given and name in namespace:
            yield namespace[name], names
        elif name.partition(".")[0] in _LIBRARIES:
            yield ModuleType(name), names


@lru_cache(maxsize=_SEARCHED_OBJECTS)
def _given_globals(code: CodeType) -> frozenset[str]:
    """The globals that this code reads and never assigns to.

    A session's tasks share their module's namespace, so the rest of it depends on which of them ran before: a
    global that has the name of an attribute here, or one in which this code keeps something for its next call.
    """
    used, _ = origins.names_in(code)
    return frozenset(used) - origins.assigned_in(code)


def _names_in(code: CodeType) -> tuple[str, ...]:
    names = code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names += _names_in(constant)
    return names + _IMPLIED_NAMES


def _closure_of(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            values.append(cell.cell_contents)
    return values

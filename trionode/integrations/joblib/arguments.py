"""Stores each large argument once, however many batches have it, so that it goes to each node once."""

import numbers
import operator
import threading
from collections.abc import Callable
from typing import Any

from ... import Ref
from .._sessions import BlockingSession

_LARGE_BYTES = 64 * 1024
_LARGE_ITEMS = 1000  # A list or a dict this long, such as one of texts, counts as large.
_DEPTH = 3  # Enough for the arrays in a dict of parameters, among a call's keyword arguments.


class LargeArgument:
    """One value, which the first batch to need it stores. It is in the store until the last one has ended."""

    def __init__(self, session: BlockingSession, value: object) -> None:
        self._session = session
        self._value = value  # Keeping it also keeps its id() from being used again.
        self._lock = threading.Lock()
        self._ref: Ref[Any] | None = None
        self.users = 0

    def ref(self) -> Ref[Any]:
        with self._lock:
            if self._ref is None:
                self._ref = self._session.put(self._value)
            return self._ref

    def release(self) -> None:
        if self._ref is not None:
            self._ref.release()


class LargeArguments:
    """Those of the batches that have been dispatched and have not ended. Any thread may call this."""

    def __init__(self, session: BlockingSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._by_id: dict[int, LargeArgument] = {}

    def hold(self, calls: list[Any]) -> dict[int, LargeArgument]:
        """The large arguments of a batch's calls, by their id(). Give them to ``release`` afterwards."""
        found: dict[int, object] = {}
        _replace_in_calls(calls, lambda value: found.setdefault(id(value), value))
        with self._lock:
            for key, value in found.items():
                if key not in self._by_id:
                    self._by_id[key] = LargeArgument(self._session, value)
                self._by_id[key].users += 1
            return {key: self._by_id[key] for key in found}

    def release(self, held: dict[int, LargeArgument]) -> None:
        with self._lock:
            for key, argument in held.items():
                argument.users -= 1
                if not argument.users:
                    self._by_id.pop(key).release()
        held.clear()


def with_refs(calls: list[Any], held: dict[int, LargeArgument]) -> list[Any]:
    """The calls, with a ref in place of each large argument."""
    if not held:
        return calls
    return _replace_in_calls(calls, lambda value: held[id(value)].ref() if id(value) in held else value)


def _replace_in_calls(calls: list[Any], replace: Callable[[Any], object]) -> list[Any]:
    return [
        (fn, _replace_inside(args, replace, _DEPTH), _replace_inside(kwargs, replace, _DEPTH))
        for fn, args, kwargs in calls
    ]


def _replace_inside(container: Any, replace: Callable[[Any], object], depth: int) -> Any:
    """The container itself, unless something in it is replaced."""
    old = list(container.values() if isinstance(container, dict) else container)
    new = [_replace(item, replace, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return container
    if isinstance(container, dict):
        return dict(zip(container, new, strict=True))
    return type(container)(new)


def _replace(value: Any, replace: Callable[[Any], object], depth: int) -> Any:
    if _is_large(value):
        return replace(value)
    if depth and type(value) in (list, tuple, dict):
        return _replace_inside(value, replace, depth)
    return value


def _is_large(value: Any) -> bool:
    kind = type(value)
    if kind in (list, tuple, dict, set):
        return len(value) >= _LARGE_ITEMS
    if kind in (bytes, str):
        return len(value) >= _LARGE_BYTES
    # The class is asked first, since an object may make up any attribute.
    if hasattr(kind, "nnz"):  # A sparse matrix.
        size = 8 * value.nnz
    elif hasattr(kind, "iloc"):  # A data frame or a series.
        size = 8 * value.size
    elif hasattr(kind, "nbytes"):
        size = value.nbytes
    else:
        return False
    return isinstance(size, numbers.Integral) and int(size) >= _LARGE_BYTES

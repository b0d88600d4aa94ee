"""What a task is made of: its function, its arguments, and the exception that it may raise."""

import operator
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .. import limits
from ..records import Kind
from . import pickles, plain
from .arrays import NeedsPickle
from .by_value.snapshots import snapshot
from .codec import encode_pickle
from .isolation import CopyOnWriteMapper
from .layout import corrupt
from .payload import Data, Encoded
from .references import Reference

_NO_ARGUMENTS = plain.encode([[], {}])


class _PickledFunction(NamedTuple):
    """A function's pickle, with what must be unchanged for it to be used again."""

    parts: list[object]  # The function's snapshot.
    module_count: int  # A pickle also names the imported submodules that its code mentions.
    encoded: Encoded

    def is_current(self, parts: list[object]) -> bool:
        return (
            self.module_count == len(sys.modules)
            and len(self.parts) == len(parts)
            and all(map(operator.is_, self.parts, parts))
        )


_functions = WeakKeyDictionary[FunctionType, _PickledFunction]()


def encode_function(fn: object) -> Encoded:
    """A pickle of ``fn``. Within a process, the same function in the same state gives the same bytes."""
    if type(fn) is not FunctionType:
        return _pickle_function(fn)
    parts = snapshot(fn)
    if parts is None:
        return _pickle_function(fn)
    known = _functions.get(fn)
    if known is not None and known.is_current(parts):
        return known.encoded
    encoded = _pickle_function(fn)
    if encoded.size < limits.SMALL_BYTES:
        encoded = Encoded(encoded.kind, encoded.meta, encoded.size, (encoded.to_bytes(),))
        _functions[fn] = _PickledFunction(parts, len(sys.modules), encoded)
    return encoded


def _pickle_function(fn: object) -> Encoded:
    return encode_pickle(fn, "the task's function", insist_on_code=True)


def encode_call(
    args: Sequence[object], kwargs: Mapping[str, object] | None
) -> tuple[Encoded, list[Reference]]:
    """The arguments with each ref replaced by an index, and the distinct refs in that order."""
    if not args and not kwargs:
        return _NO_ARGUMENTS, []
    call = [list(args), dict(kwargs or ())]
    numbering: dict[Reference, int] = {}
    try:
        return plain.encode(call, numbering), list(numbering)
    except NeedsPickle:
        pass
    return encode_pickle(call, "the task's arguments", numbering=numbering), list(numbering)


def decode_call(
    kind: Kind,
    meta: bytes,
    data: Data,
    values: Sequence[object],
    *,
    copy: bool = False,
    private: CopyOnWriteMapper | None = None,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with ``values[i]`` wherever the ith ref was."""
    call = None
    if kind == "plain":
        call = plain.decode(meta, data, copy=copy, arguments=values)
    elif kind == "pickle":
        call = pickles.decode(meta, data, copy=copy, private=private, arguments=values)
    match call:
        case [list(args), dict(kwargs)]:
            return tuple(args), kwargs
    raise corrupt("not the arguments of a call")


def encode_exception(exc: BaseException) -> bytes:
    """A pickle's meta and then its payload; or nothing, if ``exc`` cannot be pickled."""
    try:
        encoded = encode_pickle(exc, "the exception")
        return encoded.meta + encoded.to_bytes()
    except (Exception, SystemExit):
        return b""


def decode_exception(data: Data, *, allow_pickle: bool) -> BaseException | None:
    if not allow_pickle:
        return None
    split = pickles.META.size
    try:
        exc = pickles.decode(bytes(data[:split]), data[split:], copy=True)
    except (Exception, SystemExit):
        return None
    return exc if isinstance(exc, BaseException) else None

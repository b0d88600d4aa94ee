"""Loads a task's arguments, and carries the exception that it may raise."""

from collections.abc import Sequence
from typing import Any

from ..records import Kind
from . import pickles, plain
from .codec import encode_pickle
from .isolation import CopyOnWriteMapper
from .layout import corrupt
from .payload import Data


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
        call = plain.decode(meta, data, copy=copy, private=private, arguments=values)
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

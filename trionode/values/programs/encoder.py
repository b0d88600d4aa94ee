"""Encodes a session's tasks, and skips the work when a function is submitted again unchanged."""

import operator
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from ... import limits
from .. import plain
from ..arrays import NeedsPickle
from ..payload import Encoded
from ..references import Reference
from .format import Program
from .snapshots import are_twins, snapshot

if TYPE_CHECKING:
    from .packing import Packer

_NO_ARGUMENTS = plain.encode([[], {}])


class EncodedTask(NamedTuple):
    program: Program
    call: Encoded  # The arguments, with each ref replaced by an index.
    refs: list[Reference]  # The distinct refs, in that order.


class _Known(NamedTuple):
    """A function's program, with what must be unchanged for it to be used again."""

    parts: list[object]  # The function's snapshot.
    module_count: int  # A program also names the imported submodules that its code mentions.
    program: Program

    def is_current(self, parts: list[object]) -> bool:
        return (
            self.module_count == len(sys.modules)
            and len(self.parts) == len(parts)
            and all(map(operator.is_, self.parts, parts))
        )


class TaskEncoder:
    """One for each session. It is safe from any thread."""

    def __init__(self) -> None:
        self._known = WeakKeyDictionary[FunctionType, _Known]()
        self._latest: FunctionType | None = None  # The last of those, which stands in for its twins.

    def encode(self, fn: object, args: Sequence[object], kwargs: Mapping[str, object] | None) -> EncodedTask:
        if not args and not kwargs:
            return EncodedTask(self._program(fn), _NO_ARGUMENTS, [])
        packer = None
        arguments = [list(args), dict(kwargs or ())]
        numbering: dict[Reference, int] = {}
        try:
            call = plain.encode(arguments, numbering)
        except NeedsPickle:
            numbering.clear()
            packer = _packer()
            call = packer.add_call(arguments, numbering)
        originals = {id(one): one for ref in numbering for one in ref._originals}
        if originals:
            packer = packer or _packer()
            packer.add_originals(originals.values())
        if packer is not None and packer.has_code:
            return EncodedTask(packer.pack(fn), call, list(numbering))
        return EncodedTask(self._program(fn), call, list(numbering))

    def _program(self, fn: object) -> Program:
        """For a task whose arguments hold none of the user's code."""
        if type(fn) is not FunctionType:
            return _packer().pack(fn)
        latest = self._latest
        if latest is not None and latest is not fn and are_twins(latest, fn):
            fn = latest
        parts = snapshot(fn)
        if parts is None:
            return _packer().pack(fn)
        known = self._known.get(fn)
        if known is None or not known.is_current(parts):
            known = _Known(parts, len(sys.modules), _packer().pack(fn))
            if known.program.large or known.program.manifest.size >= limits.SMALL_BYTES:
                return known.program
            self._known[fn] = known
        self._latest = fn
        return known.program


def _packer() -> "Packer":
    """Imported on first use: a program that pickles nothing never imports cloudpickle."""
    from .packing import Packer

    return Packer()

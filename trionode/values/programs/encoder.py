"""Encodes a session's tasks, and skips most of the work while their code is unchanged."""

import operator
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from .. import plain
from ..arrays import NeedsPickle
from ..by_value import origins
from ..codec import encode_pickle
from ..payload import Encoded
from ..pickler import refusal
from ..references import Numbering, Reference
from . import packing
from .format import Program
from .mentions import Pickled, key_of

_NO_ARGUMENTS = plain.encode([[], {}])
_FUNCTION = "the task's function"
_ARGUMENTS = "the task's arguments"
_REMEMBERED = 16  # For this many kinds of task, the code is kept while it is small.

Definitions = dict[str, object]  # By key.


class EncodedTask(NamedTuple):
    program: Program
    call: Encoded  # The arguments, with each ref replaced by an index.
    refs: list[Reference]  # The distinct refs, in that order.


class _Whole(NamedTuple):
    """A task whose callable was a constant, and whose arguments had none of the user's code."""

    fn: object
    code: packing.Code
    program: Program


class TaskEncoder:
    """One for each session. It is safe from any thread."""

    def __init__(self) -> None:
        # By the keys of the definitions that lead to it.
        self._known: dict[tuple[str, ...], packing.Code] = {}
        self._whole: dict[int, _Whole] = {}  # By the id() of the callable, or of its code.

    def encode(self, fn: object, args: Sequence[object], kwargs: Mapping[str, object] | None) -> EncodedTask:
        call: Encoded | None = _NO_ARGUMENTS
        arguments = [list(args), dict(kwargs or ())]
        numbering: dict[Reference, int] = {}
        mentioned: Definitions = {}
        try:
            if args or kwargs:
                call = plain.encode(arguments, numbering)
        except NeedsPickle:
            call = None
        if call is None:
            numbering.clear()
            pickled = _pickle(arguments, _ARGUMENTS, numbering)
            call = pickled.encoded
            mentioned = pickled.mentioned
        try:
            program = self._program(fn, mentioned, _originals(numbering) if numbering else {})
        except packing.CannotTravel as problem:
            if not problem.is_in_arguments:
                raise problem.refusal(_FUNCTION) from problem.cause
            call = _pickle_by_name(arguments, numbering, problem)
            program = self._program(fn, {}, _originals(numbering))
        return EncodedTask(program, call, list(numbering))

    def _program(self, fn: object, in_arguments: Definitions, in_refs: Definitions) -> Program:
        is_alone = not in_arguments and not in_refs
        address = id(fn.__code__ if type(fn) is FunctionType else fn)
        whole = self._whole.get(address) if is_alone else None
        if whole is not None and _are_twins(whole.fn, fn) and whole.code.is_current():
            return whole.program
        pickled = _pickle(fn, _FUNCTION, None)
        key = (*pickled.mentioned, "", *in_arguments, "", *in_refs)
        code = self._known.get(key)
        if code is None or not code.is_current():
            code = packing.pack(pickled.mentioned.values(), in_arguments.values(), in_refs.values())
            _remember(self._known, key, code if code.snapshot else None)
        is_constant = issubclass(type(fn), origins.CODE_TYPES) or _is_installed_builtin(fn)
        program = code.with_callable(pickled.encoded, is_constant)
        if is_alone and is_constant:
            _remember(self._whole, address, _Whole(fn, code, program) if code.snapshot else None)
        return program


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    """With None, forget."""
    table.pop(key, None)
    if value is not None:
        table[key] = value
        for old in list(table)[:-_REMEMBERED]:
            table.pop(old, None)


def _pickle(value: object, what: str, numbering: Numbering) -> Pickled:
    try:
        return Pickled(value, numbering)
    except MemoryError:
        raise
    except Exception as error:
        raise refusal(what, error) from error


def _pickle_by_name(arguments: object, numbering: Numbering, problem: packing.CannotTravel) -> Encoded:
    """The worker may be able to import what cannot travel."""
    try:
        return encode_pickle(arguments, _ARGUMENTS, numbering=numbering)
    except TypeError:
        raise problem.refusal(_ARGUMENTS) from problem.cause


def _originals(refs: dict[Reference, int]) -> Definitions:
    """The user's classes and functions that the values of these refs may hold."""
    distinct = {id(original): original for ref in refs for original in ref._originals}
    found = {key_of(original): original for original in distinct.values()}
    return {key: original for key, original in found.items() if key is not None}


def _is_installed_builtin(fn: object) -> bool:
    return type(fn) is BuiltinFunctionType and origins.goes_by_name(fn)


def _are_twins(one: object, other: object) -> bool:
    """Whether no task could tell them apart, as with the lambdas that one line of a loop makes."""
    if one is other:
        return True
    if type(one) is not FunctionType or type(other) is not FunctionType:
        return False
    return (
        one.__code__ is other.__code__
        and one.__globals__ is other.__globals__
        and all(map(operator.is_, one.__closure__ or (), other.__closure__ or ()))
        and one.__defaults__ is other.__defaults__
        and one.__kwdefaults__ is other.__kwdefaults__
        and one.__qualname__ == other.__qualname__
        and not one.__dict__
        and not other.__dict__
    )

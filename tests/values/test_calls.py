import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tests.values.support import FakeRef, program_bytes, round_trip, stored
from trionode.errors import ConfigError, CorruptObjectError
from trionode.values import (
    decode,
    decode_call,
    decode_exception,
    encode,
    encode_exception,
    rebuild,
)
from trionode.values.programs.encoder import TaskEncoder


def encode_call(args, kwargs):
    _, encoded, refs = TaskEncoder().encode(print, args, kwargs)
    return encoded, refs


def call(*args, **kwargs):
    encoded, refs = encode_call(args, kwargs)
    return refs, *decode_call(encoded.kind, encoded.meta, stored(encoded), [[ref.id] for ref in refs])


def test_a_call_may_have_no_arguments():
    assert call() == ([], (), {})


@pytest.mark.parametrize("box", [dict, SimpleNamespace])
def test_refs_at_any_depth_become_their_values_and_are_listed_once(box):
    refs, args, kwargs = call(FakeRef(7), [(FakeRef(8), 1)], key=box(inner=FakeRef(7)))
    assert refs == [FakeRef(7), FakeRef(8)]
    assert (args, kwargs) == (([7], [([8], 1)]), {"key": box(inner=[7])})


@pytest.mark.parametrize("other", [1, {1}])
def test_a_call_with_too_few_values_is_corrupt(other):
    encoded, _ = encode_call((FakeRef(1), other), {})
    with pytest.raises(CorruptObjectError):
        decode_call(encoded.kind, encoded.meta, encoded.to_bytes(), [])


def test_what_cannot_be_pickled_is_named():
    lock, ref = threading.Lock(), FakeRef(1)
    with pytest.raises(TypeError, match="arguments cannot be pickled"):
        encode_call((lock,), {})
    with pytest.raises(TypeError, match="function cannot be pickled"):
        program_bytes(lambda: lock)
    with pytest.raises(TypeError, match="pass it as an argument"):
        program_bytes(lambda: ref)


def test_a_functions_bytes_change_only_with_its_state():
    def scaled(factor):
        return lambda x: np.sum(x) * factor

    first = encode(scaled(2)).to_bytes()
    scaled(2)([1])
    assert encode(scaled(2)).to_bytes() == first
    assert encode(scaled(3)).to_bytes() != first


def test_a_function_keeps_its_closure_defaults_and_place_in_the_source():
    def factorial(n: int, unit=1, *, step=1):
        """Recursive."""
        return n * factorial(n - step) if n else unit

    factorial.note = "kept"
    got = round_trip(factorial)
    assert got is not factorial
    assert (got(5), got.note, got.__doc__, got.__annotations__) == (120, "kept", "Recursive.", {"n": int})
    assert (got.__qualname__, got.__code__.co_filename) == (factorial.__qualname__, __file__)


def test_installed_code_goes_by_name():
    for fn in np.linspace, threading.Thread, len, decode_call:
        assert encode(fn).size < 100
        assert round_trip(fn) is fn


def test_code_from_another_python_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rebuild, "PYTHON", "cpython 3.0")
        encoded = encode(lambda: 1)
    with pytest.raises(ConfigError, match=r"cpython 3\.0"):
        decode(encoded.kind, encoded.meta, encoded.to_bytes())


def test_an_exception_travels_if_pickle_is_allowed():
    data = encode_exception(FileNotFoundError(2, "gone", "a.txt"))
    got = decode_exception(data, allow_pickle=True)
    assert (type(got), got.filename) == (FileNotFoundError, "a.txt")
    assert decode_exception(data, allow_pickle=False) is None


def test_an_exception_that_cannot_travel_becomes_none():
    class TwoArguments(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    for exc in ValueError(threading.Lock()), ValueError(FakeRef(1)), TwoArguments(1, 2):
        assert decode_exception(encode_exception(exc), allow_pickle=True) is None

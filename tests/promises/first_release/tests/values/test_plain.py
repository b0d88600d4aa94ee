import collections
import enum
import threading

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import MiB, limits
from tests.values.support import load, repeatable, round_trip, stat, store
from trionode import PickleRefusedError

text = st.text(st.characters(exclude_categories=()))
atoms = st.none() | st.booleans() | st.integers() | st.integers(-(2**200), 2**200) | st.floats()
atoms |= text | st.binary() | text.map(lambda s: s * 600) | st.binary().map(lambda b: b * 600)
keys = st.recursive(atoms, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=3)
plain_data = st.recursive(
    atoms | st.binary().map(bytearray),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)
Point = collections.namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED")


def nested(depth, wrap, value=None):
    for _ in range(depth):
        value = wrap(value)
    return value


@repeatable
@given(plain_data)
def test_plain_data_keeps_its_exact_types_without_pickle(value):
    assert repr(load(store(value, allow_pickle=False), allow_pickle=False)) == repr(value)
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "scalar",
    [
        *(np.dtype(code).type(1) for code in "?bBhHiIlLqQefdgFDG"),
        *(np.str_(""), np.str_("a\0"), np.bytes_(b""), np.bytes_(b"a\0"), np.void(b"ab")),
        *(np.datetime64("2020-01-01"), np.timedelta64(3, "15m"), np.ones(1, "i4,f8")[0]),
    ],
    ids=ascii,
)
def test_numpy_scalars_keep_their_type_without_pickle(scalar):
    got = load(store(scalar, allow_pickle=False))
    assert (type(got), got.dtype, got) == (type(scalar), scalar.dtype, scalar)


@pytest.mark.parametrize(
    "value",
    [Point(1, 2), Colour.RED, collections.Counter(a=1), {1}, 1j, msgpack.ExtType(1, b"")],
    ids=repr,
)
def test_other_types_and_subclasses_go_by_pickle_if_that_is_allowed(value):
    [got] = round_trip([value])
    assert (type(got), got) == (type(value), value)
    with pytest.raises(PickleRefusedError, match=type(value).__name__):
        store([value], allow_pickle=False)
    with pytest.raises(PickleRefusedError):
        round_trip([value], allow_pickle=False)


@pytest.mark.parametrize("size", [0, 5, 3 * MiB + 1])
def test_bytes_are_stored_as_they_are(size):
    value = np.random.default_rng(0).bytes(size)
    ref = store(value)
    assert (stat(ref).kind, stat(ref).size) == ("bytes", size)
    for original in value, bytearray(value), [value], [{1}, value, bytearray(value)]:
        got = round_trip(original)
        assert (type(got), got) == (type(original), original)


@pytest.mark.parametrize("array", [np.arange(6.0).reshape(2, 3), np.arange(6)[::2], np.empty((0, 2))])
def test_a_memoryview_is_stored_as_its_bytes(array):
    assert round_trip(memoryview(array)) == array.tobytes()


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {0: v}])
def test_deep_data_goes_by_pickle(wrap):
    for depth, kind in (limits.PLAIN_DEPTH, "plain"), (limits.PLAIN_DEPTH + 1, "pickle"):
        value = nested(depth, wrap)
        assert stat(store(value)).kind == kind
        assert round_trip(value) == value


def test_cyclic_data_goes_by_pickle():
    value = []
    value += [value, value, value]
    got = round_trip(value)
    assert got[0] is got[2] is got


def test_what_is_shared_is_stored_once_and_stays_shared():
    array, long_text = np.arange(1000), "x" * 8000
    value = [nested(60, lambda v: [v, v]), *[array, long_text] * 100]
    ref = store(value, allow_pickle=False)
    assert stat(ref).size < 20_000
    got = load(ref)
    assert got[0][0] is got[0][1]
    assert got[1] is got[3]


def test_tuples_that_double_at_each_level_do_not_explode():
    assert stat(store(nested(60, lambda v: (v, v), tuple(range(1000))))).size < 10_000


@pytest.mark.parametrize(
    "wrap",
    [lambda r: r, lambda r: [{"k": (r,)}], lambda r: {r}, lambda r: np.array([r]), lambda r: lambda: r],
)
def test_a_ref_cannot_be_stored_at_any_depth(wrap):
    with pytest.raises(TypeError, match="a ref cannot be stored"):
        store(wrap(store(1)))


def test_an_unpicklable_value_says_which_part():
    with pytest.raises(TypeError, match=r"cannot be pickled.*lock"):
        store({"guard": threading.Lock()})

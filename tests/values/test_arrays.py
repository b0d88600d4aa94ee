import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tests.values.support import lies_in, repeatable, round_trip, store, stored
from trionode.limits import MiB
from trionode.values import decode, encode

PADDED = np.dtype([("flag", "u1"), ("pair", ">f8", (2,)), ("inner", [("when", "M8[s]")])], align=True)


def records(n):
    array = np.zeros(n // 4, PADDED)
    array["pair"][:, 1] = np.arange(len(array))
    return array


# Each takes a number of 8-byte items.
ARRAYS = {
    "ordinary": lambda n: np.arange(n),
    "empty": lambda n: np.empty((n, 0)),
    "0-d": lambda n: np.array(b"x" * 8 * n),
    "reversed": lambda n: np.arange(n)[::-1],
    "broadcast": lambda n: np.broadcast_to(np.arange(4), (n // 4, 4)),
    "fortran": lambda n: np.arange(n).reshape(4, -1).T,
    "big-endian": lambda n: np.arange(n).astype(">i8"),
    "datetime64": lambda n: np.arange(n).astype("M8[ms]"),
    "structured": records,
    "strided structured": lambda n: records(2 * n)[::2],
    "recarray": lambda n: records(n).view(np.recarray),
    "masked": lambda n: np.ma.masked_array(np.arange(n), np.arange(n) % 3 == 0, fill_value=7, hard_mask=True),
    "masked, no mask": lambda n: np.ma.masked_array(np.arange(n)),
    "masked structured": lambda n: np.ma.masked_array(np.zeros(n, "i4,f4"), np.ones(n, "?,?")),
    "object": lambda n: np.array([None, "text", b"x" * 8 * n], object),
    "strings": lambda n: np.array(["", "x" * 8 * n], np.dtypes.StringDType()),
}
WRAPPERS = {"bare": lambda a: a, "plain": lambda a: {"a": a}, "pickle": lambda a: {"a": a, "b": {1}}}


@pytest.mark.parametrize("items", [16, MiB + 16])
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ARRAYS)
def test_every_sort_of_array_comes_back_the_same_as_a_read_only_view(name, wrapper, items):
    array = ARRAYS[name](items)
    kind, meta, data = store(WRAPPERS[wrapper](array))
    got = decode(kind, meta, data)
    got = got if wrapper == "bare" else got["a"]

    assert (type(got), got.dtype, got.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(np.asarray(got), np.asarray(array))
    assert got.flags.fnc == array.flags.fnc
    assert not got.flags.writeable
    if isinstance(array, np.ma.MaskedArray):
        assert np.array_equal(got.mask, array.mask)
        assert (got.fill_value, got.hardmask) == (array.fill_value, array.hardmask)
    if array.size and not array.dtype.hasobject:
        assert lies_in(data, got.ctypes.data)
        assert got.ctypes.data % 64 == 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            got.flags.writeable = True


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ARRAYS)
def test_a_copy_is_writable_and_apart_from_the_store(name, wrapper):
    array = ARRAYS[name](16)
    kind, meta, data = store(WRAPPERS[wrapper](array))
    got = decode(kind, meta, data, copy=True)
    got = got if wrapper == "bare" else got["a"]
    assert got.flags.writeable
    assert got.flags.fnc == array.flags.fnc
    assert not lies_in(data, got.ctypes.data)


@repeatable
@given(st.data(), npst.nested_dtypes(max_leaves=4), npst.array_shapes(min_dims=0, max_dims=4, min_side=0))
def test_any_view_of_any_dtype_can_be_read_in_blocks_of_any_size(data, dtype, shape):
    base = np.zeros(shape, dtype)
    if base.nbytes:
        base.reshape(-1).view(np.uint8)[:] = np.arange(base.nbytes) % 251
    index = data.draw(npst.basic_indices(base.shape, allow_ellipsis=False))
    array = base[(*index, ...) if isinstance(index, tuple) else (index, ...)]
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    encoded = encode(array)
    block = data.draw(st.integers(1 + encoded.size // 50, 1 + encoded.size))
    assert stored(encoded, block) == encoded.to_bytes()

    got = decode(encoded.kind, encoded.meta, encoded.to_bytes())
    assert (got.dtype, got.shape) == (array.dtype, array.shape)
    if array.itemsize:
        assert got.view(f"V{got.itemsize}").tobytes() == array.view(f"V{got.itemsize}").tobytes()


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ["ordinary", "reversed", "broadcast", "fortran", "datetime64", "masked"])
def test_encoding_never_copies_a_whole_array(name, wrapper):
    encode({1})  # imports cloudpickle
    value = WRAPPERS[wrapper](ARRAYS[name](MiB))
    tracemalloc.start()
    try:
        stored(encode(value))
        assert tracemalloc.get_traced_memory()[1] < 2 * MiB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_slice_of_the_result_keeps_the_memory_alive(wrapper):
    kind, meta, data = store(WRAPPERS[wrapper](np.arange(100)))
    memory = weakref.ref(data.obj)
    got = decode(kind, meta, data)
    view = (got if wrapper == "bare" else got["a"])[5:]
    del got, data
    gc.collect()
    assert memory() is not None
    del view
    assert memory() is None


def test_a_dtype_too_long_for_the_meta_still_needs_no_pickle():
    array = np.zeros(3, [(f"column {i}", "f4") for i in range(500)])
    kind, meta, data = store(array, allow_pickle=False)
    assert kind == "plain"
    assert decode(kind, meta, data).dtype == array.dtype


def test_dtypes_that_compare_equal_are_not_confused():
    round_trip(np.zeros(2, "f8"))
    assert round_trip(np.zeros(2, np.dtype("f8", metadata={"unit": "m"}))).dtype.metadata == {"unit": "m"}
    assert round_trip(np.zeros(2, PADDED)).dtype.isalignedstruct
    titled = np.dtype([(("a title", "a"), "i4")])
    assert round_trip(np.zeros(2, titled)).dtype.fields == titled.fields


def test_renaming_the_fields_of_one_result_leaves_the_next_alone():
    parts = store(np.zeros(2, "i4,i4"))
    decode(*parts).dtype.names = ("x", "y")
    assert decode(*parts).dtype.names == ("f0", "f1")


def test_an_object_array_may_contain_itself():
    array = np.empty(1, object)
    array[0] = array
    got = round_trip(array)
    assert got[0] is got


def test_reading_past_the_end_is_refused():
    with pytest.raises(ValueError, match="offset"):
        encode(np.arange(2)).read_into(9, memoryview(bytearray(8)))


def test_a_range_that_cuts_through_items_is_read_without_a_second_copy():
    array = np.frombuffer(np.random.default_rng(0).bytes(6_000_000), "S3")[::2]
    payload, target = encode(array), memoryview(bytearray(2_000_000))
    start = (payload.size - array.nbytes) + 2
    tracemalloc.start()
    try:
        payload.read_into(start, target)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert target == array.tobytes()[2:2_000_002]
    assert peak < len(target) / 10

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tests.support import KiB, MiB
from tests.values.support import load, repeatable, round_trip, stat, store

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
    ref = store(WRAPPERS[wrapper](array))
    got = load(ref)
    got = got if wrapper == "bare" else got["a"]

    assert (type(got), got.dtype, got.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(np.asarray(got), np.asarray(array))
    assert got.flags.fnc == array.flags.fnc
    assert not got.flags.writeable
    if isinstance(array, np.ma.MaskedArray):
        assert np.array_equal(got.mask, array.mask)
        assert (got.fill_value, got.hardmask) == (array.fill_value, array.hardmask)
    if array.size and not array.dtype.hasobject:
        assert got.nbytes < 64 * KiB or got.ctypes.data % 64 == 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            got.flags.writeable = True


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ARRAYS)
def test_a_copy_is_writable(name, wrapper):
    array = ARRAYS[name](16)
    ref = store(WRAPPERS[wrapper](array))
    got = load(ref, copy=True)
    got = got if wrapper == "bare" else got["a"]
    assert got.flags.writeable
    assert got.flags.fnc == array.flags.fnc


@repeatable
@given(st.data(), npst.nested_dtypes(max_leaves=4), npst.array_shapes(min_dims=0, max_dims=4, min_side=0))
def test_any_view_of_any_dtype_comes_back_the_same(data, dtype, shape):
    base = np.zeros(shape, dtype)
    if base.nbytes:
        base.reshape(-1).view(np.uint8)[:] = np.arange(base.nbytes) % 251
    index = data.draw(npst.basic_indices(base.shape, allow_ellipsis=False))
    array = base[(*index, ...) if isinstance(index, tuple) else (index, ...)]
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    got = round_trip(array)
    assert (got.dtype, got.shape) == (array.dtype, array.shape)
    if array.itemsize:
        assert got.view(f"V{got.itemsize}").tobytes() == array.view(f"V{got.itemsize}").tobytes()


def test_a_dtype_too_long_for_the_meta_still_needs_no_pickle():
    array = np.zeros(3, [(f"column {i}", "f4") for i in range(500)])
    ref = store(array, allow_pickle=False)
    assert stat(ref).kind == "plain"
    assert load(ref).dtype == array.dtype


def test_dtypes_that_compare_equal_are_not_confused():
    round_trip(np.zeros(2, "f8"))
    assert round_trip(np.zeros(2, np.dtype("f8", metadata={"unit": "m"}))).dtype.metadata == {"unit": "m"}
    assert round_trip(np.zeros(2, PADDED)).dtype.isalignedstruct
    titled = np.dtype([(("a title", "a"), "i4")])
    assert round_trip(np.zeros(2, titled)).dtype.fields == titled.fields


def test_renaming_the_fields_of_one_result_leaves_the_next_alone():
    ref = store(np.zeros(2, "i4,i4"))
    load(ref).dtype.names = ("x", "y")
    assert load(ref).dtype.names == ("f0", "f1")


def test_an_object_array_may_contain_itself():
    array = np.empty(1, object)
    array[0] = array
    got = round_trip(array)
    assert got[0] is got

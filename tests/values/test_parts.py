"""A part that is made from an object's head and a few ranges is the same part of the whole value."""

import contextlib
import random
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.values.support import repeatable, store
from tests.values.test_malformed import SAMPLES, edited, edits
from trionode import Entry, limits
from trionode.api import part_reads
from trionode.errors import CorruptObjectError
from trionode.values.parts import outline, selection
from trionode.values.parts.assembly import Assembly, Supply

BLOCK = 256


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(part_reads, "_READ_BYTES", 4 * BLOCK)


def outline_of(kind, meta, data):
    return outline.parse(kind, meta, len(data), data[: outline.head_bytes(kind, meta, len(data))])


def gathered(stored, keys=None, rows=None, copy=False, reads=None):
    """As from another node. ``reads`` gains the ranges that were read."""
    assembly = Assembly(selection.pick(outline_of(*stored), keys, rows))
    planned, supplies = part_reads.plan(assembly.wants)
    for read in planned:
        read.deliver(memoryview(stored[2])[read.start : read.end])
        if reads is not None:
            reads.append(range(read.start, read.end))
    return assembly.build(supplies, copy)


def viewed(stored, keys=None, rows=None, copy=False):
    """As from this node's memory."""
    assembly = Assembly(selection.pick(outline_of(*stored), keys, rows))
    data = memoryview(stored[2])
    supplies = [Supply(data[want.start : want.end()], want.strides, lambda: None) for want in assembly.wants]
    return assembly.build(supplies, copy)


each_way = pytest.mark.parametrize("way", [gathered, viewed])


def random_rows(chance, length):
    def end():
        return chance.choice([None, chance.randint(-length - 2, length + 2), 10**30])

    return slice(end(), end(), chance.choice([None, 1, -1, 2, -3, 40, -41, 10**30]))


def random_array(chance):
    dtype = np.dtype(chance.choice(["u1", ">i4", "c16", "M8[s]", "S1100", [("a", "u1"), ("b", "<i8", (2,))]]))
    shape = [chance.choice([0, 1, 3, 100]), *chance.choices([0, 1, 2, 2, 7, 7], k=chance.randrange(3))]
    array = np.frombuffer(chance.randbytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    return np.asfortranarray(array) if chance.random() < 0.5 else array


def test_rows_are_those_of_the_whole_array_and_only_their_blocks_are_read(small_blocks):
    chance = random.Random(1)
    for _ in range(400):
        array = random_array(chance)
        rows = random_rows(chance, len(array))
        copy = chance.random() < 0.3
        stored = store(array)
        reads = []
        for got in gathered(stored, None, rows, copy, reads), viewed(stored, None, rows, copy):
            assert (got.dtype, got.shape, got.flags.writeable) == (array.dtype, array[rows].shape, copy)
            assert got.tobytes() == array[rows].tobytes()
        order = "F" if array.flags.fnc else "C"
        starts = np.arange(array.size).reshape(array.shape, order=order)[rows].ravel() * array.itemsize
        needed = blocks_of(range(start, start + array.itemsize) for start in starts)
        assert blocks_of(reads) == needed
        assert all(len(read) <= 8 * BLOCK + array.itemsize for read in reads)


def blocks_of(ranges):
    return {block for part in ranges for block in range(part[0] // BLOCK, part[-1] // BLOCK + 1)}


def test_neighbouring_items_share_a_read_and_distant_ones_do_not(small_blocks):
    stored = store({index: np.full(64, index, "u1") for index in range(100)})
    reads = []
    got = gathered(stored, [90, 3, 1, 2, 3], reads=reads)
    assert [(key, set(item)) for key, item in got.items()] == [(90, {90}), (3, {3}), (1, {1}), (2, {2})]
    assert [len(read) for read in reads] == [192, 64]


@each_way
def test_a_part_cannot_be_made_writable(way):
    got = way(store(np.arange(100)), rows=slice(1, 50, 2))
    with pytest.raises(ValueError, match="WRITEABLE"):
        got.flags.writeable = True


@each_way
def test_items_keep_their_types_and_what_they_share(way):
    shared = [np.arange(3), "é" * 2000]
    ordered = OrderedDict(b=b"x" * 2000, a=bytearray(b"abc"), empty=bytearray())
    ordered._metadata = {"version": shared}
    value = {"skipped": np.ones(5), ("a", 1): (shared, {"k" * 2000: 2**70}), 2: ordered, None: np.float32(2)}
    got = way(store(value), [2, ("a", 1), None])
    assert repr(got) == repr({key: value[key] for key in got}) and list(got) == [2, ("a", 1), None]
    assert got[2]._metadata["version"] is got["a", 1][0]


@each_way
@pytest.mark.parametrize("rows", [slice(3, 9), slice(None, None, -7), slice(5, 5)])
def test_rows_of_items_are_taken_of_each(way, rows):
    value = {"long": bytes(range(200)) * 9, "short": b"0123456789", "mutable": bytearray(range(50))}
    got = way(store(value), list(value), rows)
    assert repr(got) == repr({key: item[rows] for key, item in value.items()})


def test_an_item_that_sharing_has_nested_very_deeply():
    chain = [[np.arange(2)]]
    for _ in range(5000):
        chain.append([chain[-1]])
    stored = store({"all": chain, "last": chain[-1]})
    got = gathered(stored, ["last"])["last"]
    for _ in range(5001):
        (got,) = got
    assert got.tolist() == [0, 1]


def test_entries_have_sizes_dtypes_and_shapes():
    weights = np.ones((3, 4), "f4")
    value = {
        "w": weights,
        "scalar": np.int16(1),
        "text": "é" * 2000,
        "both": [weights, {"k": b"abc"}, 1.0],
        7: None,
    }
    expected = [
        Entry("w", 48, "float32", (3, 4)),
        Entry("scalar", 2, "int16", ()),
        Entry("text", 4000, None, None),
        Entry("both", 48 + 3 + 8, None, None),
        Entry(7, 0, None, None),
    ]
    assert selection.entries(outline_of(*store(value))) == expected
    assert selection.entries(value) == expected  # As for a pickle.
    assert selection.entries(outline_of(*store(np.array(1.5)))) == [Entry(None, 8, "float64", ())]


@pytest.mark.parametrize(
    ("asked", "nearest"),
    [("layers.512.wieght", "layers.512.weight"), ("head.bias", "model.head.bias"), ("7", 7)],
)
def test_an_unknown_key_names_the_nearest(asked, nearest):
    value = dict.fromkeys([*(f"layers.{index}.weight" for index in range(1000)), "model.head.bias", 7])
    with pytest.raises(KeyError, match=f"no key '{asked}'; the nearest are {nearest!r}, "):
        selection.pick(value, [asked], None)


@pytest.mark.parametrize("asked", ["0.bias", "model.0.bias", "model/0.bias", ("model", "0.bias")])
def test_a_key_of_an_inner_dict_names_the_item_that_has_it(asked):
    with pytest.raises(KeyError, match="inside the item 'model'"):
        selection.pick({"step": 1, "optimizer": {}, "model": {"0.bias": 0}}, [asked], None)


@pytest.mark.parametrize(
    ("value", "keys", "rows", "message"),
    [
        (np.ones((2, 3)), ["a"], None, r"is an array of shape \(2, 3\): use rows="),
        ([1, 2], [0], None, "is of type list: get all of it"),
        ({"a": 1}, [["a"]], None, "cannot be a key: give a flat list"),
        (b"abc", ["a"], None, "is of type bytes"),
        (np.array(1), None, slice(1), r"is an array of shape \(\)"),
        ({"a": 1}, None, slice(1), "say which items with keys="),
        ({"a": "x" * 2000}, ["a"], slice(1), "the item 'a' is of type str"),
    ],
)
def test_an_object_without_such_parts_says_what_it_is(value, keys, rows, message):
    with pytest.raises(TypeError, match=message):
        gathered(store(value), keys, rows)


DICT = store({"a": np.arange(6).reshape(2, 3).T, "b": OrderedDict(c=(bytearray(2), "é" * 1024)), "d": [1]})


@settings(repeatable, max_examples=300)
@given(st.sampled_from([DICT, DICT, *(sample for sample in SAMPLES if sample[0] != "pickle")]), edits, edits)
def test_a_damaged_object_gives_its_parts_or_is_corrupt(sample, meta_edits, data_edits):
    kind, meta, data = sample
    with contextlib.suppress(CorruptObjectError):
        stored = kind, edited(meta, meta_edits), edited(data, data_edits)
        gathered(stored, list(outline_of(*stored)) if kind == "folder" else None)

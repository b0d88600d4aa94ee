"""Any input either decodes or raises CorruptObjectError."""

import contextlib
import struct
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.values.support import repeatable, store
from trionode.errors import CorruptObjectError
from trionode.limits import MiB
from trionode.values import decode, decode_call, decode_exception
from trionode.values.paths import listing
from trionode.values.plain import META

SHARED = [1]
FOLDER_META, LISTING = listing.pack(
    [
        listing.FolderEntry(b"d", listing.DIRECTORY, 0o755),
        listing.FolderEntry(b"d/f", listing.FILE, 0o644, 2),
        listing.FolderEntry(b"l", listing.LINK, target=b"d/f"),
        listing.FolderEntry(b"n", listing.FILE, target=b"d/f"),
    ]
)
SAMPLES = [
    store(np.arange(6).reshape(2, 3).T),
    store(np.zeros(2, [("a", "M8[5s]"), ("b", "U2", (2,))])),
    store({"a": [1, 2.5, None]}),
    store({(1, 2**70): [np.arange(3), np.float32(1), np.str_("a"), bytearray(2), SHARED, SHARED]}),
    store([{1}, np.arange(3)]),
    ("folder", FOLDER_META, LISTING + b"hi"),
]
edits = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 1), st.binary(max_size=2)), max_size=2)


def edited(original, changes):
    data = bytearray(original)
    for position, length, replacement in changes:
        position %= len(data) + 1
        data[position : position + length] = replacement
    return bytes(data)


@repeatable
@given(st.sampled_from(["bytes", "array", "plain", "pickle", "file", "folder"]), st.binary(), st.binary())
def test_noise_decodes_or_is_corrupt(kind, meta, data):
    with contextlib.suppress(CorruptObjectError):
        decode(kind, meta, data)
    with contextlib.suppress(CorruptObjectError):
        decode_call(kind, meta, data, [])
    assert decode_exception(meta + data, allow_pickle=True) is None


@settings(repeatable, max_examples=400)
@given(st.sampled_from(SAMPLES), edits, edits, st.booleans())
def test_a_damaged_object_decodes_or_is_corrupt(sample, meta_edits, data_edits, copy):
    kind, meta, data = sample
    with contextlib.suppress(CorruptObjectError):
        decode(kind, edited(meta, meta_edits), edited(data, data_edits), copy=copy)


def test_a_damaged_pickle_is_never_started():
    kind, meta, data = store({1, 2j})
    for position in range(len(data)):
        with pytest.raises(CorruptObjectError):
            decode(kind, meta, edited(data, [(position, 1, bytes([data[position] ^ 1]))]))


@pytest.mark.parametrize(
    ("dtype", "shape", "size"),
    [
        ("|O8", [1], 8),
        ("O", [1], 8),
        ("T", [1], 16),
        ([[["a", "|O8", 0, None]], 8, False], [1], 8),
        ([[["a", "<i8", 4, None]], 8, False], [1], 8),
        (["<i4", [2]], [1], 8),
        ("<i8", [2], 8),
        ("<i8", [-1], 8),
        ("<i8", [1.0], 8),
        ("<i8", [2**61, 8], 0),
        ("<i8", [0, 2**62, 2**62], 0),
        ("<i8", [1] * 65, 8),
        ("<U0", [2**40], 0),
        ("<M8[0s]", [1], 8),
    ],
)
def test_an_impossible_array_is_corrupt(dtype, shape, size):
    with pytest.raises(CorruptObjectError):
        decode("array", msgpack.packb([dtype, shape, False]), bytes(size), copy=True)


@pytest.mark.parametrize(
    ("meta", "data"),
    [
        (b"", (b"\xdd" + struct.pack(">I", 50_000)) * 500 + bytes(50_000)),
        (b"", b"\x91" * 100_000),
        (b"", msgpack.packb(msgpack.Timestamp(1))),
        (struct.pack("<QQ", 1, 2**60), b"\xc0"),
        (struct.pack("<QQ", 1, 1), b"\xc0" + struct.pack("<Q", 2**63)),
    ],
    ids=["false lengths", "deep", "timestamp", "many buffers", "huge buffer"],
)
def test_false_claims_in_plain_data_allocate_little(meta, data):
    tracemalloc.start()
    try:
        with pytest.raises(CorruptObjectError):
            decode("plain", meta, data)
        assert tracemalloc.get_traced_memory()[1] < 8 * MiB
    finally:
        tracemalloc.stop()


def test_an_error_from_the_users_class_passes_through():
    class Missing:
        def __reduce__(self):
            return __import__, ("a_module_that_is_not_installed",)

    with pytest.raises(ModuleNotFoundError):
        decode(*store(Missing()))


@pytest.mark.parametrize(
    "head",
    [b"\x91" * 1000 + b"\x01\x01", msgpack.packb("x" * 100_000) + b"\x01"],
    ids=["deep", "long"],
)
@pytest.mark.parametrize("has_meta", [False, True])
def test_an_error_does_not_quote_the_value_before_stray_bytes(head, has_meta):
    meta = META.pack(len(head), 0) if has_meta else b""
    with pytest.raises(CorruptObjectError, match="extra data") as caught:
        decode("plain", meta, head)
    assert len(str(caught.value)) < 200

"""Objects' bytes, as whole values and as parts."""

import contextlib
import struct
from collections.abc import Mapping
from unittest import mock

import msgpack
import numpy as np

from trionode import values
from trionode.api import part_reads
from trionode.values import layout, paced_msgpack, plain_tensors
from trionode.values.parts import outline, selection
from trionode.values.parts.assembly import Assembly

from .folders import folder_samples
from .inputs import joined, split

KINDS = ["bytes", "array", "plain", "file", "folder"]  # a pickle runs code, by design
_STORAGE_BYTES = 4096
_MSGPACK_OPTIONS = {"strict_map_key": False, "unicode_errors": "surrogatepass"}


def value(data):
    if len(data) > 1:
        values.decode(KINDS[data[0] % len(KINDS)], *split(data[1:]), allow_pickle=False, copy=data[0] > 127)


def value_samples():
    import torch

    state = torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    state["view"] = state["weight"].detach()[::2]
    tensors = {"a": torch.ones(4, 3).bfloat16().T, "b": torch.empty(0, 2)}
    records = np.zeros(2, [("a", "<i4", (2,)), ("b", "M8[s]")])
    for sample in (
        b"x",
        np.ones((2, 3)).T,
        records,
        state,
        tensors,
        {1: (2**70, np.int8(1), [records, "\ud800"])},
    ):
        payload = values.encode(sample)
        yield bytes([KINDS.index(payload.kind)]) + joined(payload)


def part(data):
    """List an object, and make all its items, and some rows of each."""
    if len(data) < 2:
        return
    kind = KINDS[data[0] % len(KINDS)]
    meta, body = split(data[1:])
    whole = outline.parse(kind, meta, len(body), body[: outline.head_bytes(kind, meta, len(body))])
    keys = list(whole) if isinstance(whole, Mapping) else None
    if keys is not None:
        selection.entries(whole)
    for rows in None, slice(1, None, 2), slice(None, None, -1):
        try:
            assembly = Assembly(selection.pick(whole, keys, rows))
        except (TypeError, KeyError):  # It has no rows, or a key that does not equal itself.
            return
        reads, supplies = part_reads.plan(assembly.wants)
        for read in reads:
            assert 0 <= read.start < read.end <= len(body)
            read.deliver(memoryview(body)[read.start : read.end])
        assembly.build(supplies, copy=data[0] > 127)


def part_samples():
    folders = [bytes([KINDS.index("folder")]) + sample for sample in folder_samples()]
    return [*value_samples(), *folders]


def long_value(data):
    """The parser of long msgpack, with a tiny window, agrees with that of short msgpack."""
    whole = None
    paced = None
    with contextlib.suppress(ValueError, TypeError):
        whole = repr(layout.unpack(data))
    with contextlib.suppress(ValueError, TypeError), mock.patch.object(paced_msgpack, "WINDOW_BYTES", 16):
        paced = repr(paced_msgpack.unpack(memoryview(data), _MSGPACK_OPTIONS))
    assert paced == whole, (paced, whole)


def long_value_samples():
    return [msgpack.packb({"a": list(range(40)), 2: {"text": "x" * 50, "deeper": [[1.5, None], b"y" * 20]}})]


def tensor(data):
    """The recipe of one tensor of a state dict. If it parses, it says truly how far the tensor reaches."""
    import torch

    try:
        recipe = plain_tensors.parse(data)
    except (ValueError, TypeError, struct.error):
        return
    if recipe.end <= _STORAGE_BYTES:
        storage = torch.zeros(recipe.end, dtype=torch.uint8).untyped_storage()
        loaded = plain_tensors.load(recipe, None if recipe.buffer is None else storage)
        assert tuple(loaded.shape) == recipe.shape
        assert storage.nbytes() == recipe.end  # torch grows a storage that is too small for its view.


def tensor_samples():
    import torch  # noqa: F401  # Importing it takes longer than one input may.

    for form in ("float32", (2, 3), (1, 2), True, True), ("bfloat16", (0, 2), (2, 1), False, False):
        yield struct.pack("<IQ", 0, 1) + msgpack.packb(form)

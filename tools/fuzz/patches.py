"""Patches, and the tables of files and buffers that their encoder reads in an object."""

import contextlib

import numpy as np

from trionode import delta
from trionode.errors import TrionodeError

from .inputs import split
from .values import KINDS


class MemorySource:
    def __init__(self, data):
        self.data = memoryview(data)
        self.size = len(data)

    def read(self, offset, length):
        assert 0 <= offset <= offset + length <= self.size
        return self.data[offset : offset + length]


PATCH_BASE = MemorySource(np.random.default_rng(0).bytes(2048))


def patch(data):
    """As a piece, and as the record of a block."""
    with contextlib.suppress(TrionodeError):
        assert delta.pack_piece(delta.parse_piece(data)) == data
    delta.decode_block(memoryview(data), PATCH_BASE, memoryview(bytearray(PATCH_BASE.size)))


def patch_samples():
    recipe = delta.Recipe("bytes", b"")
    old = np.frombuffer(PATCH_BASE.data, "<u4")
    steps = np.arange(len(old), dtype="<u4")
    for new in old, old + steps % 3, old + steps * (steps % 9 == 0), np.append(steps[:150] % 5, old[:-150]):
        record = delta.BlockEncoder(PATCH_BASE, recipe, MemorySource(new.tobytes()), recipe).encode(0)
        yield record
        yield delta.pack_piece([delta.PatchedBlock(1, 2, record)])


def hints(data):
    """Whatever an object's recipe and head say, its patch from a shifted copy of it rebuilds it."""
    if len(data) < 2:
        return
    meta, body = split(data[1:])
    if not body:
        return
    recipe = delta.Recipe(KINDS[data[0] % len(KINDS)], meta)
    # The second base has the target's head and so its parts, and little else in common.
    for old in bytes(24) + body, body[: len(body) // 2] + body[len(body) // 2 :][::-1]:
        base = MemorySource(old)
        encoder = delta.BlockEncoder(base, recipe, MemorySource(body), recipe)
        encoder.estimate()
        encoder._aligner.pairs.hints(0, len(body))  # A short object is otherwise encoded without them.
        record = encoder.encode(0)
        if record is not None:
            rebuilt = bytearray(len(body))
            try:
                delta.decode_block(record, base, memoryview(rebuilt))
            except TrionodeError as error:
                raise AssertionError("the encoder made a record that is refused") from error
            assert rebuilt == body

"""Versions of data, and a patch's whole way from one to the other."""

import numpy as np

from trionode import limits, values
from trionode.delta import BlockEncoder, Recipe, decode_block

BYTES = Recipe("bytes", b"")


class Source:
    """Refuses a read outside the object, and keeps the length of each."""

    def __init__(self, data, recipe=BYTES):
        self.data = memoryview(data if isinstance(data, bytes) else data.tobytes())
        self.size = len(self.data)
        self.recipe = recipe
        self.reads = []

    def read(self, offset, length):
        assert length > 0
        assert 0 <= offset <= self.size - length
        self.reads.append(length)
        return self.data[offset : offset + length]


def source_of(data):
    return data if isinstance(data, Source) else Source(data)


def stored(payload):
    body = bytearray(payload.size)
    payload.read_into(0, memoryview(body))
    payload.close()
    return Source(bytes(body), Recipe(payload.kind, payload.meta))


def stored_value(value):
    return stored(values.encode(value))


def encoder_of(base, target):
    base = source_of(base)
    target = source_of(target)
    return BlockEncoder(base, base.recipe, target, target.recipe)


def patch(base, target):
    """The bytes that cross, and the target as it was rebuilt."""
    base = source_of(base)
    target = source_of(target)
    encoder = encoder_of(base, target)
    rebuilt = bytearray(target.size)
    crossing = 0
    for index, start in enumerate(range(0, target.size, limits.BLOCK_BYTES)):
        out = memoryview(rebuilt)[start : start + limits.BLOCK_BYTES]
        record = encoder.encode(index)
        if record is None:
            out[:] = target.data[start : start + len(out)]
            crossing += len(out)
        else:
            decode_block(memoryview(record), base, out)
            crossing += len(record)
    return crossing, bytes(rebuilt)


def patch_size(base, target):
    """The bytes that cross, once the patch has proved exact."""
    target = source_of(target)
    crossing, rebuilt = patch(base, target)
    is_exact = rebuilt == target.data.obj  # Apart, so that pytest does not print megabytes.
    assert is_exact
    return crossing


def fp32(rng, size):
    return rng.standard_normal(size // 4, np.float32) * np.float32(0.02)


def bf16(rng, size):
    return (fp32(rng, size * 2).view(np.uint32) >> 16).astype(np.uint16)


def stepped(rng, weights, share=0.02):
    """After a training step: all floats move a little, or ``share`` of the bf16 words do."""
    if weights.dtype.kind == "f":
        return weights + (rng.standard_normal(weights.shape, np.float32) * 1e-6).astype(weights.dtype)
    result = weights.copy()
    positions = rng.integers(0, weights.size, int(weights.size * -np.log1p(-share)))
    result.reshape(-1)[positions] += rng.choice([-2, -1, -1, -1, 1, 1, 1, 2], len(positions)).astype(
        weights.dtype
    )
    return result

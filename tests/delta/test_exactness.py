"""Whatever the two objects are, a patch rebuilds the target bit for bit."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.delta.support import Source, bf16, encoder_of, fp32, patch, patch_size, stepped
from trionode import limits
from trionode.delta import Recipe, decode_block

DTYPES = [*"?bBhHiIqQefdgFDG", ">i2", ">f4", ">f8", "M8[ns]", "m8[s]", "S5", "U3", "V7", "i1,f8,i2"]
FILLINGS = {
    "noise": lambda rng, size: rng.bytes(size),
    "zeros": lambda rng, size: bytes(size),
    "bf16": lambda rng, size: bf16(rng, size + 2).tobytes()[:size],
    "integers": lambda rng, size: rng.integers(0, 100, size // 8 + 1).tobytes()[:size],
    "repeats": lambda rng, size: (rng.bytes(37) * size)[:size],
}
sizes = st.integers(0, 300) | st.integers(0, 20_000)
edits = st.tuples(st.sampled_from(["insert", "remove", "overwrite", "move", "nudge"]), st.floats(0, 1), sizes)


def edited(rng, data, edit, place, size):
    start = int(place * len(data))
    before, middle, after = data[:start], data[start : start + size], data[start + size :]
    if edit == "insert":
        return before + rng.bytes(size) + middle + after
    if edit == "remove":
        return before + after
    if edit == "overwrite":
        return before + rng.bytes(len(middle)) + after
    if edit == "move":
        return middle + before + after
    nudges = rng.random(len(middle)) < rng.random()
    return before + (np.frombuffer(middle, np.uint8) + nudges).tobytes() + after


@settings(max_examples=100)
@given(
    st.sampled_from(sorted(FILLINGS)),
    sizes,
    st.lists(edits, max_size=5),
    st.sampled_from([1000, 1024, 4096, 4099, 1 << 20]),
    st.integers(0, 1 << 32),
)
def test_any_edits_at_any_block_size(filling, size, changes, block_bytes, seed):
    rng = np.random.default_rng(seed)
    base = target = FILLINGS[filling](rng, size)
    for change in changes:
        target = edited(rng, target, *change)
    with mock.patch.object(limits, "BLOCK_BYTES", block_bytes):
        assert patch_size(base, target) <= len(target)
        estimate = encoder_of(base, target).estimate()
    assert 0 <= estimate.patch_share <= estimate.changed_share <= 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    rng = np.random.default_rng(0)
    width = np.dtype(dtype).itemsize
    base = rng.integers(0, 256, (5001, width), np.uint8)
    target = base.copy()
    target[rng.integers(0, len(base), 100)] = rng.integers(0, 256, (100, width), np.uint8)
    assert patch_size(base, target) < 0.08 * base.size


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize("spacing", [1, 50])
def test_nan_payloads_signed_zeros_and_the_widest_differences(width, spacing):
    bits = 8 * width
    infinity = int(np.array(np.inf, f"f{width}").view(f"u{width}"))
    sign = 1 << (bits - 1)
    special = np.array([0, sign, infinity, infinity + 1, infinity + 2, sign - 1, 2 * sign - 1], f"u{width}")
    rng = np.random.default_rng(0)
    base = rng.choice(special, 20_000)
    target = base.copy()
    target[::spacing] += np.uint8(1)
    target[::97] = rng.choice(special, len(target[::97]))
    assert patch_size(base, target) < 0.3 * base.nbytes


@pytest.mark.parametrize("weights", [bf16, fp32])
@pytest.mark.parametrize("shift", range(1, 9))
def test_words_are_found_at_any_offset(weights, shift):
    rng = np.random.default_rng(0)
    base = weights(rng, 100_000)
    target = stepped(rng, base)
    assert patch_size(base, rng.bytes(shift) + target.tobytes()) < 1.03 * patch_size(base, target) + 50


def test_nothing_drifts_over_a_thousand_versions():
    rng = np.random.default_rng(0)
    weights = bf16(rng, 4000)
    followed = weights.tobytes()
    for version in range(1000):
        weights = stepped(rng, weights)
        target = bytes(version % 3) + weights.tobytes()
        crossing, followed = patch(followed, target)
        assert crossing < 600
    assert followed == target


@pytest.mark.parametrize("kind", ["plain", "pickle", "folder", "array", "of a later release"])
def test_a_malformed_recipe_is_no_hint(kind):
    rng = np.random.default_rng(0)
    base = rng.bytes(20_000)
    target = base[:5000] + b"new" + base[5000:]
    numbers = [0, 1, 100, 19_999, 20_000, 1 << 63]
    metas = [b"", b"x", *(np.array(number, "<u8").tobytes() for number in numbers)]
    metas += [np.array([first, second], "<u8").tobytes() for first in numbers for second in numbers]
    for meta in metas:
        assert patch_size(Source(base, Recipe(kind, meta)), Source(target, Recipe(kind, meta))) < 200


def test_threads_decode_at_once():
    rng = np.random.default_rng(0)
    weights = fp32(rng, 200_000)
    base = Source(weights)
    targets = [stepped(rng, weights).tobytes() for _ in range(4)]

    def follow(target):
        record = encoder_of(base, target).encode(0)
        out = bytearray(len(target))
        for _ in range(20):
            decode_block(record, base, memoryview(out))
            if out != target:
                return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(follow, targets))

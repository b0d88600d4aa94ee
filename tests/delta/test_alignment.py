"""An edit costs about its own size, and spoils nothing else, even while a training step changes words everywhere."""

import io
import json
import tracemalloc

import numpy as np
import pytest

from tests.delta.support import Source, bf16, encoder_of, fp32, patch_size, stepped, stored, stored_value
from trionode import limits, values
from trionode.limits import KiB, MiB

STEPS = {"bf16 at 2%": (bf16, 0.02), "bf16 at 12%": (bf16, 0.12), "fp32": (fp32, 1)}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module", params=STEPS)
def step(request):
    """Weights before and after a step, and the size of that step's patch."""
    weights, share = STEPS[request.param]
    rng = np.random.default_rng(1)
    old = weights(rng, 4 * MiB)
    new = stepped(rng, old, share)
    return old.tobytes(), new.tobytes(), patch_size(old, new)


def assert_costs(base, target, expected, slack=4 * KiB):
    size = patch_size(base, target)
    assert size <= 1.03 * expected + slack
    share = encoder_of(base, target).estimate().patch_share
    assert share == pytest.approx(
        size / (target.size if isinstance(target, Source) else len(target)), abs=0.15
    )


def tensors_of(data, count=24):
    """Two thirds of them have the same size."""
    unit = len(data) // count // 8 * 8
    sizes = [unit - (0 if number % 3 else 8 * (number + 1)) for number in range(count)]
    starts = np.cumsum([0, *sizes])
    return {
        f"layer{number}": np.frombuffer(data, np.uint16, size // 2, starts[number])
        for number, size in enumerate(sizes)
    }


def rearranged(rng, tensors):
    """With one added, one removed, one renamed, and all in another order."""
    tensors = {**tensors, "added": bf16(rng, 30_000)}
    del tensors["layer4"]
    tensors["a much longer name"] = tensors.pop("layer7")
    return {str(key): tensors[key] for key in rng.permutation(list(tensors))}


def safetensors(tensors, metadata):
    ends = np.cumsum([tensor.nbytes for tensor in tensors.values()]).tolist()
    header = {key: [end - tensors[key].nbytes, end] for key, end in zip(tensors, ends, strict=True)}
    text = json.dumps({"__metadata__": metadata, **header}).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *tensors.values()])


def folder(root, files):
    root.mkdir()
    for name, contents in files.items():
        (root / name).write_bytes(contents)
    return stored(values.open_path(root))


@pytest.mark.parametrize(
    ("weights", "share", "most"), [(bf16, 0.02, 0.012), (bf16, 0.12, 0.05), (fp32, 1, 0.45)]
)
def test_a_training_step(rng, weights, share, most):
    old = weights(rng, 2 * MiB)
    assert patch_size(stored_value(old), stored_value(stepped(rng, old, share))) <= most * old.nbytes


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "f8"])
def test_numbers_of_any_width_that_all_move_a_little(rng, dtype):
    width = np.dtype(dtype).itemsize
    old = np.frombuffer(rng.bytes(200_000), f"i{width}")
    new = old + rng.integers(-2, 3, len(old), f"i{width}")
    assert patch_size(old.view(dtype), new.view(dtype)) < 3 / 8 * len(old)


def test_an_unchanged_block_is_one_short_run_and_one_read(rng):
    base = Source(rng.bytes(3 * MiB + 55))
    encoder = encoder_of(base, base.data.obj)
    assert base.reads == []
    assert [len(encoder.encode(index)) for index in range(4)] == [13] * 4
    assert sum(base.reads) == base.size
    assert encoder.estimate() == (0, 0)


def test_one_changed_byte(rng):
    old = rng.bytes(2 * MiB)
    assert patch_size(old, old[:1_500_001] + b"!" + old[1_500_002:]) < 100


@pytest.mark.parametrize(
    ("place", "count"), [(0, 1), (MiB - 6, 70_001), (2_500_001, 3 * MiB + 2), (3_100_000, 8)]
)
def test_bytes_inserted_and_appended(rng, step, place, count):
    old, new, usual = step
    assert_costs(old, new[:place] + rng.bytes(count) + new[place:] + rng.bytes(999), usual + count)


@pytest.mark.parametrize("count", [3, 3 * MiB + 1])
def test_bytes_removed_in_two_places(step, count):
    old, new, usual = step
    target = new[:300_001] + new[300_001 + count : -500_000] + new[-400_000:]
    assert_costs(old, target, usual * len(target) / len(new))


def test_a_hundred_small_edits(rng, step):
    old, new, usual = step
    target = bytearray(new)
    for place in rng.integers(0, len(new), 100):
        target[place : place + rng.integers(0, 40)] = rng.bytes(rng.integers(0, 40))
    assert_costs(old, bytes(target), usual, slack=100 * 300)


def test_the_base_is_found_again_after_searches_have_backed_off(rng, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 16 * KiB)
    old = bf16(rng, MiB)
    new = stepped(rng, old).tobytes()
    inserted = 50 * limits.BLOCK_BYTES + 1
    target = new[:1000] + rng.bytes(inserted) + new[1000:] + b"appended"
    assert_costs(old, target, patch_size(old, new), slack=inserted + limits.BLOCK_BYTES)


@pytest.mark.parametrize("kind", ["small integers", "flags", "text"])
def test_data_that_resembles_itself_at_a_wrong_shift(rng, kind):
    old = {
        "small integers": lambda: rng.integers(0, 200, 200_000).tobytes(),
        "flags": lambda: (rng.random(1_600_000) < 0.3).tobytes(),
        "text": lambda: "".join(f"INFO step {n} loss {rng.random():.4f}\n" for n in range(60_000)).encode(),
    }[kind]()
    assert_costs(old, old[:200_000] + old[200_800:-5000], 0)


def test_a_safetensors_file_whose_header_grew(step):
    old, new, usual = step
    assert_costs(safetensors(tensors_of(old), "step 9"), safetensors(tensors_of(new), "step 10"), usual)


def test_a_safetensors_file_that_was_rearranged(rng, step):
    old, new, usual = step
    target = safetensors(rearranged(rng, tensors_of(new)), "")
    assert_costs(safetensors(tensors_of(old), ""), target, usual * 23 / 24 + 30_000)


@pytest.mark.parametrize("count", [24, 600])
def test_a_dict_that_was_rearranged(rng, step, count):
    old, new, usual = step
    base = stored_value(tensors_of(old, count))
    assert base.recipe.kind == "plain"
    assert_costs(
        base, stored_value(rearranged(rng, tensors_of(new, count))), usual + 30_000, slack=count * 150
    )


@pytest.mark.parametrize("form", ["state dict", "torch.save"])
def test_torch_tensors_that_were_rearranged(rng, step, form):
    torch = pytest.importorskip("torch")

    def saved(tensors):
        state = {key: torch.from_numpy(array.copy()).view(torch.bfloat16) for key, array in tensors.items()}
        if form == "state dict":
            return stored_value(state)
        torch.save(state, file := io.BytesIO())
        return Source(file.getvalue())

    old, new, usual = step
    assert_costs(saved(tensors_of(old)), saved(rearranged(rng, tensors_of(new))), usual * 23 / 24 + 36_000)


@pytest.mark.parametrize("changed", [10, 300])
def test_a_folder_of_small_files_of_which_some_change_size(rng, tmp_path, changed):
    old = {f"file{number:04}": rng.bytes(rng.integers(500, 1500)) for number in range(1000)}
    new = dict(old)
    for name in rng.choice(list(old), changed, replace=False):
        new[name] = old[name][:200] + b"edited" + old[name][200 + rng.integers(0, 30) :]
    assert_costs(folder(tmp_path / "old", old), folder(tmp_path / "new", new), changed * 100, slack=500)


def test_a_folder_with_files_added_removed_and_renamed(rng, tmp_path):
    old = {f"file{number:03}": bf16(rng, 8000) for number in range(200)}
    new = {name: stepped(rng, contents) for name, contents in old.items()}
    base = folder(tmp_path / "old", old)
    usual = patch_size(base, folder(tmp_path / "stepped", new))
    new["a large one"] = rng.bytes(3 * MiB + 1)
    for number in range(0, 200, 10):
        new[f"renamed{200 - number}"] = new.pop(f"file{number:03}")
        del new[f"file{number + 5:03}"]
    assert patch_size(base, folder(tmp_path / "new", new)) < usual + 3 * MiB + 10 * KiB


@pytest.mark.parametrize("make", [bf16, fp32, lambda rng, size: rng.bytes(size)])
def test_unrelated_data_gains_nothing(rng, make):
    encoder = encoder_of(make(rng, 2 * MiB), make(rng, 2 * MiB))
    assert encoder.estimate() == (1, 1)
    assert [encoder.encode(0), encoder.encode(1)] == [None, None]


def test_changes_that_save_under_40_percent_are_not_used(rng):
    old = fp32(rng, MiB)
    encoder = encoder_of(old, old.view(np.uint32) ^ rng.integers(0, 1 << 20, len(old), np.uint32))
    assert encoder.estimate() == (1, 1)
    assert encoder.encode(0) is None


def test_searches_back_off_on_unrelated_data(rng, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 16 * KiB)
    base = Source(rng.bytes(4 * MiB))
    encoder = encoder_of(base, rng.bytes(4 * MiB))
    reads = []
    for index in range(256):
        base.reads.clear()
        encoder.encode(index)
        reads.append(len(base.reads))
    assert sum(count > 1 for count in reads) <= 8 + 256 // 16


def test_an_estimate_reads_little_and_counts_frozen_layers(rng):
    old = bf16(rng, 8 * MiB)
    base = Source(old)
    target = Source(np.concatenate([old[: 3 * MiB], stepped(rng, old[3 * MiB :])]))
    encoder = encoder_of(base, target)
    estimate = encoder.estimate()
    assert sum(base.reads + target.reads) < 300 * KiB
    assert estimate.changed_share == 0.25
    assert estimate.patch_share == pytest.approx(patch_size(base, target) / target.size, rel=0.4)
    assert encoder.estimate() == estimate


class Endless(Source):
    """Far larger than memory. Its blocks are one, each XORed with its own number. ``start`` bytes are left out."""

    def __init__(self, block, start=0):
        super().__init__(block)
        self.size = (8 << 30) - start
        self.start = start

    def read(self, offset, length):
        self.reads.append(length)
        first, skip = divmod(offset + self.start, MiB)
        low = skip // 8 * 8
        parts = []
        for number in range(first, first + (skip + length - 1) // MiB + 1):
            high = min(skip + length + 7 - (number - first) * MiB, MiB) // 8 * 8
            mask = np.uint64((number + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
            parts.append(np.frombuffer(self.data[low:high], np.uint64) ^ mask)
            low = 0
        return np.concatenate(parts).view(np.uint8).data[skip % 8 :][:length]


def test_memory_and_reads_stay_small_for_a_shift_of_gigabytes(rng):
    block = bf16(rng, MiB)
    base = Endless(block)
    target = Endless(stepped(rng, block, 0.12), start=(5 << 30) + 1)
    target.size = 1 << 30
    tracemalloc.start()
    try:
        encoder = encoder_of(base, target)
        assert encoder.estimate().patch_share < 0.2
        assert len(encoder.encode(0)) < 0.2 * MiB
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * MiB
    assert max(base.reads + target.reads) <= MiB

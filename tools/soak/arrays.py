"""The values that are stored. Each is made from a seed and says which, so any reader can check every byte."""

import numpy as np

VERSIONS = 1 << 40  # The seeds from here on stand for versions of a model. Their low 20 bits count the steps.


def make(seed):
    """An array that says which seed made it. A few are larger than a node's memory."""
    if seed >= VERSIONS:
        return make_version(seed)
    rng = np.random.default_rng(seed)
    items = rng.choice([2, 500, 20_000, 500_000, 5_000_000], p=[0.3, 0.3, 0.25, 0.14, 0.01])
    return np.arange(items + rng.integers(100), dtype="u8") * (seed | 1) + seed


def make_version(seed):
    """Its model's weights with a few changed. Some versions also have a new part, which shifts the rest."""
    model = np.random.default_rng(seed >> 20)
    items = model.choice([40_000, 500_000, 1_500_000, 4_500_000], p=[0.3, 0.4, 0.25, 0.05])
    array = model.integers(0, 1 << 63, items, "u8")
    rng = np.random.default_rng(seed)
    array[rng.integers(items, size=items // 50)] += 1
    if rng.random() < 0.3:
        part = rng.integers(0, 1 << 63, rng.choice([1, items // 10]), "u8")
        array = np.insert(array, rng.integers(items), part)
    array[0] = seed
    return array


def check(array):
    seed = int(array[0])
    assert np.array_equal(array, make(seed)), f"wrong bytes in the object of seed {seed}"
    return seed


def halves(array):
    return array[: len(array) // 2], array[len(array) // 2 :]

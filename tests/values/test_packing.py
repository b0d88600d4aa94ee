"""Packed views hold the same bytes as before, and share the same ones."""

import random

import numpy as np
import pytest

from trionode.values.packing import View, pack

SIZE = 4096


def addresses(view):
    """The address of each byte of each item."""
    strides = [stride * view.item_bytes for stride in view.strides]
    indices = np.indices((*view.shape, view.item_bytes)).reshape(len(strides) + 1, -1)
    return view.start + np.array([*strides, 1]) @ indices


def view_of(array, memory):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(array.ctypes.data - memory.ctypes.data, array.shape, strides, array.itemsize)


def random_view(memory, rng):
    array = memory.view(rng.choice(["u1", "u2", "u4", "u4", "u4"]))
    array = array.reshape(rng.choice([(-1,), (16, -1), (16, -1), (4, 4, -1)]))
    cuts = []
    for length in array.shape:
        first = rng.randrange(length)
        cuts.append(slice(first, first + rng.choice([1, 2, 5, length]), rng.choice([1, 1, 2, 3])))
    array = array[tuple(cuts)]
    match rng.randrange(8):
        case 0:
            array = array.T
        case 1:
            array = np.broadcast_to(array, (2, *array.shape))
        case 2 if len(array) > 1:
            array = np.lib.stride_tricks.sliding_window_view(array, 2, axis=0)
        case 3 if array.ndim > 1:
            array = array.diagonal()
    return view_of(array, memory)


def test_random_views_keep_their_bytes_and_their_overlaps():
    rng = random.Random(0)
    # There is room to spare, since whole rows are read.
    memory = np.frombuffer(rng.randbytes(3 * SIZE), np.uint8)
    for _ in range(1500):
        views = {random_view(memory[:SIZE], rng) for _ in range(rng.randint(1, 4))}
        packing = pack(views, max(view.item_bytes for view in views))
        packed = np.frombuffer(packing.gather(memory).tobytes(), np.uint8)
        old = np.concatenate([addresses(view) for view in views])
        new = np.concatenate([addresses(packing.moved[view]) for view in views])
        assert len(packed) == packing.size <= SIZE
        assert (packed[new] == memory[old]).all()
        assert len(np.unique(old * SIZE + new)) == len(np.unique(old)) == len(np.unique(new))
        assert all(place.start % place.item_bytes == 0 for place in packing.moved.values())


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: [x[:, 8:16]],
        lambda x: [x[:, 8:16].T, x[3, 9:11], x[:, 12:20]],
        lambda x: [x[:, :2], x[:, -2:]],
        lambda x: [x[0], x[-1]],
        lambda x: [x[::2, ::3]],
        lambda x: [x.diagonal()],
        lambda x: [x.reshape(4, 16, 64)[:, 2:4, 5:9]],
        lambda x: [x.reshape(-1)[60:-4].reshape(63, 64)[:, :8]],
    ],
)
def test_nothing_but_the_items_is_kept(cut):
    matrix = np.zeros((64, 64), np.float32)
    arrays = cut(matrix)
    for array in arrays:
        np.ndarray(array.shape, array.dtype, matrix, view_of(array, matrix).start, array.strides).fill(1)
    assert pack({view_of(array, matrix) for array in arrays}, 4).size == 4 * matrix.sum()

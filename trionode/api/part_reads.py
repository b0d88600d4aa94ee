"""Plans the reads that bring some views of an object, and puts their bytes in place. It does no I/O.

A view is cut into *cuts*, none of which spans a block that it does not need. Cuts that lie close share a read.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import limits
from ..store.memory.mapping import scratch
from ..values import pacing
from ..values.packing import View
from ..values.parts.assembly import Supply
from ..values.payload import Array

_READ_BYTES = 4 * limits.BLOCK_BYTES  # About the longest read. It bounds the memory beside the part.
_CUT_ITEMS = 16  # Planning or copying one cut costs this many items of work.


class _Cut(NamedTuple):
    source: View
    target: Array  # It has the shape of the source.


class Read:
    """One range of the object, and where its bytes go."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.end = start
        self.cuts: list[_Cut] = []
        self.kept_bytes = 0  # The size of all its cuts.

    def deliver(self, data: memoryview) -> None:
        """Copy the cuts out of the range's bytes."""
        for source, target in pacing.paced(self.cuts, _CUT_ITEMS):
            strides = [stride * source.item_bytes for stride in source.strides]
            target[...] = np.ndarray(source.shape, target.dtype, data, source.start - self.start, strides)


def plan(wants: Sequence[View]) -> tuple[list[Read], list[Supply]]:
    """The supplies are valid once every read has been delivered."""
    cuts: list[_Cut] = []
    supplies = []
    for view in pacing.paced(wants, _CUT_ITEMS):
        memory = scratch(size_of(view))
        if len(memory) == view.end() - view.start:
            strides = view.strides
            cuts += pacing.paced(_cut_range(view.start, memory), _CUT_ITEMS)
        else:
            strides, whole = _without_gaps(view, memory)
            cuts += pacing.paced(_cut_strided(whole), _CUT_ITEMS)
        supplies.append(Supply(memory.toreadonly(), strides, partial(_if_large, memory)))
    return _merge(cuts), supplies


def size_of(view: View) -> int:
    """The bytes of its items or, if those overlap, of the range that they lie in."""
    return min(math.prod(view.shape) * view.item_bytes, view.end() - view.start)


def _if_large(memory: memoryview) -> memoryview | None:
    """A small tensor gets torch's own memory, which can be resized, as it does in a small object."""
    return memory if len(memory) >= limits.SMALL_BYTES else None


def _cut_range(start: int, memory: memoryview) -> Iterator[_Cut]:
    """The cuts meet at the ends of blocks, so that no block is read twice."""
    target = np.frombuffer(memory, np.uint8)
    while len(target):
        size = min(len(target), _READ_BYTES - start % _READ_BYTES)
        yield _Cut(View(start, (size,), (1,), 1), target[:size])
        start += size
        target = target[size:]


def _without_gaps(view: View, memory: memoryview) -> tuple[tuple[int, ...], _Cut]:
    """The view's strides in ``memory``, and all of it as one cut, whose axes go from the longest stride down."""
    axes = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    shape = tuple(view.shape[axis] for axis in axes)
    source = View(view.start, shape, tuple(view.strides[axis] for axis in axes), view.item_bytes)
    target = np.frombuffer(memory, f"V{view.item_bytes}").reshape(shape)
    strides = tuple(target.strides[axes.index(axis)] // view.item_bytes for axis in range(len(axes)))
    return strides, _Cut(source, target)


def _cut_strided(cut: _Cut) -> Iterator[_Cut]:
    source, target = cut
    if _is_one_read(source):
        yield cut
        return
    length, *shape = source.shape
    stride, *strides = source.strides
    step_bytes = stride * source.item_bytes
    row = View(source.start, tuple(shape), tuple(strides), source.item_bytes)
    if _is_one_read(row) and step_bytes - (row.end() - row.start) < limits.BLOCK_BYTES:
        count = max(1, _READ_BYTES // step_bytes)
        for first in range(0, length, count):
            rows = target[first : first + count]
            yield _Cut(source._replace(start=source.start + first * step_bytes, shape=rows.shape), rows)
    else:
        for index in range(length):
            yield from _cut_strided(
                _Cut(row._replace(start=row.start + index * step_bytes), target[index, ...])
            )


def _is_one_read(view: View) -> bool:
    """Whether it is a single item, or is short and has no gap in which a block would fit."""
    extent = view.item_bytes
    for length, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if length > 1:
            step_bytes = stride * view.item_bytes
            if step_bytes - extent >= limits.BLOCK_BYTES:
                return False
            extent += (length - 1) * step_bytes
    return extent <= max(_READ_BYTES, view.item_bytes)


def _merge(cuts: list[_Cut]) -> list[Read]:
    reads: list[Read] = []
    for cut in pacing.paced(sorted(cuts, key=lambda cut: cut.source.start), _CUT_ITEMS):
        start = cut.source.start
        end = cut.source.end()
        if not reads or not _may_join(reads[-1], start, end):
            reads.append(Read(start))
        read = reads[-1]
        read.end = max(read.end, end)
        read.cuts.append(cut)
        read.kept_bytes += cut.target.nbytes
    return reads


def _may_join(read: Read, start: int, end: int) -> bool:
    block = limits.BLOCK_BYTES
    last_block = (read.end - 1) // block
    if start // block == last_block + 1:
        return end - read.start <= _READ_BYTES
    # To spare a block from being read twice, a read may be longer.
    return start // block <= last_block and end - read.start <= 2 * _READ_BYTES

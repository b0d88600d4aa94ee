"""Rearranges strided views of one block of memory so that the bytes between their items are left out.

Two views that share a byte still share it afterwards, and no others do. There are two moves:

- Views whose ranges do not meet are put end to end, without the gap.
- Views whose ranges meet are read as the rows of a table, if they repeat with some period. What they use of
  one row is then a smaller problem of the same kind, and its answer is applied to every row.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from . import pacing
from .payload import Array

_MOST_PERIODS = 8  # Each period that is tried costs a pass over the views.
_LONGEST_ITEM = 64  # NumPy copies a run up to this long faster as one item than as bytes.


class View(NamedTuple):
    """Where a tensor's items are. It has at least one."""

    start: int  # In bytes.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In items, and never negative.
    item_bytes: int

    def end(self) -> int:
        last_item = 0
        for length, stride in zip(self.shape, self.strides, strict=True):
            last_item += (length - 1) * stride
        return self.start + (last_item + 1) * self.item_bytes


class _Piece(NamedTuple):
    """Evenly spaced runs of bytes to copy. Offsets and strides are in bytes."""

    source: int
    target: int
    run_bytes: int
    shape: tuple[int, ...] = ()
    source_strides: tuple[int, ...] = ()
    target_strides: tuple[int, ...] = ()

    def source_end(self) -> int:
        return View(self.source, self.shape, self.source_strides, 1).end() - 1 + self.run_bytes

    def runs(self, memory: Array, offset: int, strides: tuple[int, ...]) -> Array:
        if self.run_bytes <= _LONGEST_ITEM:
            return np.ndarray(self.shape, f"V{self.run_bytes}", memory, offset, strides)
        return np.ndarray((*self.shape, self.run_bytes), np.uint8, memory, offset, (*strides, 1))


class Packing(NamedTuple):
    size: int
    moved: dict[View, View]  # Where each view lies in the packed bytes.
    pieces: list[_Piece]  # They fill the packed bytes exactly.

    def source_end(self) -> int:
        """The end of what ``gather`` reads. That may be past every view, since it reads whole rows."""
        return max(piece.source_end() for piece in self.pieces)

    def gather(self, source: Array) -> Array:
        """An array whose items, in C order, are the packed bytes. It is a copy only if there are many pieces."""
        if len(self.pieces) == 1:
            (piece,) = self.pieces
            return piece.runs(source, piece.source, piece.source_strides)
        pacing.expect(self.size // pacing.BYTES_PER_ITEM)
        packed = np.empty(self.size, np.uint8)
        for piece in self.pieces:
            target = piece.runs(packed, piece.target, piece.target_strides)
            target[...] = piece.runs(source, piece.source, piece.source_strides)
        return packed


def pack(views: Iterable[View], alignment: int) -> Packing:
    """Bytes move only by multiples of ``alignment``, which must be a multiple of each view's item size."""
    size = 0
    moved = {}
    pieces = []
    for group in _groups(views, alignment):
        packing = _pack_group(group, alignment)
        for view, place in packing.moved.items():
            moved[view] = place._replace(start=size + place.start)
        for piece in packing.pieces:
            pieces.append(piece._replace(target=size + piece.target))
        size += packing.size
    return Packing(size, moved, pieces)


class _Group:
    """Views whose ranges leave no gap from ``start`` to ``end``."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.end = start
        self.views: list[View] = []


def _groups(views: Iterable[View], alignment: int) -> list[_Group]:
    groups: list[_Group] = []
    for view in sorted(views):
        start = view.start - view.start % alignment
        if not groups or start > groups[-1].end:
            groups.append(_Group(start))
        group = groups[-1]
        end = view.end()
        group.end = max(group.end, end + -end % alignment)
        group.views.append(view)
    return groups


def _pack_group(group: _Group, alignment: int) -> Packing:
    size = group.end - group.start
    packing = _pack_table(group, alignment)
    if packing is not None and packing.size < size:
        return packing
    moved = {view: view._replace(start=view.start - group.start) for view in group.views}
    return Packing(size, moved, [_Piece(group.start, 0, size)])


def _pack_table(group: _Group, alignment: int) -> Packing | None:
    for period in _periods(group.views, alignment):
        # The table begins with the memory, as a matrix does, or else where its first view does.
        for origin in group.start - group.start % period, group.start:
            packing = _pack_rows(group, origin, period, alignment)
            if packing is not None:
                return packing
    return None


def _periods(views: Collection[View], alignment: int) -> list[int]:
    """The lengths of row that are worth trying, longest first."""
    periods = set()
    for view in views:
        for length, stride in zip(view.shape, view.strides, strict=True):
            period = stride * view.item_bytes
            if length > 1 and period > alignment and period % alignment == 0:
                periods.add(period)
    return sorted(periods, reverse=True)[:_MOST_PERIODS]


def _pack_rows(group: _Group, origin: int, period: int, alignment: int) -> Packing | None:
    """Keep the same columns of each row. None if a view runs from one row into the next."""
    columns = {}
    for view in group.views:
        within_row = _within_row(view, origin, period)
        if within_row.end() > period:
            return None
        columns[view] = within_row
    row = pack(set(columns.values()), alignment)

    moved = {}
    for view, within_row in columns.items():
        place = row.moved[within_row]
        strides = list(place.strides)
        for axis, length in enumerate(view.shape):
            if length != within_row.shape[axis]:
                rows_per_step = view.strides[axis] * view.item_bytes // period
                strides[axis] = rows_per_step * row.size // view.item_bytes
        first_row = (view.start - origin) // period
        moved[view] = View(first_row * row.size + place.start, view.shape, tuple(strides), view.item_bytes)

    row_count = (group.end - origin + period - 1) // period
    pieces = [
        piece._replace(
            source=origin + piece.source,
            shape=(row_count, *piece.shape),
            source_strides=(period, *piece.source_strides),
            target_strides=(row.size, *piece.target_strides),
        )
        for piece in row.pieces
    ]
    return Packing(row_count * row.size, moved, pieces)


def _within_row(view: View, origin: int, period: int) -> View:
    """The view without the axes that step by whole rows."""
    shape = tuple(
        1 if stride * view.item_bytes % period == 0 else length
        for length, stride in zip(view.shape, view.strides, strict=True)
    )
    return View((view.start - origin) % period, shape, view.strides, view.item_bytes)

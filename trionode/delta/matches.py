"""Writes a range of the target as one run, against the bytes of the base that it was matched with."""

from typing import NamedTuple

import numpy as np

from . import runs
from .changes import GROUP_BYTES, pack_changes
from .source import Bytes, spaced_rows
from .words import WordLayout, guess_layout

_LARGEST_SHARE = 0.6  # Changes that save less are not worth the time to make and apply them.
_TRIAL_MARGIN = 1.1  # A sample compresses a little worse than the whole.
_SHORTEST_CHANGE = 64  # The fields of its run take most of this.
_ROWS = 32
_ROW_BYTES = 256
_GLANCE_BYTES = 2048


class EncodedRun(NamedTuple):
    """A run for a range of bytes. That of a change leaves out up to 7 bytes at each end of its match."""

    start: int
    end: int
    run: bytes


def are_equal(old: Bytes, new: Bytes) -> bool:
    """As fast as memory if they are, and mostly at a glance if they are not."""
    if old[:_GLANCE_BYTES].tobytes() != new[:_GLANCE_BYTES].tobytes():
        return False
    whole = len(new) - len(new) % 8
    if old[whole:].tobytes() != new[whole:].tobytes():
        return False
    return not (old[:whole].view(np.uint64) != new[:whole].view(np.uint64)).any()


def encode_match(old: Bytes, new: Bytes, offset: int) -> EncodedRun | None:
    """``old`` is from ``offset`` in the base. The result's range is within ``new``. None means too little gain."""
    if are_equal(old, new):
        return EncodedRun(0, len(new), runs.copy_run(offset, len(new)))
    if len(new) < _SHORTEST_CHANGE:
        return None
    old_sample = _sample(old)
    new_sample = _sample(new)
    layout = guess_layout(old_sample, new_sample)
    if layout.dense and len(new_sample) < len(new) // 8:
        trial = _change_run(old_sample, new_sample, offset, layout)
        if len(trial.run) > _TRIAL_MARGIN * _LARGEST_SHARE * len(new_sample):
            return None
    encoded = _change_run(old, new, offset, layout)
    return encoded if len(encoded.run) <= _LARGEST_SHARE * (encoded.end - encoded.start) else None


def _change_run(old: Bytes, new: Bytes, offset: int, layout: WordLayout) -> EncodedRun:
    start = layout.phase
    end = len(new) - (len(new) - start) % GROUP_BYTES
    changes = pack_changes(old[start:end], new[start:end], layout.width, layout.dense)
    return EncodedRun(start, end, runs.change_run(offset + start, end - start, changes))


def _sample(data: Bytes) -> Bytes:
    if len(data) <= _ROWS * _ROW_BYTES:
        return data[: len(data) - len(data) % 8]
    spacing = len(data) // _ROWS // 8 * 8
    return spaced_rows(data, _ROWS, spacing, _ROW_BYTES).reshape(-1)

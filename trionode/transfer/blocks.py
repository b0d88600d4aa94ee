"""Numbers the blocks of the objects that one pull is for, and writes sets of them briefly."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ..errors import ProtocolError
from ..store.copy import block_bytes, block_count
from ..wire.peer_messages import Runs


class Numbering:
    """The first object's blocks come first, then the second's, and so on."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._starts = list(accumulate(map(block_count, sizes), initial=0))
        self.count = self._starts[-1]

    def blocks_of(self, place: int) -> range:
        """The blocks of the object at this place."""
        return range(self._starts[place], self._starts[place + 1])

    def locate(self, block: int) -> tuple[int, int]:
        """The place of a block's object, and the block's index within that object."""
        if not 0 <= block < self.count:
            raise ProtocolError(f"a pull of {self.count} blocks has no block {block}")
        place = bisect_right(self._starts, block) - 1
        return place, block - self._starts[place]

    def bytes_of(self, block: int) -> int:
        place, index = self.locate(block)
        return block_bytes(self._sizes[place], index)

    def ranges(self, runs: Runs) -> list[range]:
        """Runs that a peer sent. They must not overlap, so that a short message cannot ask for much work."""
        previous_end = 0
        for start, end in runs:
            if not previous_end <= start < end <= self.count:
                raise ProtocolError(f"blocks {start} to {end} do not fit a pull of {self.count}")
            previous_end = end
        return [range(start, end) for start, end in runs]


def runs_of(blocks: Iterable[int]) -> Runs:
    runs: Runs = []
    for block in sorted(blocks):
        if runs and runs[-1][1] == block:
            runs[-1] = runs[-1][0], block + 1
        else:
            runs.append((block, block + 1))
    return runs


def runs_of_ones(flags: bytearray) -> Runs:
    return [match.span() for match in re.finditer(b"\x01+", flags)]

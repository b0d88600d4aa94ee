"""Makes the records of a target's blocks."""

from .. import limits
from . import runs
from .alignment import Aligner
from .estimate import Estimate, estimate_patch
from .matches import EncodedRun, are_equal, encode_match
from .source import Bytes, ByteSource, Recipe, RememberingSource, read_array

_LEAST_SAVING = 0.1  # Of a block, by its copies and changes. Below this, it is simpler to fetch it whole.


class BlockEncoder:
    """Encodes one target against one base. Making it reads nothing. One thread at a time may use it.

    Whatever a source raises passes through. The recipes only give hints, so wrong ones do no harm.
    """

    def __init__(
        self, base: ByteSource, base_descriptor: Recipe, target: ByteSource, target_descriptor: Recipe
    ) -> None:
        self._base = RememberingSource(base)
        self._target = target
        self._aligner = Aligner(self._base, base_descriptor, target, target_descriptor)

    def estimate(self) -> Estimate:
        """What a patch would save. It reads little, and gives the same answer each time."""
        return estimate_patch(self._base, self._target, self._aligner)

    def encode(self, index: int) -> bytes | None:
        """The record of a block, or None if it would save too little. Ask for blocks in rising order."""
        start = index * limits.BLOCK_BYTES
        block = read_array(self._target, start, min(limits.BLOCK_BYTES, self._target.size - start))
        encoded = self._encode_matches(block, start)
        saving = sum(end - first - len(run) for first, end, run in encoded)
        # There may be a literal before each of these runs, and one after the last.
        if saving <= _LEAST_SAVING * len(block) or 2 * len(encoded) + 1 > runs.MOST_RUNS:
            return None
        record = _join_with_literals(block, encoded)
        return record if len(record) < len(block) else None

    def _encode_matches(self, block: Bytes, start: int) -> list[EncodedRun]:
        """The runs that draw on the base, with their ranges within the block."""
        offset = start + self._aligner.shift
        if 0 <= offset <= self._base.size - len(block):
            if are_equal(read_array(self._base, offset, len(block)), block):
                return [EncodedRun(0, len(block), runs.copy_run(offset, len(block)))]
        encoded = []
        for match in self._aligner.align(block, start):
            first = match.start - start
            new = block[first : match.end - start]
            offset = match.start + match.shift
            found = encode_match(read_array(self._base, offset, len(new)), new, offset)
            if found is not None and len(found.run) < found.end - found.start:
                encoded.append(EncodedRun(first + found.start, first + found.end, found.run))
        return encoded


def _join_with_literals(block: Bytes, encoded: list[EncodedRun]) -> bytes:
    parts = []
    position = 0
    for start, end, run in encoded:
        if position < start:
            parts.append(runs.literal_run(block[position:start]))
        parts.append(run)
        position = end
    if position < len(block):
        parts.append(runs.literal_run(block[position:]))
    return b"".join(parts)

"""A piece of a patch: the records of some blocks, each behind its index, its checksum and its length."""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from .cursor import PatchCursor, malformed

_HEADER = Struct("<IQI")


class PatchedBlock(NamedTuple):
    index: int  # type: ignore[assignment]  # It hides the method of tuples.
    checksum: int
    """Of the block that the record decodes to."""
    record: bytes | memoryview


def pack_piece(blocks: Sequence[PatchedBlock]) -> bytes:
    """The blocks' indexes must rise."""
    parts: list[bytes | memoryview] = []
    for block in blocks:
        parts.append(_HEADER.pack(block.index, block.checksum, len(block.record)))
        parts.append(block.record)
    return b"".join(parts)


def parse_piece(data: bytes | memoryview) -> list[PatchedBlock]:
    """The blocks, whose records are views of ``data``. Raises ``CorruptObjectError`` if it is malformed."""
    cursor = PatchCursor(data)
    blocks: list[PatchedBlock] = []
    while not cursor.at_end():
        index, checksum, length = cursor.unpack(_HEADER)
        if blocks and index <= blocks[-1].index:
            raise malformed(f"block {index} follows block {blocks[-1].index}")
        blocks.append(PatchedBlock(index, checksum, cursor.take(length)))
    return blocks

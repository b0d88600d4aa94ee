"""The record of one block: runs that fill it from start to end.

A run is its type and its length. A *copy* then has an offset in the base. A *change* has such an offset, and the
changes to the bytes there. A *literal* has its own bytes, as one plane.
"""

from struct import Struct

import numpy as np

from . import planes
from .changes import apply_changes
from .cursor import PatchCursor, malformed
from .source import Bytes, ByteSource, read_array

MOST_RUNS = 16_384  # Each costs the decoder some microseconds, and perhaps a read of a disk.

_COPY, _CHANGE, _LITERAL = range(3)
_HEADER = Struct("<BI")
_OFFSET = Struct("<Q")


def copy_run(offset: int, length: int) -> bytes:
    return _HEADER.pack(_COPY, length) + _OFFSET.pack(offset)


def change_run(offset: int, length: int, changes: list[bytes]) -> bytes:
    return b"".join([_HEADER.pack(_CHANGE, length), _OFFSET.pack(offset), *changes])


def literal_run(data: Bytes) -> bytes:
    return b"".join([_HEADER.pack(_LITERAL, len(data)), *planes.pack_bytes(data)])


def decode_block(record: bytes | memoryview, base: ByteSource, out: memoryview) -> None:
    """Fill ``out``, which has exactly the block's length. Any number of threads may call this at once.

    Raises ``CorruptObjectError`` if the record is malformed, and leaves anything in ``out``. A sound record and the
    wrong base give wrong bytes, so the caller verifies them.
    """
    cursor = PatchCursor(record)
    rest = np.frombuffer(out, np.uint8)
    runs = 0
    while not cursor.at_end():
        runs += 1
        if runs > MOST_RUNS:
            raise malformed("a block has too many runs")
        run_type, length = cursor.unpack(_HEADER)
        if not 0 < length <= len(rest):
            raise malformed(f"a run of {length} bytes where {len(rest)} are left of the block")
        _decode_run(run_type, cursor, base, rest[:length])
        rest = rest[length:]
    if len(rest):
        raise malformed(f"the last {len(rest)} bytes of a block are missing")


def _decode_run(run_type: int, cursor: PatchCursor, base: ByteSource, out: Bytes) -> None:
    if run_type == _COPY:
        np.copyto(out, _read_base(cursor, base, len(out)))
    elif run_type == _CHANGE:
        apply_changes(cursor, _read_base(cursor, base, len(out)), out)
    elif run_type == _LITERAL:
        planes.unpack_unsigned(cursor, out)
    else:
        raise malformed(f"a run of type {run_type}")


def _read_base(cursor: PatchCursor, base: ByteSource, length: int) -> Bytes:
    (offset,) = cursor.unpack(_OFFSET)
    if offset + length > base.size:
        raise malformed(f"a run reads up to byte {offset + length} of a base of {base.size}")
    return read_array(base, offset, length)

"""The layout that plain data and pickles share: a head, a table of sizes, then the buffers.

The table has a little-endian u64 for each buffer. Each buffer starts at the next multiple of 64, after zeros.
The descriptor's meta holds the size of the head and the number of buffers.
"""

import struct
from collections.abc import Sequence
from typing import Any

import msgpack

from ..errors import CorruptObjectError
from . import paced_msgpack, pacing
from .payload import Data, Part, size_of

ALIGNMENT = 64  # This is a cache line, and what Arrow and AVX-512 ask for.
SIZE_BYTES = 8
_UNCHECKED_BYTES = 1024  # False lengths in this much msgpack can claim a few MiB at most.


def corrupt(reason: object) -> CorruptObjectError:
    return CorruptObjectError(f"the object's bytes do not match its descriptor ({reason}); put it again")


def size_table(buffers: Sequence[Part]) -> bytes:
    return struct.pack(f"<{len(buffers)}Q", *map(size_of, buffers))


def join(front: Sequence[Data], buffers: Sequence[Part]) -> tuple[int, list[Part]]:
    """The size and parts of a payload. ``front`` is the head and the table."""
    parts: list[Part] = [*front]
    size = sum(map(len, front))
    for buffer in buffers:
        padding = -size % ALIGNMENT
        if padding:
            parts.append(bytes(padding))
        parts.append(buffer)
        size += padding + size_of(buffer)
    return size, parts


def locate(data: Data, head_size: int, count: int, total: int) -> list[slice]:
    """Where each buffer lies in an object of ``total`` bytes, which starts with ``data``."""
    end = head_size + count * SIZE_BYTES
    if end > len(data):
        raise corrupt("the table of buffers is cut short")
    places = []
    for size in struct.unpack_from(f"<{count}Q", data, head_size):
        padding = -end % ALIGNMENT
        start = end + padding
        end = start + size
        places.append(slice(start, end))
    if end != total:
        raise corrupt(f"{total} bytes where {end} were expected")
    return places


def parsed_bytes(meta: bytes, size: int) -> int:
    """How much of a plain or pickled object is its head, which is parsed, rather than viewed or copied."""
    return int.from_bytes(meta[:SIZE_BYTES], "little") if meta else size


def unpack(head: Data, **hooks: Any) -> Any:
    """Parse msgpack in memory proportional to its size, or raise ``ValueError`` or ``TypeError``."""
    if len(head) > _UNCHECKED_BYTES:
        if len(head) > paced_msgpack.WINDOW_BYTES and pacing.is_sliced():
            options = {"strict_map_key": False, "unicode_errors": "surrogatepass", **hooks}
            return paced_msgpack.unpack(memoryview(head), options)
        # msgpack allocates each list at its declared length, so first see that the items are all there.
        probe = msgpack.Unpacker(max_buffer_size=len(head))
        probe.feed(head)
        try:
            probe.skip()
        except msgpack.OutOfData:
            raise ValueError("the data is cut short") from None
    return msgpack.unpackb(head, strict_map_key=False, unicode_errors="surrogatepass", **hooks)

"""Arrays of unsigned integers as byte planes: all the lowest bytes, then all the next, and so on.

The high bytes of small numbers are alike, so apart they compress better and faster. A plane is its stored length,
then that many bytes. Length 0 stands for zeros, the plane's own length for raw bytes, and any other for a zstd frame.

zstandard is imported on first use, because most programs never see a patch.
"""

import threading
from struct import Struct
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .cursor import PatchCursor, malformed
from .source import Bytes

if TYPE_CHECKING:
    from zstandard import ZstdCompressor, ZstdDecompressor

Words = NDArray[np.unsignedinteger[Any]]

_LENGTH = Struct("<I")
_ZEROS = _LENGTH.pack(0)

_contexts = (
    threading.local()
)  # One of zstd's contexts serves one thread, and is too slow to make for each use.


def pack_bytes(data: Bytes) -> bytes:
    """One plane of ordinary bytes, which may repeat each other as text does."""
    return _pack_plane(data, _compressor(hash_log=14))


def pack_words(words: Words) -> bytes:
    # Repeats in these planes are mostly chance, and cost more than they save. A tiny hash table finds few.
    compressor = _compressor(hash_log=6)
    largest = int(words.max(initial=0))
    planes = []
    for low_bit in range(0, 8 * words.itemsize, 8):
        if largest >> low_bit:
            shifted = words >> low_bit if low_bit else words
            planes.append(_pack_plane(shifted.astype(np.uint8), compressor))
        else:
            planes.append(_ZEROS)
    return b"".join(planes)


def unpack_words(cursor: PatchCursor, count: int, width: int) -> Words:
    """A new array of ``count`` integers of ``width`` bytes."""
    planes = [_unpack_plane(cursor, count) for _ in range(width)]
    while planes and planes[-1] is None:
        planes.pop()
    highest = planes.pop() if planes else None
    if highest is None:
        return np.zeros(count, f"u{width}")
    words: Words = highest.astype(f"u{width}")
    for plane in reversed(planes):
        words <<= 8
        if plane is not None:
            words |= plane
    return words


def _pack_plane(plane: Bytes, compressor: "ZstdCompressor") -> bytes:
    stored = compressor.compress(plane.data)
    if len(stored) >= len(plane):
        stored = plane.tobytes()
    return _LENGTH.pack(len(stored)) + stored


def _unpack_plane(cursor: PatchCursor, count: int) -> Bytes | None:
    """None for a plane of zeros."""
    (length,) = cursor.unpack(_LENGTH)
    if length > count:
        raise malformed(f"{length} bytes for a plane of {count}")
    if length == 0:
        return None
    stored = cursor.take(length)
    return np.frombuffer(stored if length == count else _decompress(stored, count), np.uint8)


def _decompress(frame: memoryview, count: int) -> bytes:
    import zstandard

    try:
        # zstandard allocates the size that a frame states, and fails if the contents have another.
        if zstandard.frame_content_size(frame) != count:
            raise malformed(f"a plane does not expand to its {count} bytes")
        return _decompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise malformed(error) from None


def _compressor(hash_log: int) -> "ZstdCompressor":
    compressors: dict[int, ZstdCompressor] = vars(_contexts).setdefault("compressors", {})
    if hash_log not in compressors:
        import zstandard

        parameters = zstandard.ZstdCompressionParameters(compression_level=1, hash_log=hash_log, min_match=7)
        compressors[hash_log] = zstandard.ZstdCompressor(compression_params=parameters)
    return compressors[hash_log]


def _decompressor() -> "ZstdDecompressor":
    if not hasattr(_contexts, "decompressor"):
        import zstandard

        _contexts.decompressor = zstandard.ZstdDecompressor()
    decompressor: ZstdDecompressor = _contexts.decompressor
    return decompressor

"""Arrays of integers as byte planes: all the lowest bytes, then all the next, and so on.

The high bytes of small numbers are alike, so apart they compress better and faster. A plane is its stored length,
then that many bytes. Length 0 stands for zeros, the plane's own length for raw bytes, and any other for a zstd frame.

zstandard is imported on first use, because most programs never see a patch.
"""

import threading
from collections.abc import Sequence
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

# One of zstd's contexts serves one thread, and is too slow to make for each use.
_contexts = threading.local()


def pack_bytes(data: Bytes) -> list[bytes]:
    """One plane of ordinary bytes, which may repeat each other as text does."""
    return _pack_plane(data, _compressor(hash_log=14))


def pack_unsigned(words: Words) -> list[bytes]:
    """This destroys ``words``."""
    # Repeats in these planes are mostly chance, and cost more than they save. A tiny hash table finds few.
    compressor = _compressor(hash_log=6)
    largest = int(words.max(initial=0))
    parts = []
    for number in range(words.itemsize):
        if largest >> 8 * number:
            if number:
                words >>= 8
            parts += _pack_plane(words.astype(np.uint8, copy=False), compressor)
        else:
            parts.append(_ZEROS)
    return parts


def pack_signed(words: Words) -> list[bytes]:
    """Each byte is a digit from -128 to 127, so a small negative number has high bytes of zero too.

    This destroys ``words``.
    """
    signs = int.from_bytes(b"\x80" * words.itemsize)
    words += signs
    words ^= signs
    return pack_unsigned(words)


def unpack_unsigned(cursor: PatchCursor, out: Words) -> None:
    _combine([_unpack_plane(cursor, len(out)) for _ in range(out.itemsize)], out)


def unpack_signed(cursor: PatchCursor, out: Words) -> None:
    planes = [_unpack_plane(cursor, len(out)) for _ in range(out.itemsize)]
    digits = [None if plane is None else plane.view(np.int8) for plane in planes]
    _combine(digits, out.view(out.dtype.str.replace("u", "i")))


def _combine(digits: Sequence[NDArray[Any] | None], out: NDArray[Any]) -> None:
    """Fill ``out`` with the numbers that have these digits in base 256, the lowest first."""
    is_empty = True
    for digit in reversed(digits):
        if not is_empty:
            out <<= 8
        if digit is not None:
            if is_empty:
                np.copyto(out, digit)
            else:
                out += digit
            is_empty = False
    if is_empty:
        out.fill(0)


def _pack_plane(plane: Bytes, compressor: "ZstdCompressor") -> list[bytes]:
    stored = compressor.compress(plane.data)
    if len(stored) >= len(plane):
        stored = plane.tobytes()
    return [_LENGTH.pack(len(stored)), stored]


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

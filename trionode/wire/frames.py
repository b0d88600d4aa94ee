"""Frames: a fixed header, then a msgpack message or a chunk's raw bytes.

The header guards itself with a CRC and its body with xxh3, so a flipped byte anywhere ends the link
instead of changing a length, a name or a dtype.
"""

import struct
import zlib
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from .. import limits
from ..errors import LimitError, ProtocolError

checksum = xxh3_64_intdigest
RunningChecksum = xxh3_64

CONTROL = 1  # a message, or the end of one
FRAGMENT = 2  # a piece of a message that goes on in the next frame
CHUNK = 3  # object bytes

_FIELDS = struct.Struct("<BIQQQ")
_HEADER = struct.Struct(_FIELDS.format + "I")
HEADER_BYTES = _HEADER.size


class Header(NamedTuple):
    kind: int
    length: int
    token: int  # which of the receiver's requests a chunk answers
    offset: int
    checksum: int


def pack_header(kind: int, length: int, token: int, offset: int, body_checksum: int) -> bytes:
    fields = _FIELDS.pack(kind, length, token, offset, body_checksum)
    return fields + zlib.crc32(fields).to_bytes(4, "little")


def parse_header(data: bytes | memoryview) -> Header:
    kind, length, token, offset, body_checksum, guard = _HEADER.unpack(data)
    if guard != zlib.crc32(data[:-4]):
        raise ProtocolError("a frame's header was damaged on the way")
    if not CONTROL <= kind <= CHUNK:
        raise ProtocolError(f"unknown kind of frame {kind}")
    if not 0 < length <= (limits.BLOCK_BYTES if kind == CHUNK else limits.CONTROL_FRAME_BYTES):
        raise ProtocolError(f"a frame of {length} bytes is outside the limits")
    return Header(kind, length, token, offset, body_checksum)


def verify(header: Header, body_checksum: int) -> None:
    if body_checksum != header.checksum:
        raise ProtocolError("a frame was damaged on the way")


def frame_message(body: bytes) -> bytes:
    """The frames that carry one encoded message."""
    step = limits.CONTROL_FRAME_BYTES
    if len(body) <= step:
        return pack_header(CONTROL, len(body), 0, 0, checksum(body)) + body
    if len(body) > limits.MESSAGE_BYTES:
        raise LimitError(
            f"this call needs a message of {len(body)} bytes, and the limit is {limits.MESSAGE_BYTES}: "
            "split it into smaller calls"
        )
    frames = []
    for start in range(0, len(body), step):
        piece = body[start : start + step]
        kind = FRAGMENT if start + step < len(body) else CONTROL
        frames += [pack_header(kind, len(piece), 0, 0, checksum(piece)), piece]
    return b"".join(frames)


class Assembler:
    """Verifies control frames, and joins a message's fragments."""

    def __init__(self) -> None:
        self._pieces = bytearray()

    def add(self, header: Header, body: bytes | memoryview) -> bytes | memoryview | None:
        """The message that this frame completes, if any."""
        verify(header, checksum(body))
        if header.kind == CONTROL and not self._pieces:
            return body
        if len(self._pieces) + len(body) > limits.MESSAGE_BYTES:
            raise ProtocolError(f"a message is longer than the limit of {limits.MESSAGE_BYTES} bytes")
        self._pieces += body
        if header.kind == FRAGMENT:
            return None
        whole, self._pieces = self._pieces, bytearray()
        return memoryview(whole)

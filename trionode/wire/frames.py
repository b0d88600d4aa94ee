"""Frames: a fixed header, then a msgpack message or a chunk's raw bytes.

The header guards itself with a CRC and its body with xxh3, so a flipped byte anywhere ends the link
instead of changing a length, a name or a dtype.
"""

import struct
import zlib

from msgspec import Struct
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


class Header(Struct, frozen=True, gc=False):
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
    longest = limits.BLOCK_BYTES if kind == CHUNK else limits.CONTROL_FRAME_BYTES
    if not 0 < length <= longest:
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
        frames.append(pack_header(kind, len(piece), 0, 0, checksum(piece)))
        frames.append(piece)
    return b"".join(frames)


class Assembler:
    """Verifies control frames, and joins a message's fragments."""

    def __init__(self) -> None:
        self._pieces = bytearray()

    def add(self, header: Header, body: bytes | memoryview) -> memoryview | None:
        """The message that this frame completes, if any."""
        verify(header, checksum(body))
        if header.kind == CONTROL and not self._pieces:
            return memoryview(body)
        if len(self._pieces) + len(body) > limits.MESSAGE_BYTES:
            raise ProtocolError(f"a message is longer than the limit of {limits.MESSAGE_BYTES} bytes")
        self._pieces += body
        if header.kind == FRAGMENT:
            return None
        whole = self._pieces
        self._pieces = bytearray()
        return memoryview(whole)


class FrameParser:
    """Turns the bytes of one connection into messages and chunk headers. It does no I/O.

    A link's reader, a worker process and a blocking client all drive it in this way::

        while (message := parser.next_frame()) is None:
            parser.received(sock.recv_into(parser.space()))

    It raises ``ProtocolError`` at the first damaged frame, and is of no use after that.
    """

    def __init__(self, buffer_bytes: int = 64 * limits.KiB) -> None:
        self._buffer = memoryview(bytearray(buffer_bytes))
        self._start = 0  # The bytes from here to ``_end`` have been received and not yet parsed.
        self._end = 0
        self._assembler = Assembler()
        # A control frame that had not all arrived with its header gets a buffer of its own.
        self._partial_header: Header | None = None
        self._partial_body = memoryview(b"")
        self._partial_done = 0

    def space(self) -> memoryview:
        """Where to receive the next bytes, once ``next_frame`` has returned None. It is never empty."""
        if self._partial_header is not None:
            return self._partial_body[self._partial_done :]
        left = self._end - self._start
        if left:
            self._buffer[:left] = bytes(self._buffer[self._start : self._end])
        self._start = 0
        self._end = left
        return self._buffer[left:]

    def received(self, count: int) -> None:
        """The first ``count`` bytes of ``space`` have been filled."""
        if self._partial_header is None:
            self._end += count
        else:
            self._partial_done += count

    def next_frame(self) -> memoryview | Header | None:
        """The next whole message, or the header of the next chunk, or None if that needs more bytes.

        A message is valid until ``space`` is next called. A chunk's bytes are the caller's to read, so that they
        go straight to their final place: first with ``take``, and the rest from the connection.
        """
        while True:
            header = self._partial_header
            if header is not None:
                if self._partial_done < header.length:
                    return None
                body = self._partial_body
                self._partial_header = None
                self._partial_body = memoryview(b"")
            elif self._end - self._start < HEADER_BYTES:
                return None
            else:
                header = parse_header(self.take(HEADER_BYTES))
                if header.kind == CHUNK:
                    return header
                body = self.take(header.length)
                if len(body) < header.length:
                    self._begin_partial(header, body)
                    return None
            message = self._assembler.add(header, body)
            if message is not None:
                return message

    def take(self, length: int) -> memoryview:
        """The next ``length`` bytes, or as many of them as have been received."""
        start = self._start
        end = start + length
        if end > self._end:
            end = self._end
        self._start = end
        return self._buffer[start:end]

    def clear(self) -> None:
        """Forget what has been received, for a caller that only peeked at it."""
        self._start = 0
        self._end = 0
        self._partial_header = None

    def _begin_partial(self, header: Header, first_bytes: memoryview) -> None:
        self._partial_header = header
        self._partial_body = memoryview(bytearray(header.length))
        self._partial_body[: len(first_bytes)] = first_bytes
        self._partial_done = len(first_bytes)

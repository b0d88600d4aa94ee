"""TLS over any stream, in bounded memory, decrypting straight into the caller's buffer."""

import ssl
from collections.abc import Sequence
from contextlib import suppress

from ... import limits
from ...wire.handshake import diagnose
from ..stream import Stream, closed_error, regroup

# The receive buffer starts with room for one whole record, and grows to a piece once it carries bulk data.
_RECORD_BYTES = 17 * limits.KiB
_PIECE_BYTES = 256 * limits.KiB  # This is many records to a system call, yet fits the processor's cache.
_RECORD_TYPES = range(20, 24)  # Every TLS record begins with one of these bytes.


class TlsStream:
    """A ``Stream`` that encrypts another, its carrier, which it owns. Call ``handshake`` first.

    ``ssl.SSLError`` is an ``OSError``, so it passes through.

    The end of the stream is not authenticated: frames have lengths, so a link notices a cut by itself.
    """

    def __init__(self, carrier: Stream, context: ssl.SSLContext, *, hostname: str | None = None) -> None:
        self.remote_host = carrier.remote_host
        self._carrier = carrier
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side, hostname)
        self._ciphertext = memoryview(bytearray(_RECORD_BYTES))
        self._closed = False

    @property
    def agreed_protocol(self) -> str | None:
        """The ALPN name, which is known even if the handshake then failed."""
        return self._tls.selected_alpn_protocol()

    async def handshake(self, first_bytes: bytes = b"") -> None:
        """``first_bytes`` were already read from the carrier. ``ProtocolError`` if the answer is not TLS."""
        self._incoming.write(first_bytes)
        has_spoken = bool(first_bytes)
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
            except ssl.SSLError:
                with suppress(OSError):
                    await self._flush()  # The alert tells the other side why.
                raise
            else:
                await self._flush()
                return
            received = await self._fill()
            if not received:
                raise ConnectionResetError("it closed the connection")
            if not has_spoken and received[0] not in _RECORD_TYPES:
                raise diagnose(bytes(received))
            has_spoken = True

    async def send_buffers(self, buffers: Sequence[bytes | memoryview]) -> None:
        for piece in regroup(buffers, _PIECE_BYTES):
            self._tls.write(piece)
            await self._flush()

    async def send_file(self, header: bytes, view: memoryview, fd: int, offset: int) -> None:
        await self.send_buffers((header, view))

    def send_nowait(self, data: bytes) -> int:
        return 0  # Once encrypted, a record must go whole, and that may mean waiting.

    async def gather(self, count: int) -> None:
        """Some of those bytes may have left the socket already, so it cannot be told how many to wait for."""

    async def receive_into(self, buffer: memoryview) -> int:
        # This never sends. What reading may queue (a key update) leaves with the writer's next piece.
        while not self._closed:
            count = 0
            try:
                while count < len(buffer):
                    # With a buffer, read() returns a count, whatever its annotation says.
                    decrypted: int = self._tls.read(len(buffer) - count, buffer[count:])  # type: ignore
                    if not decrypted:
                        break
                    count += decrypted
                    if not (self._incoming.pending or self._tls.pending()):
                        break  # This check is cheaper than an SSLWantReadError.
            except ssl.SSLWantReadError:
                if not count and await self._fill():
                    continue
            return count
        raise closed_error()

    def unacknowledged_s(self) -> float:
        return self._carrier.unacknowledged_s()

    def stay_open_until_exit(self) -> None:
        self._carrier.stay_open_until_exit()

    def close(self) -> None:
        self._closed = True
        self._carrier.close()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._carrier.send_buffers((self._outgoing.read(),))

    async def _fill(self) -> memoryview:
        """Pass one read of the carrier to TLS, and return it. It is empty at the end of the stream."""
        count = await self._carrier.receive_into(self._ciphertext)
        received = self._ciphertext[:count]
        self._incoming.write(received)
        # The version is None during the handshake, so a stranger cannot make the buffer grow.
        was_full = count == len(self._ciphertext)
        if was_full and count < _PIECE_BYTES and self._tls.version() is not None:
            self._ciphertext = memoryview(bytearray(_PIECE_BYTES))
        return received

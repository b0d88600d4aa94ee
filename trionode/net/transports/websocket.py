"""A byte stream as binary WebSocket messages, over any stream. The only file that knows trio-websocket."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast, get_args

import trio
import trio_websocket
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection
from wsproto.utilities import LocalProtocolError

from ... import limits
from ...errors import ProtocolError
from ...wire.handshake import TRANSPORT_HEADER, Transport, WrongTransportError, diagnose
from ..addresses import Address
from ..stream import Stream, closed_error, regroup

# The library copies a message several times, which is best done in the cache.
_MESSAGE_BYTES = 256 * limits.KiB
_READ_BYTES = 256 * limits.KiB
# The most that is read before the other side is authenticated: a proxy's headers, and both handshakes.
_UNTRUSTED_BYTES = 32 * limits.KiB
_PROXY_CANNOT_REACH = (502, 503, 504)


class WebSocketStream:
    """A ``Stream`` of WebSocket messages over another, its carrier, which it owns.

    Call ``dial`` or ``accept`` first, ``trust`` after the handshake, and always ``close``.

    The library needs a task of its own to read. A stream outlives the call that opened it and has no nursery,
    so that is a system task, which ``close`` ends and from which no exception escapes.
    """

    _connection: WebSocketConnection
    """Set only once the opening has succeeded."""

    def __init__(self, carrier: Stream) -> None:
        self.remote_host = carrier.remote_host
        self._settled = trio.Event()  # The opening has succeeded or failed.
        self._carrier = _Carrier(carrier, on_end=self._settled.set)
        self._scope = trio.CancelScope()  # It surrounds the library's task, and ``close`` cancels it.
        self._failure: BaseException | None = None  # What ended the library's task.
        self._unread = memoryview(b"")  # What is left of the latest message.

    async def dial(self, address: Address) -> None:
        async def open_connection(nursery: trio.Nursery) -> WebSocketConnection:
            return await trio_websocket.wrap_client_stream(
                nursery,
                cast(Any, self._carrier),
                address.authority,
                address.path or "/",
                max_message_size=_MESSAGE_BYTES,
            )

        self._carrier.expect_response = True
        await self._open(open_connection)

    async def accept(self, first_bytes: bytes) -> None:
        """``first_bytes`` were already read from the carrier. Any path will do: routing is a proxy's job."""

        async def open_connection(nursery: trio.Nursery) -> WebSocketConnection:
            request = await trio_websocket.wrap_server_stream(
                nursery, self._carrier, max_message_size=_MESSAGE_BYTES
            )
            # Any web page may dial localhost, but its browser always says so.
            if any(name == b"origin" for name, _ in request.headers):
                await request.reject(403, body=b"trionode does not serve browsers.\n")
                raise ProtocolError("it is a web page: its request has an Origin")
            return await request.accept()

        self._carrier.first_bytes = first_bytes
        await self._open(open_connection)

    def trust(self) -> None:
        """Until now only a few bytes were read, so that a stranger could not make us hold a large message."""
        self._carrier.trusted.set()

    async def _open(self, open_connection: Callable[[trio.Nursery], Awaitable[WebSocketConnection]]) -> None:
        async def run() -> None:
            try:
                with self._scope:
                    async with trio.open_nursery() as nursery:
                        self._connection = await open_connection(nursery)
                        self._settled.set()
            except ExceptionGroup as group:
                self._failure = group.exceptions[0]
            finally:
                self._settled.set()

        trio.lowlevel.spawn_system_task(run, name=f"trionode WebSocket with {self.remote_host}")
        await self._settled.wait()
        if not hasattr(self, "_connection"):
            raise _explain(self._failure or self._carrier.failure)

    async def send_buffers(self, buffers: Sequence[bytes | memoryview]) -> None:
        try:
            for piece in regroup(buffers, _MESSAGE_BYTES):
                await self._connection.send_message(bytes(piece))
        except (ConnectionClosed, LocalProtocolError) as error:
            raise BrokenPipeError("the WebSocket is closed") from error

    async def send_file(self, header: bytes, view: memoryview, fd: int, offset: int) -> None:
        await self.send_buffers((header, view))

    def send_nowait(self, data: bytes) -> int:
        return 0  # The library cannot send without waiting.

    async def gather(self, count: int) -> None:
        """Some of those bytes may have left the socket already, so it cannot be told how many to wait for."""

    async def receive_into(self, buffer: memoryview) -> int:
        while not self._scope.cancel_called:
            if self._unread:
                count = min(len(buffer), len(self._unread))
                buffer[:count] = self._unread[:count]
                self._unread = self._unread[count:]
                return count
            try:
                message = await self._connection.get_message()
            except ConnectionClosed:
                if self._scope.cancel_called:
                    break
                failure = self._failure or self._carrier.failure
                if failure is not None:
                    raise ConnectionResetError(f"the WebSocket broke: {failure!r}") from failure
                return 0
            if isinstance(message, str):
                raise ConnectionAbortedError("it sent a text message")
            self._unread = memoryview(message)
        raise closed_error()

    def unacknowledged_s(self) -> float:
        return self._carrier.stream.unacknowledged_s()

    def stay_open_until_exit(self) -> None:
        self._carrier.stream.stay_open_until_exit()

    def close(self) -> None:
        self._scope.cancel()
        self._carrier.stream.close()


class _Carrier(trio.abc.Stream):
    """Our stream as the library wants it.

    ``on_end`` is called when the stream ends or breaks, because the library's opening would go on waiting.
    """

    def __init__(self, stream: Stream, on_end: Callable[[], None]) -> None:
        self.stream = stream
        self.first_bytes = b""  # These were read before the library began, and go to it first.
        self.expect_response = False  # The next bytes must begin an HTTP response.
        self.trusted = trio.Event()
        self.failure: Exception | None = None
        self._on_end = on_end
        self._allowance = _UNTRUSTED_BYTES  # Once this is used up, reading waits for ``trusted``.
        self._buffer = memoryview(bytearray(limits.HANDSHAKE_FRAME_BYTES))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self.stream.send_buffers((memoryview(data),))
        except OSError as error:
            raise self._broken(error) from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """Ignores ``max_bytes``: the library takes any amount, and asks for too little."""
        if self._allowance <= 0 and len(self._buffer) < _READ_BYTES:
            await self.trusted.wait()
            self._buffer = memoryview(bytearray(_READ_BYTES))
        await trio.lowlevel.checkpoint()  # Otherwise a flood of empty frames would let no other task run.
        try:
            count = await self.stream.receive_into(self._buffer)
        except OSError as error:
            raise self._broken(error) from error
        if not count:
            self._on_end()
            return b""
        self._allowance -= count
        data = self.first_bytes + self._buffer[:count]
        self.first_bytes = b""
        if self.expect_response and not b"HTTP/".startswith(data[:5]):
            raise self._broken(diagnose(data))
        self.expect_response = False
        return data

    async def aclose(self) -> None:
        """The library calls this after a closing handshake, or a request that it cannot use."""
        if not self.trusted.is_set():
            self._broken(ProtocolError("it does not speak WebSocket"))
        self.stream.close()

    def _broken(self, error: Exception) -> trio.BrokenResourceError:
        if self.failure is None:
            self.failure = error
        self._on_end()
        return trio.BrokenResourceError()


def _explain(failure: BaseException | None) -> Exception:
    """The error to raise for an opening that failed."""
    if failure is None or isinstance(failure, ConnectionClosed):
        return ConnectionResetError("it closed the connection")
    if isinstance(failure, OSError | ProtocolError):
        return failure
    if not isinstance(failure, ConnectionRejected):
        return ProtocolError("it does not speak WebSocket")
    expected = dict(failure.headers).get(TRANSPORT_HEADER.encode(), b"").decode("latin-1")
    if expected in get_args(Transport):
        return WrongTransportError(cast(Transport, expected))
    if failure.status_code in _PROXY_CANNOT_REACH:
        return ConnectionError(f"the proxy there cannot reach the node (HTTP {failure.status_code})")
    return ProtocolError(
        f"it answered HTTP {failure.status_code}, not with a WebSocket; "
        "check the path, ws:// against wss://, and that the proxy passes Upgrade on"
    )

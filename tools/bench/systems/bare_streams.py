"""The least that trio needs to move bytes over TCP, TLS and WebSocket, with trionode's socket settings."""

import datetime
import ipaddress
import socket
import ssl
import tempfile
from collections.abc import Callable
from typing import Any

import trio
import trio_websocket
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from trionode.limits import KiB, MiB

CHUNK_BYTES = MiB


async def wrap(transport: str, sock: trio.socket.SocketType, server: bool, nursery: trio.Nursery) -> Any:
    """A stream with ``send(view)`` and ``recv_into(view)``, which each return a count of bytes."""
    stream = trio.SocketStream(sock)  # first, because it sets options of its own
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 128 * KiB)
    if transport == "websocket":
        return _WebSocket(await _upgrade(stream, server, nursery))
    if transport == "tls":
        plain = socket.socket(fileno=sock.detach())
        plain.setblocking(False)
        tls = _Tls(_tls_context(server).wrap_socket(plain, server, do_handshake_on_connect=False))
        await tls.handshake()
        return tls
    return sock


def new_socket(host: str) -> trio.socket.SocketType:
    """BBR paces even on loopback, and goes on after a change, so choose before there is a connection."""
    sock = trio.socket.socket()
    if ipaddress.ip_address(host).is_loopback:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
    return sock


class _Tls:
    """OpenSSL straight on the socket, which is far faster than ``trio.SSLStream``."""

    def __init__(self, sock: ssl.SSLSocket) -> None:
        self._sock = sock

    async def handshake(self) -> None:
        await self._retry(self._sock.do_handshake)

    async def send(self, view: memoryview) -> int:
        return await self._retry(self._sock.send, view)

    async def recv_into(self, view: memoryview) -> int:
        return await self._retry(self._sock.recv_into, view)

    async def _retry(self, operation: Callable[..., Any], *args: Any) -> Any:
        while True:
            try:
                return operation(*args)
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(self._sock)
            except ssl.SSLWantWriteError:
                await trio.lowlevel.wait_writable(self._sock)


def _tls_context(server: bool) -> ssl.SSLContext:
    """TLS 1.3 with a throwaway certificate. Only the cipher's cost matters here, so nobody checks it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=bare")
    dates = datetime.datetime(2000, 1, 1), datetime.datetime(2100, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    pem = serialization.Encoding.PEM
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(certificate.public_bytes(pem))
        context.load_cert_chain(file.name)
    return context


class _WebSocket:
    def __init__(self, connection: trio_websocket.WebSocketConnection) -> None:
        self._connection = connection

    async def send(self, view: memoryview) -> int:
        await self._connection.send_message(bytes(view))
        return len(view)

    async def recv_into(self, view: memoryview) -> int:
        try:
            message = await self._connection.get_message()
        except trio_websocket.ConnectionClosed:
            return 0
        view[: len(message)] = message
        return len(message)


async def _upgrade(stream: trio.SocketStream, server: bool, nursery: trio.Nursery) -> Any:
    sizes = {"max_message_size": 2 * CHUNK_BYTES, "receive_buffer_size": 256 * KiB}
    if server:
        request = await trio_websocket.wrap_server_stream(nursery, stream, **sizes)
        return await request.accept()
    return await trio_websocket.wrap_client_stream(nursery, stream, "bare", "/", **sizes)

"""The dialler's way from an address to an authenticated stream, and what to tell the user when it fails."""

import errno
import socket
from contextlib import ExitStack
from dataclasses import dataclass, replace

import trio

from ... import limits
from ...errors import AuthenticationError, PeerUnreachableError, ProtocolError
from ...wire.handshake import Identity, Transport, WrongTransportError
from ..addresses import Address
from ..stream import Network, Stream
from .credentials import Credentials

SECRET_CURE = (
    "run `trionode secret` on one machine, and give its output to `trionode secret --set` on the other"
)


class _UntrustedCertificateError(Exception):
    """The certificate is neither an authority's nor made from a secret."""


@dataclass(frozen=True)
class _Route:
    """The layers of one attempt."""

    address: Address
    require_tls: bool
    """Whether the secret's own TLS must be one of them."""
    through_proxy: bool = True
    """For ``wss``: whether to expect an ordinary certificate, and not the secret's."""


async def dial(
    network: Network, credentials: Credentials, address: Address, *, tls: bool | None
) -> tuple[Stream, Identity]:
    """Each further attempt takes a safer route than the last, so there are few, and none is a fallback."""
    route = _Route(address, require_tls=bool(tls))
    if tls and address.scheme == "tcp":
        route = replace(route, address=replace(address, scheme="tls"))
    proxy_error: _UntrustedCertificateError | None = None  # Why the certificate did not pass as a proxy's.
    while True:
        try:
            return await _attempt(network, credentials, route)
        except WrongTransportError as error:
            upgrade = _upgrade(route, error.expected, tls)
            if upgrade is None:
                raise ProtocolError(f"cannot link to {address}: {_mismatch(route, error.expected)}") from None
            route = upgrade
        except _UntrustedCertificateError as error:
            if route.address.scheme != "wss":
                raise ProtocolError(
                    f"cannot link to {address}: it is a TLS server, not trionode; "
                    "if it is a proxy for a node, dial wss://"
                ) from None
            if not route.through_proxy:
                raise AuthenticationError(
                    f"cannot link to {address}: its certificate is not trusted ({proxy_error}); "
                    "check the host name, or point $SSL_CERT_FILE at the authority that signed it"
                ) from None
            proxy_error = error
            route = replace(route, through_proxy=False)
        except AuthenticationError as error:
            raise AuthenticationError(f"cannot link to {address}: {error}; {SECRET_CURE}") from None
        except ProtocolError as error:
            raise ProtocolError(f"cannot link to {address}: {error}") from None
        except OSError as error:
            raise PeerUnreachableError(f"cannot reach {address}: {_advice(error, address)}") from error


async def _attempt(network: Network, credentials: Credentials, route: _Route) -> tuple[Stream, Identity]:
    stream: Stream | None = None
    with ExitStack() as layers:
        with trio.move_on_after(limits.DIAL_TIMEOUT_S):
            stream = await network.connect(route.address)
        if stream is None:
            raise TimeoutError(
                f"no answer in {limits.DIAL_TIMEOUT_S:g} s; "
                "check that the machine is up, and that no firewall blocks the port"
            )
        layers.callback(stream.close)
        with trio.move_on_after(limits.HANDSHAKE_TIMEOUT_S):
            linked = await _open_layers(stream, credentials, route, layers)
            layers.pop_all()
            return linked
    raise TimeoutError(
        f"it took the connection, but finished no handshake in {limits.HANDSHAKE_TIMEOUT_S:g} s; "
        "check that it is a trionode node, and not stopped or overloaded"
    )


async def _open_layers(
    stream: Stream, credentials: Credentials, route: _Route, layers: ExitStack
) -> tuple[Stream, Identity]:
    """Add the route's TLS and WebSocket, and shake hands. ``layers`` is given what must be closed."""
    scheme = route.address.scheme
    # Only the secret's own TLS counts as encrypted, since a proxy's ends at the proxy.
    encrypted = scheme == "tls" or (scheme == "wss" and not route.through_proxy)
    if scheme in ("tls", "wss"):
        public_host = None if encrypted else route.address.host
        stream = await _start_tls(stream, credentials, public_host)
    websocket = None
    if route.address.is_websocket:
        from ..transports.websocket import WebSocketStream

        websocket = WebSocketStream(stream)
        stream = websocket
        layers.callback(websocket.close)
        await websocket.dial(route.address)
        if route.require_tls and not encrypted:
            stream = await _start_tls(stream, credentials, public_host=None)
            encrypted = True
    peer = await credentials.shake_hands(stream, "dialler", encrypted=encrypted)
    if websocket:
        websocket.trust()
    return stream, peer


async def _start_tls(carrier: Stream, credentials: Credentials, public_host: str | None) -> Stream:
    """With the secret's certificate, unless an ordinary one for ``public_host`` is expected."""
    import ssl

    from ..transports.tls import TlsStream
    from .certificates import ALPN

    context = credentials.public_context if public_host else credentials.dialler_context
    stream = TlsStream(carrier, context, hostname=public_host)
    try:
        await stream.handshake()
    except ssl.SSLCertVerificationError as error:
        if stream.agreed_protocol == ALPN:
            raise AuthenticationError("it has a different secret") from None
        raise _UntrustedCertificateError(error.verify_message) from None
    except ssl.SSLError as error:
        if public_host:
            raise ProtocolError(f"its TLS handshake failed ({error.reason})") from None
        # Every node has TLS 1.3, so this is a foreign server.
        if error.reason == "TLSV1_ALERT_PROTOCOL_VERSION":
            raise _UntrustedCertificateError from None
        raise ProtocolError(f"its TLS is not trionode's ({error.reason})") from None
    return stream


def _upgrade(route: _Route, expected: Transport, tls: bool | None) -> _Route | None:
    """The same route with the TLS that the listener asks for, if our settings allow that."""
    scheme = route.address.scheme
    if tls is False and scheme != "wss":
        return None
    if expected == "tls" and scheme == "tcp":
        return replace(route, address=replace(route.address, scheme="tls"))
    if expected == "wss" and scheme == "ws":
        return replace(route, address=replace(route.address, scheme="wss"), through_proxy=False)
    if expected == "tls-in-ws" and route.address.is_websocket and not route.require_tls:
        return replace(route, require_tls=True)
    return None


def _mismatch(route: _Route, expected: Transport) -> str:
    address = route.address
    if expected == "tls-in-ws":
        return "it needs TLS; use --tls (tls=True) on this side too"
    cure = f"dial {expected}://{address.authority}"
    if address.is_websocket and expected in ("tcp", "tls"):
        return f"it listens for TCP, not WebSocket; {cure}"
    if not address.is_websocket and expected in ("ws", "wss"):
        return f"it listens for WebSocket, not TCP; {cure}"
    if expected in ("tls", "wss"):
        return f"it needs TLS; use --tls (tls=True) on this side too, or {cure}"
    if expected == "ws":
        return f"it does not use TLS; {cure}"
    return "it does not use TLS; use --tls (tls=True) on both sides, or on neither"


def _advice(error: OSError, address: Address) -> str:
    if isinstance(error, ConnectionRefusedError):
        advice = "nothing is listening there; check that a node is running on that port"
        if not address.is_loopback:
            advice += ", and that it does not listen on loopback only (--listen 0.0.0.0)"
        return advice
    if isinstance(error, socket.gaierror):
        return f"unknown host {address.host!r}; check the spelling, or use its IP address"
    if isinstance(error, ConnectionResetError | BrokenPipeError):
        return "it hung up in the handshake; check that it is a trionode node, and see its log"
    if error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        return "there is no route to it; check the address, the network and any firewall"
    return error.strerror or str(error)

"""The handshake, in which both sides prove that they hold the secret without sending it. No I/O.

::

    dialler   preamble, Hello ─▶
                              ◀─ preamble, Hello or Refusal   listener
                        Proof ─▶
                              ◀─ Proof or Refusal

The preamble is ``MAGIC`` and a 16-bit version, and is the same in every version. A message is a 16-bit length
and that much msgpack. The dialler proves first, so a stranger who dials gets nothing to test guesses against.
"""

import hmac
import struct
from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar, cast, get_args

import msgspec

from .. import limits
from ..errors import AuthenticationError, ProtocolError, TrionodeError

PROTOCOL_VERSION = 2
FEATURES: frozenset[str] = frozenset()
"""What this release can do beyond version 2 as it first was. A side uses only what the other has stated."""

MAGIC = b"trionode\r\n\r\n"  # The blank line makes an HTTP server answer at once, and not wait for more.
NONCE_BYTES = 32
TRANSPORT_HEADER = "trionode-transport"

_U16 = struct.Struct(">H")

Side = Literal["dialler", "listener"]
Transport = Literal["tcp", "tls", "ws", "wss", "tls-in-ws"]


@dataclass(frozen=True, slots=True)
class Identity:
    """Who one side says that it is."""

    role: Literal["node", "client"]
    name: str
    incarnation: int
    """64 random bits, new at each start."""
    features: frozenset[str] = FEATURES


class WrongTransportError(ProtocolError):
    """The listener is trionode, but must be dialled another way."""

    def __init__(self, expected: Transport) -> None:
        super().__init__(f"it must be dialled with {expected}")
        self.expected = expected


class _Message(msgspec.Struct, array_like=True, frozen=True):
    pass


class _Hello(_Message, tag="hello", frozen=True):
    role: Literal["node", "client"]
    name: str
    incarnation: int
    nonce: Annotated[bytes, msgspec.Meta(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]
    features: list[str]


class _Proof(_Message, tag="proof", frozen=True):
    mac: bytes


class _Refusal(_Message, tag="refusal", frozen=True):
    reason: str  # "secret", or the transport to use. It comes before any features, so it is an open choice.


_decoder = msgspec.msgpack.Decoder(_Hello | _Proof | _Refusal)

_T = TypeVar("_T")
_M = TypeVar("_M", bound=_Message)
# A step of the handshake yields the most bytes that it can use, and is then sent at least one.
_Reading = Generator[int, bytes, _T]


def refuse_transport(expected: Transport) -> bytes:
    """A listener's whole answer to a dialler who came the wrong way."""
    return _preamble() + _encode(_Refusal(expected))


def refuse_http(expected: Transport) -> bytes:
    """The same for one who speaks HTTP, and may be a person with a browser."""
    body = f"This is a trionode node, not a web server. Dial it with trionode, at a {expected}:// address.\n"
    return (
        f"HTTP/1.1 400 Bad Request\r\n{TRANSPORT_HEADER}: {expected}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}"
    ).encode()


def diagnose(answer: bytes) -> ProtocolError:
    """What it means that a dialler who expected TLS or HTTP got this answer."""
    reader = Handshake("dialler", b"", Identity("client", "", 0), bytes(NONCE_BYTES), encrypted=False)
    try:
        while answer and reader.wanted_bytes:
            size = reader.wanted_bytes
            reader.receive(answer[:size])
            answer = answer[size:]
    except ProtocolError as error:
        return error
    except AuthenticationError:
        pass
    return ProtocolError("it does not speak this transport; check the scheme and the port")


class Handshake:
    """One side of a handshake.

    Until ``peer`` is set: send ``take_outgoing()``, read at most ``wanted_bytes``, and ``receive`` them.
    Send ``take_outgoing()`` once more at the end, even after an error, since it may say why.

    ``encrypted`` is whether the link is under the secret's own TLS. The sides must agree on it.
    """

    def __init__(self, side: Side, key: bytes, identity: Identity, nonce: bytes, *, encrypted: bool) -> None:
        self.peer: Identity | None = None  # The other side, once it has proved that it has the secret.
        self._side = side
        self._key = key
        self._encrypted = encrypted
        self._hello = _encode(
            _Hello(identity.role, identity.name, identity.incarnation, nonce, sorted(identity.features))
        )
        self._outgoing = b""
        self._steps = self._dial() if side == "dialler" else self._answer()
        self.wanted_bytes = next(self._steps)

    def take_outgoing(self) -> bytes:
        outgoing = self._outgoing
        self._outgoing = b""
        return outgoing

    def receive(self, data: bytes) -> None:
        """Raises ``AuthenticationError`` or ``ProtocolError``, whose text calls the other side "it"."""
        if not 0 < len(data) <= self.wanted_bytes:
            raise ValueError(f"the handshake wants at most {self.wanted_bytes} bytes, not {len(data)}")
        self.wanted_bytes = 0
        try:
            self.wanted_bytes = self._steps.send(data)
        except StopIteration as done:
            hello: _Hello = done.value
            self.peer = Identity(hello.role, hello.name, hello.incarnation, frozenset(hello.features))

    def _dial(self) -> _Reading[_Hello]:
        self._outgoing += _preamble() + self._hello
        version = yield from _read_preamble()
        _check_version(version)
        hello, their_hello = yield from self._read(_Hello)
        self._outgoing += _encode(_Proof(self._mac("dialler", self._hello, their_hello)))
        proof, _ = yield from self._read(_Proof)
        if not hmac.compare_digest(proof.mac, self._mac("listener", self._hello, their_hello)):
            raise AuthenticationError("it could not prove that it has the secret")
        return hello

    def _answer(self) -> _Reading[_Hello]:
        version = yield from _read_preamble()
        if version != PROTOCOL_VERSION:
            self._outgoing += _preamble()  # This lets the dialler name both versions in its error.
        _check_version(version)
        hello, their_hello = yield from self._read(_Hello)
        self._outgoing += _preamble() + self._hello
        proof, _ = yield from self._read(_Proof)
        if not hmac.compare_digest(proof.mac, self._mac("dialler", their_hello, self._hello)):
            self._outgoing += _encode(_Refusal("secret"))
            raise AuthenticationError("it has a different secret")
        self._outgoing += _encode(_Proof(self._mac("listener", their_hello, self._hello)))
        return hello

    def _mac(self, prover: Side, dialler: bytes, listener: bytes) -> bytes:
        """It covers both hellos as they were sent, so also the fields of a later release."""
        # The prover's side defeats reflection, and the other side's nonce defeats replay.
        claim = msgspec.msgpack.encode((prover, self._encrypted, dialler, listener))
        return hmac.digest(self._key, _preamble() + claim, "sha256")

    def _read(self, expected: type[_M]) -> _Reading[tuple[_M, bytes]]:
        """A message, and the bytes that it came as."""
        header = yield from _read_exactly(_U16.size)
        (size,) = _U16.unpack(header)
        if size > limits.HANDSHAKE_FRAME_BYTES:
            raise ProtocolError(f"its handshake message of {size} bytes is too long")
        body = yield from _read_exactly(size)
        try:
            message = _decoder.decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise ProtocolError("its handshake is malformed") from None
        if isinstance(message, _Refusal) and self._side == "dialler":
            raise _explain_refusal(message.reason)
        if isinstance(message, _Hello) and len(message.name.encode()) > limits.NODE_NAME_BYTES:
            raise ProtocolError(f"its name is longer than {limits.NODE_NAME_BYTES} bytes")
        if not isinstance(message, expected):
            raise ProtocolError("its handshake is out of order")
        return message, header + body


def _preamble() -> bytes:
    return MAGIC + _U16.pack(PROTOCOL_VERSION)


def _encode(message: _Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _U16.pack(len(body)) + body


def _explain_refusal(reason: str) -> TrionodeError:
    if reason == "secret":
        return AuthenticationError("it has a different secret")
    if reason in get_args(Transport):
        return WrongTransportError(cast(Transport, reason))
    return ProtocolError(
        f"it runs a later release of trionode, and refuses this side ({reason[:200]!r}): upgrade this one"
    )


def _read_exactly(size: int) -> _Reading[bytes]:
    data = b""
    while len(data) < size:
        data += yield size - len(data)
    return data


def _read_preamble() -> _Reading[int]:
    """Return the version. Fails at the first wrong byte, since a stranger may send no more."""
    size = len(MAGIC) + _U16.size
    data = b""
    while len(data) < size:
        data += yield size - len(data)
        if not MAGIC.startswith(data[: len(MAGIC)]):
            raise _not_trionode(data)
    return int.from_bytes(data[len(MAGIC) :], "big")


def _not_trionode(first_bytes: bytes) -> ProtocolError:
    """Say what the other side seems to be instead."""
    if first_bytes.startswith(b"HTTP/"):
        return ProtocolError(
            "it is an HTTP server, not trionode; if it is a WebSocket proxy for a node, dial ws://"
        )
    if first_bytes.startswith((b"\x15\x03", b"\x16\x03")):
        return ProtocolError("it is a TLS server, not trionode; if it is a proxy for a node, dial wss://")
    return ProtocolError(f"it is not trionode: it began with {first_bytes[:16]!r}")


def _check_version(version: int) -> None:
    if version != PROTOCOL_VERSION:
        raise ProtocolError(
            f"it speaks protocol version {version}, and this side version {PROTOCOL_VERSION}; "
            "install the same trionode on both: stop all the nodes, upgrade them, and start them again"
        )

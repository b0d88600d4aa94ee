"""The envelope of every control message, and how errors travel.

A message is a msgpack array: its tag, then its fields in order. Decoding checks every type.

Nodes of different releases share a cluster, so a tag never changes its meaning, and a new field comes last
and has a default. Fields and messages that this release does not know are passed over.
"""

import contextlib
import functools
import operator
from types import ModuleType
from typing import Any

import msgspec

from .. import errors
from ..errors import ProtocolError, PushError, TaskError, TrionodeError
from .frames import frame_message

# A message's call number: 0 expects no answer, n asks, and -n answers question n.
ONE_WAY = 0


class Message(msgspec.Struct, array_like=True, gc=False):
    """Each subclass states its tag, so that renaming a class does not change the protocol."""


class Unknown(Message, tag="unknown"):
    """Stands for a message of a later release. It is never sent."""


class Unsupported(Message, tag="unsupported"):
    """The answer to a question of a later release."""


class UnsupportedError(ProtocolError):
    """Two nodes, or a node and a client, are of different releases. Neither broke a rule, so no link ends."""


def is_breach(error: Exception) -> bool:
    """Whether it says that the other side of a link broke the protocol, for which that link must end."""
    return isinstance(error, ProtocolError) and not isinstance(error, UnsupportedError)


class Ok(Message, tag="ok"):
    """The answer to a question that has no other result."""


class Cancel(Message, tag="cancel"):
    """The caller left. The call is still answered, exactly once."""

    call: int


class Advanced(Message, tag="advanced"):
    """Progress of the call that carried ``token``."""

    token: int
    peer: str
    done: int
    total: int


class ErrorReport(Message, tag="error_report"):
    """An error on its way to another process, where ``exception`` makes it again."""

    error: str  # The name of its class in ``trionode.errors``.
    text: str
    cause: bytes = b""  # For a TaskError: the task's own exception, pickled.
    # For a PushError: each peer's error, as its class and its text.
    failures: dict[str, tuple[str, str]] = {}

    @classmethod
    def of(cls, error: TrionodeError) -> "ErrorReport":
        report = cls(_public_name(error), str(error))
        if isinstance(error, TaskError):
            report.cause = error._pickled_cause
        if isinstance(error, PushError):
            report.failures = {
                peer: (_public_name(cause), str(cause)) for peer, cause in error.failures.items()
            }
        return report

    def exception(self) -> TrionodeError:
        if self.error == "PushError":
            return PushError({peer: _rebuild(*cause) for peer, cause in self.failures.items()})
        error = _rebuild(self.error, self.text)
        if isinstance(error, TaskError):
            error._pickled_cause = self.cause
        return error


def _public_name(error: TrionodeError) -> str:
    """The nearest of the error's classes that the other side can find in ``trionode.errors``."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)


def _rebuild(name: str, text: str) -> TrionodeError:
    kind = getattr(errors, name, None)
    # A breach ends its link, and is never reported. This one must not end the link of whoever is told next.
    if kind is ProtocolError:
        return UnsupportedError(text)
    # A PushError is made from its peers' errors, and not from text.
    if isinstance(kind, type) and issubclass(kind, TrionodeError) and kind is not PushError:
        return kind(text)
    return TrionodeError(text)


_encode = msgspec.msgpack.Encoder().encode


def encode(call: int, message: Message) -> bytes:
    """The frames of a message."""
    return frame_message(_encode((call, message)))


class _Tagged(msgspec.Struct, array_like=True):
    """Any message, read only as far as its tag."""

    tag: str


_decode_tag = msgspec.msgpack.Decoder(tuple[int, _Tagged]).decode
_MALFORMED = msgspec.DecodeError, ValueError, OverflowError, RecursionError


class Dialect:
    """The messages that one kind of link may carry: those above, and those defined in ``module``."""

    def __init__(self, module: ModuleType) -> None:
        own = [kind for kind in Message.__subclasses__() if kind.__module__ == module.__name__]
        kinds: list[type[Message]] = [Ok, Unsupported, Cancel, Advanced, ErrorReport, *own]
        union: Any = functools.reduce(operator.or_, kinds)
        self._decode = msgspec.msgpack.Decoder(tuple[int, union]).decode
        self._tags = {kind.__struct_config__.tag for kind in kinds}

    def decode(self, body: bytes | memoryview) -> tuple[int, Message]:
        """The call number and the message, which is ``Unknown`` if this dialect does not have its tag."""
        try:
            return self._decode(body)
        except _MALFORMED as error:
            problem = str(error)
        with contextlib.suppress(*_MALFORMED):
            call, message = _decode_tag(body)
            if message.tag not in self._tags:
                return call, Unknown()
        raise ProtocolError(f"malformed message: {problem}")

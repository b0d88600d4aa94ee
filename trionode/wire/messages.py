"""The envelope of every control message, and how errors travel.

A message is a msgpack array: its class's name, then its fields in order. Decoding checks every type.
"""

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


class Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Ok(Message):
    pass


class Cancel(Message):
    """The caller left. The call is still answered, exactly once."""

    call: int


class Advanced(Message):
    """Progress of the call that carried ``token``."""

    token: int
    peer: str
    done: int
    total: int


class Failure(Message):
    error: str
    text: str
    cause: bytes = b""  # a task's pickled exception
    failures: dict[str, tuple[str, str]] = {}

    @classmethod
    def of(cls, error: TrionodeError) -> "Failure":
        parts = error.failures if isinstance(error, PushError) else {}
        return cls(
            _public_name(error),
            str(error),
            error._pickled_cause if isinstance(error, TaskError) else b"",
            {peer: (_public_name(cause), str(cause)) for peer, cause in parts.items()},
        )

    def exception(self) -> TrionodeError:
        if self.error == "PushError":
            return PushError({peer: _rebuild(*cause) for peer, cause in self.failures.items()})
        error = _rebuild(self.error, self.text)
        if isinstance(error, TaskError):
            error._pickled_cause = self.cause
        return error


def _public_name(error: TrionodeError) -> str:
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)


def _rebuild(name: str, text: str) -> TrionodeError:
    kind = getattr(errors, name, None)
    if not (isinstance(kind, type) and issubclass(kind, TrionodeError)) or kind is PushError:
        return TrionodeError(text)
    return kind(text)


_encode = msgspec.msgpack.Encoder().encode


def encode(call: int, message: Message) -> bytes:
    """The frames of a message."""
    return frame_message(_encode((call, message)))


class Dialect:
    """The messages that one kind of link may carry: those above, and those defined in ``module``."""

    def __init__(self, module: ModuleType) -> None:
        own = [kind for kind in Message.__subclasses__() if kind.__module__ == module.__name__]
        union: Any = functools.reduce(operator.or_, [Ok, Cancel, Advanced, Failure, *own])
        self._decode = msgspec.msgpack.Decoder(tuple[int, union]).decode

    def decode(self, body: bytes | memoryview) -> tuple[int, Message]:
        try:
            return self._decode(body)
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
            raise ProtocolError(f"malformed message: {error}") from None

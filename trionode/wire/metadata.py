"""The metadata of a name's version: a JSON-like dict, which travels and is stored as msgpack."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .. import limits
from ..errors import ConfigError, LimitError, ProtocolError

_DEPTH = 32  # Far less than any decoder's stack allows, wherever it is called from.
_KINDS = "text, numbers, True, False and None, in lists and in dicts with text keys"
_CURE = "put the rest in the object"
_DECODER = msgspec.msgpack.Decoder(dict[str, Any])


def encode_metadata(metadata: Mapping[str, Any] | None) -> bytes:
    """None and an empty dict take no bytes."""
    if metadata is None:
        return b""
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a dict, such as {{'step': 7}}, not {type(metadata).__name__}")
    if not metadata:
        return b""
    try:
        encoded = msgspec.msgpack.encode(_Simplifier().simplify(metadata, 1))
    except OverflowError:
        raise LimitError("a whole number in metadata must fit in 64 bits: give it as text") from None
    except UnicodeEncodeError as error:
        raise ConfigError(f"the metadata {error.object[:40]!r} is not valid Unicode: change it") from None
    if len(encoded) > limits.METADATA_BYTES:
        raise LimitError(
            f"the metadata has {len(encoded)} bytes, and the limit is {limits.METADATA_BYTES}: {_CURE}"
        )
    return encoded


def decode_metadata(encoded: bytes) -> dict[str, Any]:
    return _DECODER.decode(encoded) if encoded else {}


def check_metadata(encoded: bytes) -> None:
    """For what another process sent. Once it is part of a name, every listing must be able to show it."""
    try:
        _Simplifier().simplify(decode_metadata(encoded), 1)
    except (msgspec.DecodeError, LimitError, TypeError, ValueError, RecursionError) as error:
        raise ProtocolError(f"a name's metadata is malformed: {error}") from None


class _Simplifier:
    """Turns a value into JSON's own types. It stops early at one that cannot fit, however large that is."""

    def __init__(self) -> None:
        self._count = 0  # Of the values so far. Each takes at least a byte.

    def simplify(self, value: Any, depth: int) -> Any:
        self._count += 1
        if self._count > limits.METADATA_BYTES:
            raise LimitError(f"the metadata has over {limits.METADATA_BYTES} bytes, the limit: {_CURE}")
        if depth > _DEPTH:
            raise LimitError(f"the metadata is nested over {_DEPTH} deep, or contains itself: flatten it")
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            value = value.item()  # A NumPy scalar, or a loss that is still a tensor.
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, str):
            return _plain_text(value)
        if isinstance(value, list | tuple):
            return [self.simplify(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            return {_key(key): self.simplify(item, depth + 1) for key, item in value.items()}
        raise TypeError(f"metadata holds only {_KINDS}, not {type(value).__name__}: convert it")


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"the keys of metadata are text, not {type(key).__name__}: convert {key!r}")
    return _plain_text(key)


def _plain_text(text: str) -> str:
    """Without its subclass. ``str(text)`` would give an enum's name in place of its value."""
    return str.__str__(text)

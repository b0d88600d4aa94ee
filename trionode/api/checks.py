"""Turns what callers pass into what the host needs, or into an error that says what is wrong."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar

from .. import limits
from ..errors import ConfigError, LimitError
from ..records import ObjectInfo, PeerInfo

T = TypeVar("T")
ErrorTypes = type[BaseException] | Iterable[type[BaseException]]

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b|bytes?)?", re.ASCII | re.IGNORECASE)
_SIZE_CHARACTERS = 100  # More digits than this could overflow a float.
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: int | float | str, what: str = "a size") -> int:
    """``2GiB``, ``2Gi`` and ``2G`` are powers of 1,024; ``2GB`` is a power of 1,000."""
    if isinstance(size, str):
        parsed = _parse_size_text(size)
        if parsed is not None:
            return parsed
    elif not isinstance(size, bool) and hasattr(size, "__int__") and 0 <= size < math.inf:
        return int(size)
    raise ConfigError(f"{what} is a number of bytes, or text such as '512MiB' or '2GB', not {size!r}")


def _parse_size_text(text: str) -> int | None:
    match = _SIZE.fullmatch(text.strip().replace("_", "")[:_SIZE_CHARACTERS])
    if match is None:
        return None
    number, prefix, letter_i, letter_b = match.groups()
    unit = 1
    if prefix:
        base = 1000 if letter_b and not letter_i else 1024
        unit = base ** _POWERS[prefix.lower()]
    if number.isdecimal():
        return int(number) * unit
    if unit == 1:
        return None  # There are no fractions of a byte.
    return round(float(number) * unit)


def exact_str(text: str) -> str:
    """A message can hold no subclass of str, such as NumPy's. ``str(text)`` would give an enum's name."""
    return str.__str__(text)


def check_name(name: str, what: str = "name", limit: int | None = None) -> str:
    """Return the name in Unicode's normal form C. ``limit`` is in bytes."""
    if not isinstance(name, str):
        cure = ": pass its .name" if isinstance(name, ObjectInfo | PeerInfo) else ""
        raise TypeError(f"a {what} is a str, not {type(name).__name__}{cure}")
    if type(name) is not str:
        name = exact_str(name)
    if limit is None:
        limit = limits.NAME_BYTES
    if not name.isascii():
        name = unicodedata.normalize("NFC", name)
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise ConfigError(f"the {what} {name!r} is not valid Unicode: choose another") from None
    if not size:
        raise ConfigError(f"a {what} cannot be empty")
    if size > limit:
        raise LimitError(
            f"the {what} {name[:40]!r}... has {size} bytes, and the limit is {limit}: shorten it"
        )
    return name


def check_node_names(nodes: str | Iterable[str], parameter: str) -> list[str]:
    """One name or several, without repeats."""
    if isinstance(nodes, str):
        nodes = [nodes]
    given = check_many(nodes, f"`{parameter}` is a node's name, or a list of them")
    return list(dict.fromkeys(check_name(node, "node's name") for node in given))


def check_count(count: int, what: str, least: int) -> int:
    is_whole = hasattr(count, "__index__") and not isinstance(count, bool)
    if not is_whole or not least <= count < 2**63:
        raise ConfigError(f"{what} is a whole number from {least} up, not {count!r}")
    return int(count)


def check_seconds(seconds: float, what: str) -> float:
    if not isinstance(seconds, bool) and hasattr(seconds, "__float__"):
        with suppress(TypeError, ValueError, OverflowError):
            if float(seconds) > 0:
                return float(seconds)
    raise ConfigError(f"{what} is a number of seconds above 0, or None, not {seconds!r}")


def check_error_types(types: ErrorTypes, what: str) -> tuple[type[BaseException], ...]:
    is_many = isinstance(types, Iterable) and not isinstance(types, str | bytes | type)
    found: tuple[Any, ...] = tuple(types) if is_many else (types,)  # type: ignore[arg-type]
    for kind in found:
        if not isinstance(kind, type) or not issubclass(kind, BaseException):
            raise ConfigError(f"{what} is an exception class, such as OSError, or several, not {kind!r}")
    return found


def check_many(items: Iterable[T], expected: str) -> Iterable[T]:
    """Refuse a lone value, also one such as a str that can be iterated. ``expected`` starts the error."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{expected}, not {type(items).__name__}")
    return items


def check_copies(copies: int | Literal["all"]) -> int | Literal["all"]:
    if copies == "all":
        return "all"
    return check_count(copies, "copies, unless it is 'all',", 1)


def check_keep(keep: int | None) -> int | None:
    if keep is None:
        return None
    keep = check_count(keep, "keep (--keep)", 1)
    if keep > limits.KEPT_VERSIONS:
        raise LimitError(
            f"a name keeps at most {limits.KEPT_VERSIONS} versions, not {keep}: give the others names of their own"
        )
    return keep


def check_resources(resources: Mapping[str, float] | None) -> dict[str, float]:
    """Return the amounts as floats, sorted by name."""
    with suppress(AttributeError, TypeError, ValueError):
        checked = {exact_str(name): float(amount) for name, amount in sorted((resources or {}).items())}
        if "" not in checked and all(0 <= amount < math.inf for amount in checked.values()):
            return checked
    raise ConfigError(f"resources map names to amounts, as in {{'gpu': 1}}, not {resources!r}")

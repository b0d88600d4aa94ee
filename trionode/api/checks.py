"""Turns what callers pass into what the host needs, or into an error that says what is wrong."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

from .. import limits
from ..errors import ConfigError, LimitError

T = TypeVar("T")

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b|bytes?)?", re.ASCII | re.IGNORECASE)


def parse_size(size: int | float | str, what: str = "a size") -> int:
    """``2GiB``, ``2Gi`` and ``2G`` are powers of 1,024; ``2GB`` is a power of 1,000."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().replace("_", "")[:100])):
        number, prefix, binary, byte = match.groups()
        unit = (1000 if byte and not binary else 1024) ** ("kmgt".index(prefix.lower()) + 1) if prefix else 1
        if unit > 1 or "." not in number:
            return int(number) * unit if number.isdecimal() else round(float(number) * unit)
    elif not isinstance(size, str | bool) and hasattr(size, "__int__") and 0 <= size < math.inf:
        return int(size)
    raise ConfigError(f"{what} is a number of bytes, or text such as '512MiB' or '2GB', not {size!r}")


def check_name(name: str, what: str = "name", limit: int | None = None) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a {what} is a str, not {type(name).__name__}")
    limit = limit or limits.NAME_BYTES
    try:
        name = name if name.isascii() else unicodedata.normalize("NFC", name)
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


def check_count(count: int, what: str, least: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or not least <= count < 2**63:
        raise ConfigError(f"{what} is a whole number from {least} up, not {count!r}")
    return int(count)


def check_many(items: Iterable[T], expected: str) -> Iterable[T]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{expected}, not {type(items).__name__}")
    return items


def check_copies(copies: int | Literal["all"]) -> int | Literal["all"]:
    return "all" if copies == "all" else check_count(copies, "copies, unless it is 'all',", 1)


def check_resources(resources: Mapping[str, float] | None) -> dict[str, float]:
    try:
        checked = {name: float(amount) for name, amount in sorted((resources or {}).items())}
    except (AttributeError, TypeError, ValueError):
        checked = {"": -1}
    if not all(name and isinstance(name, str) and 0 <= amount < math.inf for name, amount in checked.items()):
        raise ConfigError(f"resources map names to amounts, as in {{'gpu': 1}}, not {resources!r}")
    return checked

"""The types of the commands' arguments, and the options that several share."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import click

from .. import limits
from ..api.checks import check_count, check_keep, check_name, parse_size
from ..errors import TrionodeError
from ..net.addresses import parse_address

F = TypeVar("F", bound=Callable[..., Any])


class ParsedType(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """Text that a function turns into a value. Its complaint is a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (TrionodeError, ValueError) as error:
            self.fail(str(error), param, ctx)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _nodes(text: str) -> list[str]:
    names = _items(text) or [""]  # An empty list is refused in the same words as an empty name.
    return [check_name(name, "node's name") for name in names]


def _address(text: str) -> str:
    parse_address(text)
    return text


def _addresses(text: str) -> list[str]:
    return [_address(item) for item in text.replace(",", " ").split()]


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    # The system's shell does not expand ~ after --output=, and our own shell never does.
    return os.path.expanduser(text)


def _copies(text: str) -> int | Literal["all"]:
    if text.lower() == "all":
        return "all"
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"give a whole number from 1 up, or 'all', not {text!r}")
    return int(text)


def _whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError(f"give a key and a value, as in step=7, not {text!r}")
    return key, value


def _resources(text: str) -> dict[str, float]:
    amounts = {}
    try:
        for item in _items(text):
            name, amount = item.split("=")
            amounts[name.strip()] = float(amount)
    except ValueError:
        raise ValueError(f"give names and amounts, as in gpu=1,cpu=8, not {text!r}") from None
    return amounts


NAME = ParsedType("name", check_name)
PREFIX = ParsedType("name", str)
NODE = ParsedType("node", lambda text: check_name(text, "node's name", limits.NODE_NAME_BYTES))
NODES = ParsedType("a,b", _nodes)
ADDRESS = ParsedType("addr", _address)
ADDRESSES = ParsedType("a,b", _addresses)
PATH = ParsedType("path", _path)
SIZE = ParsedType("size", parse_size)
COPIES = ParsedType("n|all", _copies)
KEEP = ParsedType("n", lambda text: check_keep(_whole_number(text)))
VERSION = ParsedType("n", lambda text: check_count(_whole_number(text), "a version", 1))
PAIR = ParsedType("k=v", _pair)
RESOURCES = ParsedType("name=amount", _resources)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def setting(flag: str, **options: Any) -> Callable[[F], F]:
    """An option that can also come from a variable: ``--data-dir`` from ``$TRIONODE_DATA_DIR``."""
    variable = "TRIONODE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **options)


def merged(lists: Iterable[list[str]]) -> list[str]:
    """The items of an option that takes a list, and may be repeated."""
    return [item for items in lists for item in items]

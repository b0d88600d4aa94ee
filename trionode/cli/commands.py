"""What commands have in common: async callbacks, and the types of their arguments."""

import difflib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar

import click
import trio

from ..api.checks import check_name, parse_size
from ..errors import TrionodeError
from ..net.addresses import parse_address
from .signals import run_until_signal

F = TypeVar("F", bound=Callable[..., Any])

_UNIT = re.compile(r"[kmgt]i?b?|b|bytes?", re.IGNORECASE)
_SYNONYMS = {
    **dict.fromkeys(["list", "dir"], "ls"),
    **dict.fromkeys(["delete", "del", "remove"], "rm"),
    **dict.fromkeys(["cat", "fetch", "pull", "download"], "get"),
    **dict.fromkeys(["add", "upload"], "put"),
    **dict.fromkeys(["send", "broadcast"], "push"),
    **dict.fromkeys(["start", "serve"], "run"),
    "nodes": "peers",
    "status": "stats",
}


class Command(click.Command):
    """Its callback may be async. Exactly one of the parameters named in ``one_of`` must be given."""

    def __init__(self, *args: Any, one_of: Sequence[str] = (), **options: Any) -> None:
        super().__init__(*args, **options)
        self.one_of = one_of

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, self._join_units(args))
        choices = [param for param in self.params if param.name in self.one_of]
        given = [
            name for name in self.one_of if ctx.params[name] is not None and ctx.params[name] is not False
        ]
        if choices and len(given) != 1 and not ctx.resilient_parsing:
            *first, last = [p.opts[0] if isinstance(p, click.Option) else p.opts[0].upper() for p in choices]
            ctx.fail(f"give {'only ' * bool(given)}one of {', '.join(first)} or {last}")
        return rest

    def _join_units(self, args: list[str]) -> list[str]:
        """So that ``--memory 1.5 GiB`` needs no quotes."""
        sized = {flag for param in self.params if param.type is SIZE for flag in param.opts}
        joined: list[str] = []
        for arg in args:
            if len(joined) > 1 and joined[-2] in sized and _UNIT.fullmatch(arg):
                joined[-1] += f" {arg}"
            else:
                joined.append(arg)
        return joined

    def invoke(self, ctx: click.Context) -> Any:
        if not inspect.iscoroutinefunction(self.callback):
            return super().invoke(ctx)
        return trio.run(run_until_signal, functools.partial(self.callback, **ctx.params))


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(no_such_command(args[0], self.commands))
        return super().resolve_command(ctx, args)


def no_such_command(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(_SYNONYMS.get(word.lower(), word.lower()), list(known), 1, 0.5)
    return f"there is no command {word[:80]!r}" + (f": did you mean `{close[0]}`?" if close else "")


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """Text that a function turns into a value. Its complaint is a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (TrionodeError, ValueError) as error:
            self.fail(str(error), param, ctx)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _nodes(text: str) -> list[str]:
    return [check_name(item, "node's name") for item in _items(text) or [""]]


def _address(text: str) -> str:
    parse_address(text)
    return text


def _addresses(text: str) -> list[str]:
    return [_address(item) for item in text.replace(",", " ").split()]


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    return os.path.expanduser(text)  # nobody has done it for our shell, or after --output=


def _copies(text: str) -> int | Literal["all"]:
    if text.lower() == "all":
        return "all"
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"give a whole number from 1 up, or 'all', not {text!r}")
    return int(text)


def _resources(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(amount) for name, amount in (item.split("=") for item in _items(text))}
    except ValueError:
        raise ValueError(f"give names and amounts, as in gpu=1,cpu=8, not {text!r}") from None


NAME = Parsed("name", check_name)
NODES = Parsed("a,b", _nodes)
ADDRESS = Parsed("addr", _address)
ADDRESSES = Parsed("a,b", _addresses)
PATH = Parsed("path", _path)
SIZE = Parsed("size", parse_size)
COPIES = Parsed("n|all", _copies)
RESOURCES = Parsed("name=amount", _resources)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def setting(flag: str, **options: Any) -> Callable[[F], F]:
    """An option that can also come from a variable: ``--data-dir`` from ``$TRIONODE_DATA_DIR``."""
    variable = "TRIONODE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **options)


def merged(lists: Iterable[list[str]]) -> list[str]:
    """The items of an option that takes a list, and may be repeated."""
    return [item for items in lists for item in items]

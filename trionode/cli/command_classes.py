"""Commands with async callbacks, and a group of them that suggests one after a typo."""

import difflib
import functools
import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click
import trio
from click.core import ParameterSource

from .arguments import SIZE
from .signals import run_until_signal

_UNIT = re.compile(r"[kmgt]i?b?|b|bytes?", re.IGNORECASE)
# For each command, the words that other tools use for it.
_SYNONYMS = {
    "ls": ["list", "dir"],
    "rm": ["delete", "del", "remove", "drop"],
    "get": ["cat", "fetch", "pull", "download"],
    "put": ["add", "upload"],
    "push": ["send", "broadcast"],
    "run": ["start", "serve"],
    "stop": ["drain", "shutdown", "kill"],
    "peers": ["nodes"],
    "stats": ["status"],
}


class Command(click.Command):
    """A command whose callback may be async, in which case it runs under trio until a signal cancels it.

    Exactly one of the parameters named in ``one_of`` must be given.
    """

    def __init__(self, *args: Any, one_of: Sequence[str] = (), **options: Any) -> None:
        super().__init__(*args, **options)
        self.one_of = one_of

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, self._join_units(args))
        if self.one_of and not ctx.resilient_parsing:
            self._check_one_of(ctx)
        return rest

    def _check_one_of(self, ctx: click.Context) -> None:
        given = [name for name in self.one_of if was_typed(ctx, name)]
        if len(given) == 1:
            return
        *first, last = [_spelling(param) for param in self.params if param.name in self.one_of]
        choices = f"{', '.join(first)} or {last}"
        ctx.fail(f"give only one of {choices}" if given else f"give one of {choices}")

    def _join_units(self, args: list[str]) -> list[str]:
        """Join a size to the unit after it, so that ``--memory 1.5 GiB`` needs no quotes."""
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


class CommandGroup(click.Group):
    """Lists its commands in the order given, not that of the alphabet, and suggests one after a typo."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(no_such_command(args[0], self.commands))
        return super().resolve_command(ctx, args)


def was_typed(context: click.Context, name: str) -> bool:
    """Whether a parameter came from the command line, and not from a variable or its default."""
    return context.get_parameter_source(name) is ParameterSource.COMMANDLINE


def no_such_command(word: str, known: Iterable[str]) -> str:
    meant = word.lower()
    for command, synonyms in _SYNONYMS.items():
        if word.lower() in synonyms:
            meant = command
    message = f"there is no command {word[:80]!r}"
    close = difflib.get_close_matches(meant, list(known), n=1, cutoff=0.5)
    return f"{message}: did you mean `{close[0]}`?" if close else message


def _spelling(param: click.Parameter) -> str:
    """As help shows it: ``--text`` or ``PATH``."""
    return param.opts[0] if isinstance(param, click.Option) else param.opts[0].upper()

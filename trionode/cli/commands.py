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
            name for name in self.one_of if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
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

"""What Tab offers in the shell."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import click
import trio
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ...errors import TrionodeError
from ..arguments import COPIES, NAME, NODE, NODES, PATH, PREFIX
from ..connection import node_name
from .words import Word, escape, scan

if TYPE_CHECKING:
    from ...api.session import Session

_ASK_S = 2.0  # A completion that takes longer is no help.
_MOST_CHOICES = 1000


class CommandCompleter(Completer):
    """Works from the commands' definitions: a parameter's type says what it can be.

    It is made in trio's thread and called in the editor's, so questions for the session go back through trio.
    """

    def __init__(self, session: "Session", commands: Mapping[str, click.Command]) -> None:
        self._session = session
        self._commands = commands
        self._token = trio.lowlevel.current_trio_token()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        words = scan(line)
        last = Word("", len(line), len(line), "")
        if words and words[-1].end == len(line):
            last = words.pop()
        typed = last.text
        raw = line[last.start :]  # The same word, with its quotes and escapes.
        choices = self._choices([word.text for word in words], typed)
        usable = sorted(choice for choice in choices if choice.startswith(typed) and choice.isprintable())
        for choice in usable[:_MOST_CHOICES]:
            # What was typed stays as it is, or the editor would offer a lone choice and not insert it.
            rest = escape(choice[len(typed) :], last.open_quote)
            if not choice.endswith(os.sep):  # After a folder, more may be typed inside the quote.
                rest += last.open_quote
            yield Completion(raw + rest, -len(raw), display=choice)

    def _choices(self, before: list[str], typed: str) -> list[str]:
        if before in ([], ["help"]):
            return [*self._commands, "help", "exit"]
        command = self._commands.get(before[0])
        if command is None:
            return []
        options = {
            flag: param for param in command.params if isinstance(param, click.Option) for flag in param.opts
        }
        arguments = [param for param in command.params if isinstance(param, click.Argument)]
        option = options.get(before[-1])
        if option is not None and not option.is_flag:
            return self._values(option, typed)
        if typed.startswith("-") or not arguments:
            return list(options)
        return self._values(arguments[0], typed)

    def _values(self, param: click.Parameter, typed: str) -> list[str]:
        kind = param.type
        if kind is NAME or kind is PREFIX:
            return self._ask(lambda: self._names(typed))
        if kind is NODE:
            return self._ask(self._nodes)
        if kind is NODES:
            *chosen, _ = typed.split(",")
            return [",".join([*chosen, name]) for name in self._ask(self._nodes) if name not in chosen]
        if kind is PATH:
            return _paths(typed)
        if kind is COPIES:
            return ["all"]
        return []

    def _ask(self, question: Callable[[], Awaitable[list[str]]]) -> list[str]:
        async def briefly() -> list[str]:
            with trio.move_on_after(_ASK_S), contextlib.suppress(TrionodeError):
                return await question()
            return []

        try:
            return trio.from_thread.run(briefly, trio_token=self._token)
        except (trio.RunFinishedError, trio.Cancelled):
            return []

    async def _names(self, prefix: str) -> list[str]:
        return [info.name or "" for info in await self._session.ls(prefix)]

    async def _nodes(self) -> list[str]:
        return [node_name(self._session), *[peer.name for peer in await self._session.peers()]]


def _paths(typed: str) -> list[str]:
    folder, start = os.path.split(typed)
    paths = []
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            for entry in entries:
                hidden = entry.name.startswith(".") and not start
                if entry.name.startswith(start) and not hidden:
                    path = os.path.join(folder, entry.name)
                    paths.append(path + os.sep if entry.is_dir() else path)
    except (OSError, ValueError):
        return []
    return paths

"""The shell's line editor. prompt_toolkit is built on asyncio, so it runs in a thread."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio
from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.patch_stdout import patch_stdout

from ..errors import TrionodeError
from .arguments import COPIES, NAME, NODES, PATH, PREFIX
from .connecting import node_name
from .output import safe
from .words import escape, scan

if TYPE_CHECKING:
    from ..api.session import Session

_ASK_S = 2.0  # a completion that takes longer is no help
_CHOICES = 1000


class Prompt:
    def __init__(self, session: "Session", commands: Mapping[str, click.Command], remember: bool) -> None:
        self._editor = PromptSession[str](
            [("bold", f"{safe(node_name(session))}> ")],
            history=_saved_history() if remember else InMemoryHistory(),
            completer=_Completer(session, commands),
            auto_suggest=AutoSuggestFromHistory(),
            complete_while_typing=False,
            complete_in_thread=True,
        )

    async def read(self) -> str | None:
        """What was typed, or ``None`` after Ctrl-D."""
        try:
            return await trio.to_thread.run_sync(self._edit, abandon_on_cancel=True)
        except trio.Cancelled:
            app = self._editor.app
            with trio.move_on_after(1, shield=True):  # the editor has to give the terminal back
                if app.loop is not None:
                    app.loop.call_soon_threadsafe(lambda: app.exit(exception=EOFError))
                while app.loop is not None:
                    await trio.sleep(0.01)
            raise

    def _edit(self) -> str | None:
        try:
            with patch_stdout():  # a node's log goes above the prompt
                return self._editor.prompt(handle_sigint=False)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None


class _FileHistory(FileHistory):
    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):  # a full disk must not end the shell
            super().store_string(string)


def _saved_history() -> History:
    try:
        folder = Path(os.environ.get("XDG_STATE_HOME", ""))
        path = (folder if folder.is_absolute() else Path.home() / ".local/state") / "trionode/history"
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return _FileHistory(path)


class _Completer(Completer):
    """Works from the commands' definitions: a parameter's type says what it can be."""

    def __init__(self, session: "Session", commands: Mapping[str, click.Command]) -> None:
        self._session, self._commands = session, commands
        self._token = trio.lowlevel.current_trio_token()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        words = scan(line)
        last = words.pop() if words and words[-1].end == len(line) else None
        typed, raw, quote = (last.text, line[last.start :], last.open_quote) if last else ("", "", "")
        choices = self._choices([word.text for word in words], typed)
        usable = sorted(choice for choice in choices if choice.startswith(typed) and choice.isprintable())
        for choice in usable[:_CHOICES]:
            # What was typed stays as it is, or the editor would offer a lone choice and not insert it.
            rest = escape(choice[len(typed) :], quote) + ("" if choice.endswith(os.sep) else quote)
            yield Completion(raw + rest, -len(raw), display=choice)

    def _choices(self, before: list[str], typed: str) -> list[str]:
        if before in ([], ["help"]):
            return [*self._commands, "help", "exit"]
        if (command := self._commands.get(before[0])) is None:
            return []
        options = {flag: p for p in command.params if isinstance(p, click.Option) for flag in p.opts}
        if (option := options.get(before[-1])) is not None and not option.is_flag:
            kind = option.type
        elif typed.startswith("-"):
            return list(options)
        elif arguments := [param for param in command.params if isinstance(param, click.Argument)]:
            kind = arguments[0].type
        else:
            return list(options)
        if kind is NAME or kind is PREFIX:
            return self._ask(lambda: self._names(typed))
        if kind is NODES:
            *chosen, _ = typed.split(",")
            return [",".join([*chosen, name]) for name in self._ask(self._nodes) if name not in chosen]
        return _paths(typed) if kind is PATH else ["all"] * (kind is COPIES)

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
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            return [
                os.path.join(folder, entry.name) + os.sep * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            ]
    except (OSError, ValueError):
        return []

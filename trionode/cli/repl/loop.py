"""Runs the shell's lines, one at a time, until the input ends."""

import contextlib
import signal
import sys
from typing import TYPE_CHECKING

import click
import trio

from ...wording import counted
from ..command_classes import no_such_command
from ..connection import node_name
from ..error_report import report
from ..output import note, say
from ..session_commands import COMMANDS
from ..signals import on_signals
from ..table import table
from .script import script_lines
from .words import split

if TYPE_CHECKING:
    from ...api.session import Session

_BY_NAME = {str(command.name): command for command in COMMANDS}
_ONLY_OUTSIDE = ("run", "demo", "shell", "secret")


async def run_shell(session: "Session", *, remember: bool, as_json: bool) -> int:
    """Run commands until their end, and return the exit status. ``remember`` keeps the history in a file."""
    if sys.stdin.isatty():
        return await _interact(session, remember, as_json)
    return await _run_script(session, as_json)


async def _run_script(session: "Session", as_json: bool) -> int:
    number = 0
    async with contextlib.aclosing(script_lines()) as lines:
        async for line in lines:
            number += 1
            try:
                if not await _run_line(session, line, as_json):
                    break
            except Exception as error:
                return report(error, f"line {number}: ", in_shell=True)
    return 0


async def _interact(session: "Session", remember: bool, as_json: bool) -> int:
    from .prompt import Prompt  # A script has no need of prompt_toolkit, which is slow to import.

    prompt = Prompt(session, _BY_NAME, remember)
    alive = [peer for peer in await session.peers() if peer.alive]
    others = counted(len(alive), "peer")
    running = trio.CancelScope()  # Each line gets a new one, and Ctrl-C cancels the latest.
    async with on_signals(lambda: running.cancel(), signal.SIGINT):
        note(f"On {node_name(session)}, with {others}. Tab completes, `help` lists commands, Ctrl-D leaves.")
        while (text := await prompt.read()) is not None:
            with trio.CancelScope() as running:
                try:
                    for line in text.split("\n"):  # A paste may have several lines.
                        if not await _run_line(session, line, as_json):
                            return 0
                except Exception as error:
                    report(error, in_shell=True)
            if running.cancelled_caught:
                note(" interrupted")
    return 0


async def _run_line(session: "Session", line: str, as_json: bool) -> bool:
    """Run one line, and return whether the shell goes on."""
    match split(line):
        case []:
            pass
        case ["exit" | "quit"]:
            return False
        case ["exit" | "quit" as name, *_]:
            raise click.UsageError(f"`{name}` takes no arguments")
        case ["help" | "?" | "--help"] | ["help" | "?", "help" | "exit" | "quit", *_]:
            rows = [(name, command.get_short_help_str(80)) for name, command in _BY_NAME.items()]
            rows += [("help", "List the commands; `help put` explains one."), ("exit", "Leave the shell.")]
            await say(*table(["COMMAND", "PURPOSE"], rows))
        case ["help" | "?", name, *_]:
            await _run_command(session, name, ["--help"], as_json)
        case [name, *arguments]:
            await _run_command(session, name, arguments, as_json)
    return True


async def _run_command(session: "Session", name: str, arguments: list[str], as_json: bool) -> None:
    if name in _ONLY_OUTSIDE:
        raise click.UsageError(f"`trionode {name}` works only outside the shell")
    command = _BY_NAME.get(name)
    if command is None:
        raise click.UsageError(no_such_command(name, [*_BY_NAME, "help", "exit"]))
    try:
        context = command.make_context(name, arguments, help_option_names=["-h", "--help"])
    except click.exceptions.Exit:  # The command has printed its help.
        return
    if context.params.get("path") == "-":
        context.fail("the shell reads its commands from standard input: use --text, or `trionode put -`")
    assert command.callback is not None
    context.params["as_json"] |= as_json
    await command.callback(session, **context.params)

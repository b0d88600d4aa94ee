"""``trionode shell``: the client commands, on one session."""

import contextlib
import signal
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import click
import trio
from click.core import ParameterSource

from ..errors import PeerUnreachableError
from ..net.addresses import DEFAULT_PORT
from .arguments import ADDRESSES, merged, setting
from .commands import Command, no_such_command
from .connecting import node_name, node_option, open_client, secret_in, secret_option, tls_option
from .failures import report
from .following import inbox, watch
from .looking import ls, peers, rm, stat, stats
from .moving import get, push, put
from .output import counted, note, say, table
from .signals import on_signals
from .top import top
from .words import script_lines, split

if TYPE_CHECKING:
    from ..api.session import Session

COMMANDS: list[Command] = [put, get, push, ls, stat, rm, watch, inbox, peers, stats, top]

_BY_NAME = {str(command.name): command for command in COMMANDS}
_OUTSIDE = "run", "demo", "shell", "secret"


@click.command(cls=Command)
@node_option
@setting("--peers", type=ADDRESSES, multiple=True, help="Run a node of its own, which joins these.")
@tls_option
@secret_option
@click.option("--json", "as_json", is_flag=True, help="Run each command as if it had --json.")
async def shell(
    node: str | None, peers: tuple[list[str], ...], tls: bool, secret_file: str | None, as_json: bool
) -> int:
    """Type commands, with history and completion.

    Piped input runs as a script, which stops at the first failure. On a terminal, if no node answers at the
    default address, the shell runs one of its own.
    """
    context, secret, seeds = click.get_current_context(), secret_in(secret_file), merged(peers)
    typed = [
        name
        for name in ("node", "peers")
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    ]
    if len(typed) == 2:
        context.fail("give only one of --node, to use that node, or --peers, to run one")
    async with contextlib.AsyncExitStack() as stack:
        session: Session
        if "peers" in typed or (seeds and node is None):
            session = await stack.enter_async_context(_own_node(seeds, secret, tls))
        else:
            try:
                session = await stack.enter_async_context(open_client(node, secret, tls))
            except PeerUnreachableError:
                if node is not None or not sys.stdin.isatty():
                    raise
                note(f"No node answers at 127.0.0.1:{DEFAULT_PORT}.")
                session = await stack.enter_async_context(_own_node([], secret, tls))
        return await converse(session, remember=True, as_json=as_json)


@contextlib.asynccontextmanager
async def _own_node(seeds: list[str], secret: str | None, tls: bool) -> AsyncIterator["Session"]:
    from ..node import open_node

    async with open_node(peers=seeds, secret=secret, tls=tls, allow_pickle=False) as node:
        note(f"This shell runs a node of its own, {node.name} at {node.address}, until you leave.")
        try:
            yield node
        finally:
            with trio.CancelScope(shield=True):  # a second signal still exits at once
                await node.drain()


async def converse(session: "Session", *, remember: bool, as_json: bool) -> int:
    """Run commands until their end, and return the exit status. ``remember`` keeps the history in a file."""
    return await (
        _interact(session, remember, as_json) if sys.stdin.isatty() else _run_script(session, as_json)
    )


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
    from .prompt import Prompt

    prompt, running = Prompt(session, _BY_NAME, remember), trio.CancelScope()
    others = counted(sum(peer.alive for peer in await session.peers()), "peer")
    async with on_signals(lambda: running.cancel(), signal.SIGINT):
        note(f"On {node_name(session)}, with {others}. Tab completes, `help` lists commands, Ctrl-D leaves.")
        while (text := await prompt.read()) is not None:
            with trio.CancelScope() as running:
                try:
                    for line in text.split("\n"):  # a paste may have several
                        if not await _run_line(session, line, as_json):
                            return 0
                except Exception as error:
                    report(error, in_shell=True)
            if running.cancelled_caught:
                note(" interrupted")
    return 0


async def _run_line(session: "Session", line: str, as_json: bool) -> bool:
    """Returns whether to go on."""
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
    if name in _OUTSIDE:
        raise click.UsageError(f"`trionode {name}` works only outside the shell")
    if (command := _BY_NAME.get(name)) is None:
        raise click.UsageError(no_such_command(name, [*_BY_NAME, "help", "exit"]))
    try:
        context = command.make_context(name, arguments, help_option_names=["-h", "--help"])
    except click.exceptions.Exit:  # it has printed its help
        return
    if context.params.get("path") == "-":
        context.fail("the shell reads its commands from standard input: use --text, or `trionode put -`")
    assert command.callback is not None
    context.params["as_json"] |= as_json
    await command.callback(session, **context.params)

"""``trionode shell``: many commands on one session."""

import contextlib
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import click
import trio

from ...errors import PeerUnreachableError
from ...net.addresses import DEFAULT_PORT
from ..arguments import ADDRESSES, merged, setting
from ..command_classes import Command, was_typed
from ..connection import no_delta_option, node_option, open_client, read_secret, secret_option, tls_option
from ..output import note
from ..repl.loop import run_shell

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@node_option
@setting("--peers", type=ADDRESSES, multiple=True, help="Run a node of its own, which joins these.")
@no_delta_option
@tls_option
@secret_option
@click.option("--json", "as_json", is_flag=True, help="Run each command as if it had --json.")
async def shell(
    node: str | None,
    peers: tuple[list[str], ...],
    no_delta: bool,
    tls: bool,
    secret_file: str | None,
    as_json: bool,
) -> int:
    """Type commands, with history and completion.

    Piped input runs as a script, which stops at the first failure. On a terminal, if no node answers at the
    default address, the shell runs one of its own.
    """
    context = click.get_current_context()
    secret = read_secret(secret_file)
    seeds = merged(peers)
    if was_typed(context, "node") and was_typed(context, "peers"):
        context.fail("give only one of --node, to use that node, or --peers, to run one")
    async with contextlib.AsyncExitStack() as stack:
        session: Session
        # A flag wins over a variable. Of the two variables, $TRIONODE_NODE wins.
        if was_typed(context, "peers") or (seeds and node is None):
            session = await stack.enter_async_context(_own_node(seeds, secret, tls, no_delta))
        else:
            try:
                session = await stack.enter_async_context(open_client(node, secret, tls, reconnect=True))
                if was_typed(context, "no_delta"):
                    note(
                        "warning: --no-delta has no effect on a node that is running: give it to `trionode run`"
                    )
            except PeerUnreachableError:
                if node is not None or not sys.stdin.isatty():
                    raise
                note(f"No node answers at 127.0.0.1:{DEFAULT_PORT}.")
                session = await stack.enter_async_context(_own_node([], secret, tls, no_delta))
        return await run_shell(session, remember=True, as_json=as_json)


@contextlib.asynccontextmanager
async def _own_node(
    seeds: list[str], secret: str | None, tls: bool, no_delta: bool
) -> AsyncIterator["Session"]:
    from ...node import open_node

    async with open_node(peers=seeds, secret=secret, tls=tls, allow_pickle=False, delta=not no_delta) as node:
        note(f"This shell runs a node of its own, {node.name} at {node.address}, until you leave.")
        try:
            yield node
        finally:
            with trio.CancelScope(shield=True):  # A second signal still exits at once.
                await node.drain()

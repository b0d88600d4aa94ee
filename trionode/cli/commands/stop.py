"""``trionode stop``."""

import contextlib
from typing import TYPE_CHECKING

import click
import trio

from ...errors import PeerUnreachableError
from ...wire import client_messages
from ...wire.messages import Ok
from ...wording import counted
from ..arguments import json_option
from ..command_classes import Command
from ..connection import node_name
from ..error_report import CommandError
from ..output import note, say, say_json

if TYPE_CHECKING:
    from ...api.session import Session


class _StopCommand(Command):
    """``forget`` takes a node's name, so people give this one too."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        if rest and not ctx.resilient_parsing:
            ctx.fail(
                f"stop takes no argument, and ends the node that it is connected to. To stop {rest[0]!r}, "
                "run `trionode stop --node ADDRESS`, with the address that `peers` lists"
            )
        return rest


@click.command(cls=_StopCommand)
@json_option
async def stop(session: "Session", as_json: bool) -> None:
    """Drain and end a node that `run` started.

    The node hands its named objects to other nodes, and this ends when its process has. If one of them would be
    lost, the node goes on running.
    """
    # In the shell, this waits for the node, so that the errors below are about the drain.
    await session.statistics()
    name = node_name(session)
    try:
        drained = await session._ask(client_messages.DrainToStop(), client_messages.Drained)
    except PeerUnreachableError:
        raise CommandError(
            f"the link to {name!r} ended before it had drained: see its log and, if it still runs, stop it again"
        ) from None
    start = trio.current_time()
    # The link ends with the process, or after a long silence.
    with contextlib.suppress(PeerUnreachableError):
        await session._ask(client_messages.AwaitExit(), Ok)
    if trio.current_time() - start >= drained.peer_timeout:
        raise CommandError(
            f"node {name!r} has drained, but had not ended after {drained.peer_timeout:g} s: see its log"
        )
    if as_json:
        await say_json({"name": name, "unavailable": drained.unavailable})
    else:
        await say(f"stopped {name}")
        if drained.unavailable:
            count = counted(drained.unavailable, "named object")
            note(f"Start it again to read the {count} that only its data directory has.")
    if drained.unsaved:
        count = counted(drained.unsaved, "named object")
        note(
            f"Another node took {count} into memory, and has not saved a copy. Make room on its disk, or "
            f"repair it, before it restarts. The log of {name} has the details."
        )

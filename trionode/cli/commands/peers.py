"""``trionode peers``."""

import dataclasses
from typing import TYPE_CHECKING

import click

from ..arguments import json_option
from ..command_classes import Command
from ..connection import node_name
from ..output import Styled, note, say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@json_option
async def peers(session: "Session", as_json: bool) -> None:
    """List the other nodes."""
    found = await session.peers()
    if as_json:
        await say_json([dataclasses.asdict(peer) for peer in found])
    elif found:
        states = {True: Styled("alive", fg="green"), False: Styled("silent", fg="red")}
        rows = [(peer.name, states[peer.alive], peer.address, str(peer.workers)) for peer in found]
        await say(*table(["NAME", "STATE", "ADDRESS", ">WORKERS"], rows))
        if not all(peer.alive for peer in found):
            note("If a silent node is down for good, `forget NAME` ends the dialling and the waiting.")
    else:
        note(f"{node_name(session)} has no peers. If it was given --peers, its log says what went wrong.")

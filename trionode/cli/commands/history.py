"""``trionode history``."""

import dataclasses
from typing import TYPE_CHECKING

import click

from ...wording import format_size
from ..arguments import NAME, json_option
from ..command_classes import Command
from ..object_info import age_text, kept_and_cached, metadata_text, silent_nodes
from ..output import say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@json_option
async def history(session: "Session", name: str, as_json: bool) -> None:
    """List the versions that a name keeps, the newest first."""
    infos = await session.history(name)
    if as_json:
        await say_json([dataclasses.asdict(info) for info in infos])
        return
    silent = await silent_nodes(session)
    rows = []
    for info in infos:
        size = format_size(info.size)
        rows.append((str(info.version), age_text(info), size, *kept_and_cached(info, silent)))
    heading, *lines = table([">VERSION", ">AGE", ">SIZE", "KEPT ON", "CACHED ON"], rows)
    shown = [heading]
    for info, line in zip(infos, lines, strict=True):
        shown.append(line)
        if info.metadata:  # As a column, it would be the first that a narrow terminal loses.
            shown.append(f"{'':9}{metadata_text(info)}")
    await say(*shown)

"""``trionode ls``."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from ...store.copy import format_size
from ..arguments import PREFIX, json_option
from ..command_classes import Command
from ..object_info import age_text, cached_text, kept_text
from ..output import counted, note, say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("prefix", type=PREFIX, default="")
@json_option
async def ls(session: "Session", prefix: str, as_json: bool) -> None:
    """List the names, or those that start with PREFIX."""
    infos = await session.ls(prefix)
    if as_json:
        await say_json([dataclasses.asdict(info) for info in infos])
    elif infos:
        rows = []
        for info in infos:
            what = (info.name or "", format_size(info.size), info.kind)
            rows.append((*what, str(info.version), age_text(info), kept_text(info), cached_text(info)))
        await say(*table(["NAME", ">SIZE", "KIND", ">VERSION", ">AGE", "KEPT ON", "CACHED ON"], rows))
        sizes = {info.id: info.size for info in infos}  # An object with two names takes its room once.
        total = f"{counted(len(infos), 'name')}, {format_size(sum(sizes.values()))}"
        if sys.stdout.isatty():
            await say(total)
        else:
            note(total)  # A script that reads the first column would take it for a name.
    elif sys.stdout.isatty():
        note(f"No name starts with {prefix!r}." if prefix else "There are no names yet: `put` makes one.")

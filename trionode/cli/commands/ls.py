"""``trionode ls``."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from ...records import ObjectInfo
from ...wording import counted, format_size
from ..arguments import PREFIX, json_option
from ..command_classes import Command
from ..object_info import age_text, kept_and_cached, silent_nodes
from ..output import Line, note, say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("prefix", type=PREFIX, default="")
@json_option
async def ls(session: "Session", prefix: str, as_json: bool) -> None:
    """List the names, or those that start with PREFIX.

    A terminal also gets each one's version and age, which copies are only cached, and a total.
    """
    infos = await session.ls(prefix)
    if as_json:
        await say_json([dataclasses.asdict(info) for info in infos])
    elif not sys.stdout.isatty():
        await say(*_for_a_script(infos))
    elif infos:
        await say(*_for_a_terminal(infos, await silent_nodes(session)))
    else:
        note(f"No name starts with {prefix!r}." if prefix else "There are no names yet: `put` makes one.")


def _for_a_script(infos: list[ObjectInfo]) -> list[Line]:
    """This may not change. Scripts take each line for a name, and all after the kind for its holders."""
    rows = []
    for info in infos:
        rows.append((info.name or "", format_size(info.size), info.kind, ", ".join(info.holders) or "none"))
    return table(["NAME", ">SIZE", "KIND", "HOLDERS"], rows) if rows else []


def _for_a_terminal(infos: list[ObjectInfo], silent: set[str]) -> list[Line]:
    rows = []
    for info in infos:
        what = (info.name or "", format_size(info.size), info.kind)
        rows.append((*what, str(info.version), age_text(info), *kept_and_cached(info, silent)))
    sizes = {info.id: info.size for info in infos}  # An object with two names takes its room once.
    total = f"{counted(len(infos), 'name')}, {format_size(sum(sizes.values()))}"
    return [*table(["NAME", ">SIZE", "KIND", ">VERSION", ">AGE", "KEPT ON", "CACHED ON"], rows), total]

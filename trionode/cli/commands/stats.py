"""``trionode stats``."""

import dataclasses
from typing import TYPE_CHECKING

import click

from ..arguments import json_option
from ..command_classes import Command
from ..memory_text import memory_lines
from ..output import say, say_json
from ..status_json import node_json
from ..status_text import LARGEST, ask_cluster, lost_name_lines, node_table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@json_option
async def stats(session: "Session", as_json: bool) -> None:
    """Show what uses each node's memory, and who holds it."""
    nodes = await ask_cluster(session)
    if as_json:
        here = nodes[0]
        counts = dataclasses.asdict(here.statistics)
        await say_json({"name": here.name, **counts, "nodes": [node_json(node) for node in nodes]})
    else:
        await say(*node_table(nodes), *lost_name_lines(nodes, LARGEST), *memory_lines(nodes, LARGEST))

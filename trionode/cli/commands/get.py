"""``trionode get``."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click
import trio

from ..arguments import NAME, PATH, json_option
from ..command_classes import Command
from ..connection import node_name
from ..object_info import describe
from ..output import say, say_json
from ..preview import preview
from ..save import to_path, to_pipe
from ..savings import sent_json, size_and_sent

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@click.option("-o", "--output", type=PATH, help="Write to exactly this path, all or nothing.")
@click.option("--replace", is_flag=True, help="Overwrite that path. A folder there loses all that it holds.")
@click.option("--wait", is_flag=True, help="Wait for the name to appear.")
@json_option
async def get(
    session: "Session", name: str, output: str | None, replace: bool, wait: bool, as_json: bool
) -> None:
    """Save an object, preview it, or write it to a pipe.

    Without -o, a terminal shows a preview, and a pipe gets the bytes.
    """
    ref = await session.lookup(name, wait=wait)
    info = await describe(session, ref, name)
    if output is not None and output != "-":
        start = trio.current_time()
        receipts = {node_name(session): await to_path(session, ref, info, output, replace)}
        seconds = trio.current_time() - start
        if as_json:
            await say_json(
                dataclasses.asdict(info) | {"path": output, "seconds": seconds} | sent_json(receipts)
            )
        else:
            await say(f"saved {name} as {output}: {size_and_sent(info.size, seconds, receipts)}")
    elif as_json:
        lines = await preview(session, ref, info)
        await say_json(dataclasses.asdict(info) | {"preview": "\n".join(lines)})
    elif sys.stdout.isatty():
        await say(*await preview(session, ref, info))
    else:
        await to_pipe(session, ref, info)

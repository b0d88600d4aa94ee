"""``trionode get``."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

import click
import trio

from ...records import ObjectInfo
from ..arguments import NAME, PATH, VERSION, json_option
from ..command_classes import Command
from ..connection import node_name
from ..object_info import describe
from ..output import say, say_json, size_and_speed
from ..preview import preview, preview_item
from ..save import item_to_path, item_to_pipe, to_path, to_pipe
from ..savings import sent_json, size_and_sent
from .contents import entry_json

if TYPE_CHECKING:
    from ...api.ref import Ref
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@click.option("-o", "--output", type=PATH, help="Write to exactly this path, all or nothing.")
@click.option("--replace", is_flag=True, help="Overwrite that path. A folder there loses all that it holds.")
@click.option("--version", type=VERSION, help="One of the versions that `history` lists.")
@click.option("--wait", is_flag=True, help="Wait for the name, or that version, to appear.")
@click.option(
    "--key", "keys", metavar="K", multiple=True, help="Only this item of a dict, or file of a folder."
)
@json_option
async def get(
    session: "Session",
    name: str,
    output: str | None,
    replace: bool,
    version: int | None,
    wait: bool,
    keys: tuple[str, ...],
    as_json: bool,
) -> None:
    """Save an object, preview it, or write it to a pipe.

    Without -o, a terminal shows a preview, and a pipe gets the bytes.
    """
    if len(keys) > 1:
        raise click.UsageError("--key can be given only once: run a get for each")
    ref = await session.lookup(name, version=version, wait=wait)
    info = await describe(session, ref, name, version)
    if keys:
        await _get_item(session, ref, info, keys[0], output, replace, as_json)
    elif output is not None and output != "-":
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


async def _get_item(
    session: "Session",
    ref: "Ref[Any]",
    info: ObjectInfo,
    key: str,
    output: str | None,
    replace: bool,
    as_json: bool,
) -> None:
    from ..items import find_item

    item = await find_item(session, ref, info, key)
    fields = dataclasses.asdict(info) | {"entry": entry_json(item.entry)}
    if output is not None and output != "-":
        start = trio.current_time()
        await item_to_path(session, item, info, output, replace)
        seconds = trio.current_time() - start
        if as_json:
            await say_json(fields | {"path": output, "seconds": seconds})
        else:
            await say(f"saved {key} of {info.name} as {output}: {size_and_speed(item.entry.size, seconds)}")
    elif as_json:
        await say_json(fields | {"preview": "\n".join(await preview_item(item))})
    elif sys.stdout.isatty():
        await say(*await preview_item(item))
    else:
        await item_to_pipe(item)

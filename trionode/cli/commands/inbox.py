"""``trionode inbox``."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...records import ObjectInfo
from ..arguments import NAME, PATH, json_option
from ..command_classes import Command
from ..connection import node_name
from ..error_report import CommandError
from ..object_info import announce
from ..output import note
from ..save import make_folder, to_path

if TYPE_CHECKING:
    from ...api.ref import Ref
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="Save each object here, under its id.")
@json_option
async def inbox(session: "Session", name: str, output: str | None, as_json: bool) -> None:
    """Open an inbox, and print what is pushed to it."""
    if output is not None:
        make_folder(Path(output))
    async with session.open_inbox(name) as deliveries:
        note(f"The inbox {name} is open on {node_name(session)}; Ctrl-C closes it.")
        async for ref in deliveries:
            info = await session.stat(ref)
            path = None
            if output is not None:
                path = await _save(session, ref, info, output)
            await announce(info, path, as_json)
            ref.release()


async def _save(session: "Session", ref: "Ref[Any]", info: ObjectInfo, folder: str) -> str | None:
    """Return the path, or None after a warning if the object has no form as a file."""
    suffix = ".npy" if info.kind == "array" else ""
    path = os.path.join(folder, info.id + suffix)
    try:
        # Replacing loses nothing, since an id always has the same content.
        await to_path(session, ref, info, path, replace=True)
    except CommandError as error:
        note(f"warning: {info.id} is not saved: {error}")
        return None
    return path

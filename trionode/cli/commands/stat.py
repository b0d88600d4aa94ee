"""``trionode stat``."""

import dataclasses
import time
from typing import TYPE_CHECKING

import click

from ...wire import client_messages
from ...wording import format_size
from ..arguments import NAME, json_option
from ..command_classes import Command
from ..connection import node_name
from ..object_info import age_text, kept_and_cached, metadata_text, silent_nodes
from ..output import Styled, say, say_json
from ..status_json import copy_json
from ..status_text import held_by, whereabouts

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@json_option
async def stat(session: "Session", name: str, as_json: bool) -> None:
    """Describe an object, and say what keeps it."""
    info = await session.stat(name)
    copy = (await session._ask(client_messages.AskCopy(name), client_messages.CopyReport)).copy
    if as_json:
        await say_json(dataclasses.asdict(info) | {"copy": copy_json(copy) if copy else None})
        return
    here = node_name(session)
    kept, _ = kept_and_cached(info, await silent_nodes(session))
    rows = {
        "name": name,
        "size": f"{format_size(info.size)} ({info.size:,} bytes)" if info.size >= 1024 else f"{info.size} B",
        "kind": info.kind,
        "id": info.id,
        "checksum": info.checksum,
        "owner": info.owner,
        "holders": ", ".join(info.holders) or "none that is up",
        "kept on": kept,
        "version": str(info.version),
    }
    if info.created is not None:
        moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(info.created))
        rows["created"] = f"{moment}, {age_text(info)} ago"
    if info.metadata:
        rows["metadata"] = metadata_text(info)
    if copy is None:
        rows["copy"] = f"none on {here}"
    else:
        rows["copy"] = f"{whereabouts(copy)}, on {here}"
        rows["held by"] = held_by(copy)
    await say(*[[Styled(f"{label:10}", bold=True), text] for label, text in rows.items()])

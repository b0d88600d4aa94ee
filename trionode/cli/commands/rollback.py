"""``trionode rollback``."""

import dataclasses
from typing import TYPE_CHECKING

import click

from ...wire import client_messages
from ..arguments import NAME, VERSION, json_option
from ..command_classes import Command
from ..output import note, say, say_json

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@click.option("--version", type=VERSION, help="By default, the one before the current version.")
@json_option
async def rollback(session: "Session", name: str, version: int | None, as_json: bool) -> None:
    """Publish an earlier version of a name again.

    It becomes the newest version, with the metadata and the number of copies that it had. Like any new
    version, it may push out the oldest.
    """
    answer = await session._ask(client_messages.RollBack(name, version), client_messages.RolledBack)
    if as_json:
        await say_json(dataclasses.asdict(answer.info) | {"restored": answer.restored})
    else:
        await say(
            f"rolled {name} back to version {answer.restored}, which is now version {answer.info.version}"
        )
        if answer.pushed_out is not None:
            note(f"That pushed out version {answer.pushed_out}, the oldest.")

"""``trionode forget``."""

from typing import TYPE_CHECKING

import click

from ...wire import client_messages
from ...wire.messages import Ok
from ...wording import counted
from ..arguments import NODE, json_option
from ..command_classes import Command
from ..output import note, say, say_json

if TYPE_CHECKING:
    from ...api.session import Session

_LISTED = 10


@click.command(cls=Command)
@click.argument("name", type=NODE, metavar="NODE")
@json_option
async def forget(session: "Session", name: str, as_json: bool) -> None:
    """Forget, everywhere, a node that is down for good.

    No node lists it, dials it or waits for it any more. Nothing is deleted, and if it is started again with
    --peers, it joins like any other.
    """
    await session._ask(client_messages.ForgetNode(name), Ok)
    without_copy = [str(info.name) for info in await session.ls() if not info.holders]
    if as_json:
        await say_json({"name": name, "without_copy": without_copy})
        return
    await say(f"forgot {name}")
    if without_copy:
        listed = ", ".join(without_copy[:_LISTED]) + (", ..." if len(without_copy) > _LISTED else "")
        note(
            f"warning: {counted(len(without_copy), 'name')} with no copy on any node that is up: {listed}. "
            "A node that has one in its data directory brings it back when it joins again. Remove only the rest."
        )

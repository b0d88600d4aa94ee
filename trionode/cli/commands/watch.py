"""``trionode watch``."""

from typing import TYPE_CHECKING

import click

from ...errors import ObjectLostError, ObjectNotFoundError, PeerUnreachableError, TrionodeError
from ..arguments import NAME, PATH, json_option
from ..command_classes import Command
from ..object_info import announce, describe
from ..output import note
from ..path_follower import PathFollower

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@click.option(
    "-o", "--output", type=PATH, help="Keep this path at the newest version, and nothing else in it."
)
@click.option("--exec", "command", metavar="CMD", help="Run this in a shell after each change to that path.")
@json_option
async def watch(
    session: "Session", name: str, output: str | None, command: str | None, as_json: bool
) -> None:
    """Print a line for each new version of a name, or save each."""
    if output == "-":
        raise click.UsageError("-o takes a path here, since versions cannot be told apart in a pipe")
    if output is None and command is not None:
        raise click.UsageError("--exec runs after a version is saved: give -o PATH too")
    follower = None if output is None else PathFollower(session, name, output, command, as_json)
    async with session.watch(name) as versions:
        await _note_if_absent(session, name)
        if follower is not None:
            await follower.follow(versions)
        else:
            async for ref in versions:
                try:
                    await announce(await describe(session, ref, name), None, as_json)
                except (ObjectLostError, PeerUnreachableError) as error:  # The node went away just now.
                    note(f"warning: a version of {name} is skipped: {error}")
                ref.release()  # Otherwise a deleted object would live until the next version.


async def _note_if_absent(session: "Session", name: str) -> None:
    """Otherwise a mistyped name would look like one that nobody has replaced yet."""
    try:
        await session.stat(name)
    except ObjectNotFoundError:
        note(f"no object is named {name!r} yet: waiting for one")
    except TrionodeError:
        pass  # The watch outlasts it, or says what is wrong.

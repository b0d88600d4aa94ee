"""``trionode contents``."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from ...records import Entry
from ...wording import format_size
from ..arguments import NAME, json_option
from ..command_classes import Command
from ..error_report import CommandError
from ..object_info import describe
from ..output import note, say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command)
@click.argument("name", type=NAME)
@json_option
async def contents(session: "Session", name: str, as_json: bool) -> None:
    """List the files of a folder or the items of a dict, without fetching them."""
    from ...api.parts import source_of
    from ..items import outline_of

    ref = await session.lookup(name)
    # ``session.contents`` would fetch and load the whole of an object that has no outline, so refuse those first.
    await outline_of(await source_of(session._context, ref), await describe(session, ref, name))
    try:
        entries = await session.contents(ref)
    except TypeError as error:
        raise CommandError(str(error)) from None
    if as_json:
        await say_json([entry_json(entry) for entry in entries])
    elif entries:
        headings = ["KEY", ">SIZE"]
        if any(entry.dtype is not None for entry in entries):
            headings += ["DTYPE", "SHAPE"]
        await say(*table(headings, [_row(entry)[: len(headings)] for entry in entries]))
    elif sys.stdout.isatty():
        note(f"{name!r} is empty.")


def entry_json(entry: Entry) -> dict[str, object]:
    """A key that JSON has no form for is given as ``get --key`` takes it."""
    key = entry.key if type(entry.key) in (str, int, bool, type(None)) else str(entry.key)
    return dataclasses.asdict(dataclasses.replace(entry, key=key))


def _row(entry: Entry) -> list[str]:
    shape = "" if entry.shape is None else str(entry.shape)
    return [str(entry.key), format_size(entry.size), entry.dtype or "", shape]

"""``trionode put``."""

import contextlib
import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Literal

import click
import trio

from ...api.checks import check_name
from ...errors import NameTakenError, ObjectNotFoundError
from ...wire.metadata import encode_metadata
from ..arguments import COPIES, KEEP, NAME, PAIR, PATH, SIZE, json_option
from ..command_classes import Command
from ..error_report import CommandError
from ..object_info import describe
from ..output import note, read, say, say_json
from ..progress_bars import show_target_bars
from ..savings import sent_json, size_and_sent
from ..spool import random_bytes, spool

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command, one_of=["path", "text", "random"])
@click.argument("path", type=PATH, required=False)
@click.option("--text", help="Store this text, as bytes.")
@click.option("--random", type=SIZE, help="Store this many random bytes, such as 1GiB.")
@click.option("--name", type=NAME, help="By default the path's last part, or a generated name.")
@click.option("--replace", is_flag=True, help="Take the name, even if it is in use.")
@click.option("--copies", type=COPIES, default="1", metavar="N|all", help="How many nodes keep it.")
@click.option("--base", type=NAME, help="An earlier object: nodes that have it get only what differs.")
@click.option(
    "--exclude", metavar="GLOB", multiple=True, help="Leave this out of a folder, as .gitignore would."
)
@click.option(
    "--links",
    type=click.Choice(["follow", "keep"]),
    default="follow",
    help="Follow links to files, or keep all as links.",
)
@click.option("--keep", type=KEEP, help="How many versions the name keeps: 1 at first, then as it was.")
@click.option("--meta", type=PAIR, multiple=True, help="Text to keep with this version. May be repeated.")
@json_option
async def put(
    session: "Session",
    path: str | None,
    text: str | None,
    random: int | None,
    name: str | None,
    replace: bool,
    copies: int | Literal["all"],
    base: str | None,
    exclude: tuple[str, ...],
    links: Literal["follow", "keep"],
    keep: int | None,
    meta: tuple[tuple[str, str], ...],
    as_json: bool,
) -> None:
    """Store a file, a folder, or standard input (-)."""
    from ...api.put import PutOptions, holding_base, store_and_publish, store_path
    from ...values import encode

    name = name or _default_name(path, text)
    metadata = dict(meta)
    context = session._context
    async with contextlib.AsyncExitStack() as stack:
        if path == "-" or random is not None:
            # These checks come first, since a pipe cannot be read twice.
            encode_metadata(metadata)
            if not replace:
                await _check_free(session, name)
            await stack.enter_async_context(holding_base(context, base))
            if path == "-" and sys.stdin.isatty():
                note("Reading standard input; Ctrl-D ends it.")
            source = read if random is None else random_bytes(random)
            path = await stack.enter_async_context(spool(source))
        start = trio.current_time()
        try:
            with show_target_bars() as progress:
                options = PutOptions(name, replace, copies, base, progress, keep, metadata)
                if path is None:
                    ref, receipts = await store_and_publish(context, encode(os.fsencode(text or "")), options)
                else:
                    ref, receipts = await store_path(context, path, exclude, links, options)
        except NameTakenError as error:
            raise _name_taken(name) from error
        seconds = trio.current_time() - start
    info = await describe(session, ref, name)
    if as_json:
        await say_json(dataclasses.asdict(info) | {"seconds": seconds} | sent_json(receipts))
    else:
        await say(f"put {name} on {', '.join(info.holders)}: {size_and_sent(info.size, seconds, receipts)}")


def _default_name(path: str | None, text: str | None) -> str:
    suffix = os.urandom(3).hex()
    if path == "-":
        return f"stdin-{suffix}"
    if path is None:
        return f"random-{suffix}" if text is None else f"text-{suffix}"
    name = os.path.basename(os.path.abspath(path))
    is_unicode = name == name.encode(errors="replace").decode()  # A file's name may be any bytes.
    if not name or not is_unicode:
        raise CommandError(f"the last part of {path!r} cannot be a name: give --name")
    return check_name(name)


async def _check_free(session: "Session", name: str) -> None:
    with contextlib.suppress(ObjectNotFoundError):
        await session.stat(name)
        raise _name_taken(name)


def _name_taken(name: str) -> NameTakenError:
    return NameTakenError(
        f"the name {name!r} is taken: "
        "choose another with --name, or add --replace, which deletes the object that has it now, "
        "unless --keep keeps it"
    )

"""``trionode rm``."""

import os
import string
import sys
from typing import TYPE_CHECKING

import click
import trio

from ...errors import ObjectNotFoundError
from ...records import ObjectInfo
from ...wording import counted, format_size
from ..arguments import NAME, NODES, json_option, merged
from ..command_classes import Command
from ..error_report import CommandError
from ..output import note, read, say, say_json

if TYPE_CHECKING:
    from ...api.session import Session

_SHOWN = 10  # So many names are listed before the question.


@click.command(cls=Command)
@click.argument("names", type=NAME, nargs=-1, required=True, metavar="NAME...")
@click.option(
    "-r",
    "--recursive",
    is_flag=True,
    help="Take each NAME as a prefix: run1 means run1 and run1/..., and not run10. "
    "One that ends in punctuation, such as step-, means all that start with it.",
)
@click.option("-y", "--yes", is_flag=True, help="With -r, do not ask first, even on a terminal.")
@click.option(
    "--from", "chosen", type=NODES, multiple=True, help="Remove only these nodes' copies, and keep the names."
)
@json_option
async def rm(
    session: "Session",
    names: tuple[str, ...],
    recursive: bool,
    yes: bool,
    chosen: tuple[list[str], ...],
    as_json: bool,
) -> None:
    """Remove names, and so free their objects."""
    from ...api import removal

    nodes = list(dict.fromkeys(merged(chosen)))
    targets = list(dict.fromkeys(names))
    if recursive:
        infos = await _find_all(session, targets)
        targets = [str(info.name) for info in infos]
        if sys.stdin.isatty() and not yes:
            await _confirm(infos, nodes)
    if nodes:
        try:
            left = await removal.drop(session._context, targets, nodes)
        except ObjectNotFoundError as error:
            raise await _with_advice(session, error, targets) from None
        await _report_drop(targets, nodes, left, as_json)
        return
    missing = await removal.delete_existing(session._context, targets)
    gone_already = set(missing)
    removed = [name for name in targets if name not in gone_already]
    if as_json:
        await say_json({"removed": removed, "missing": missing})
    elif recursive:
        await say(f"removed {counted(len(removed), 'name')}")
    if missing and not recursive:  # With -r, somebody else removed them since they were listed.
        raise await _with_advice(session, removal.missing_error(missing, removed_any=bool(removed)), missing)


async def _with_advice(
    session: "Session", error: ObjectNotFoundError, names: list[str]
) -> ObjectNotFoundError:
    """The error, with a pointer to -r if one of the names is missing but would match as a prefix."""
    for name in names[:_SHOWN]:
        prefix = name.rstrip("*")
        if not _has_a_word(prefix):
            continue
        found = [str(info.name) for info in await session.ls(prefix)]
        matches = [other for other in found if _is_under(other, prefix)]
        if matches and name not in found:
            wildcards = "" if prefix == name else "There are no wildcards. "
            return ObjectNotFoundError(
                f"{error}. {wildcards}With -r, {prefix!r} means {counted(len(matches), 'name')}, "
                f"such as {matches[0]!r}"
            )
    return error


async def _find_all(session: "Session", prefixes: list[str]) -> list[ObjectInfo]:
    """Raises, before anything is removed, if one of the prefixes looks like a slip."""
    for prefix in prefixes:
        if not _has_a_word(prefix):
            raise click.UsageError(
                f"the prefix {prefix!r} has no word in it, as when a variable is not set: "
                "give the start of the names, or the names themselves without -r"
            )
    found: dict[str | None, ObjectInfo] = {}
    for prefix in prefixes:
        similar = await session.ls(prefix)
        matches = [info for info in similar if _is_under(str(info.name), prefix)]
        if not matches:
            raise await _with_advice(session, _no_match(prefix, similar), [prefix])
        found |= {info.name: info for info in matches}
    return list(found.values())


def _has_a_word(prefix: str) -> bool:
    return bool(prefix.strip(string.punctuation + string.whitespace))


def _is_under(name: str, prefix: str) -> bool:
    """A prefix never ends in the middle of a word or a number. ``name`` is known to start with it."""
    return prefix[-1] in string.punctuation or name == prefix or name.startswith(f"{prefix}/")


def _no_match(prefix: str, similar: list[ObjectInfo]) -> ObjectNotFoundError:
    if not similar:
        return ObjectNotFoundError(f"no name starts with {prefix!r}, so nothing is removed: see `ls`")
    return ObjectNotFoundError(
        f"no name is {prefix!r} or starts with {prefix + '/'!r}, so nothing is removed. For the likes of "
        f"{similar[0].name!r}, give whole names, or a prefix that ends in punctuation, such as step-"
    )


async def _confirm(infos: list[ObjectInfo], nodes: list[str]) -> None:
    for info in infos[:_SHOWN]:
        note(f"  {info.name}")
    if len(infos) > _SHOWN:
        note(f"  and {len(infos) - _SHOWN:,} more")
    size = sum({info.id: info.size for info in infos}.values())
    what = f"{counted(len(infos), 'name')} ({format_size(size)})"
    question = f"Drop {what} from {', '.join(nodes)}?" if nodes else f"Remove {what}, with all versions?"
    note(f"{question} [y/N] ", end="")
    if os.name == "posix":  # After Ctrl-C, a thread that was left reading would take the shell's next line.
        await trio.lowlevel.wait_readable(sys.stdin.fileno())
    answer = await read()
    if answer.strip().lower() not in (b"y", b"yes"):
        raise CommandError("nothing is removed")


async def _report_drop(names: list[str], nodes: list[str], left: int, as_json: bool) -> None:
    if as_json:
        await say_json({"names": names, "from": nodes, "versions_left": left})
        return
    what = names[0] if len(names) == 1 else counted(len(names), "name")
    await say(f"dropped {what} from {', '.join(nodes)}")
    if left:
        note(f"Left {counted(left, 'earlier version')} that too few other nodes keep: see `history`.")

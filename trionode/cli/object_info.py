"""What several commands say about one object."""

import dataclasses
import json
import time
from typing import TYPE_CHECKING, Any

from ..records import ObjectInfo
from ..wire import client_messages
from ..wording import format_size
from .output import format_duration, say, say_json

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session


async def describe(session: "Session", ref: "Ref[Any]", name: str, version: int | None = None) -> ObjectInfo:
    """Ask about the ref, not the name, since the name may point at another object by now."""
    message = client_messages.Stat(await session._context.id(ref), name, version)
    answer = await session._ask(message, client_messages.Infos)
    return answer.infos[0]


def age_text(info: ObjectInfo) -> str:
    if info.created is None:
        return "-"
    seconds = max(0, time.time() - info.created)  # The clock of the node that wrote it may be ahead.
    return format_duration(seconds)


async def silent_nodes(session: "Session") -> set[str]:
    return {peer.name for peer in await session.peers() if not peer.alive}


def kept_and_cached(info: ObjectInfo, silent: set[str]) -> tuple[str, str]:
    """The holders that keep the object, and those that only cache it, as two cells of a table.

    A silent holder could not be asked. It goes in the first, with a question mark, since it may be the only keeper.
    """
    kept = []
    cached = []
    for holder in info.holders:
        if holder in info.keepers:
            kept.append(holder)
        elif holder in silent:
            kept.append(f"{holder}?")
        else:
            cached.append(holder)
    return ", ".join(kept) or "none", ", ".join(cached)


def metadata_text(info: ObjectInfo) -> str:
    """As ``K=V`` pairs. A key or a value that is not one plain word is written as JSON."""
    return " ".join(f"{_word(key)}={_word(value)}" for key, value in info.metadata.items())


def _word(value: object) -> str:
    if isinstance(value, str) and value and not set(value) & set(' ="'):
        return value
    return json.dumps(value, ensure_ascii=False)


async def announce(info: ObjectInfo, path: str | None, as_json: bool) -> None:
    """Print one line for an object that has just arrived. ``path`` is where it was saved, if it was."""
    if as_json:
        fields = dataclasses.asdict(info)
        if path:
            fields["path"] = path
        await say_json(fields)
    else:
        what = f"{info.kind}, {format_size(info.size)}, from {info.owner}"
        await say(f"{time.strftime('%H:%M:%S')}  {path or info.id}  {what}")

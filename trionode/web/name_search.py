"""The status page's list of names. The node filters them, so that only a screenful is ever sent."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

import trio

from .. import limits
from ..host.listing import Row
from ..names.table import NameTable
from ..node import Node
from ..records import ObjectInfo
from ..wire.objects import pages

SHOWN = 100


async def search_names(node: Node, text: str, *, only_lost: bool) -> dict[str, Any]:
    """The first names that contain every word of ``text``, in any case, and how many do."""
    table = node._parts.name_service.table
    words = text.casefold().split()
    if only_lost:
        names, count = await _matching(pages(await node._parts.lost_names.find()), words, text)
    elif words:
        names, count = await _matching(_all_pages(table), words, text)
    else:
        names = table.names_after("", SHOWN)
        count = table.count
    rows = []
    for name in names:
        version = table.resolve(name)
        if version is not None:  # It may have been deleted during the search.
            rows.append(Row(name, node._parts.registry.records[version.descriptor.id], version))
    infos = await node._parts.listing.describe(rows)
    return {"count": count, "names": [_name_json(info) for info in infos]}


def _all_pages(table: NameTable) -> Iterator[list[str]]:
    after = ""
    while page := table.names_after(after, limits.PAGE_ITEMS):
        after = page[-1]
        yield page


async def _matching(
    name_pages: Iterator[Sequence[str]], words: list[str], exact: str
) -> tuple[list[str], int]:
    """A name that was typed in full comes first, or a short one could be hidden by those that contain it."""
    first: list[str] = []
    count = 0
    for page in name_pages:
        matches = list(page)
        for word in words:
            matches = [name for name in matches if word in _searched_text(name)]
        count += len(matches)
        if exact in matches:
            matches.remove(exact)
            first.insert(0, exact)
        first = (first + matches)[:SHOWN]
        await trio.lowlevel.checkpoint()
    return first, count


def _searched_text(name: str) -> str:
    """The page spells out control characters, so a name can also be found as it is shown."""
    if name.isprintable():
        return name.casefold()
    spelt = "".join(character if character.isprintable() else repr(character)[1:-1] for character in name)
    return f"{name} {spelt}".casefold()


def _name_json(info: ObjectInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "size": info.size,
        "kind": info.kind,
        "version": info.version,
        # The clock of the node that wrote it may be ahead.
        "age_s": None if info.created is None else max(0, time.time() - info.created),
        "holders": info.holders,
        "keepers": info.keepers,
        # As text, since JavaScript would round a long integer, and JSON has no NaN.
        "metadata": [(key, _as_text(value)) for key, value in info.metadata.items()],
    }


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

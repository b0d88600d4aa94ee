"""``delete`` and ``drop``: check the whole list, then ask the host in as many messages as it takes."""

from collections.abc import Iterable, Sequence

import trio

from ..errors import ObjectNotFoundError
from ..wire.client_messages import CopiesDropped, Delete, Deleted, DropCopies
from ..wire.objects import pages
from .checks import check_many, check_name, check_node_names
from .context import Obj, SessionContext, check_objs

_LISTED = 10  # So many missing names are spelt out in an error.
_DROP_ITEMS = 20_000  # This many of the longest names fit in one message.


async def delete(context: SessionContext, names: str | Iterable[str] | None, name: str | None) -> None:
    if names is not None and name is not None:
        raise TypeError("delete takes `names` or `name`, not both")
    if names is None:
        if name is None:
            raise TypeError("delete takes a name, or a list of them")
        names = [name]
    if isinstance(names, str):
        names = [names]
    checked = await _check_names(list(check_many(names, "expected a name, or a list of them")))
    missing = await delete_existing(context, checked)
    if missing:
        raise missing_error(missing, removed_any=len(missing) < len(checked))


async def delete_existing(context: SessionContext, names: Sequence[str]) -> list[str]:
    """Returns the names that were missing. None may be given twice."""
    missing = []
    # With no names, one message still goes, so that a closed session raises.
    for page in pages(names) if names else [names]:
        answer = await context.ask(Delete(list(page)), Deleted)
        missing += answer.missing
    return missing


def missing_error(missing: list[str], *, removed_any: bool) -> ObjectNotFoundError:
    listed = " or ".join(map(repr, missing[:_LISTED]))
    if len(missing) > _LISTED:
        listed += f", and {len(missing) - _LISTED:,} more names are missing"
    rest = "; the rest are removed" if removed_any else ""
    return ObjectNotFoundError(f"no object is named {listed}: see `ls`{rest}")


async def drop(context: SessionContext, objs: Obj | Iterable[Obj], nodes: str | Iterable[str]) -> int:
    """Returns how many earlier versions had to stay."""
    many = check_objs(objs)
    targets = check_node_names(nodes, "nodes")
    keys: list[bytes | str] = []
    keys += await _check_names([obj for obj in many if isinstance(obj, str)])
    keys += await context.ids([obj for obj in many if not isinstance(obj, str)])
    left = 0
    # With no objects, one message still goes, so that the nodes are checked.
    for page in pages(keys, _DROP_ITEMS) if keys else [keys]:
        ids = [key for key in page if isinstance(key, bytes)]
        names = [key for key in page if isinstance(key, str)]
        answer = await context.ask(DropCopies(ids, names, targets), CopiesDropped)
        left += answer.left
    return left


async def _check_names(names: list[str]) -> list[str]:
    """Without repeats. The event loop gets a turn between pages."""
    checked: dict[str, None] = {}
    for page in pages(names):
        if checked:
            await trio.lowlevel.checkpoint()
        checked.update(dict.fromkeys(map(check_name, page)))
    return list(checked)

"""Describes an object to a node that may have missed some of the bases that lead to it. No I/O."""

from msgspec.structs import replace

from .. import limits
from ..wire.objects import Located
from .registry import Record, Registry


def locate_for(registry: Registry, node: str, record: Record) -> Located:
    """Its base is the latest in its series that ``node`` knows of. Those with no name are news to most nodes."""
    found = registry.locate(record)
    if record.base is None:
        return found
    base = registry.records.get(record.base)
    for _ in range(limits.PATCHES_KEPT):
        if base is None:
            break
        if node in (*base.holders, *base.holds, *base.held_at):
            return replace(found, base=base.descriptor.id)
        base = None if base.base is None else registry.records.get(base.base)
    return found

"""The parts that an object's recipe shows: the files of a folder, or the buffers of plain data and pickles."""

from typing import NamedTuple

import numpy as np

from ..errors import CorruptObjectError
from ..limits import MiB
from ..values import layout
from ..values.paths import listing
from .source import ByteSource, Recipe

# These bound the memory for parts. An object with more is aligned by searching alone.
_MOST_PARTS = 20_000
_LISTING_BYTES = MiB


class ObjectPart(NamedTuple):
    start: int
    size: int
    name: bytes | None
    """A file's path, or ``b""`` for the listing or head that comes first. A buffer has none."""


def find_parts(source: ByteSource, recipe: Recipe) -> list[ObjectPart]:
    """The parts that are not empty, in order. There are none if the object has none to show, or is malformed."""
    parts = []
    if recipe.kind == "folder":
        parts = _files(source, recipe.meta)
    elif recipe.kind in ("plain", "pickle"):
        parts = _buffers(source, recipe.meta)
    return [part for part in parts if part.size]


def _files(source: ByteSource, meta: bytes) -> list[ObjectPart]:
    try:
        start = listing.listing_size(meta, source.size)
    except CorruptObjectError:
        return []
    if not 0 < start <= _LISTING_BYTES:
        return []
    data = source.read(0, start)  # If this raises the same error, the source is damaged, and it must pass.
    try:
        entries = listing.parse(meta, source.size, data)
    except CorruptObjectError:
        return []
    if len(entries) > _MOST_PARTS:
        return []
    files = [ObjectPart(entry.offset, entry.size, entry.path) for entry in entries if entry.owns_bytes]
    return [ObjectPart(0, start, b""), *files]


def _buffers(source: ByteSource, meta: bytes) -> list[ObjectPart]:
    # The metas of both kinds begin with the size of the head and the number of buffers.
    head_size = int.from_bytes(meta[:8], "little")
    count = int.from_bytes(meta[8:16], "little")
    end = head_size + count * layout.SIZE_BYTES
    if not 0 < count <= _MOST_PARTS or end > source.size:
        return []
    parts = [ObjectPart(0, end, b"")]
    for size in np.frombuffer(source.read(head_size, end - head_size), "<u8").tolist():
        start = end + -end % layout.ALIGNMENT
        parts.append(ObjectPart(start, size, None))
        end = start + size
    return parts if end == source.size else []

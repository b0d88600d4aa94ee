"""An object's outline: its value, with stubs. Making one reads only the head, and never imports torch."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...records import Kind
from .. import arrays, layout, plain
from ..packing import View
from ..paths import listing
from ..payload import Data
from ..plain_tensors import TensorRecipe
from .stubs import ArrayStub, FileStub, StringStub, TensorStub, byte_range

OUTLINED_KINDS = "bytes", "array", "plain", "file", "folder"


class Files(Mapping[str, FileStub]):
    """A folder's outline. Its stubs are made on demand, since there may be a million.

    It lists the keys of the whole folder's dict, and also finds a file by any other path that would open it,
    such as ``latest/weights.bin`` through a link.
    """

    def __init__(self, entries: list[listing.FolderEntry]) -> None:
        self._entries = listing.file_entries(entries)
        self._others = {entry.path: entry for entry in entries if entry.type != listing.FILE}

    def __getitem__(self, path: object) -> FileStub:
        entry = self.resolve(path)
        if entry is None or entry.type != listing.FILE:
            raise KeyError(path)
        return FileStub(byte_range(entry.offset, entry.size), False, entry.mode)

    def resolve(self, path: object) -> listing.FolderEntry | None:
        """The file or directory at a relative path."""
        if not isinstance(path, str | os.PathLike):
            return None
        if path in self._entries:
            return self._entries[path]
        try:
            encoded = os.fsencode(path)
        except UnicodeError:
            return None
        return None if encoded.startswith(b"/") else listing.resolve(self._entry_at, encoded)

    def _entry_at(self, path: bytes) -> listing.FolderEntry | None:
        return self._others.get(path) or self._entries.get(os.fsdecode(path))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def head_bytes(kind: Kind, meta: bytes, size: int) -> int:
    """How much of the start of an object ``parse`` needs."""
    if kind == "folder":
        return listing.listing_size(meta, size)
    if kind != "plain":
        return 0
    if not meta:
        return size
    if len(meta) != plain.META.size:
        raise layout.corrupt("bad recipe of plain data")
    head_size, count = plain.META.unpack(meta)
    end: int = head_size + count * layout.SIZE_BYTES
    if end > size:
        raise layout.corrupt("the table of buffers is cut short")
    return end


def parse(kind: Kind, meta: bytes, size: int, head: Data) -> Any:
    """``kind`` is one of ``OUTLINED_KINDS``."""
    if kind == "bytes":
        return StringStub(byte_range(0, size), False, bytes)
    if kind == "file":
        return FileStub(byte_range(0, size), False, listing.file_mode(meta))
    if kind == "folder":
        return Files(listing.parse(meta, size, head))
    if kind == "array":
        return _array_stub(meta, slice(0, size))
    if not meta:
        return plain.decode(meta, head, copy=False)
    head_size, count = plain.META.unpack(meta)
    try:
        reader = _Outliner(layout.locate(head, head_size, count, size), copy=False, arguments=())
        return reader.unpack(memoryview(head)[:head_size])
    except plain.MALFORMED as error:
        raise plain.malformed(error) from None


def _array_stub(recipe: bytes, place: slice) -> ArrayStub:
    dtype, shape, fortran = arrays.parse(recipe, place.stop - place.start)
    strides = []
    stride = 1
    for length in shape if fortran else reversed(shape):
        strides.append(stride)
        stride *= length
    if not fortran:
        strides.reverse()
    return ArrayStub(View(place.start, shape, tuple(strides), dtype.itemsize), False, dtype)


class _Outliner(plain.HeadReader):
    def array(self, recipe: bytes, place: slice) -> object:
        return _array_stub(recipe, place)

    def string(self, cls: type, place: slice) -> object:
        return StringStub(byte_range(place.start, place.stop - place.start), False, cls)

    def tensor(self, recipe: TensorRecipe, place: slice | None) -> object:
        view = recipe.view()
        if place is not None:
            view = view._replace(start=place.start + view.start)
        return TensorStub(view, False, recipe)

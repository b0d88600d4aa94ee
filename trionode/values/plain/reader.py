"""Loads plain data. ``parts/outline.py`` reads the head with the same class, and leaves the buffers alone."""

import struct
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...errors import CorruptObjectError
from .. import arrays, layout, paced_strings, pacing, plain_tensors
from ..isolation import CopyOnWriteMapper, WritableMapping
from ..payload import Data, copy_bytes
from ..plain_tensors import TensorRecipe
from ..storages import make_storage
from . import codes
from .codes import INDEX, META

# What reading a malformed head may raise.
MALFORMED = ValueError, TypeError, IndexError, OverflowError, RecursionError, struct.error

_STRING_TYPES = {codes.BYTES: bytes, codes.BYTEARRAY: bytearray, codes.STR: str}

# What the first item of a tuple's or an OrderedDict's list is unpacked as, until that list ends.
_TUPLE_START = object()
_ORDERED_START = object()


def decode(
    meta: bytes,
    data: Data,
    copy: bool,
    private: CopyOnWriteMapper | None = None,
    arguments: Sequence[object] = (),
) -> Any:
    try:
        if not meta:
            return layout.unpack(data, ext_hook=_no_extension, max_ext_len=0)
        head_size, count = META.unpack(meta)
        view = memoryview(data)
        places = layout.locate(data, head_size, count, len(data))
        return _Unpacker(view, places, copy, private, arguments).unpack(view[:head_size])
    except MALFORMED as error:
        raise malformed(error) from None


def malformed(error: Exception) -> CorruptObjectError:
    """It leaves out the error's ``repr``, which may hold all that was read, however long or deep."""
    return layout.corrupt(f"bad plain data: {type(error).__name__}: {error}")


def _no_extension(code: int, body: bytes) -> None:
    raise ValueError(f"unexpected extension type {code}")


class HeadReader(ABC):
    """Reads one head that has extension types, as the hooks that msgpack calls.

    A subclass says what to make of each thing that lies in a buffer.
    """

    def __init__(self, places: list[slice], copy: bool, arguments: Sequence[object]) -> None:
        self._places = places  # Of the buffers.
        self._taken = 0  # How many of them have been used.
        self._storage_numbers: set[int] = set()  # Which of those are storages.
        self._copy = copy
        self._arguments = arguments
        self._shared: list[object] = []  # What ``AGAIN`` can refer to.
        self._open_marks = 0  # How many marks have been read, whose lists have not ended.

    @abstractmethod
    def array(self, recipe: bytes, place: slice) -> object: ...

    @abstractmethod
    def string(self, cls: type, place: slice) -> object:
        """``cls`` is ``bytes``, ``bytearray`` or ``str``."""

    @abstractmethod
    def tensor(self, recipe: TensorRecipe, place: slice | None) -> object:
        """``place`` is that of its storage, within which it is known to lie."""

    def unpack(self, head: Data) -> Any:
        value = layout.unpack(head, ext_hook=self._extension, list_hook=self._list, object_hook=self._share)
        if self._taken < len(self._places) or self._open_marks:
            raise ValueError("a buffer or a mark is left over")
        return value

    def _share(self, value: object) -> object:
        self._shared.append(value)
        return value

    def _list(self, items: list[object]) -> object:
        if items:
            if items[0] is _TUPLE_START:
                self._open_marks -= 1
                return tuple(items[1:])
            if items[0] is _ORDERED_START:
                self._open_marks -= 1
                return self._share(_ordered_dict(*items[1:]))
        return self._share(items)

    def _take_buffer(self) -> slice:
        self._taken += 1
        return self._places[self._taken - 1]

    def _storage_of(self, recipe: TensorRecipe) -> slice | None:
        if recipe.buffer is None:
            return None
        if recipe.buffer == self._taken:
            self._storage_numbers.add(self._taken)
            self._take_buffer()
        place = self._places[recipe.buffer]
        if recipe.buffer not in self._storage_numbers or recipe.end > place.stop - place.start:
            raise ValueError("a tensor lies outside its storage")
        return place

    def _extension(self, code: int, body: bytes) -> object:
        if code == codes.ARGUMENT:
            return self._arguments[INDEX.unpack(body)[0]]
        if code == codes.TUPLE:
            self._open_marks += 1
            return _TUPLE_START
        if code == codes.ARRAY:
            return self._share(self.array(body, self._take_buffer()))
        if code == codes.TENSOR:
            recipe = plain_tensors.parse(body)
            return self._share(self.tensor(recipe, self._storage_of(recipe)))
        if code == codes.ORDERED:
            self._open_marks += 1
            return _ORDERED_START
        if code == codes.AGAIN:
            return self._shared[INDEX.unpack(body)[0]]
        if code == codes.BIG_INT:
            return int.from_bytes(body, "little", signed=True)
        if code == codes.SCALAR:
            end = INDEX.size + INDEX.unpack_from(body)[0]
            item = arrays.restore(body[INDEX.size : end], body[end:], self._copy)
            if item.ndim or item.dtype.kind == "U":
                raise ValueError("not a scalar")
            return item[()]
        if code == codes.NUMPY_STR:
            return np.str_(body.decode("utf-8", "surrogatepass"))
        if code == codes.NUMPY_BYTES:
            return np.bytes_(body)
        if code in _STRING_TYPES:
            return self._share(self.string(_STRING_TYPES[code], self._take_buffer()))
        raise ValueError(f"unknown extension type {code}")


def _ordered_dict(items: object = None, *metadata: object) -> object:
    if type(items) is not dict or len(metadata) > 1:
        raise ValueError("not an OrderedDict")
    ordered: OrderedDict[object, object] = OrderedDict()
    pacing.copy_items(items, ordered)
    if metadata:
        vars(ordered)["_metadata"] = metadata[0]
    return ordered


def load_string(cls: type, buffer: memoryview) -> object:
    pacing.will_copy(len(buffer))
    if cls is str:
        return paced_strings.decode_text(buffer)
    if cls is bytearray:
        return paced_strings.copy_bytearray(buffer)
    return copy_bytes(buffer)


class _Unpacker(HeadReader):
    """Makes the value, from all of an object's bytes."""

    def __init__(
        self,
        data: memoryview,
        places: list[slice],
        copy: bool,
        private: CopyOnWriteMapper | None,
        arguments: Sequence[object],
    ) -> None:
        super().__init__(places, copy, arguments)
        self._data = data
        self._mapping = WritableMapping(None if copy else private)
        self._storages: dict[int | None, Any] = {}  # By the number of the buffer.

    def array(self, recipe: bytes, place: slice) -> object:
        return arrays.restore(recipe, self._data[place], self._copy)

    def string(self, cls: type, place: slice) -> object:
        return load_string(cls, self._data[place])

    def tensor(self, recipe: TensorRecipe, place: slice | None) -> object:
        if place is not None and recipe.buffer not in self._storages:
            self._storages[recipe.buffer] = make_storage(
                self._data[place], partial(self._mapping.part, place)
            )
        return plain_tensors.load(recipe, self._storages.get(recipe.buffer))

"""Plain data: a msgpack head, with arrays and long strings in buffers after it. Decoding runs no code.

With an empty meta the payload is ordinary msgpack. Otherwise it has the shared layout, and the head may use
the extension types below. Those marked "buffer" each take the next one.
"""

import struct
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from .. import limits
from . import arrays, layout
from .arrays import NeedsPickle
from .payload import Data, Encoded, Part, copy_bytes, flat_bytes
from .references import Numbering, Reference, number

_TUPLE = 0  # first in a list that stands for a tuple
_BIG_INT = 1  # little-endian two's complement
_AGAIN = 2  # u32: the nth list, dict or buffer's value, counted in the order in which they end
_ARGUMENT = 3  # u32: the value of a call's nth ref
_SCALAR = 4  # a NumPy scalar: u32 size of the recipe, the recipe, the item
_NUMPY_STR = 5  # UTF-8; as an item it would lose its trailing NULs
_NUMPY_BYTES = 6
_ARRAY = 7  # buffer; holds the recipe
_BYTES = 8  # buffer
_BYTEARRAY = 9  # buffer
_STR = 10  # buffer of UTF-8

_META = struct.Struct("<QQ")
_INDEX = struct.Struct("<I")
_ATOMS = frozenset({type(None), bool, int, float})
_INLINE_LENGTH = 1024  # longer strings get a buffer: no copy through msgpack, and stored once if repeated
_REPEATED_ITEMS = 1 << 20  # tuples are written out each time, which nesting can make exponential
_TUPLE_START = object()


def encode(value: object, numbering: Numbering = None) -> Encoded:
    """Raises ``NeedsPickle`` unless everything in ``value`` is of exactly a plain type."""
    if type(value) in _ATOMS:
        try:
            head = msgpack.packb(value)
            return Encoded("plain", b"", len(head), (head,))
        except OverflowError:
            pass
    packer = _Packer(numbering)
    head = msgpack.packb(packer.lower(value, 0), default=packer.big_int, unicode_errors="surrogatepass")
    if not packer.extended:
        return Encoded("plain", b"", len(head), (head,))
    buffers = packer.buffers
    size, parts = layout.join((head, layout.size_table(buffers)), buffers)
    return Encoded("plain", _META.pack(len(head), len(buffers)), size, parts)


def decode(meta: bytes, data: Data, copy: bool, arguments: Sequence[object] = ()) -> Any:
    try:
        if not meta:
            return layout.unpack(data, ext_hook=_no_extension, max_ext_len=0)
        head_size, count = _META.unpack(meta)
        view = memoryview(data)
        buffers = [view[place] for place in layout.locate(data, head_size, count)]
        return _Unpacker(buffers, copy, arguments).unpack(view[:head_size])
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError, struct.error) as error:
        raise layout.corrupt(f"bad plain data: {error!r}") from None


def _no_extension(code: int, body: bytes) -> None:
    raise ValueError(f"unexpected extension type {code}")


class _Packer:
    """Lowers a value to what msgpack can carry without changing any type."""

    __slots__ = ("_numbering", "_repeats", "_shared", "_tuples", "buffers", "extended")

    def __init__(self, numbering: Numbering) -> None:
        self.buffers: list[Part] = []
        self.extended = False
        self._numbering = numbering
        self._shared: dict[int, int] = {}  # by id(); the caller's value keeps them all alive
        self._tuples: set[int] = set()
        self._repeats = 0

    def lower(self, value: Any, depth: int) -> object:
        cls = type(value)
        if cls in _ATOMS or ((cls is str or cls is bytes) and len(value) < _INLINE_LENGTH):
            return value
        if isinstance(value, Reference):
            return self._extension(_ARGUMENT, _INDEX.pack(number(value, self._numbering)))
        if (index := self._shared.get(id(value))) is not None:
            return self._extension(_AGAIN, _INDEX.pack(index))
        lowered: object
        if cls is list or cls is dict or cls is tuple:
            # A container is shared only once it has ended, so a cycle dives straight to this limit.
            if depth >= limits.PLAIN_DEPTH:
                raise NeedsPickle(f"data that is cyclic, or nested over {limits.PLAIN_DEPTH} deep")
            depth += 1
            if cls is tuple:
                self._count_tuple(value)
                return self._extension(_TUPLE), *self._lower_items(value, depth)
            lowered = self._lower_items(value, depth) if cls is list else self._lower_dict(value, depth)
        elif isinstance(value, np.generic):
            return self._lower_scalar(value)
        else:
            lowered = self._lower_buffer(value)
        self._shared[id(value)] = len(self._shared)
        return lowered

    def big_int(self, value: int) -> object:
        return self._extension(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))

    def _extension(self, code: int, body: bytes = b"") -> object:
        self.extended = True
        return tuple.__new__(msgpack.ExtType, (code, body))  # its own __new__ checks more than it builds

    def _count_tuple(self, value: tuple[object, ...]) -> None:
        if id(value) in self._tuples:
            self._repeats += len(value)
            if self._repeats > _REPEATED_ITEMS:
                raise NeedsPickle("data that repeats the same tuples this often")
        self._tuples.add(id(value))

    def _lower_items(self, items: Sequence[object], depth: int) -> Sequence[object]:
        if _ATOMS.issuperset(map(type, items)):
            return items
        return [self.lower(item, depth) for item in items]

    def _lower_dict(self, value: dict[object, object], depth: int) -> object:
        lowered = {self.lower(key, depth): self.lower(item, depth) for key, item in value.items()}
        if len(lowered) != len(value):  # distinct keys with the same bytes, such as two NumPy NaNs
            raise NeedsPickle("a dict with keys that differ only in identity")
        return lowered

    def _lower_scalar(self, value: np.generic) -> object:
        if type(value) is np.str_:
            return self._extension(_NUMPY_STR, value.encode("utf-8", "surrogatepass"))
        if type(value) is np.bytes_:
            return self._extension(_NUMPY_BYTES, bytes(memoryview(value)))
        recipe, item = arrays.describe_scalar(value)
        return self._extension(_SCALAR, _INDEX.pack(len(recipe)) + recipe + item.tobytes())

    def _lower_buffer(self, value: Any) -> object:
        cls = type(value)
        buffer: Part
        # The index tells apart the long keys of one dict, which would otherwise all be lowered alike.
        body = _INDEX.pack(len(self.buffers))
        if cls is np.ndarray:
            code = _ARRAY
            body, buffer = arrays.describe(value)
        elif cls is bytes or cls is memoryview:
            code, buffer = _BYTES, flat_bytes(memoryview(value))
        elif cls is bytearray:
            code, buffer = _BYTEARRAY, memoryview(value)
        elif cls is str:
            code, buffer = _STR, value.encode("utf-8", "surrogatepass")
        else:
            raise NeedsPickle(f"a value of type {cls.__qualname__}")
        self.buffers.append(buffer)
        return self._extension(code, body)


class _Unpacker:
    def __init__(self, buffers: list[memoryview], copy: bool, arguments: Sequence[object]) -> None:
        self._buffers = buffers[::-1]
        self._copy = copy
        self._arguments = arguments
        self._shared: list[object] = []
        self._open_tuples = 0

    def unpack(self, head: memoryview) -> Any:
        value = layout.unpack(head, ext_hook=self._extension, list_hook=self._list, object_hook=self._share)
        if self._buffers or self._open_tuples:
            raise ValueError("a buffer or a tuple's mark is left over")
        return value

    def _share(self, value: object) -> object:
        self._shared.append(value)
        return value

    def _list(self, items: list[object]) -> object:
        if items and items[0] is _TUPLE_START:
            self._open_tuples -= 1
            return tuple(items[1:])
        return self._share(items)

    def _extension(self, code: int, body: bytes) -> object:
        if code == _ARGUMENT:
            return self._arguments[_INDEX.unpack(body)[0]]
        if code == _TUPLE:
            self._open_tuples += 1
            return _TUPLE_START
        if code == _ARRAY:
            return self._share(arrays.restore(body, self._buffers.pop(), self._copy))
        if code == _AGAIN:
            return self._shared[_INDEX.unpack(body)[0]]
        if code == _BIG_INT:
            return int.from_bytes(body, "little", signed=True)
        if code == _SCALAR:
            end = _INDEX.size + _INDEX.unpack_from(body)[0]
            item = arrays.restore(body[_INDEX.size : end], body[end:], self._copy)
            if item.ndim or item.dtype.kind == "U":
                raise ValueError("not a scalar")
            return item[()]
        if code == _NUMPY_STR:
            return np.str_(body.decode("utf-8", "surrogatepass"))
        if code == _NUMPY_BYTES:
            return np.bytes_(body)
        if code == _BYTES:
            return self._share(copy_bytes(self._buffers.pop()))
        if code == _BYTEARRAY:
            return self._share(bytearray(self._buffers.pop()))
        if code == _STR:
            return self._share(str(self._buffers.pop(), "utf-8", "surrogatepass"))
        raise ValueError(f"unknown extension type {code}")

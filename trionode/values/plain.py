"""Plain data: a msgpack head, with arrays, tensors and long strings in buffers after it. Decoding runs no code.

With an empty meta the payload is ordinary msgpack. Otherwise it has the shared layout, and the head may use
the extension types below. Those marked "Buffer" each take the next one.
"""

import struct
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import msgpack
import numpy as np

from .. import limits
from . import arrays, layout, paced_strings, pacing, plain_tensors
from .arrays import NeedsPickle
from .isolation import CopyOnWriteMapper, WritableMapping
from .payload import Data, Encoded, Part, copy_bytes, flat_bytes
from .plain_tensors import TensorRecipe, TensorWriter
from .references import Numbering, Reference, number
from .storages import make_storage

_TUPLE = 0  # It comes first in a list that stands for a tuple.
_BIG_INT = 1  # Little-endian two's complement.
_AGAIN = (
    2  # A u32, n: the value of the nth list, dict, tensor or buffer, counted in the order in which they end.
)
_ARGUMENT = 3  # A u32, n: the value of a call's nth ref.
_SCALAR = 4  # A NumPy scalar: the size of its recipe as a u32, the recipe, and the item.
_NUMPY_STR = 5  # UTF-8. As an item, it would lose its trailing NULs.
_NUMPY_BYTES = 6
_ARRAY = 7  # Buffer. The extension's body is the recipe.
_BYTES = 8  # Buffer.
_BYTEARRAY = 9  # Buffer.
_STR = 10  # Buffer, of UTF-8.
_ORDERED = (
    11  # It comes first in a list that stands for an OrderedDict: a dict, then its ``_metadata`` if any.
)
_TENSOR = (
    12  # The body is a recipe of ``plain_tensors``. The first tensor of each storage takes the next buffer.
)

_STRING_TYPES = {_BYTES: bytes, _BYTEARRAY: bytearray, _STR: str}

# What reading a malformed head may raise.
MALFORMED = ValueError, TypeError, IndexError, OverflowError, RecursionError, struct.error

META = struct.Struct("<QQ")
_INDEX = struct.Struct("<I")
_ATOMS = frozenset({type(None), bool, int, float})
# A longer string gets a buffer, so it is not copied through msgpack, and is stored once if it is repeated.
_INLINE_LENGTH = 1024
_REPEATED_ITEMS = 1 << 20  # A tuple is written each time it occurs, which nesting can make exponential.
_TUPLE_START = object()  # What ``_TUPLE_MARK`` is unpacked as, until its list ends.
_TUPLE_MARK = msgpack.ExtType(_TUPLE, b"")
_ORDERED_START = object()

_FLAT_ARGUMENTS = 64  # So few need no pacing.
_FLAT_PER_ITEM = 4  # A flat run is packed in one call, so its items cost this many times less.
_ARRAY_ITEMS = 8  # Describing an array or a NumPy scalar costs this many items of work.


def encode(value: object, numbering: Numbering = None) -> Encoded:
    """Raises ``NeedsPickle`` unless everything in ``value`` is of exactly a plain type."""
    if type(value) in _ATOMS or (numbering is not None and _is_flat_call(value)):
        try:
            head = msgpack.packb(value, unicode_errors="surrogatepass")
            return Encoded("plain", b"", len(head), (head,))
        except OverflowError:
            pass
    packer = _Packer(numbering)
    packer.write(value, 0)
    head = packer.finish()
    head_size = len(head[0]) if len(head) == 1 else sum(map(len, head))
    if not (packer.extended or packer.big_ints.met):
        return Encoded("plain", b"", head_size, head)
    buffers = packer.buffers
    size, parts = layout.join((*head, layout.size_table(buffers)), buffers)
    return Encoded("plain", META.pack(head_size, len(buffers)), size, parts)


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
        raise layout.corrupt(f"bad plain data: {error!r}") from None


def _no_extension(code: int, body: bytes) -> None:
    raise ValueError(f"unexpected extension type {code}")


class _BigInts:
    """Turns the integers that msgpack cannot carry into extensions, and notes whether it met any.

    It is apart from ``_Packer``, which would otherwise be in a cycle, and so keep the caller's buffers.
    """

    met = False

    def to_extension(self, value: int) -> object:
        self.met = True
        size = value.bit_length() // 8 + 1  # This leaves room for the sign.
        return msgpack.ExtType(_BIG_INT, value.to_bytes(size, "little", signed=True))


def _is_flat(items: Collection[Any]) -> bool:
    """Whether msgpack can take all of them as they are."""
    # This check runs in C, but for a few items the loop is quicker.
    if len(items) > 4 and _ATOMS.issuperset(map(type, items)):
        return True
    for item in items:
        cls = type(item)
        if cls is str or cls is bytes:
            if len(item) >= _INLINE_LENGTH:
                return False
        elif cls not in _ATOMS:
            return False
    return True


def _is_flat_call(call: Any) -> bool:
    """Whether it is a task's ``[args, kwargs]`` with only a few flat args. A ``_Packer`` would triple their cost."""
    if type(call) is not list or len(call) != 2:
        return False
    args, kwargs = call
    is_positional = type(args) is list and type(kwargs) is dict and not kwargs
    return is_positional and len(args) <= _FLAT_ARGUMENTS and _is_flat(args)


class _Packer:
    """Writes a value as msgpack without changing any type, a slice at a time.

    It copies no container but an ``OrderedDict``, so it gives the garbage collector nothing to do.
    """

    __slots__ = (
        "_gaps",
        "_head",
        "_made",
        "_numbering",
        "_out",
        "_repeats",
        "_shared",
        "_tensors",
        "_tuples",
        "_work",
        "big_ints",
        "buffers",
        "extended",
    )

    def __init__(self, numbering: Numbering) -> None:
        self.buffers: list[Part] = []
        self.extended = False  # The head has an extension type, so it is not ordinary msgpack.
        self._numbering = numbering
        self.big_ints = _BigInts()
        self._out = msgpack.Packer(
            autoreset=False, default=self.big_ints.to_extension, unicode_errors="surrogatepass"
        )
        self._head: list[bytes] = []  # The pieces that have been taken from ``_out``.
        self._work = 0  # Items of work since the last slice.
        # The _AGAIN number of each list, dict and buffer, by its id(). The caller's value keeps them alive.
        self._shared: dict[int, int] = {}
        self._tuples: set[int] = set()  # The id() of each tuple so far.
        self._repeats = 0  # How many items have been written again, in tuples that came before.
        self._made: list[
            object
        ] = []  # What is in ``_shared`` and not in the value, kept so that its id() is.
        self._tensors: TensorWriter | None = None
        self._gaps: list[int] = []  # For each tensor, the piece of the head that is left for its recipe.

    def finish(self) -> list[bytes]:
        self._head.append(self._out.bytes())
        if self._tensors is None:
            return self._head
        for gap, recipe in zip(self._gaps, self._tensors.finish(), strict=True):
            self._out.reset()
            self._out.pack_ext_type(_TENSOR, recipe)
            self._head[gap] = self._out.bytes()
        return [b"".join(self._head)]

    def _end_slice(self, skip: int = 0) -> None:
        """Move what is packed to the head, without its first ``skip`` bytes, and report the work."""
        self._head.append(self._out.bytes()[skip:])
        self._out.reset()
        pacing.spend(self._work)
        self._work = 0

    def write(self, value: Any, depth: int) -> None:
        cls = type(value)
        if cls in _ATOMS or ((cls is str or cls is bytes) and len(value) < _INLINE_LENGTH):
            self._out.pack(value)
            return
        if id(value) in self._shared:
            self._extension(_AGAIN, _INDEX.pack(self._shared[id(value)]))
        elif cls is list or cls is dict or cls is tuple:
            # A container is shared only once it has ended, so a cycle dives straight to this limit.
            if depth >= limits.PLAIN_DEPTH:
                raise NeedsPickle(f"data that is cyclic, or nested over {limits.PLAIN_DEPTH} deep")
            if cls is tuple:
                self._count_tuple(value)
                self.extended = True
            count = len(value)
            if count > pacing.SLICE_ITEMS:
                self._write_long(value, depth + 1)
            elif (cls is not dict or _is_flat(value.values())) and _is_flat(value):
                self._out.pack((_TUPLE_MARK, *value) if cls is tuple else value)
                self._work += 2 + count // _FLAT_PER_ITEM
            else:
                # This is a copy, so that the header is right even if another thread changes the value.
                items: list[Any] = []
                if cls is dict:
                    for pair in value.items():
                        items += pair
                else:
                    items += value
                self._write_header(cls, len(items))
                self._write_each(items, depth + 1)
            if cls is not tuple:
                self._shared[id(value)] = len(self._shared)
        elif isinstance(value, Reference):
            self._extension(_ARGUMENT, _INDEX.pack(number(value, self._numbering)))
        elif isinstance(value, np.generic):
            self._write_scalar(value)
        else:
            if cls is OrderedDict:
                self._write_ordered(value, depth + 1)
            elif cls is not np.ndarray and plain_tensors.is_tensor(value):
                self._write_tensor(value)
            else:
                self._write_buffer(value)
            self._shared[id(value)] = len(self._shared)
        if self._work >= pacing.SLICE_ITEMS:
            self._end_slice()

    def _write_header(self, cls: type, count: int) -> None:
        """For a dict, ``count`` is that of its keys and its values together."""
        if cls is dict:
            self._out.pack_map_header(count // 2)
        elif cls is list:
            self._out.pack_array_header(count)
        else:
            self._out.pack_array_header(1 + count)
            self._out.pack(_TUPLE_MARK)

    def _write_each(self, items: list[Any], depth: int) -> None:
        self._work += len(items)
        pack = self._out.pack
        for item in items:
            cls = type(item)
            # The commonest cases of ``write``, without the cost of calling it.
            if cls in _ATOMS or (cls is str and len(item) < _INLINE_LENGTH):
                pack(item)
            else:
                self.write(item, depth)

    def _write_long(self, value: Any, depth: int) -> None:
        cls = type(value)
        left = 2 * len(value) if cls is dict else len(value)
        items = chain.from_iterable(value.items()) if cls is dict else iter(value)
        pacing.expect(left // _FLAT_PER_ITEM)
        self._write_header(cls, left)
        while run := list(islice(items, pacing.SLICE_ITEMS)):
            if _is_flat(run):
                self._head.append(self._out.bytes())
                self._out.reset()
                self._out.pack(run)
                self._work += len(run) // _FLAT_PER_ITEM
                # The run was packed as a list of its own, whose header must be left out.
                header_bytes = 1 if len(run) < 16 else 3
                self._end_slice(skip=header_bytes)
            else:
                pacing.expect(left)
                self._write_each(run, depth)
            left -= len(run)
        if left:
            raise RuntimeError(
                "a value changed while it was being stored: change it only after the call ends"
            )

    def _extension(self, code: int, body: bytes) -> None:
        self.extended = True
        self._out.pack_ext_type(code, body)

    def _count_tuple(self, value: tuple[object, ...]) -> None:
        if id(value) in self._tuples:
            self._repeats += len(value)
            if self._repeats > _REPEATED_ITEMS:
                raise NeedsPickle("data that repeats the same tuples this often")
        self._tuples.add(id(value))

    def _write_scalar(self, value: np.generic) -> None:
        self._work += _ARRAY_ITEMS
        if type(value) is np.str_:
            self._extension(_NUMPY_STR, value.encode("utf-8", "surrogatepass"))
        elif type(value) is np.bytes_:
            self._extension(_NUMPY_BYTES, bytes(memoryview(value)))
        else:
            recipe, item = arrays.describe_scalar(value)
            self._extension(_SCALAR, _INDEX.pack(len(recipe)) + recipe + item.tobytes())

    def _write_ordered(self, value: OrderedDict[Any, Any], depth: int) -> None:
        attributes = dict(vars(value))
        for name in attributes.keys() - {"_metadata"}:  # A torch state dict has that one.
            raise NeedsPickle(f"an OrderedDict with the attribute {name!r}")
        items: dict[object, object] = {}
        _copy_items(value, items)
        self._made.append(items)
        self._out.pack_array_header(2 + len(attributes))
        self._extension(_ORDERED, b"")
        self._write_each([items, *attributes.values()], depth)

    def _write_tensor(self, tensor: Any) -> None:
        if self._tensors is None:
            self._tensors = TensorWriter(self.buffers)
        self._tensors.add(tensor)
        self.extended = True
        self._work += plain_tensors.TENSOR_ITEMS
        self._head += self._out.bytes(), b""
        self._out.reset()
        self._gaps.append(len(self._head) - 1)

    def _write_buffer(self, value: Any) -> None:
        cls = type(value)
        buffer: Part
        body = _INDEX.pack(len(self.buffers))  # This is part of the format, though no reader needs it.
        if cls is np.ndarray:
            code = _ARRAY
            body, buffer = arrays.describe(value)
        elif cls is bytes or cls is memoryview:
            code = _BYTES
            buffer = flat_bytes(memoryview(value))
        elif cls is bytearray:
            code = _BYTEARRAY
            buffer = memoryview(value)
        elif cls is str:
            self._work += len(value) // pacing.BYTES_PER_ITEM
            code = _STR
            buffer = paced_strings.encode_text(value)
        else:
            raise NeedsPickle(f"a value of type {cls.__qualname__}")
        self._work += _ARRAY_ITEMS
        self.buffers.append(buffer)
        self._extension(code, body)


def _copy_items(source: Mapping[Any, Any], target: dict[Any, Any]) -> None:
    pacing.expect(len(source) // _FLAT_PER_ITEM)
    items = iter(source.items())
    target.update(islice(items, pacing.SLICE_ITEMS))
    for _ in range(len(source) // pacing.SLICE_ITEMS):
        pacing.pause()
        target.update(islice(items, pacing.SLICE_ITEMS))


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
        self._shared: list[object] = []  # What _AGAIN can refer to.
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
        if code == _ARGUMENT:
            return self._arguments[_INDEX.unpack(body)[0]]
        if code == _TUPLE:
            self._open_marks += 1
            return _TUPLE_START
        if code == _ARRAY:
            return self._share(self.array(body, self._take_buffer()))
        if code == _TENSOR:
            recipe = plain_tensors.parse(body)
            return self._share(self.tensor(recipe, self._storage_of(recipe)))
        if code == _ORDERED:
            self._open_marks += 1
            return _ORDERED_START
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
        if code in _STRING_TYPES:
            return self._share(self.string(_STRING_TYPES[code], self._take_buffer()))
        raise ValueError(f"unknown extension type {code}")


def _ordered_dict(items: object = None, *metadata: object) -> object:
    if type(items) is not dict or len(metadata) > 1:
        raise ValueError("not an OrderedDict")
    ordered: OrderedDict[object, object] = OrderedDict()
    _copy_items(items, ordered)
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

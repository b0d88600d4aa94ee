"""Lays a value out as plain data, or says why it needs pickle."""

from collections import OrderedDict
from collections.abc import Collection
from itertools import chain, islice
from typing import Any

import msgpack
import numpy as np

from ... import limits
from .. import arrays, layout, paced_strings, pacing, plain_tensors
from ..arrays import NeedsPickle
from ..payload import Encoded, Part, flat_bytes
from ..plain_tensors import TensorWriter
from ..references import Numbering, Reference, number
from . import codes
from .codes import INDEX, META

_ATOMS = frozenset({type(None), bool, int, float})
# A longer string gets a buffer, so it is not copied through msgpack, and is stored once if it is repeated.
_INLINE_LENGTH = 1024
_REPEATED_ITEMS = 1 << 20  # A tuple is written each time it occurs, which nesting can make exponential.
_TUPLE_MARK = msgpack.ExtType(codes.TUPLE, b"")

_FLAT_ARGUMENTS = 64  # So few need no pacing.
_ARRAY_ITEMS = 8  # Describing an array or a NumPy scalar costs this many items of work.


def encode(value: object, numbering: Numbering = None) -> Encoded:
    """Raises ``NeedsPickle`` unless everything in ``value`` is of exactly a plain type."""
    if type(value) in _ATOMS or (numbering is not None and _is_flat_call(value)):
        try:
            head = msgpack.packb(value, unicode_errors="surrogatepass")
            return Encoded("plain", b"", len(head), (head,))
        except OverflowError:  # An integer of over 64 bits needs an extension type.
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


class _BigInts:
    """Turns the integers that msgpack cannot carry into extensions, and notes whether it met any.

    It is apart from ``_Packer``, which would otherwise be in a cycle, and so keep the caller's buffers.
    """

    met = False

    def to_extension(self, value: int) -> object:
        self.met = True
        size = value.bit_length() // 8 + 1  # This leaves room for the sign.
        return msgpack.ExtType(codes.BIG_INT, value.to_bytes(size, "little", signed=True))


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
        # The ``AGAIN`` number of each list, dict and buffer, by its id(). The caller's value keeps them alive.
        self._shared: dict[int, int] = {}
        self._tuples: set[int] = set()  # The id() of each tuple so far.
        self._repeats = 0  # How many items have been written again, in tuples that came before.
        # What is in ``_shared`` and not in the value. It is kept alive, so that no other object gets its id().
        self._made: list[object] = []
        self._tensors: TensorWriter | None = None
        self._gaps: list[int] = []  # For each tensor, the piece of the head that is left for its recipe.

    def finish(self) -> list[bytes]:
        self._head.append(self._out.bytes())
        if self._tensors is None:
            return self._head
        for gap, recipe in zip(self._gaps, self._tensors.finish(), strict=True):
            self._out.reset()
            self._out.pack_ext_type(codes.TENSOR, recipe)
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
            self._extension(codes.AGAIN, INDEX.pack(self._shared[id(value)]))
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
                self._work += 2 + count // pacing.FLAT_PER_ITEM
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
            self._extension(codes.ARGUMENT, INDEX.pack(number(value, self._numbering)))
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
        pacing.expect(left // pacing.FLAT_PER_ITEM)
        self._write_header(cls, left)
        while run := list(islice(items, pacing.SLICE_ITEMS)):
            if _is_flat(run):
                self._head.append(self._out.bytes())
                self._out.reset()
                self._out.pack(run)
                self._work += len(run) // pacing.FLAT_PER_ITEM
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
            self._extension(codes.NUMPY_STR, value.encode("utf-8", "surrogatepass"))
        elif type(value) is np.bytes_:
            self._extension(codes.NUMPY_BYTES, bytes(memoryview(value)))
        else:
            recipe, item = arrays.describe_scalar(value)
            self._extension(codes.SCALAR, INDEX.pack(len(recipe)) + recipe + item.tobytes())

    def _write_ordered(self, value: OrderedDict[Any, Any], depth: int) -> None:
        attributes = dict(vars(value))
        for name in attributes:
            if name != "_metadata":  # A torch state dict has that one.
                raise NeedsPickle(f"an OrderedDict with the attribute {name!r}")
        items: dict[object, object] = {}
        pacing.copy_items(value, items)
        self._made.append(items)
        self._out.pack_array_header(2 + len(attributes))
        self._extension(codes.ORDERED, b"")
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
        body = INDEX.pack(len(self.buffers))  # This is part of the format, though no reader needs it.
        if cls is np.ndarray:
            code = codes.ARRAY
            body, buffer = arrays.describe(value)
        elif cls is bytes or cls is memoryview:
            code = codes.BYTES
            buffer = flat_bytes(memoryview(value))
        elif cls is bytearray:
            code = codes.BYTEARRAY
            buffer = memoryview(value)
        elif cls is str:
            self._work += len(value) // pacing.BYTES_PER_ITEM
            code = codes.STR
            buffer = paced_strings.encode_text(value)
        else:
            raise NeedsPickle(f"a value of type {cls.__qualname__}")
        self._work += _ARRAY_ITEMS
        self.buffers.append(buffer)
        self._extension(code, body)

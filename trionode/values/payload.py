"""An object's bytes on their way into the store, and copies that let other threads run."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest

from .. import limits
from ..records import Kind
from . import pacing

Array = NDArray[Any]
Data = bytes | memoryview  # A memoryview here is always flat, with one byte an item.
Part = bytes | memoryview | Array  # An array stands for its items in C order, whatever its strides.


class Payload(Protocol):
    """A source of one object's bytes, with the recipe that turns them back into a value."""

    kind: Kind
    meta: bytes
    size: int
    random_access: bool
    """Whether several threads may read at once, at any offsets. If not, it is read strictly in order."""

    def read_into(self, offset: int, target: memoryview) -> None:
        """Fill ``target`` with the bytes from ``offset`` on. Blocks."""

    def close(self) -> None: ...


class Encoded:
    """A value's payload: parts laid end to end, of which the large ones are the caller's own buffers.

    It keeps those alive and copies none, so they must stay unchanged until it has been read.
    """

    __slots__ = ("_parts", "_starts", "kind", "meta", "originals", "random_access", "size")

    def __init__(self, kind: Kind, meta: bytes, size: int, parts: Sequence[Part]) -> None:
        self.kind = kind
        self.meta = meta
        self.size = size
        self.random_access = True
        # The user's classes and functions in it, which this process would load as themselves.
        self.originals: tuple[object, ...] = ()
        self._parts = parts
        self._starts: list[int] | None = None  # The offset of each part, worked out on the first read.

    def to_bytes(self) -> bytes:
        parts = self._parts
        if len(parts) == 1:
            return _to_bytes(parts[0])
        return b"".join(map(_to_bytes, parts))

    def read_into(self, offset: int, target: memoryview) -> None:
        check_range(offset, len(target), self.size)
        if self._starts is None:
            self._starts = list(accumulate(map(size_of, self._parts), initial=0))
        starts = self._starts
        index = bisect_right(starts, offset) - 1
        while target:
            count = min(len(target), starts[index + 1] - offset)
            if count > 0:
                _read_part(self._parts[index], offset - starts[index], target[:count])
                target = target[count:]
                offset += count
            index += 1

    def close(self) -> None:
        """Nothing to do: the buffers go with the last reference to this."""


def digest_of(encoded: Encoded) -> bytes:
    if encoded.size < limits.SMALL_BYTES:
        return xxh3_128_digest(encoded.to_bytes())
    pacing.expect(encoded.size // pacing.BYTES_PER_ITEM)
    hasher = xxh3_128()
    buffer = np.empty(limits.BLOCK_BYTES, np.uint8).data
    for start in range(0, encoded.size, len(buffer)):
        part = buffer[: encoded.size - start]
        encoded.read_into(start, part)
        hasher.update(part)
        pacing.spend(len(part) // pacing.BYTES_PER_ITEM)
    return hasher.digest()


def check_range(offset: int, count: int, size: int) -> None:
    if not 0 <= offset <= size - count:
        raise ValueError(f"cannot read {count} bytes at offset {offset} of {size}")


def size_of(part: Part) -> int:
    return part.nbytes if isinstance(part, np.ndarray) else len(part)


def flat_bytes(view: memoryview) -> Data:
    """Any memoryview as its bytes, copied only if they are scattered."""
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def copy_into(target: memoryview, source: Data) -> None:
    if len(source) < limits.SMALL_BYTES:
        target[:] = source
    else:  # Unlike the assignment, this releases the GIL.
        np.copyto(np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8))


def copy_bytes(data: Data) -> bytes:
    if len(data) < limits.BLOCK_BYTES or isinstance(data, bytes):
        return bytes(data)
    # The only public way to fill a bytes object in place: a BytesIO adopts it, and hands it back uncopied.
    stream = io.BytesIO(bytes(len(data)))
    with stream.getbuffer() as target:
        copy_into(target, data)
    return stream.getvalue()


def copy_writable(data: Data) -> memoryview:
    return np.frombuffer(data, np.uint8).copy().data


def _to_bytes(part: Part) -> bytes:
    if isinstance(part, bytes):
        return part
    if isinstance(part, np.ndarray) and part.dtype.names is not None:
        part = _opaque(part)
    return part.tobytes()


def _opaque(array: Array) -> Array:
    """Items without fields. NumPy copies records field by field, and would leave their padding unset."""
    return array.view(f"V{array.itemsize}")


def _read_part(part: Part, offset: int, target: memoryview) -> None:
    end = offset + len(target)
    if not isinstance(part, np.ndarray):
        copy_into(target, memoryview(part)[offset:end])
    elif part.flags.c_contiguous:
        copy_into(target, part.reshape(-1).view(np.uint8).data[offset:end])
    else:
        items = _opaque(part)
        while target:
            first, skip = divmod(offset, items.itemsize)
            if skip or len(target) < items.itemsize:  # The range cuts through this item.
                item = np.empty(1, items.dtype)
                _gather(items, first, item)
                count = min(len(target), items.itemsize - skip)
                copy_into(target[:count], item.view(np.uint8).data[skip : skip + count])
            else:
                count = len(target) - len(target) % items.itemsize
                _gather(items, first, np.frombuffer(target[:count], items.dtype))
            offset += count
            target = target[count:]


def _gather(source: Array, first: int, target: Array) -> None:
    """Fill the flat ``target`` with the items of ``source`` from ``first`` on, in a few large copies."""
    row_items = source.size // len(source)
    while len(target):
        row, skip = divmod(first, row_items)
        if skip or len(target) < row_items:
            count = min(len(target), row_items - skip)
            _gather(source[row], skip, target[:count])
        else:
            rows = source[row : row + len(target) // row_items]
            count = rows.size
            np.copyto(target[:count].reshape(rows.shape), rows)
        first += count
        target = target[count:]

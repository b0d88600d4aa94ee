"""Torch tensors in plain data. A recipe only names a dtype and gives numbers, so loading one runs no code.

Each storage is one buffer, which holds what its tensors use, as in a pickle. Torch is imported only to load one.
A recipe is the number of that buffer (u32) and the tensor's offset in it (u64), both 0 if it has no items, and
then its form: msgpack ``[dtype, shape, strides, requires_grad, parameter]``.
"""

import math
import struct
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from ..errors import ProtocolError
from . import pacing
from .arrays import NeedsPickle
from .layout import corrupt
from .packing import View
from .payload import Part
from .storages import StorageSpan
from .tensors import dtype_name, is_plain, is_tensor_class, load_empty, tensor_over

_DTYPES_BY_SIZE = {
    1: "bool uint8 int8 bits8 bits1x8 bits2x4 bits4x2 float4_e2m1fn_x2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu",
    2: "uint16 int16 bits16 float16 bfloat16",
    4: "uint32 int32 float32 complex32",
    8: "uint64 int64 float64 complex64",
    16: "complex128",
}
# The dtypes that need no pickle. With their sizes here, a tensor can be listed and located without torch.
ITEM_BYTES = {name: size for size, names in _DTYPES_BY_SIZE.items() for name in names.split()}

_PLACE = struct.Struct("<IQ")
_LONGEST_RECIPE = 2048  # This is enough for the most axes.

TENSOR_ITEMS = 32  # Storing a tensor costs this many items of work.
_MOST_AXES = 64  # This is NumPy's limit, and parts of tensors are gathered by NumPy.
_TOO_LARGE = 1 << 58  # Below this, no count of items overflows torch's 64 bits when it is turned into bytes.


class TensorRecipe(NamedTuple):
    """The offset and the strides count items."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    buffer: int | None  # The number of its storage's buffer. A tensor without items has none.
    offset: int
    end: int  # Of its last item in that buffer, in bytes.
    requires_grad: bool
    parameter: bool

    def view(self) -> View:
        """Where it lies in its buffer."""
        item_bytes = ITEM_BYTES[self.dtype]
        return View(self.offset * item_bytes, self.shape, self.strides, item_bytes)


def is_tensor(value: object) -> bool:
    """Whether it is exactly a ``Tensor`` or a ``Parameter``."""
    cls = type(value)
    return is_tensor_class(cls) and cls in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)


class TensorWriter:
    """Gathers the tensors of one value. Where each ends up is known only once all have been added."""

    def __init__(self, buffers: list[Part]) -> None:
        self._buffers = buffers  # The value's. Each storage takes a place in it, which ``finish`` fills.
        self._numbers: dict[tuple[int, int], int] = {}  # Of the buffers, by a storage's address and size.
        self._spans: dict[int, StorageSpan] = {}  # By the number of the buffer.
        self._tensors: list[tuple[str, View, int | None, bool, bool]] = []

    def add(self, tensor: Any) -> None:
        dtype = dtype_name(tensor.dtype)
        if not tensor.is_cpu:
            raise NeedsPickle(f"a tensor on the device {tensor.device}")
        if not is_plain(tensor) or dtype not in ITEM_BYTES:
            raise NeedsPickle("a sparse, quantized, nested or conjugate tensor")
        if tensor.dim() > _MOST_AXES or tensor.numel() >= _TOO_LARGE:
            raise NeedsPickle(f"a tensor of shape {tuple(tensor.shape)}")
        if vars(tensor):
            raise NeedsPickle(f"a tensor with the attribute {next(iter(vars(tensor)))!r}")
        item_bytes = ITEM_BYTES[dtype]
        view = View(tensor.storage_offset() * item_bytes, tuple(tensor.shape), tensor.stride(), item_bytes)
        try:
            number = None if 0 in view.shape else self._add_to_span(tensor, view)
        except (ValueError, RuntimeError):
            raise NeedsPickle("a tensor whose storage cannot be read") from None
        parameter = type(tensor) is not sys.modules["torch"].Tensor
        self._tensors.append((dtype, view, number, tensor.requires_grad, parameter))

    def _add_to_span(self, tensor: Any, view: View) -> int:
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault((storage.data_ptr(), storage.nbytes()), len(self._buffers))
        if number == len(self._buffers):
            self._spans[number] = StorageSpan(storage)
            self._buffers.append(b"")
        self._spans[number].add(view, contiguous=tensor.is_contiguous())
        return number

    def finish(self) -> list[bytes]:
        """The recipe of each tensor, in the order in which they were added."""
        recipes: list[bytes] = []
        unfilled = set(self._spans)
        for dtype, view, buffer, requires_grad, parameter in self._tensors:
            if buffer in unfilled:
                unfilled.remove(buffer)
                self._buffers[buffer] = self._spans[buffer].kept_bytes()
            place = view._replace(start=0) if buffer is None else self._spans[buffer].place_of(view)
            offset = place.start // place.item_bytes
            form = dtype, place.shape, place.strides, requires_grad, parameter
            recipes.append(_PLACE.pack(buffer or 0, offset) + msgpack.packb(form))
            if len(recipes) % (pacing.SLICE_ITEMS // TENSOR_ITEMS) == 0:  # The caller has counted this work.
                pacing.pause()
        return recipes


def parse(body: bytes) -> TensorRecipe:
    """Raises ``ValueError``, ``TypeError`` or ``struct.error`` unless some tensor has this recipe."""
    buffer, offset = _PLACE.unpack_from(body)
    if len(body) > _LONGEST_RECIPE:
        raise ValueError("a tensor's recipe is too long")
    dtype, shape, strides, requires_grad, parameter, extent = _parse_form(body[_PLACE.size :])
    if not extent:
        return TensorRecipe(dtype, shape, strides, None, 0, 0, requires_grad, parameter)
    end = offset * ITEM_BYTES[dtype] + extent
    return TensorRecipe(dtype, shape, strides, buffer, offset, end, requires_grad, parameter)


@lru_cache(maxsize=1024)  # The layers of a model repeat a few forms.
def _parse_form(form: bytes) -> tuple[str, tuple[int, ...], tuple[int, ...], bool, bool, int]:
    """Its fields, and then how many bytes lie from the start of the tensor's first item to the end of its last."""
    dtype, shape, strides, requires_grad, parameter = msgpack.unpackb(form, use_list=False)
    if dtype not in ITEM_BYTES or type(requires_grad) is not bool or type(parameter) is not bool:
        raise ValueError("no tensor has this type")
    if type(shape) is not tuple or type(strides) is not tuple or len(shape) != len(strides):
        raise ValueError("no tensor has this shape")
    if not all(type(number) is int and 0 <= number < _TOO_LARGE for number in shape + strides):
        raise ValueError("no tensor has this shape")
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= _TOO_LARGE:
        raise ValueError("the tensor is too large")
    extent = 0 if 0 in shape else View(0, shape, strides, ITEM_BYTES[dtype]).end()
    return dtype, shape, strides, requires_grad, parameter, extent


def load(recipe: TensorRecipe, storage: Any) -> Any:
    """The tensor must lie within ``storage``, which is None if it has no items."""
    import torch

    dtype, shape, strides, _, offset, _, requires_grad, parameter = recipe
    if not hasattr(torch, dtype):
        raise ProtocolError(
            f"the object has a tensor of {dtype}, which torch {torch.__version__} lacks: upgrade it"
        )
    try:
        if storage is None:
            return load_empty(dtype, shape, strides, requires_grad, parameter)
        return tensor_over(storage, dtype, (offset, shape, strides), requires_grad, parameter)
    except RuntimeError as error:
        raise corrupt(f"bad tensor recipe: {error}") from None

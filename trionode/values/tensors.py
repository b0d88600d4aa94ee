"""Pickle recipes for CPU torch tensors, which load as from ``torch.load``, with their bytes out of band.

A plain tensor or ``Parameter`` has a recipe of ours, which is quick. Any other keeps torch's own, with its
storage swapped for a ``StorageSpan``. Either way, tensors that share a storage still do when they are loaded.

Torch has no read-only tensors, so these are loaded over a copy-on-write mapping, or else a copy.
Stored pickles name the ``load_`` functions, so those names and signatures are part of the format.
"""

import sys
from collections.abc import Callable
from typing import Any

from .packing import View
from .pickles import current_load
from .reducers import Defer
from .storages import LoadedSpan, Place, StorageSpan

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


def is_tensor_class(cls: type) -> bool:
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", None)
    return isinstance(tensor_class, type) and issubclass(cls, tensor_class)


class _PickledSpan(StorageSpan):
    def __init__(self, storage: Any, defer: Defer) -> None:
        super().__init__(storage)
        self._defer = defer

    def __reduce__(self) -> tuple[Any, ...]:
        return load_places, (self._defer(self.places),), self._defer(self.kept_bytes), None, None, load_bytes


class TensorReducer:
    """Makes the recipes for the tensors of one pickle, with one span for each storage among them."""

    def __init__(self, defer: Defer) -> None:
        self._defer = defer
        self._spans: dict[tuple[int, int], StorageSpan] = {}  # By the address and size of the storage.

    def reduce(self, obj: Any) -> Any:
        torch = sys.modules["torch"]
        cls = type(obj)
        if cls in (torch.Tensor, torch.nn.Parameter) and is_plain(obj):
            return *self._reduce_plain(obj), vars(obj) or None, None, None, load_attributes
        if issubclass(cls, torch.Tensor):
            return self._adapt(obj.__reduce_ex__(5))
        if cls is torch.UntypedStorage:
            return self._reduce_storage(obj, None)
        if cls is torch.TypedStorage:
            return self._reduce_storage(obj._untyped_storage, dtype_name(obj.dtype))
        return NotImplemented

    def _span(self, storage: Any, view: View, *, contiguous: bool) -> StorageSpan:
        key = storage.data_ptr(), storage.nbytes()
        span = self._spans.get(key)
        if span is None:
            span = self._spans[key] = _PickledSpan(storage, self._defer)
        span.add(view, contiguous=contiguous)
        return span

    def _reduce_plain(self, tensor: Any) -> Recipe:
        dtype = dtype_name(tensor.dtype)
        shape = tuple(tensor.shape)
        strides = tensor.stride()
        parameter = type(tensor) is not sys.modules["torch"].Tensor
        if 0 in shape:
            return load_empty, (dtype, shape, strides, tensor.requires_grad, parameter)
        item_bytes = tensor.element_size()
        view = View(tensor.storage_offset() * item_bytes, shape, strides, item_bytes)
        span = self._span(tensor.untyped_storage(), view, contiguous=tensor.is_contiguous())
        return load_tensor, (span, dtype, view.start, shape, strides, tensor.requires_grad, parameter)

    def _reduce_storage(self, storage: Any, dtype: str | None) -> Any:
        if storage.device.type != "cpu":
            return NotImplemented
        size = storage.nbytes()
        span = self._span(storage, View(0, (size,), (1,), 1), contiguous=True) if size else None
        return load_storage, (span, dtype)

    def _adapt(self, recipe: Any) -> Any:
        """Improve the parts of torch's recipe that we know. Its functions are private, but its files name them."""
        torch = sys.modules["torch"]
        if not isinstance(recipe, tuple):
            return recipe
        rebuild, args, *state = recipe
        if rebuild is torch._tensor._rebuild_from_type_v2:
            inner, cls, inner_args, attributes = args
            inner, inner_args = self._adapt((inner, inner_args))
            return rebuild, (inner, cls, inner_args, attributes), *state
        if rebuild is torch._utils._rebuild_sparse_tensor:
            return load_sparse, (rebuild, args), *state
        if rebuild in (
            torch._utils._rebuild_tensor_v2,
            torch._utils._rebuild_tensor_v3,
            torch._utils._rebuild_qtensor,
        ):
            return *self._adapt_strided(rebuild, args), *state
        return recipe

    def _adapt_strided(self, rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Recipe:
        torch = sys.modules["torch"]
        storage, offset, shape, strides, *rest = args
        if isinstance(storage, torch.TypedStorage):
            dtype = storage.dtype
            storage = storage._untyped_storage
        else:
            _requires_grad, _hooks, dtype, *_ = rest
        # These two types have several items to a byte, so their whole storage is kept.
        if storage.device.type != "cpu" or dtype in (torch.quint4x2, torch.quint2x4):
            return rebuild, args
        view = View(offset * dtype.itemsize, tuple(shape), tuple(strides), dtype.itemsize)
        span = None if 0 in shape else self._span(storage, view, contiguous=False)
        return load_by_torch, (rebuild, span, dtype_name(dtype), view.start, view.shape, view.strides, rest)


def is_plain(tensor: Any) -> bool:
    """Whether its type, shape, strides and bytes say all that there is to say."""
    return (
        tensor.is_cpu
        and tensor.layout == sys.modules["torch"].strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def load_places(places: memoryview) -> LoadedSpan:
    current_load.get().lend_next_buffer()  # That is the one for ``load_bytes``.
    return LoadedSpan.from_places(places)


def load_bytes(span: LoadedSpan, buffer: memoryview) -> None:
    span.fill(buffer)


def load_span(start: memoryview, buffer: memoryview) -> LoadedSpan:
    """Only pickles of the first release name this."""
    span = LoadedSpan(int.from_bytes(start, "little"), {})
    span.fill(buffer)
    return span


def load_tensor(
    span: LoadedSpan,
    dtype: str,
    start: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
    parameter: bool,
) -> Any:
    import torch

    place = span.locate(View(start, shape, strides, getattr(torch, dtype).itemsize))
    return tensor_over(span.storage, dtype, place, requires_grad, parameter)


def tensor_over(storage: Any, dtype: str, place: Place, requires_grad: bool, parameter: bool) -> Any:
    import torch

    tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    tensor.set_(storage, *place)
    return _finish(tensor, requires_grad, parameter)


def load_empty(
    dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], requires_grad: bool, parameter: bool
) -> Any:
    import torch

    tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")
    return _finish(tensor, requires_grad, parameter)


def _finish(tensor: Any, requires_grad: bool, parameter: bool) -> Any:
    if parameter:
        return sys.modules["torch"].nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def load_attributes(tensor: Any, attributes: dict[str, object]) -> None:
    vars(tensor).update(attributes)


def load_storage(span: LoadedSpan | None, dtype: str | None) -> Any:
    """An empty storage has no ``span``, and an untyped one no ``dtype``."""
    import torch

    storage = torch.UntypedStorage(0, device="cpu") if span is None else span.storage
    if dtype is None:
        return storage
    # Without ``_internal``, torch warns the user of a class that only its own recipes asked for.
    return torch.TypedStorage(wrap_storage=storage, dtype=getattr(torch, dtype), _internal=True)


def load_by_torch(
    rebuild: Callable[..., Any],
    span: LoadedSpan | None,
    dtype: str,
    start: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    rest: list[Any],
) -> Any:
    import torch

    storage = load_storage(span, dtype)
    if span is None:
        return rebuild(storage, 0, shape, strides, *rest)
    view = View(start, shape, strides, getattr(torch, dtype).itemsize)
    return rebuild(storage, *span.locate(view), *rest)


def load_sparse(rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    import torch

    tensor = rebuild(*args)
    # Torch lists the tensor for ``torch.load`` to check at its end. Left there, it would pin the store for good.
    torch._utils._validate_loaded_sparse_tensors()
    return tensor

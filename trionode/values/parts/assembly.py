"""Turns a piece of an outline into a value: it says which bytes it wants, and is then given them."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import pacing, plain, plain_tensors
from ..arrays import DType
from ..layout import corrupt
from ..packing import View
from ..payload import Array
from ..storages import make_storage
from .stubs import ArrayStub, FileStub, StringStub, Stub, TensorStub, bottom_up, byte_range

_STUB_ITEMS = 32  # Making one thing costs this many items of work.
_BYTE = np.dtype(np.uint8)


class Supply(NamedTuple):
    """The bytes of one wanted view, in memory that only this reader reads."""

    data: memoryview  # Read-only, from the view's first item to its last.
    strides: tuple[int, ...]  # The view's own, unless the gaps between its items were left out.
    map_writable: Callable[[], memoryview | None]  # The same bytes for a tensor. None if they must be copied.


class Assembly:
    """The making of one value. Tensors that overlap in the object share one want, and so a storage."""

    def __init__(self, picked: object) -> None:
        self.wants: list[View] = []
        self._picked = picked
        self._nodes = bottom_up(picked)
        self._want_numbers: dict[Stub, int] = {}  # A stub without items has none.
        by_storage: defaultdict[int | None, list[Stub]] = defaultdict(list)
        for node in pacing.paced(self._nodes, _STUB_ITEMS):
            if isinstance(node, Stub) and node.nbytes:
                if isinstance(node, TensorStub):
                    by_storage[node.recipe.buffer].append(node)
                else:
                    self._want(node.view, [node])
        for tensors in pacing.paced(by_storage.values(), _STUB_ITEMS):
            self._want_tensors(tensors)

    def _want(self, view: View, stubs: list[Stub]) -> None:
        for stub in stubs:
            self._want_numbers[stub] = len(self.wants)
        self.wants.append(view)

    def _want_tensors(self, tensors: list[Stub]) -> None:
        groups: list[list[Stub]] = []
        end = 0
        for tensor in sorted(tensors, key=lambda tensor: tensor.view.start):
            if tensor.view.start >= end:
                groups.append([])
            groups[-1].append(tensor)
            end = max(end, tensor.view.end())
        for group in groups:
            first = group[0].view
            if all(tensor.view == first for tensor in group):
                self._want(first, group)
            else:
                # Buffers are aligned, so from here each tensor starts at a whole number of its own items.
                start = first.start - first.start % max(tensor.view.item_bytes for tensor in group)
                end = max(tensor.view.end() for tensor in group)
                self._want(byte_range(start, end - start), group)

    def build(self, supplies: Sequence[Supply], copy: bool) -> Any:
        """``supplies`` answer ``wants``. The value shares no container with the outline."""
        made: dict[int, Any] = {}  # By the id() of what it was made from.
        storages: dict[int, Any] = {}  # By the number of the want.
        for node in pacing.paced(self._nodes, _STUB_ITEMS):
            if isinstance(node, Stub):
                number = self._want_numbers.get(node)
                supply = None if number is None else supplies[number]
                if isinstance(node, TensorStub):
                    made[id(node)] = self._tensor(node, supply, storages, copy)
                else:
                    made[id(node)] = _load(node, supply, copy)
            else:
                made[id(node)] = _container(node, made)
        return made.get(id(self._picked), self._picked)

    def _tensor(self, stub: TensorStub, supply: Supply | None, storages: dict[int, Any], copy: bool) -> Any:
        recipe = stub.recipe._replace(shape=stub.shape, strides=stub.view.strides, offset=0)
        if supply is None:
            return plain_tensors.load(recipe, None)
        number = self._want_numbers[stub]
        want = self.wants[number]
        skip = stub.view.start - want.start
        strides = supply.strides if want == stub.view else stub.view.strides
        if stub.backwards:  # Torch has no negative strides, so this is a copy.
            opaque = np.dtype(f"V{stub.view.item_bytes}")
            items = _copy(_array_over(supply.data[skip:], stub, opaque, strides), "C")
            storage = make_storage(items.reshape(-1).view(_BYTE).data, _no_mapping)
            strides = tuple(stride // items.itemsize for stride in items.strides)
            return plain_tensors.load(recipe._replace(strides=strides), storage)
        if number not in storages:
            storages[number] = make_storage(supply.data, _no_mapping if copy else supply.map_writable)
        recipe = recipe._replace(strides=strides, offset=skip // stub.view.item_bytes)
        return plain_tensors.load(recipe, storages[number])


def _no_mapping() -> None:
    return None


def _container(node: Any, made: dict[int, Any]) -> Any:
    if not isinstance(node, dict):
        return type(node)([made.get(id(item), item) for item in pacing.paced(node, 1)])
    container: dict[Any, Any] = type(node)()
    try:
        for key, item in pacing.paced(node.items(), 1):
            container[made.get(id(key), key)] = made.get(id(item), item)
    except TypeError as error:  # A stub can be a key, where an array cannot.
        raise plain.malformed(error) from None
    if isinstance(node, OrderedDict):
        for name, item in vars(node).items():
            vars(container)[name] = made.get(id(item), item)
    return container


def _load(stub: Stub, supply: Supply | None, copy: bool) -> Any:
    dtype = stub.dtype if isinstance(stub, ArrayStub) else _BYTE
    if supply is None:
        items = np.frombuffer(b"", dtype).reshape(stub.shape)
    else:
        items = _array_over(supply.data, stub, dtype, supply.strides)
    if isinstance(stub, ArrayStub):
        return _copy(items, "K") if copy else items
    if (copy and isinstance(stub, FileStub)) or not items.flags.c_contiguous:
        items = _copy(items, "C")
    if isinstance(stub, StringStub):
        try:
            return plain.load_string(stub.cls, items.data)
        except UnicodeError as error:
            raise corrupt(f"bad plain data: {error}") from None
    return items.data if copy else items.data.toreadonly()


def _array_over(data: memoryview, stub: Stub, dtype: DType, strides: tuple[int, ...]) -> Array:
    # Given the memoryview itself, np.ndarray would look through it to the writable memory behind.
    memory = np.frombuffer(data, _BYTE)
    in_bytes = [stride * dtype.itemsize for stride in strides]
    array: Array = np.ndarray(stub.shape, dtype, memory, 0, in_bytes)
    return array[::-1] if stub.backwards else array


def _copy(array: Array, order: Any) -> Array:
    pacing.will_copy(array.nbytes)
    return array.copy(order)

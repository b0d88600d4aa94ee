"""What stands in an outline for an array, a tensor, a file or a long string, and a walk that finds them."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

from .. import pacing
from ..arrays import DType
from ..packing import View
from ..plain_tensors import TensorRecipe


@dataclass(slots=True, eq=False)
class Stub:
    """It is never changed, since an outline serves many calls."""

    view: View  # Where its items lie in the object. Here a view may have none.
    backwards: bool  # Whether the first axis is to be reversed, which a view cannot say.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.view.shape) * self.view.item_bytes

    def __getitem__(self, rows: slice) -> Self:
        start, (length, *shape), (stride, *strides), item_bytes = self.view
        chosen = range(length)[rows]
        step = chosen.step if len(chosen) > 1 else 1
        if chosen:
            start += min(chosen[0], chosen[-1]) * stride * item_bytes
        view = View(start, (len(chosen), *shape), (stride * abs(step), *strides), item_bytes)
        return replace(self, view=view, backwards=step < 0)


@dataclass(slots=True, eq=False)
class ArrayStub(Stub):
    dtype: DType


@dataclass(slots=True, eq=False)
class TensorStub(Stub):
    recipe: TensorRecipe  # Its place is that of the whole tensor. ``view`` has the part's.


@dataclass(slots=True, eq=False)
class StringStub(Stub):
    cls: type  # ``bytes``, ``bytearray`` or ``str``.


@dataclass(slots=True, eq=False)
class FileStub(Stub):
    mode: int


_WALKED = frozenset({list, tuple, dict, OrderedDict, ArrayStub, TensorStub, StringStub, FileStub})
_NODE_ITEMS = 8  # Visiting one of those costs this many items of work.


def byte_range(start: int, size: int) -> View:
    return View(start, (size,), (1,), 1)


def values_in(node: Any) -> Iterable[Any]:
    if isinstance(node, Stub):
        return ()
    items: Iterable[Any] = node.values() if isinstance(node, dict) else node
    return items


def all_in(node: Any) -> Iterable[Any]:
    if isinstance(node, dict):
        return chain(node, node.values(), getattr(node, "__dict__", {}).values())
    return values_in(node)


def bottom_up(root: object, inside: Callable[[Any], Iterable[Any]] = all_in) -> list[Any]:
    """Each container and stub once, after all that it holds. Sharing can nest them too deeply for recursion."""
    order: list[Any] = []
    seen = set()
    stack = [(root, iter([root]))]
    while stack:
        for item in stack[-1][1]:
            if is_walked(item) and id(item) not in seen:
                seen.add(id(item))
                stack.append((item, pacing.paced(inside(item), 1)))
                break
        else:
            node, _ = stack.pop()
            if stack:  # The first frame only leads to the root.
                order.append(node)
                pacing.tally(len(order), _NODE_ITEMS)
    return order


def is_walked(item: object) -> bool:
    return type(item) in _WALKED

"""One item of a dict, one file of a folder, or plain data that has tensors. No command ever imports torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import limits
from ..api import parts
from ..records import Entry, ObjectInfo
from ..values.parts import selection
from ..values.parts.stubs import ArrayStub, FileStub, StringStub, TensorStub, bottom_up
from .connection import node_name
from .error_report import CommandError
from .progress_bars import show_get_bars

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session

PICKLE_REFUSED = "this is a pickle, which can run code when it is loaded: get it from Python"
_LARGEST_SEARCHED_HEAD = 64 * limits.MiB  # A longer head is not fetched only to look for tensors.
# The dtypes that torch and NumPy have under one name.
_NPY_DTYPES = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
_NPY_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


class Item:
    """A piece of an object's outline. The caller keeps the object alive."""

    def __init__(self, session: "Session", source: parts.PartSource, key: object, part: Any) -> None:
        self.part = part
        self.entry: Entry = selection.entry(key, part)
        self._session = session
        self._source = source

    @property
    def is_streamed(self) -> bool:
        """Whether it is a file or long bytes, which ``read`` gives a piece at a time."""
        is_bytes = isinstance(self.part, StringStub) and self.part.cls is not str
        return is_bytes or isinstance(self.part, FileStub)

    @property
    def needs_torch(self) -> bool:
        """Whether ``value`` refuses it."""
        if isinstance(self.part, TensorStub):
            return self.part.recipe.dtype not in _NPY_DTYPES
        return _has_tensors(self.part)

    async def read(self, offset: int, length: int) -> memoryview:
        return memoryview(await self._source.load(self.part[offset : offset + length], False, None))

    async def value(self) -> Any:
        """A tensor comes as an array."""
        part = self.part
        if isinstance(part, TensorStub):
            part = _as_array(part)
        elif _has_tensors(part):
            raise CommandError(
                "this has torch tensors, so no form as text or JSON: get it from Python, or one tensor with --key"
            )
        with show_get_bars(node_name(self._session), "reading") as progress:
            return await self._source.load(part, False, progress)


async def find_item(session: "Session", ref: "Ref[Any]", info: ObjectInfo, key: str) -> Item:
    source = await parts.source_of(session._context, ref)
    value = await outline_of(source, info)
    found: object = key
    if isinstance(value, Mapping) and key not in value:
        # A key that is no string is typed as ``contents`` shows it.
        found = next((other for other in value if str(other) == key), key)
    try:
        picked = selection.pick(value, [found], None)
    except KeyError as error:
        raise CommandError(error.args[0]) from None
    except TypeError:
        raise CommandError(
            f"only a dict or a folder has keys, and this object is {selection.what(value)}: leave out --key"
        ) from None
    return Item(session, source, found, picked[found])


async def find_tensors(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> Item | None:
    """The whole object as an item, if it is plain data that has tensors."""
    if info.kind != "plain":
        return None
    source = await parts.source_of(session._context, ref)
    if not source.descriptor.meta or source.head_bytes() > _LARGEST_SEARCHED_HEAD:
        return None
    value = (await source.outline()).value
    return Item(session, source, None, value) if _has_tensors(value) else None


async def outline_of(source: parts.PartSource, info: ObjectInfo) -> Any:
    if info.kind == "pickle":
        raise CommandError(PICKLE_REFUSED)
    outline = await source.usable_outline()
    if outline is None:
        raise CommandError("this object's parts are known only from the whole of it: get it from Python")
    return outline.value


def _has_tensors(part: object) -> bool:
    return any(isinstance(node, TensorStub) for node in bottom_up(part))


def _as_array(tensor: TensorStub) -> ArrayStub:
    name = tensor.recipe.dtype
    if name not in _NPY_DTYPES:
        raise CommandError(f"a .npy file cannot hold a tensor of {name}: get it from Python")
    return ArrayStub(tensor.view, False, np.dtype(name))

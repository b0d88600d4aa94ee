"""A few lines that show what an object is, without fetching a large one or loading a pickle."""

import codecs
import json
import reprlib
from typing import TYPE_CHECKING, Any

from .. import limits
from ..records import ObjectInfo
from ..wording import format_size
from .connection import node_name
from .output import terminal_width
from .progress_bars import show_get_bars

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session
    from .items import Item

_FETCH_BYTES = 64 * limits.MiB  # Only bytes and files can be read in part. Any other kind is fetched whole.
_HEAD_BYTES = 4 * limits.KiB
_LINES = 20
_HEX_LINES = 8


async def preview(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> list[str]:
    from .items import find_tensors

    what = f"{info.kind}, {format_size(info.size)}"
    if info.kind == "pickle":
        return [f"({what}: not shown, because loading one can run code; get it from Python)"]
    if info.kind in ("bytes", "file"):
        return _start(await session.read(ref, 0, _HEAD_BYTES), info.size, what)
    tensors = await find_tensors(session, ref, info)
    if tensors is not None:
        return await preview_item(tensors)
    if info.size > _FETCH_BYTES:
        return [f"({what}: too large to fetch for a preview; -o PATH saves it)"]
    with show_get_bars(node_name(session), "reading") as progress:
        value = await session.get(ref, progress=progress)
    if info.kind == "folder":
        lines, whole = _fit([f"{format_size(len(data)):>10}  {path}" for path, data in value.items()])
        if not whole:
            lines.append("...")
        return [*lines, f"({what} in {len(value):,} files; -o PATH saves it)"]
    return _value(value, what)


async def preview_item(item: "Item") -> list[str]:
    size = item.entry.size
    what = format_size(size)
    if item.is_streamed:
        return _start(await item.read(0, _HEAD_BYTES), size, what)
    if item.needs_torch or size > _FETCH_BYTES:
        return [_BriefRepr().repr(item.part)[:_HEAD_BYTES], f"({what})"]
    return _value(await item.value(), what)


def _start(head: memoryview, size: int, what: str) -> list[str]:
    lines, whole = _head(bytes(head), size)
    if not whole or size == 0:
        lines.append(f"({what}; -o PATH saves all of it)")
    return lines


def _value(value: Any, what: str) -> list[str]:
    import numpy as np

    if isinstance(value, str):
        lines, whole = _text(value[:_HEAD_BYTES])
        if not whole or len(value) > _HEAD_BYTES:
            lines.append(f"({what}; -o PATH saves all of it)")
        return lines
    if isinstance(value, np.ndarray):
        return [*_array(value), f"({what}, {value.dtype}, shape {value.shape})"]
    return [_BriefRepr().repr(value)[:_HEAD_BYTES]]


def _fit(lines: list[str]) -> tuple[list[str], bool]:
    """The first few lines, and whether that is all of them."""
    return lines[:_LINES], len(lines) <= _LINES


def _text(text: str) -> tuple[list[str], bool]:
    if not text:
        return [], True
    return _fit(text.replace("\r\n", "\n").expandtabs().removesuffix("\n").split("\n"))


def _head(head: bytes, size: int) -> tuple[list[str], bool]:
    """The first bytes of an object as text or in hex, and whether those lines show all ``size`` of them."""
    complete = len(head) == size
    text = _decode(head, complete)
    if text is None:
        return _hex_dump(head, size)
    lines, whole = _text(text)
    return lines, whole and complete


def _decode(head: bytes, complete: bool) -> str | None:
    """The text in ``head``, or None if it is binary."""
    # Only a byte order mark gives "utf-16". A guess from zero bytes would show most binary data as text.
    encoding = "utf-16" if json.detect_encoding(head) == "utf-16" else "utf-8-sig"
    decoder = codecs.getincrementaldecoder(encoding)()  # The head may end inside a character.
    try:
        text = decoder.decode(head, final=complete)
    except UnicodeError:
        return None
    return None if "\0" in text else text


def _hex_dump(head: bytes, size: int) -> tuple[list[str], bool]:
    row_bytes = 16 if terminal_width() >= 72 else 8
    shown = head[: _HEX_LINES * row_bytes]
    lines = []
    for offset in range(0, len(shown), row_bytes):
        row = shown[offset : offset + row_bytes]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{offset:04x}  {row.hex(' '):{3 * row_bytes}} {letters}")
    return lines, len(shown) == size


def _array(array: Any) -> list[str]:
    import numpy as np

    # This many items are shown at each end of each axis, so more axes leave room for fewer.
    if array.ndim <= 2:
        edge = 3
    elif array.ndim == 3:
        edge = 2
    else:
        edge = 1
    text = np.array2string(
        array, max_line_width=min(terminal_width(), 120), precision=4, threshold=100, edgeitems=edge
    )
    lines, whole = _fit(text[:_HEAD_BYTES].split("\n"))
    return lines if whole else [*lines, "..."]


class _BriefRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxdict = 12
        self.maxlist = 12
        self.maxtuple = 12
        self.maxstring = 60
        self.maxother = 60

    def repr_ndarray(self, array: Any, level: int) -> str:
        return f"<array {array.dtype} {array.shape}>"

    # These stand for what has not been fetched.
    repr_ArrayStub = repr_ndarray

    def repr_TensorStub(self, tensor: Any, level: int) -> str:
        return f"<tensor {tensor.recipe.dtype} {tensor.shape}>"

    def repr_StringStub(self, string: Any, level: int) -> str:
        return f"<{string.cls.__name__} of {format_size(string.nbytes)}>"

    def repr_OrderedDict(self, items: Any, level: int) -> str:
        return self.repr_dict(items, level)

    def repr_int(self, number: int, level: int) -> str:
        if number.bit_length() >= 1024:
            return f"<int of {number.bit_length()} bits>"
        return super().repr_int(number, level)

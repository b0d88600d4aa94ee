"""Choose a value's kind, and turn an object of any kind back into a value."""

from typing import Any

import numpy as np

from .. import limits
from ..errors import PickleRefusedError, ProtocolError
from ..records import Kind
from . import arrays, pickles, plain
from .arrays import NeedsPickle
from .isolation import CopyOnWriteMapper, isolate
from .layout import corrupt
from .paths import listing
from .payload import Data, Encoded, copy_bytes, copy_writable, flat_bytes
from .references import Numbering


def encode(value: object, *, allow_pickle: bool = True) -> Encoded:
    """Lay ``value`` out as an object. Its buffers must stay unchanged until the result has been read."""
    if type(value) is bytes:
        return Encoded("bytes", b"", len(value), (value,))
    try:
        if type(value) is np.ndarray:
            recipe, items = arrays.describe(value)
            if len(recipe) <= limits.META_BYTES:
                return Encoded("array", recipe, items.nbytes, (items,))
        elif type(value) is memoryview:
            return Encoded("bytes", b"", value.nbytes, (flat_bytes(value),))
        return plain.encode(value)
    except NeedsPickle as reason:
        if not allow_pickle:
            raise PickleRefusedError(
                f"{reason} needs pickle, and this session has allow_pickle=False: "
                "convert it to arrays and plain data, or allow pickle"
            ) from None
    return encode_pickle(value, "this value")


def encode_pickle(value: object, what: str, *, numbering: Numbering = None) -> Encoded:
    """``pickler.encode``, imported on first use: a program that pickles nothing never imports cloudpickle."""
    from . import pickler

    return pickler.encode(value, what, numbering)


def has_views(kind: Kind, meta: bytes) -> bool:
    """Whether the value may point into its bytes. A pickle is left out, since it sees to that itself."""
    return kind in ("array", "file", "folder") or (kind == "plain" and meta != b"")


def decode(
    kind: Kind,
    meta: bytes,
    data: Data,
    *,
    allow_pickle: bool = True,
    copy: bool = False,
    private: CopyOnWriteMapper | None = None,
) -> Any:
    """The value of an object. Unless ``copy``, its arrays are read-only views that keep ``data`` alive.

    ``private`` makes a copy-on-write mapping of ``data``, which those views then lie in.
    """
    if not copy and has_views(kind, meta):
        data = isolate(data, private)
    if kind == "array":
        return arrays.restore(meta, data, copy)
    if kind == "plain":
        return plain.decode(meta, data, copy, private)
    if kind == "bytes":
        if meta:
            raise corrupt("bytes have no recipe")
        return data if type(data) is bytes else copy_bytes(data)
    if kind == "pickle":
        if not allow_pickle:
            raise PickleRefusedError(
                "the object is a pickle, which can run code when it is loaded, and this session has "
                "allow_pickle=False: store it as arrays and plain data, or allow pickle"
            )
        return pickles.decode(meta, data, copy=copy, private=private)
    if kind == "file":
        listing.file_mode(meta)  # This raises if the meta is malformed.
        return copy_writable(data) if copy else memoryview(data)
    if kind == "folder":
        return listing.files(meta, copy_writable(data) if copy else memoryview(data))
    raise ProtocolError(
        f"the object is of kind {kind[:100]!r}, which a later release of trionode made: upgrade this one to read it"
    )

"""Lists and picks the parts of a value. That is an outline or, for a pickle, the value itself."""

import difflib
import heapq
import operator
import os
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from ...records import Entry
from .. import codec, pacing
from ..tensors import dtype_name, is_tensor_class
from .outline import Files
from .stubs import ArrayStub, FileStub, StringStub, Stub, TensorStub, bottom_up, is_walked, values_in

_ENTRY_ITEMS = 32  # Listing or picking one item costs this many items of work.
_NEAREST = 3  # So many keys are suggested.
_COMPARED = 200  # Of a dict's keys, the likeliest so many are compared closely with an unknown one.
_KEY_CHARACTERS = 200
_NUMBER_BYTES = {type(None): 0, bool: 1, int: 8, float: 8}


def entries(value: Any) -> list[Entry]:
    if isinstance(value, Mapping):
        return [entry(key, item) for key, item in pacing.paced(value.items(), _ENTRY_ITEMS)]
    if _dtype_of(value) is None or isinstance(value, np.generic):
        raise TypeError(
            f"contents lists a dict, a folder, an array or a tensor, and this object is {what(value)}: use get"
        )
    return [entry(None, value)]


def entry(key: object, item: Any) -> Entry:
    dtype = _dtype_of(item)
    return Entry(key, _size_of(item), dtype, None if dtype is None else tuple(item.shape))


def pick(value: Any, keys: Sequence[Any] | None, rows: slice | None) -> Any:
    """Those rows of the value, or a dict of those items, or of those rows of each."""
    if keys is None:
        if rows is not None and isinstance(value, Mapping):
            raise TypeError(f"this object is {what(value)}, which has no rows: say which items with keys=")
        return value if rows is None else _rows_of(value, rows, "this object")
    if not isinstance(value, Mapping):
        cure = "use rows=, or get all of it" if _has_rows(value) else "get all of it"
        raise TypeError(f"only a dict or a folder has keys, and this object is {what(value)}: {cure}")
    picked: dict[Any, Any] = {}
    if isinstance(value, OrderedDict):
        picked = OrderedDict()
        if hasattr(value, "_metadata"):  # ``load_state_dict`` reads each module's version there.
            vars(picked)["_metadata"] = value._metadata
    for key in pacing.paced(keys, _ENTRY_ITEMS):
        if not isinstance(key, Hashable):
            raise TypeError(
                f"{_show(key)} cannot be a key: give a flat list, of the keys that contents lists"
            )
        if key not in value:
            raise KeyError(_unknown_key(value, key))
        item = value[key]
        picked[key] = item if rows is None else _rows_of(item, rows, f"the item {_show(key)}")
    return picked


def what(value: object) -> str:
    """A few words for an error."""
    if isinstance(value, Files):
        return "a folder"
    if isinstance(value, FileStub):
        return "a file"
    if isinstance(value, ArrayStub | np.ndarray):
        return f"an array of shape {value.shape}"
    if _is_tensor(value):
        return f"a tensor of shape {tuple(value.shape)}"  # type: ignore[attr-defined]
    cls = value.cls if isinstance(value, StringStub) else type(value)
    return f"of type {cls.__qualname__}"


def _is_tensor(value: object) -> bool:
    return isinstance(value, TensorStub) or is_tensor_class(type(value))


def _dtype_of(item: Any) -> str | None:
    if isinstance(item, TensorStub):
        return item.recipe.dtype
    if isinstance(item, ArrayStub | np.ndarray | np.generic):
        return str(item.dtype)
    if _is_tensor(item) and not item.is_nested:  # A nested one has no shape.
        return dtype_name(item.dtype)
    return None


def _size_of(item: Any) -> int:
    if not is_walked(item):
        return _leaf_size(item)
    size = 0
    for node in bottom_up(item, values_in):
        if isinstance(node, Stub):
            size += node.nbytes
        else:
            size += sum(_leaf_size(leaf) for leaf in pacing.paced(values_in(node), 1) if not is_walked(leaf))
    return size


def _leaf_size(leaf: Any) -> int:
    cls = type(leaf)
    if cls in _NUMBER_BYTES:
        return _NUMBER_BYTES[cls]
    if cls is str:
        return len(leaf.encode("utf-8", "surrogatepass"))
    if cls is bytes or cls is bytearray:
        return len(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.nbytes
    if _is_tensor(leaf):
        return int(leaf.numel() * leaf.element_size())
    return codec.encode(leaf).size  # Only a pickle holds anything else.


def _has_rows(item: Any) -> bool:
    if isinstance(item, StringStub):
        return item.cls is not str
    if isinstance(item, FileStub | bytes | bytearray):
        return True
    return _dtype_of(item) is not None and len(item.shape) > 0


def _rows_of(item: Any, rows: slice, subject: str) -> Any:
    if not _has_rows(item):
        raise TypeError(
            "rows are along the first axis of an array, a tensor, a file or bytes, "
            f"and {subject} is {what(item)}: leave out rows="
        )
    if is_tensor_class(type(item)):
        chosen = range(len(item))[rows]
        if chosen.step < 0:  # Torch has no such slices.
            return item[list(chosen)]
    return item[rows]


def _show(key: object) -> str:
    return repr(key)[:_KEY_CHARACTERS]


def _unknown_key(value: Mapping[Any, Any], key: object) -> str:
    missing = f"this {'folder has no file' if isinstance(value, Files) else 'dict has no key'} {_show(key)}"
    if not value:
        return f"{missing}: it is empty"
    cause = _directory_at(value, key) if isinstance(value, Files) else _inner_dict_with(value, key)
    if cause is not None:
        return f"{missing}: {cause}"
    return (
        f"{missing}; the nearest are {', '.join(map(_show, _nearest(value, key)))}: contents lists them all"
    )


def _directory_at(files: Files, key: object) -> str | None:
    found = files.resolve(key)
    if found is None:
        return None
    start = f"{os.fsdecode(found.path)}/" if found.path else ""
    for path in pacing.paced(files, 1):
        if path.startswith(start):
            return f"that is a folder, so name the files in it, such as {_show(path)}"
    return "that is a folder, with no files in it"


def _inner_dict_with(value: Mapping[Any, Any], key: object) -> str | None:
    """A checkpoint is often ``{"model": state_dict, ...}``, and one of its tensors is what was wanted."""
    for outer, item in pacing.paced(value.items(), _ENTRY_ITEMS):
        if not isinstance(item, dict):
            continue
        spellings = [key]
        if isinstance(key, str):
            spellings += [key.removeprefix(f"{outer}{separator}") for separator in "./"]
        elif isinstance(key, tuple) and len(key) == 2 and key[0] == outer:
            spellings.append(key[1])
        if any(spelling in item for spelling in spellings):
            return (
                f"that is inside the item {_show(outer)}, and only the outermost dict has keys. "
                "Get that item, or store it under a name of its own"
            )
    return None


def _nearest(keys: Mapping[Any, Any], key: object) -> list[Any]:
    text = str(key)[:_KEY_CHARACTERS]
    backwards = text[::-1]

    def shared_ends(other: object) -> int:
        """A typo leaves the start and the end of a key alone, and a missing prefix its end."""
        name = str(other)
        return _shared_start(text, name) + _shared_start(backwards, name[::-1])

    def likeness(other: object) -> float:
        return difflib.SequenceMatcher(None, text, str(other)[:_KEY_CHARACTERS]).ratio()

    likely = heapq.nlargest(_COMPARED, pacing.paced(keys, _ENTRY_ITEMS), key=shared_ends)
    return heapq.nlargest(_NEAREST, pacing.paced(likely, pacing.SLICE_ITEMS // 16), key=likeness)


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))

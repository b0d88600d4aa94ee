"""NumPy arrays without pickle. The recipe is msgpack ``[dtype, shape, fortran]``; the bytes are the items."""

import math
import re
import sys
from typing import Any

import msgpack
import numpy as np

from .. import limits
from .layout import corrupt, unpack
from .payload import Array, Data

DType = np.dtype[Any]
Shape = tuple[int, ...]

# np.dtype() takes a whole language, pointers included. Only this much of it is accepted from the wire.
_SIMPLE_DTYPE = re.compile(r"[<>|]([biufcSUV]\d{1,10}|[Mm]8(\[([1-9]\d{0,9})?[A-Za-z]{1,2}\])?)|[qQ]")
_MAX_AXES = 64  # This is NumPy's limit.
_CACHE_ENTRIES = 1024

# Caches of recipes, one for each direction. The last item of a parsed one is the size in bytes.
# Record dtypes stay out of both: their names can be reassigned, and equal ones may differ in alignment.
_recipes: dict[tuple[DType, Shape, bool], bytes] = {}
_parsed: dict[bytes, tuple[DType, Shape, bool, int]] = {}


class NeedsPickle(Exception):
    """The value has no form but a pickle. The argument says which part of it."""


def describe(array: Array) -> tuple[bytes, Array]:
    """The array's recipe, and a view whose C order is the order of the stored bytes."""
    dtype = array.dtype
    fortran = array.ndim > 1 and array.flags.fnc
    key = dtype, array.shape, fortran
    cacheable = dtype.names is None and dtype.metadata is None
    recipe = _recipes.get(key) if cacheable else None
    if recipe is None:
        if not dtype.itemsize:
            raise NeedsPickle(f"an array of dtype {dtype}")
        recipe = msgpack.packb((_describe_dtype(dtype, 0), array.shape, fortran))
        if cacheable:
            _remember(_recipes, key, recipe)
    return recipe, array.T if fortran else array


def describe_scalar(scalar: np.generic) -> tuple[bytes, Array]:
    array = np.asarray(scalar)
    if type(scalar) is not array.dtype.type:
        raise NeedsPickle(f"a {type(scalar).__qualname__}")
    if array.dtype.char in "qQ":  # These equal the 64-bit integers as dtypes, but are other scalar types.
        return msgpack.packb((array.dtype.char, (), False)), array
    return describe(array)


def restore(recipe: bytes, data: Data, copy: bool) -> Array:
    dtype, shape, fortran = parse(recipe, len(data))
    array = view_as(data, dtype, shape, fortran)
    return array.copy("K") if copy else array


def parse(recipe: bytes, size: int) -> tuple[DType, Shape, bool]:
    """The dtype and shape of an array of ``size`` bytes, and whether it is in Fortran order."""
    dtype, shape, fortran, expected = _parsed.get(recipe) or _parse(recipe)
    if size != expected:
        raise corrupt(f"{size} bytes for an array of {expected}")
    return dtype, shape, fortran


def view_as(data: Data, dtype: DType, shape: Shape, fortran: bool) -> Array:
    # np.ndarray(buffer=...) would look through a read-only view to the writable memory behind it.
    array: Array = np.frombuffer(data, dtype)
    if len(shape) == 1:
        return array
    return array.reshape(shape, order="F") if fortran else array.reshape(shape)


def _remember(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    cache[key] = value


def _describe_dtype(dtype: DType, depth: int) -> object:
    """A string, ``[base, shape]``, or ``[[[name, dtype, offset, title], ...], itemsize, aligned]``."""
    if dtype.hasobject or dtype.metadata is not None or depth > limits.PLAIN_DEPTH:
        raise NeedsPickle(f"an array of dtype {dtype}")
    if dtype.subdtype is not None:
        return _describe_dtype(dtype.base, depth + 1), dtype.shape
    if dtype.names is None:
        if _SIMPLE_DTYPE.fullmatch(dtype.str) and np.dtype(dtype.str) == dtype:
            return dtype.str
    elif dtype.type is np.void and dtype.fields is not None:
        fields = []
        for name in dtype.names:
            field, offset, *titles = dtype.fields[name]
            title = titles[0] if titles else None
            plain_title = title is None or (type(title) is str and title.isprintable())
            if not name.isprintable() or not plain_title:
                raise NeedsPickle(f"an array with the field {name!r}")
            fields.append((name, _describe_dtype(field, depth + 1), offset, title))
        return fields, dtype.itemsize, dtype.isalignedstruct
    raise NeedsPickle(f"an array of dtype {dtype}")


def _parse_dtype(description: Any, depth: int) -> DType:
    if depth > limits.PLAIN_DEPTH:
        raise ValueError("the dtype is nested too deeply")
    dtype: DType
    match description:
        case str() if _SIMPLE_DTYPE.fullmatch(description):
            dtype = np.dtype(description)
        case [base, [*shape]]:
            dtype = np.dtype((_parse_dtype(base, depth + 1), tuple(shape)))
        case [list(fields), int(itemsize), bool(aligned)]:
            spec: Any = {
                "names": [name for name, _, _, _ in fields],
                "formats": [_parse_dtype(field, depth + 1) for _, field, _, _ in fields],
                "offsets": [offset for _, _, offset, _ in fields],
                "titles": [title for _, _, _, title in fields],
                "itemsize": itemsize,
            }
            dtype = np.dtype(spec, align=aligned)
        case _:
            raise ValueError("unknown dtype")
    return dtype


def _parse(recipe: bytes) -> tuple[DType, Shape, bool, int]:
    try:
        description, lengths, fortran = unpack(recipe)
        dtype = _parse_dtype(description, 0)
        shape = tuple(lengths)
        if dtype.itemsize <= 0 or dtype.subdtype or type(fortran) is not bool:
            raise ValueError("no array has this dtype and order")
        if not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError("no array has this shape")
        # NumPy applies its limit on size to the other axes even when one is empty.
        if len(shape) > _MAX_AXES or math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
            raise ValueError("the shape is too large")
    except (ValueError, TypeError, OverflowError) as error:
        raise corrupt(f"bad array recipe: {error}") from None
    parsed = dtype, shape, fortran, math.prod(shape) * dtype.itemsize
    if dtype.names is None:
        _remember(_parsed, recipe, parsed)
    return parsed

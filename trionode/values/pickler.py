"""Make a pickle: cloudpickle, with large buffers kept out of the stream and the user's own code put in."""

import copyreg
import sys
from collections.abc import Callable
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any, Protocol

import cloudpickle
import numpy as np
import xxhash

from . import layout, paced_pickle, pickles, reducers
from .by_value import recipes
from .by_value.origins import CODE_TYPES
from .by_value.user_code import CodeReducer
from .payload import Data, Encoded, Part
from .references import MisplacedReference, Numbering, Reference, number
from .tensors import TensorReducer, is_tensor_class


class Reducer(Protocol):
    def reduce(self, obj: Any) -> recipes.Recipe | None:
        """The recipe for one of ``CODE_TYPES`` or a bare ``object()``, or None to leave it to cloudpickle."""


def encode(value: object, what: str, numbering: Numbering) -> Encoded:
    """Lay ``value`` out as ``pickles`` describes. ``what`` names it in the ``TypeError`` if that fails.

    Code that travels by value drags its globals along, and one of them may be a lock or a connection. Then
    the user's modules are tried without those attributes, and at last by name, as pickle would.
    """
    attempts = [CodeReducer(), CodeReducer(keep=_can_pickle), CodeReducer(by_name=True)]
    for code in attempts:
        if numbering:
            numbering.clear()
        try:
            encoded = Pickler(code, numbering).run(value)
        except MemoryError:
            raise
        except Exception as error:
            if code.may_prune and code is not attempts[-1]:
                continue
            raise refusal(what, error) from error
        encoded.originals = tuple(code.originals)
        return encoded
    raise AssertionError("the last attempt returns or raises")


def refusal(what: str, error: Exception) -> TypeError:
    if isinstance(error, MisplacedReference):
        return TypeError(*error.args)
    return TypeError(
        f"{what} cannot be pickled ({error}): leave out the part that cannot travel, "
        "or create it where it is used"
    )


def _can_pickle(value: object) -> bool:
    try:
        # A module that it refers to is pruned in its own turn.
        Pickler(CodeReducer(keep=lambda _: False), None).run(value)
    except Exception:
        return False
    return True


class _Buffers:
    """The out-of-band buffers of one pickle, in order."""

    def __init__(self) -> None:
        self._seen: list[PickleBuffer] = []
        self._sources: dict[PickleBuffer, Callable[[], Part]] = {}
        self.collect = self._seen.append

    def defer(self, source: Callable[[], Part]) -> PickleBuffer:
        """A stand-in for bytes that need not be contiguous, and are asked for when the pickle is complete."""
        stand_in = PickleBuffer(bytearray())  # It is writable, or pickle would make even a copy read-only.
        self._sources[stand_in] = source
        return stand_in

    def parts(self) -> list[Part]:
        # Each source is popped, since one that refers back to this would keep its memory until a collection.
        return [self._sources.pop(buffer, buffer.raw)() for buffer in self._seen]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """One attempt at one pickle. It chooses the reducer for each object that it meets."""

    def __init__(self, code: Reducer, numbering: Numbering) -> None:
        # pickle hands a large bytes object to write() as it is, so keeping the pieces copies nothing.
        self._pieces: list[bytes | bytearray] = []
        self._buffers = _Buffers()
        self._code = code
        self._numbering = numbering
        self._tensors = TensorReducer(self._buffers.defer)
        self._met_pandas = False
        self.types: set[int] = set()  # The id() of the class of each object that is not itself code.
        file = SimpleNamespace(write=paced_pickle.writer(self._pieces))
        super().__init__(file, protocol=5, buffer_callback=self._buffers.collect)

    def run(self, value: object) -> Encoded:
        self.dump(value)
        stream: list[Data] = [memoryview(piece) for piece in self._pieces]
        buffers = self._buffers.parts()
        front = [*stream, layout.size_table(buffers)]
        digest = xxhash.xxh3_64()
        for piece in front:
            digest.update(piece)
        meta = pickles.META.pack(sum(map(len, stream)), len(buffers), digest.intdigest())
        size, parts = layout.join(front, buffers)
        return Encoded("pickle", meta, size, parts)

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)  # Proxies and mocks can fool isinstance().
        if issubclass(cls, CODE_TYPES) or cls is object:
            recipe = self._code.reduce(obj)
            if recipe is None:
                self.types.add(id(cls))
            return recipe or super().reducer_override(obj)
        self.types.add(id(cls))
        if cls in recipes.BY_TYPE:
            return recipes.BY_TYPE[cls](obj) or NotImplemented
        if issubclass(cls, Reference):
            return pickles.argument, (number(obj, self._numbering),)
        if cls in copyreg.dispatch_table:
            return NotImplemented
        if issubclass(cls, np.ndarray):
            # Parts of pandas refuse a read-only array of objects, which is a private copy in any case.
            return reducers.reduce_array(obj, self._buffers.defer, freeze_objects=not self._met_pandas)
        package = str(cls.__module__).partition(".")[0]
        if package == "pandas":
            self._met_pandas = True
        elif package == "dataclasses":
            return recipes.marker(obj)
        elif package == "pyarrow":
            return reducers.reduce_arrow(obj, sys.modules["pyarrow"])
        elif package == "torch" or is_tensor_class(cls):
            return self._tensors.reduce(obj)
        return NotImplemented

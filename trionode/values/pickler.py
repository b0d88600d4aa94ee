"""Make a pickle: cloudpickle, with large buffers kept out of the stream and the user's own code put in."""

import copyreg
import sys
from collections.abc import Callable
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import xxhash

from . import layout, paced_pickle, pickles, reducers
from .by_value.user_code import CODE_TYPES, CodeReducer
from .payload import Data, Encoded, Part
from .references import MisplacedReference, Numbering, Reference, number
from .tensors import TensorReducer, is_tensor_class


def encode(value: object, what: str, numbering: Numbering, insist_on_code: bool) -> Encoded:
    """Lay ``value`` out as ``pickles`` describes. ``what`` names it in the ``TypeError`` if that fails."""
    stream, buffers = _dump(value, what, numbering, insist_on_code)
    front = [*stream, layout.size_table(buffers)]
    digest = xxhash.xxh3_64()
    for piece in front:
        digest.update(piece)
    meta = pickles.META.pack(sum(map(len, stream)), len(buffers), digest.intdigest())
    size, parts = layout.join(front, buffers)
    return Encoded("pickle", meta, size, parts)


def _dump(
    value: object, what: str, numbering: Numbering, insist_on_code: bool
) -> tuple[list[Data], list[Part]]:
    """The pieces of the stream, and the buffers.

    Code that travels by value drags its globals along, and one of them may be a lock or a connection. Then
    the user's modules are tried without those attributes and, unless ``insist_on_code``, by name, as pickle
    would.
    """
    attempts = [CodeReducer(), CodeReducer(keep=_can_pickle)]
    if not insist_on_code:
        attempts.append(CodeReducer(by_name=True))
    for code in attempts:
        if numbering:
            numbering.clear()
        try:
            return _Pickler(code, numbering).run(value)
        except MemoryError:
            raise
        except Exception as error:
            if code.may_prune and code is not attempts[-1]:
                continue
            if isinstance(error, MisplacedReference):
                raise TypeError(*error.args) from None
            raise TypeError(
                f"{what} cannot be pickled ({error}): leave out the part that cannot travel, "
                "or create it where it is used"
            ) from error
    raise AssertionError("the last attempt returns or raises")


def _can_pickle(value: object) -> bool:
    try:
        # A module that it refers to is pruned in its own turn.
        _Pickler(CodeReducer(keep=lambda _: False), None).run(value)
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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """One attempt at one pickle. It chooses the reducer for each object that it meets."""

    def __init__(self, code: CodeReducer, numbering: Numbering) -> None:
        # pickle hands a large bytes object to write() as it is, so keeping the pieces copies nothing.
        self._pieces: list[bytes | bytearray] = []
        self._buffers = _Buffers()
        self._code = code
        self._numbering = numbering
        self._tensors = TensorReducer(self._buffers.defer)
        self._met_pandas = False
        file = SimpleNamespace(write=paced_pickle.writer(self._pieces))
        super().__init__(file, protocol=5, buffer_callback=self._buffers.collect)

    def run(self, value: object) -> tuple[list[Data], list[Part]]:
        self.dump(value)
        return [memoryview(piece) for piece in self._pieces], self._buffers.parts()

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)  # Proxies and mocks can fool isinstance().
        if issubclass(cls, CODE_TYPES):
            recipe = self._code.reduce(obj)
            if recipe is None:
                return super().reducer_override(obj)
            return recipe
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
        elif package == "pyarrow":
            return reducers.reduce_arrow(obj, sys.modules["pyarrow"])
        elif package == "torch" or is_tensor_class(cls):
            return self._tensors.reduce(obj)
        return NotImplemented

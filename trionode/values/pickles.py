"""The "pickle" kind: a protocol 5 stream as the head of the shared layout, with its buffers out of band.

The meta also holds an XXH3-64 of the stream and the table. A damaged pickle can raise anything and allocate
any amount, so it is never started; whatever a sound one raises comes from the user's classes, and is theirs
to see.

This module loads pickles, and ``pickler`` makes them. Stored pickles name ``argument``, so it must stay here.
"""

import struct
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import xxhash

from . import layout, paced_pickle
from .isolation import CopyOnWriteMapper, WritableMapping, isolate
from .payload import Data, copy_writable

META = struct.Struct("<QQQ")  # The size of the stream, the number of buffers, and the digest.


def decode(
    meta: bytes,
    data: Data,
    *,
    copy: bool = False,
    private: CopyOnWriteMapper | None = None,
    arguments: Sequence[object] = (),
) -> Any:
    if len(meta) != META.size:
        raise layout.corrupt("bad pickle recipe")
    head_size, count, digest = META.unpack(meta)
    if count and not copy:  # Only the buffers are viewed in place.
        data = isolate(data, private)
    view = memoryview(data)
    places = layout.locate(view, head_size, count, len(view))
    table_end = head_size + count * layout.SIZE_BYTES
    if xxhash.xxh3_64_intdigest(view[:table_end]) != digest:
        raise layout.corrupt("the pickle is damaged")
    load = PickleLoad(view, places, copy, private, arguments)
    token = current_load.set(load)
    try:
        return paced_pickle.loads(view[:head_size], buffers=load.buffers())
    except ModuleNotFoundError as error:
        error.add_note(
            "The object is a pickle that names this module. Make it importable here, "
            "or have the object's maker store plain data, such as arrays and dicts."
        )
        raise
    finally:
        current_load.reset(token)


class PickleLoad:
    """What the functions named in a pickle need to know of the call that loads it.

    One lives in ``current_load`` for the length of each ``decode``.
    """

    def __init__(
        self,
        data: memoryview,
        places: list[slice],
        copy: bool,
        private: CopyOnWriteMapper | None,
        arguments: Sequence[object],
    ) -> None:
        self.copy = copy  # The caller asked for writable copies, and not for views.
        self.arguments = arguments  # In a call, the values of its refs.
        self._data = data
        self._places = places
        self._latest = slice(0)  # Where the buffer that pickle took last lies in ``data``.
        self._lend_next = False
        self._mapping = WritableMapping(None if copy else private)

    def buffers(self) -> Iterator[memoryview]:
        """The out-of-band buffers, each made when pickle comes to it."""
        for place in self._places:
            self._latest = place
            needs_copy = self.copy and not self._lend_next
            self._lend_next = False
            yield copy_writable(self._data[place]) if needs_copy else self._data[place]

    def lend_next_buffer(self) -> None:
        """Its loader makes its own copy where one is needed, and keeps no view of it."""
        self._lend_next = True

    def map_latest_buffer(self) -> memoryview | None:
        """The buffer that pickle took last, where writes cannot change the store. None if it must be copied."""
        return self._mapping.part(self._latest)


current_load: ContextVar[PickleLoad] = ContextVar("current_load")


def argument(index: int) -> object:
    """What a ref among a call's arguments is unpickled as."""
    values = current_load.get().arguments
    if index >= len(values):
        raise layout.corrupt("the call has more refs than values")
    return values[index]

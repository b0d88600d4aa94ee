"""Keeps native code that writes through a read-only array from changing what anybody else reads."""

from typing import Protocol

from .payload import Data


class CannotMap(Exception):
    """There can be no writable mapping, so the reader must copy what it needs."""


class CopyOnWriteMapper(Protocol):
    """Maps an object's bytes copy-on-write, for one reader. The result keeps the store from reusing them.

    A writable view may lie in the same pages as that reader's read-only one. Where nothing can be mapped, a
    read-only view is a copy, and asking for a writable one raises ``CannotMap``.
    """

    def __call__(self, *, writable: bool) -> memoryview: ...


class WritableMapping:
    """One reader's writable mapping of an object, which is made when a tensor first needs it."""

    def __init__(self, private: CopyOnWriteMapper | None) -> None:
        self._private = private  # None once it is known that there will be no mapping.
        self._mapping: memoryview | None = None

    def part(self, place: slice) -> memoryview | None:
        """These bytes, where writes cannot change the store. None if they must be copied."""
        if self._mapping is None:
            if self._private is None:
                return None
            try:
                self._mapping = self._private(writable=True)
            except CannotMap:
                self._private = None
                return None
        return self._mapping[place]


def isolate(data: Data, private: CopyOnWriteMapper | None) -> Data:
    """``data``, read-only, in memory that only the caller reads. A large object is not copied.

    A memoryview that comes without ``private`` is the caller's own already, as a download is.
    """
    if isinstance(data, bytes):
        # A small object is the very bytes that the store, or a client's cache, hands to every reader.
        return bytes(memoryview(data))
    return data if private is None else private(writable=False)

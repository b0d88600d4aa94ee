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


def isolate(data: Data, private: CopyOnWriteMapper | None) -> Data:
    """``data``, read-only, in memory that only the caller reads. A large object is not copied.

    A memoryview that comes without ``private`` is the caller's own already, as a download is.
    """
    if isinstance(data, bytes):
        # A small object is the very bytes that the store, or a client's cache, hands to every reader.
        return bytes(memoryview(data))
    return data if private is None else private(writable=False)

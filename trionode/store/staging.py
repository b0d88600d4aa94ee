"""Buffers for blocks on their way to or from the disk: recycled, and aligned as direct writes need."""

import trio

from .. import limits
from .arena import Arena
from .mapping import scratch

_RECYCLED_BYTES = 32 * limits.MiB  # more than this at once comes from the allocator


class Staging:
    def __init__(self, *, shared: bool) -> None:
        self._shared = shared
        self._arena: Arena | None = None  # most nodes never need one

    def take(self, size: int) -> memoryview:
        """Uninitialised memory, which is recycled when its last view dies."""
        arena = self._arena = self._arena or Arena(_RECYCLED_BYTES, shared=self._shared)
        arena.collect(trio.current_time())
        if (extent := arena.allocate(size, _RECYCLED_BYTES)) is None:
            return scratch(size)
        extent.warm(0, size)
        return extent.view()

    def trim(self, idle_before: float) -> None:
        if (arena := self._arena) is not None:
            arena.collect(trio.current_time())
            while arena.trim(_RECYCLED_BYTES, idle_before):
                pass

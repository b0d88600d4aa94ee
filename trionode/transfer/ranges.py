"""Room, outside the store, for some blocks of an object."""

from .. import limits
from ..store.copy import block_bytes, block_count
from ..store.draft import Watcher
from ..store.memory.mapping import scratch


class BlockRange:
    """Private memory for the bytes from ``start`` to ``end``, which are whole blocks. It fills as a draft does."""

    error = None

    def __init__(self, size: int, start: int, end: int) -> None:
        first = start // limits.BLOCK_BYTES
        self.size = end - start
        self.memory = scratch(self.size)
        self.missing_count = block_count(self.size)
        self.missing = bytearray(block_count(size))
        self.missing[first : first + self.missing_count] = bytes([1]) * self.missing_count
        self.done_bytes = 0
        self.watchers: list[Watcher] = []
        self._start = start
        self._object_size = size

    @property
    def room(self) -> int:
        return self.missing_count

    def place(self, index: int, *, aside: bool = False) -> memoryview:
        length = block_bytes(self._object_size, index)
        start = index * limits.BLOCK_BYTES - self._start
        return scratch(length) if aside else self.memory[start : start + length]

    def accept(self, index: int, data: memoryview, checksum: int, *, aside: bool = False) -> None:
        if aside:
            self.place(index)[:] = data
        self.missing[index] = 0
        self.missing_count -= 1
        self.done_bytes += len(data)

"""The bytes of a copy, or of a version that only a patch describes, for the codec to read in a thread."""

import errno
import functools
from collections.abc import Iterator, Sequence
from typing import Self

from .. import delta, limits
from ..errors import CorruptObjectError, ObjectLostError
from ..objects.registry import Record
from ..store.copy import FileLease, block_bytes
from ..store.memory.mapping import scratch
from ..store.store import Store

_CACHED_BLOCKS = 4  # A block that has shifted is made from two, and the next needs one of those again.
# A skipped version is made at most this many times over. If its parts were shuffled, each block needs many of the
# version before, and that would multiply from version to version.
_MOST_PASSES = 4


class CopyReader:
    """Leases a large copy's room until ``with`` ends. It checks nothing, since what is made from it is checked."""

    def __init__(self, store: Store, record: Record) -> None:
        copy = store.copies.get(record.descriptor.id)
        if copy is None or copy.sums is None:
            raise ObjectLostError("the copy has been evicted")
        self.size = copy.descriptor.size
        self.recipe = delta.Recipe(copy.descriptor.kind, copy.descriptor.meta)
        self.sums = copy.sums
        self._disk = store.disk_writer.disk
        self._borrowed = copy.borrowed
        self._lease = None if copy.extent is None else copy.take_lease()
        self._memory = None if self._lease is None else self._lease.view()
        self._file = FileLease(copy.file) if copy.extent is None and copy.file is not None else None
        self._file_number = 0 if self._file is None else self._file.number

    @property
    def is_in_memory(self) -> bool:
        return self._lease is not None

    def read(self, offset: int, length: int) -> memoryview:
        if self._memory is not None:
            return self._memory[offset : offset + length]
        target = scratch(length)
        if self._borrowed is not None:
            self._borrowed.read_into(offset, target)
        elif self._disk.read_into(self._file_number, offset, target) != length:
            raise OSError(errno.EIO, "the file is too short")
        return target

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._borrowed = None
        for lease in self._lease, self._file:
            if lease is not None:
                lease.close()


class PatchedReader:
    """A skipped version. Its blocks are made as they are read, so it takes no room in the store."""

    def __init__(self, base: delta.ByteSource, size: int, blocks: Sequence[delta.PatchedBlock]) -> None:
        self.size = size
        records = {block.index: block.record for block in blocks}
        allowance = iter(range(_MOST_PASSES * len(records)))
        make_block = functools.partial(_make_block, base, size, records, allowance)
        self._block = functools.lru_cache(_CACHED_BLOCKS)(make_block)

    def read(self, offset: int, length: int) -> memoryview:
        index, start = divmod(offset, limits.BLOCK_BYTES)
        if start + length <= limits.BLOCK_BYTES:
            return self._block(index)[start : start + length]
        first = self._block(index)[start:]
        joined = scratch(length)
        joined[: len(first)] = first
        joined[len(first) :] = self.read(offset + len(first), length - len(first))
        return joined


def _make_block(
    base: delta.ByteSource,
    size: int,
    records: dict[int, bytes | memoryview],
    allowance: Iterator[int],
    index: int,
) -> memoryview:
    if index not in records:
        raise CorruptObjectError("the patch leaves this block out")
    if next(allowance, None) is None:
        raise CorruptObjectError("the skipped versions are too scattered to be worth making")
    block = scratch(block_bytes(size, index))
    delta.decode_block(memoryview(records[index]), base, block)
    return block

"""Remembers the blocks that short reads have brought, so that the reads around them bring nothing."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from itertools import groupby

import trio

from .. import limits
from ..values.payload import copy_into
from ..wire.objects import Descriptor
from .copy import block_count
from .memory.mapping import scratch

# Gives the verified bytes from one offset to another, which are whole blocks, in memory of their own.
BringBlocks = Callable[[int, int], Awaitable[memoryview]]
# Makes room for this many more bytes, if it can. It may call ``drop_oldest``.
MakeRoom = Callable[[int], Awaitable[bool]]

_LONGEST_SHARE = 4  # A read of more than this part of the cache passes it by, or it would flush the rest.


class BlockCache:
    """The least recently used goes first. An object never changes, so nothing here is ever stale.

    No reader is given the cache's own memory, since a program can write through a read-only view.
    """

    def __init__(self, make_room: MakeRoom | None = None) -> None:
        self.used_bytes = 0
        self._make_room = make_room  # For a cache that shares a store's budget.
        self._blocks: OrderedDict[tuple[bytes, int], bytes] = OrderedDict()
        self._indexes: dict[bytes, set[int]] = {}  # Of each object's blocks.
        # Each with the end of the read that brings it.
        self._coming: dict[tuple[bytes, int], trio.Event] = {}

    async def read(self, descriptor: Descriptor, offset: int, length: int, bring: BringBlocks) -> memoryview:
        """A range that is not empty. ``bring`` is asked for the blocks that are neither here nor coming."""
        step = limits.BLOCK_BYTES
        indexes = range(offset // step, block_count(offset + length))
        skip = offset - indexes.start * step
        if len(indexes) * step * _LONGEST_SHARE > limits.BLOCK_CACHE_BYTES:
            data = await bring(indexes.start * step, min(descriptor.size, indexes.stop * step))
            return data[skip : skip + length]

        keys = [(descriptor.id, index) for index in indexes]
        while coming := [self._coming[key] for key in keys if key in self._coming]:
            await coming[0].wait()
        here = {index: self._use(descriptor.id, index) for id, index in keys if (id, index) in self._blocks}
        parts = await self._gather(descriptor, indexes, here, bring)
        if not here:
            return parts[0][skip : skip + length]
        joined = scratch(length)
        done = 0
        for part in parts:
            wanted = part[skip : skip + length - done]
            copy_into(joined[done : done + len(wanted)], wanted)
            done += len(wanted)
            skip = 0
        return joined

    async def _gather(
        self, descriptor: Descriptor, indexes: range, here: dict[int, bytes], bring: BringBlocks
    ) -> list[memoryview]:
        """The bytes of these blocks, in a few parts."""
        step = limits.BLOCK_BYTES
        absent = [(descriptor.id, index) for index in indexes if index not in here]
        ended = trio.Event()
        self._coming.update(dict.fromkeys(absent, ended))
        parts = []
        try:
            for is_here, group in groupby(indexes, here.__contains__):
                run = list(group)
                if is_here:
                    parts += [memoryview(here[index]) for index in run]
                    continue
                data = await bring(run[0] * step, min(descriptor.size, (run[-1] + 1) * step))
                parts.append(data)
                for index, start in zip(run, range(0, len(data), step), strict=True):
                    await self._add(descriptor.id, index, data[start : start + step])
        finally:
            for key in absent:
                del self._coming[key]
            ended.set()
        return parts

    def _use(self, id: bytes, index: int) -> bytes:
        self._blocks.move_to_end((id, index))
        return self._blocks[id, index]

    async def _add(self, id: bytes, index: int, block: memoryview) -> None:
        if self._make_room is not None and not await self._make_room(len(block)):
            return
        while self.used_bytes + len(block) > limits.BLOCK_CACHE_BYTES:
            self.drop_oldest()
        self._blocks[id, index] = bytes(block)
        self._indexes.setdefault(id, set()).add(index)
        self.used_bytes += len(block)

    def drop_oldest(self) -> None:
        (id, index), block = self._blocks.popitem(last=False)
        self.used_bytes -= len(block)
        self._indexes[id].remove(index)
        if not self._indexes[id]:
            del self._indexes[id]

    def drop_object(self, id: bytes) -> None:
        for index in self._indexes.pop(id, ()):
            self.used_bytes -= len(self._blocks.pop((id, index)))

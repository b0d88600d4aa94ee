"""Gets an object's bytes for a session: whole or a range, fetched first if need be."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from .. import limits
from ..errors import ObjectLostError
from ..net.link import OnProgress
from ..objects.fetch import Fetcher
from ..objects.registry import Record
from ..store.copy import Contents
from ..store.memory.mapping import scratch
from ..store.reading import Reading
from ..store.store import Store
from ..values.payload import copy_into
from ..wire.objects import public_id
from .resolver import Resolver

_MAP_BYTES = 64 * limits.MiB  # a longer range of a local file is mapped instead of copied


class Opener:
    """Runs in its callers' tasks. What it returns may hold a lease on the store, which the caller then owns."""

    def __init__(self, store: Store, reading: Reading, resolver: Resolver, fetcher: Fetcher) -> None:
        self._store = store
        self._reading = reading
        self._resolver = resolver
        self._fetcher = fetcher

    def open_nowait(self, key: bytes | str) -> Contents | None:
        """None unless the object is in this node's memory."""
        copy = self._resolver.local_copy(key, reads=True)
        return None if copy is None else self._reading.open_nowait(copy)

    async def open(
        self,
        keys: Sequence[bytes | str],
        wait: bool,
        progress: OnProgress | None,
        read: Callable[[list[Record]], Awaitable[list[Contents]]] | None = None,
    ) -> list[Contents]:
        """``read`` stands in for ``read_all`` once the objects are here, for a caller that takes only some."""

        async def fetch_and_read(records: list[Record]) -> list[Contents]:
            with self._fetcher.start(records, urgent=True, progress=progress) as fetch:
                if not fetch.pending:
                    await trio.lowlevel.checkpoint()
                await fetch.wait()
                return await (read or self.read_all)(records)

        return await self._resolver.using(keys, fetch_and_read, wait=wait)

    async def read_all(self, records: Sequence[Record]) -> list[Contents]:
        return await self._reading.open_all([record.descriptor.id for record in records])

    async def read_range(self, id: bytes, offset: int, length: int) -> memoryview:
        """Only the blocks that the range touches are moved or read."""

        async def read(records: list[Record]) -> memoryview:
            return (await self._read_range(records[0], offset, length)).toreadonly()

        return await self._resolver.using([id], read)

    async def _read_range(self, record: Record, offset: int, length: int) -> memoryview:
        descriptor = record.descriptor
        end = offset + length
        if end > descriptor.size:
            raise ObjectLostError(f"object {public_id(descriptor.id)} is not the size that it was")
        copy = self._store.copies.get(descriptor.id)
        is_whole_cheaper = copy is not None and (copy.in_memory or length > _MAP_BYTES)
        if is_whole_cheaper or descriptor.size < limits.SMALL_BYTES:
            with self._fetcher.start([record], urgent=True) as fetch:
                await fetch.wait()
                (contents,) = await self.read_all([record])
            return memoryview(contents.data)[offset:end]
        bring = partial(self._bring_blocks, record)
        if copy is not None and offset % limits.BLOCK_BYTES == 0 and length % limits.BLOCK_BYTES == 0:
            return await bring(offset, end)  # It is most likely being read from end to end, and once.
        return await self._store.blocks.read(descriptor, offset, length, bring)

    async def _bring_blocks(self, record: Record, start: int, end: int) -> memoryview:
        copy = self._store.copies.get(record.descriptor.id)
        if copy is None:
            return await self._fetcher.read(record, start, end)
        blocks = scratch(end - start)
        with self._fetcher.start([record]):  # so that a cached copy is not evicted meanwhile
            if copy.in_memory:  # It came while this read waited for another.
                with copy.take_lease() as lease:
                    copy_into(blocks, lease.view()[start:end])
            else:
                await self._reading.read_blocks(copy, start, blocks)
        return blocks

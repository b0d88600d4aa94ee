"""Reads a range through a go-between, without the whole object moving there.

The go-between reads some blocks, and makes them an *excerpt*: an object of its own, which lasts until it is
dismissed. So the bytes take the usual path on both hops, and are verified on both.
"""

import itertools
from collections.abc import Awaitable, Callable

import trio

from .. import limits
from ..concurrency import for_each_limited
from ..net.link import Link
from ..wire.objects import Located
from ..wire.peer_messages import AskExcerpt, Dismiss, Excerpt
from .registry import Record, Registry

_AT_ONCE = 4  # They share a window, and some are read from the holder while others are pulled from there.


class Excerpts:
    """The asking side. ``read`` is the fetcher's, and ``tokens`` are shared with errands."""

    def __init__(
        self,
        registry: Registry,
        read: Callable[[Record, int, int], Awaitable[memoryview]],
        tokens: "itertools.count[int]",
    ) -> None:
        self._registry = registry
        self._read = read
        self._tokens = tokens
        self._limiter = trio.CapacityLimiter(_AT_ONCE)

    async def read_into(self, link: Link, source: Located, start: int, memory: memoryview) -> None:
        """Fill ``memory`` with the whole blocks from ``start`` on, through the peer at the end of ``link``."""
        end = start + len(memory)
        step = max(1, limits.WINDOW_BYTES // _AT_ONCE // limits.BLOCK_BYTES) * limits.BLOCK_BYTES

        async def read_piece(offset: int) -> None:
            length = min(step, end - offset)
            # Only a large object can be read as a range, so a short last block comes with the one before it.
            extra = min(offset, limits.BLOCK_BYTES) if length < limits.SMALL_BYTES else 0
            async with self._limiter:
                data = await self._read_excerpt(link, source, offset - extra, offset + length)
                memory[offset - start : offset - start + length] = data[extra:]

        # One is left for short reads.
        await for_each_limited(range(start, end, step), read_piece, _AT_ONCE - 1)

    async def _read_excerpt(self, link: Link, source: Located, start: int, end: int) -> memoryview:
        token = next(self._tokens)
        try:
            answer = await link.call(AskExcerpt(token, source, start, end), Excerpt)
            descriptor = answer.descriptor
            record = self._registry.learn(descriptor, (descriptor.owner,))
            return await self._read(record, 0, descriptor.size)
        finally:
            link.send(Dismiss(token))

"""``get_path``: write an object to a path, reading the next piece while the last one is written."""

import os
import traceback
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from .. import limits
from ..concurrency import run_together
from ..errors import StoreFullError
from ..host.interface import Host
from ..net.link import OnProgress
from ..store.copy import RunThread
from ..values import PathWriter
from ..wire import client_messages as ask
from ..wire.objects import Descriptor
from ..wire.status import Receipt
from .context import Obj, SessionContext
from .progress import ProgressCallback, Reporting

PathLike = str | os.PathLike[str]

_PIECE_BLOCKS = 4


async def get_path(
    context: SessionContext, obj: Obj, path: PathLike, replace: bool, progress: ProgressCallback | None
) -> Receipt:
    """Write the whole object to ``path``, or leave the path as it was."""
    async with context.holding([obj]) as (id,):
        descriptor = await context.describe(id)  # This waits for a task, so it takes no turn yet.
        async with context.path_writes:
            with Reporting(progress) as report:
                return await _write(context, id, descriptor, path, replace, report)


async def _write(
    context: SessionContext,
    id: bytes,
    descriptor: Descriptor,
    path: PathLike,
    replace: bool,
    progress: OnProgress | None,
) -> Receipt:
    run_thread = context.run_thread
    writer = await run_thread(
        lambda: PathWriter(descriptor.kind, descriptor.meta, descriptor.size, path, replace=replace)
    )
    try:
        async with copy_at_host(context.host, id, progress) as receipt:
            await _copy_pieces(context.host, id, descriptor.size, writer, run_thread, progress)
        await context.check_same_layout(id, descriptor)
        await run_thread(writer.commit)
    except BaseException:
        with trio.CancelScope(shield=True):
            await run_thread(writer.abort)
        raise
    return receipt


@asynccontextmanager
async def copy_at_host(host: Host, id: bytes, progress: OnProgress | None) -> AsyncIterator[Receipt]:
    """Bring a copy to the host, and keep it there for the block.

    If the host has no room for one, the block runs all the same, and each read comes from a holder.
    """

    def report_other_nodes(peer: str, done: int, total: int) -> None:
        # Progress under the host's own name is reserved for what the block does, which has not begun.
        if progress is not None and peer != host.name:
            progress(peer, done, total)

    brought = None
    with suppress(StoreFullError):
        report = None if progress is None else report_other_nodes
        brought = await host.call(ask.BringCopy(id), ask.CopyAtHost, report)
    if brought is None:
        yield Receipt()
        return
    try:
        yield brought.receipt
    finally:
        host.end_handle(brought.handle)


async def _copy_pieces(
    host: Host, id: bytes, size: int, writer: PathWriter, run_thread: RunThread, progress: OnProgress | None
) -> None:
    piece_bytes = _PIECE_BLOCKS * limits.BLOCK_BYTES
    starts = range(0, size, piece_bytes)
    # A piece pins room in the store, and an exception keeps the variables of each frame that it passes. So
    # the pieces wait here, where they can be dropped, and the channel only says that one is ready.
    pieces: deque[memoryview] = deque()
    send_ready, receive_ready = trio.open_memory_channel[None](0)

    async def read() -> None:
        for start in starts:
            pieces.append(await host.read(id, start, min(piece_bytes, size - start)))
            await send_ready.send(None)

    async def write() -> None:
        for start in starts:
            await receive_ready.receive()
            await run_thread(_write_next_piece, writer, pieces)
            if progress is not None:
                progress(host.name, min(size, start + piece_bytes), size)

    try:
        await run_together(read, write)
    finally:
        pieces.clear()


def _write_next_piece(writer: PathWriter, pieces: deque[memoryview]) -> None:
    try:
        writer.write(pieces.popleft())
    except BaseException as error:
        # The writer's frames have slices of the piece. This drops their variables, and keeps the traceback.
        traceback.clear_frames(error.__traceback__)
        raise

"""``put``, ``put_many`` and ``put_path``: encode values, and store them at the host.

Small objects go in a message, in batches. A large one is written into the host's store.
"""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
import trio

from .. import limits, values
from ..errors import ConfigError, ObjectNotFoundError
from ..net.link import OnProgress
from ..store.memory.mapping import scratch
from ..values import Encoded, Links, Payload
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.messages import Ok
from ..wire.metadata import encode_metadata
from ..wire.status import Receipts
from ..wire.work import Blob
from .checks import check_copies, check_keep, check_name
from .context import Obj, SessionContext
from .get_path import PathLike
from .loop_time import TINY_BYTES, LoopTime
from .progress import ProgressCallback, Reporting
from .push import warn_of_skipped
from .ref import Ref

Copies = int | Literal["all"]

_BATCH_BYTES = limits.MiB  # One call to the host carries about this much of small values.
_NEVER_BIG = frozenset({bytes, int, float})  # Encoding these takes no longer when they are large.


class PutOptions(NamedTuple):
    """The arguments that ``put`` and ``put_path`` share, as the caller gave them."""

    name: str | None
    replace: bool
    copies: Copies
    base: Obj | None
    progress: ProgressCallback | None
    keep: int | None
    metadata: Mapping[str, Any] | None


def encode_briefly(context: SessionContext, value: object) -> Encoded | None:
    """Return None if the value takes long to encode, and needs ``encode_big``. Safe from any thread."""
    if type(value) in _NEVER_BIG:
        return values.encode(value)
    if type(value) is str and len(value) < limits.SMALL_BYTES:
        return values.encode(value)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return values.encode(value, allow_pickle=context.allow_pickle)
    return values.run_briefly(context.with_code, _encode, context, value)


async def encode_big(context: SessionContext, value: object) -> Encoded:
    return await context.run_in_slices(_encode, context, value)


def _encode(context: SessionContext, value: object) -> Encoded:
    return values.encode(value, allow_pickle=context.allow_pickle)


async def store(
    context: SessionContext, payload: Payload, borrow: bool = False, progress: OnProgress | None = None
) -> Ref[Any]:
    """Make an object of the payload. With ``borrow``, a node may serve the caller's own buffers."""
    host = context.host
    originals = payload.originals if isinstance(payload, Encoded) else ()
    if payload.size >= limits.SMALL_BYTES:
        return Ref(host, await host.put_large(payload, borrow, progress), originals)
    if isinstance(payload, Encoded):
        data = payload.to_bytes()
    else:
        buffer = scratch(payload.size)
        await context.run_thread(payload.read_into, 0, buffer)
        data = bytes(buffer)
    answer = await host.call(ask.PutSmall([Blob(payload.kind, payload.meta, data)]), Refs)
    ref: Ref[Any] = Ref(host, answer.ids[0], originals)
    if progress is not None:
        progress(host.name, len(data), len(data))
    return ref


async def store_and_publish(
    context: SessionContext, payload: Payload, options: PutOptions, borrow: bool = False
) -> tuple[Ref[Any], Receipts]:
    """Store the payload, have ``copies`` nodes keep it, and only then give it the name."""
    name = None if options.name is None else check_name(options.name)
    copies = check_copies(options.copies)
    keep = check_keep(options.keep)
    metadata = encode_metadata(options.metadata)
    if name is None and (keep is not None or metadata):
        raise ConfigError("keep and metadata belong to a name: give name= too, or give them to publish")
    if name is not None and not options.replace and payload.size >= limits.SMALL_BYTES:
        # This only saves storing a large object in vain. Publishing checks again.
        await context.ask(ask.CheckFree(name), Ok)
    ref = None
    receipts: Receipts = {}
    try:
        async with holding_base(context, options.base) as base:
            with Reporting(options.progress) as report:
                ref = await store(context, payload, borrow, report)
                if name is not None or copies != 1 or base is not None:
                    message = ask.Publish(
                        ref._key, name, bool(options.replace), copies, base=base, keep=keep, metadata=metadata
                    )
                    answer = await context.ask(message, ask.Copied, report)
                    warn_of_skipped(answer)
                    receipts = answer.receipts
    except BaseException:
        if ref is not None:
            ref.release()
        raise
    return ref, receipts


async def store_path(
    context: SessionContext, path: PathLike, exclude: Iterable[str], links: Links, options: PutOptions
) -> tuple[Ref[Any], Receipts]:
    payload = await context.run_thread(values.open_path, path, exclude, links)
    try:
        return await store_and_publish(context, payload, options)
    finally:
        payload.close()


@asynccontextmanager
async def holding_base(context: SessionContext, base: Obj | None) -> AsyncIterator[bytes | None]:
    """The id of the base's object, which stays alive for the block. For a task's result, this waits for the task."""
    if base is None:
        yield None
        return
    if not isinstance(base, Ref | str):
        raise TypeError(f"base is the Ref or the name of an earlier object, not {type(base).__name__}")
    async with AsyncExitStack() as stack:
        try:
            (id,) = await stack.enter_async_context(context.holding([base]))
        except ObjectNotFoundError as error:
            raise ObjectNotFoundError(
                f"nothing was stored, because the base (--base) is missing: {error}"
            ) from None
        descriptor = await context.describe(id)
        yield descriptor.id


async def store_many(
    context: SessionContext, many: Iterable[Any], progress: ProgressCallback | None
) -> list[Ref[Any]]:
    total_bytes = 0
    # The callback is told the total from the start. Without one, values are encoded only as they are needed.
    encoded_first = progress is not None
    if encoded_first:
        many = await _encode_all(context, many)
        total_bytes = sum(payload.size for payload in many)

    refs: list[Ref[Any]] = []
    batch: list[Blob] = []
    originals: list[tuple[object, ...]] = []  # Of each value in the batch.
    done_bytes = 0
    unreported_bytes = 0  # Those of the batch, and of the large value before it.

    async def send_batch() -> None:
        nonlocal batch, done_bytes, unreported_bytes
        if batch:
            answer = await context.ask(ask.PutSmall(batch), Refs)
            refs.extend(map(Ref, repeat(context.host), answer.ids, originals))
            originals.clear()
            batch = []
        done_bytes += unreported_bytes
        unreported_bytes = 0
        if report is not None:
            report(context.host.name, done_bytes, total_bytes)

    loop_time = LoopTime()
    await trio.lowlevel.checkpoint()
    try:
        with Reporting(progress) as report:
            for value in many:
                payload = value if encoded_first else encode_briefly(context, value)
                if payload is None:
                    payload = await encode_big(context, value)
                size = payload.size
                if size < limits.SMALL_BYTES:
                    batch.append(Blob(payload.kind, payload.meta, payload.to_bytes()))
                    originals.append(payload.originals)
                else:
                    await send_batch()  # The refs must stay in order.
                    refs.append(await store(context, payload))
                unreported_bytes += size
                if unreported_bytes >= _BATCH_BYTES or len(batch) >= limits.PAGE_ITEMS:
                    await send_batch()
                elif size > TINY_BYTES and loop_time.is_used_up(payload.kind, payload.meta, size):
                    await trio.lowlevel.checkpoint()
            await send_batch()
    except BaseException:
        refs.clear()  # The traceback must not keep the objects alive.
        raise
    return refs


async def _encode_all(context: SessionContext, many: Iterable[object]) -> list[Encoded]:
    payloads = []
    loop_time = LoopTime()
    for value in many:
        payload = encode_briefly(context, value)
        if payload is None:
            payload = await encode_big(context, value)
        payloads.append(payload)
        if loop_time.is_used_up(payload.kind, payload.meta, payload.size):
            await trio.lowlevel.checkpoint()
    return payloads

"""``get`` and ``get_many``: ask the host for objects' bytes, and decode them without stalling the loop."""

from collections.abc import Sequence
from typing import Any

import trio

from .. import limits, values
from ..errors import TaskError
from ..store.copy import Contents
from ..wire.objects import pages
from .completions import report_tasks
from .context import Obj, SessionContext
from .loop_time import BRIEF_BYTES, TINY_BYTES, LoopTime
from .progress import ProgressCallback, Reporting

# Decoding this much may copy for long enough to be worth a thread.
_THREAD_BYTES = 4 * limits.MiB
# This many pages are enough to keep the links busy, and few enough to start without stalling the loop.
_PAGES_TOGETHER = 8


async def get(
    context: SessionContext, obj: Obj, wait: bool, copy: bool, progress: ProgressCallback | None
) -> Any:
    key = await context.key(obj)
    (contents,) = await _get_contents(context, [key], wait, progress)
    if _may_take_long(contents, copy):
        return await _decode_big(context, contents, copy)
    return decode(context, contents, copy)


async def get_many(
    context: SessionContext, objs: Sequence[Obj], copy: bool, progress: ProgressCallback | None
) -> list[Any]:
    found: list[Any] = []
    loop_time = LoopTime()
    await trio.lowlevel.checkpoint()
    if progress is not None:
        await report_tasks(context, objs, progress)
    for part in pages(objs, _PAGES_TOGETHER * limits.PAGE_ITEMS):
        keys = [await context.key(obj) for obj in part]
        fetched = await _get_contents(context, keys, wait=False, progress=progress)
        for page in pages(fetched):
            for contents in page:
                if _may_take_long(contents, copy):
                    found.append(await _decode_big(context, contents, copy))
                    await trio.lowlevel.checkpoint()
                else:
                    found.append(decode(context, contents, copy))
                    size = len(contents.data)
                    if size > TINY_BYTES and loop_time.is_used_up(contents.kind, contents.meta, size, copy):
                        await trio.lowlevel.checkpoint()
            if len(page) == limits.PAGE_ITEMS:
                await trio.lowlevel.checkpoint()
        del fetched  # It may pin room in the store that the next part needs.
    return found


async def _get_contents(
    context: SessionContext, keys: list[bytes | str], wait: bool, progress: ProgressCallback | None
) -> list[Contents]:
    try:
        with Reporting(progress) as report:
            return await context.host.get(keys, wait, report)
    except TaskError as error:
        raise error from context.cause(error)


def _may_take_long(contents: Contents, copy: bool) -> bool:
    size = len(contents.data)
    if size < BRIEF_BYTES:
        return False
    if contents.kind in ("plain", "pickle") and values.parsed_bytes(contents.meta, size) >= BRIEF_BYTES:
        return True
    may_be_copied = copy or contents.kind in ("bytes", "plain", "folder")
    if contents.kind == "pickle" and contents.private is None:
        may_be_copied = True  # Its tensors are, if it has any.
    return may_be_copied and size >= _THREAD_BYTES


async def _decode_big(context: SessionContext, contents: Contents, copy: bool) -> Any:
    is_plain = contents.kind == "plain"
    if is_plain and not copy and values.parsed_bytes(contents.meta, len(contents.data)) < BRIEF_BYTES:
        # Its arrays and tensors are usually viewed, which takes less time than a trip to a thread.
        value = values.run_briefly(decode, context, contents)
        if value is not None:
            return value
    return await context.run_in_slices(decode, context, contents, copy)


def decode(context: SessionContext, contents: Contents, copy: bool = False) -> Any:
    return values.decode(
        contents.kind,
        contents.meta,
        contents.data,
        allow_pickle=context.allow_pickle,
        copy=copy,
        private=contents.private,
    )

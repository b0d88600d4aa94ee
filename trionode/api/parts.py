"""``contents``, and ``get`` with ``keys`` or ``rows``: read an object's head, and then only what is wanted."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from .. import limits, values
from ..concurrency import for_each_limited
from ..errors import ConfigError, PickleRefusedError
from ..host.interface import reporter
from ..records import Entry
from ..store.copy import Contents
from ..values import pacing
from ..values.isolation import WritableMapping, isolate
from ..values.packing import View
from ..values.parts import outline as outlines
from ..values.parts import selection
from ..values.parts.assembly import Assembly, Supply
from ..values.parts.stubs import Stub, bottom_up, byte_range
from ..wire import client_messages as ask
from ..wire.objects import Descriptor
from . import get, part_reads
from .checks import check_many
from .context import Obj, SessionContext
from .outline_cache import Outline
from .progress import ProgressCallback, Reporting
from .ref import Ref

T = TypeVar("T")

_READS_TOGETHER = 4  # This many keep a link busy.
_BRIEF_HEAD_BYTES = 32 * limits.KiB  # Making the outline of this much takes a few milliseconds.
_SUPPLY_ITEMS = 8  # Finding one view costs this many items of work.


async def contents(context: SessionContext, obj: Obj) -> list[Entry]:
    async with _opened(context, obj, wait=False) as source:
        outline = await source.usable_outline()
        value = outline.value if outline is not None else await source.whole(copy=False, progress=None)
        return await _paced(context, selection.entries, value)


async def get_part(
    context: SessionContext,
    obj: Obj,
    keys: Iterable[Any] | None,
    rows: slice | None,
    wait: bool,
    copy: bool,
    progress: ProgressCallback | None,
) -> Any:
    keys = _check_keys(keys)
    _check_rows(rows)
    async with _opened(context, obj, wait) as source:
        outline = await source.usable_outline()
        if outline is None:
            return await _paced(context, selection.pick, await source.whole(copy, progress), keys, rows)
        picked = await _paced(context, selection.pick, outline.value, keys, rows)
        return await source.load(picked, copy, progress)


def _check_keys(keys: Iterable[Any] | None) -> list[Any] | None:
    if keys is None:
        return None
    if isinstance(keys, str | bytes):
        return [keys]
    return list(check_many(keys, "keys is a list of a dict's keys, or of a folder's paths"))


def _check_rows(rows: slice | None) -> None:
    if rows is None:
        return
    if not isinstance(rows, slice):
        raise TypeError(f"rows is a slice, such as slice(10, 20), not {type(rows).__name__}")
    try:
        rows.indices(0)
    except (TypeError, ValueError):
        raise ConfigError(f"rows is a slice of whole numbers, whose step is not 0, not {rows!r}") from None


async def _paced(context: SessionContext, work: Callable[..., T], *args: Any) -> T:
    """Start on the event loop, and start again in a thread if the work proves long."""
    done = values.run_briefly(lambda: [work(*args)])
    return await context.run_in_slices(work, *args) if done is None else done[0]


@asynccontextmanager
async def _opened(context: SessionContext, obj: Obj, wait: bool) -> AsyncIterator["PartSource"]:
    """A name is resolved once, so all that is read within the block is of one version."""
    ref = await context.lookup(obj, wait) if isinstance(obj, str) else obj
    try:
        with context.host.patiently() if wait else nullcontext():
            yield await source_of(context, ref)
    finally:
        if ref is not obj:
            ref.release()  # A traceback could keep it from being collected.


async def source_of(context: SessionContext, ref: Ref[Any]) -> "PartSource":
    """For a task's result, this waits for the task."""
    id = await context.id(ref)
    answer = await context.ask(ask.Resolve(id), ask.Resolved)
    return PartSource(context, ref, id, answer)


class PartSource:
    """One object, which its caller keeps alive, and the ways to its bytes."""

    def __init__(self, context: SessionContext, ref: Ref[Any], id: bytes, resolved: ask.Resolved) -> None:
        self._context = context
        self._host = context.host
        self._ref = ref
        self._id = id
        self._is_in_reach = resolved.in_memory and self._host.can_map
        self.descriptor = resolved.descriptor

    async def whole(self, copy: bool, progress: ProgressCallback | None) -> Any:
        if self.descriptor.kind == "pickle" and not self._context.allow_pickle:
            raise PickleRefusedError(
                "the object is a pickle, whose parts are known only by loading it, and this session has "
                "allow_pickle=False: store it again as arrays, tensors and plain data, or allow pickle"
            )
        return await get.get(self._context, self._ref, False, copy, progress)

    async def usable_outline(self) -> Outline | None:
        """None if its parts can be had only from the whole value."""
        if self.descriptor.kind not in outlines.OUTLINED_KINDS:
            return None
        outline = await self.outline()
        return outline if outline.has_whole_keys else None

    def head_bytes(self) -> int:
        return outlines.head_bytes(self.descriptor.kind, self.descriptor.meta, self.descriptor.size)

    async def outline(self) -> Outline:
        descriptor = self.descriptor
        outline = self._context.outlines.find(descriptor.id)
        if outline is not None:
            return outline
        size = self.head_bytes()
        if not size:
            return _parse(descriptor, memoryview(b""))
        (head,) = await self._gather([byte_range(0, size)], None)
        await self._context.check_same_layout(self._id, descriptor)
        if size < _BRIEF_HEAD_BYTES:
            outline = _parse(descriptor, head.data)
        else:
            outline = await self._context.run_in_slices(_parse, descriptor, head.data)
        # A listing has a limit of its own, but plain data may be all head.
        if descriptor.kind == "folder" or size <= limits.OUTLINE_BYTES:
            self._context.outlines.add(descriptor.id, outline)
        return outline

    async def load(self, picked: object, copy: bool, progress: ProgressCallback | None) -> Any:
        """A piece of the outline, with what its stubs stand for."""
        assembly = await _paced(self._context, Assembly, picked)
        wants = assembly.wants
        extent, size = await _paced(self._context, _measure, wants)
        with Reporting(progress) as report:
            if extent >= limits.SMALL_BYTES and self._is_in_reach:
                (found,) = await self._host.get([self._id], False, None)
                supplies = await _paced(self._context, _supplies_in, found, wants)
            else:
                supplies = await self._gather(wants, reporter(report, self._host.name, size))
            if report is not None:
                report(self._host.name, size, size)
        await self._context.check_same_layout(self._id, self.descriptor)
        return await _paced(self._context, assembly.build, supplies, copy)

    async def _gather(self, wants: Sequence[View], report: Callable[[int], None] | None) -> list[Supply]:
        reads, supplies = await _paced(self._context, part_reads.plan, wants)
        done = 0

        async def bring(read: part_reads.Read) -> None:
            nonlocal done
            await _paced(self._context, read.deliver, await self._read(read.start, read.end - read.start))
            done += read.kept_bytes
            if report is not None:
                report(done)

        await for_each_limited(reads, bring, _READS_TOGETHER)
        return supplies

    async def _read(self, offset: int, length: int) -> memoryview:
        return await self._host.read_part(self._id, self.descriptor, offset, length)


def _parse(descriptor: Descriptor, head: memoryview) -> Outline:
    value = outlines.parse(descriptor.kind, descriptor.meta, descriptor.size, head)
    keys = list(value) if isinstance(value, dict) else []
    has_whole_keys = not any(isinstance(node, Stub) for node in bottom_up(keys))
    return Outline(value, len(head), has_whole_keys)


def _measure(wants: Sequence[View]) -> tuple[int, int]:
    """How many bytes they span, and how many of those they keep."""
    extent = 0
    size = 0
    for want in pacing.paced(wants, _SUPPLY_ITEMS):
        extent += want.end() - want.start
        size += part_reads.size_of(want)
    return extent, size


def _supplies_in(found: Contents, wants: Sequence[View]) -> list[Supply]:
    data = memoryview(isolate(found.data, found.private))
    mapping = WritableMapping(found.private)
    supplies = []
    for want in pacing.paced(wants, _SUPPLY_ITEMS):
        place = slice(want.start, want.end())
        supplies.append(Supply(data[place], want.strides, partial(mapping.part, place)))
    return supplies

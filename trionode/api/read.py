"""``read``: a range of bytes, or of a file."""

from .. import limits
from ..store.memory.segment import isolate_part
from .checks import check_count
from .context import Obj, SessionContext
from .progress import ProgressCallback, Reporting


async def read_range(
    context: SessionContext, obj: Obj, offset: int, length: int | None, progress: ProgressCallback | None
) -> memoryview:
    offset = check_count(offset, "offset", 0)
    length = limits.OBJECT_BYTES if length is None else check_count(length, "length", 0)
    async with context.holding([obj]) as (id,):
        descriptor = await context.describe(id)
        if descriptor.kind not in ("bytes", "file"):
            raise TypeError(
                f"read takes bytes or a file, and this object's kind is {descriptor.kind!r}: use get"
            )
        length = max(0, min(length, descriptor.size - offset))
        with Reporting(progress) as report:
            data = memoryview(b"")
            if length > 0:
                data = await context.host.read_part(id, descriptor, offset, length)
                await context.check_same_layout(id, descriptor)
            if report is not None:
                report(context.host.name, length, length)
    return isolate_part(data)

"""``map``: submits many tasks in a few messages, and cancels them all if it cannot finish."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import trio

from .. import limits
from ..host.interface import Host
from ..wire.client_messages import CancelTasks, FurtherTask, SubmitMany, Submitted
from ..wire.objects import pages
from ..wire.work import Blob
from .context import SessionContext
from .ref import Ref
from .submit import PackedCall, TaskSubmitter
from .task_options import TaskOptions

# A batch keeps the event loop for a few milliseconds at each end, and workers start on it meanwhile.
_BATCH_TASKS = 250
_BATCH_BYTES = 256 * limits.KiB
_REF_BYTES = 256  # A ref or a result costs about as much time as encoding this much.


def rows_of(iterables: tuple[Iterable[Any], ...]) -> Iterator[tuple[Any, ...]]:
    """The arguments of each task. As with the builtin, the shortest iterable ends them."""
    if not iterables:
        raise TypeError("map takes a function and at least one iterable of its arguments")
    for iterable in iterables:
        if isinstance(iterable, Ref):
            raise TypeError("map cannot iterate over a Ref: get its value, or pass itertools.repeat(ref)")
    return zip(*iterables, strict=False)


def drawn_together(iterables: tuple[Iterable[Any], ...]) -> tuple[Iterable[Any], ...]:
    """The same arguments, taken now, so that another thread need not run the caller's generators."""
    return tuple(zip(*rows_of(iterables), strict=True)) or ((),)


async def map_tasks(
    context: SessionContext, submitter: TaskSubmitter, options: TaskOptions, rows: Iterator[tuple[Any, ...]]
) -> list[Any]:
    refs: list[Ref[Any]] = []
    try:
        batch: list[PackedCall] = []
        batch_bytes = 0
        for row in rows:
            packed = await submitter.pack_task(options, row)
            batch_bytes += _weigh(packed, batch[-1] if batch else None, options)
            batch.append(packed)
            if len(batch) == _BATCH_TASKS or batch_bytes >= _BATCH_BYTES:
                await _send(context, submitter, options, batch, refs)
                batch_bytes = 0
        await _send(context, submitter, options, batch, refs)
        if not refs:
            await trio.lowlevel.checkpoint()
    except BaseException:
        await _withdraw(context.host, refs)
        raise
    if options.returns is None:
        return refs
    return list(pages(refs, options.returns))


def _weigh(packed: PackedCall, previous: PackedCall | None, options: TaskOptions) -> int:
    size = _REF_BYTES * (len(packed.refs) + (options.returns or 1))
    if isinstance(packed.call, Blob):
        size += len(packed.call.data)
    if packed.function_blob is not None and (previous is None or previous.function != packed.function):
        size += len(packed.function_blob.data)
    return size


async def _send(
    context: SessionContext,
    submitter: TaskSubmitter,
    options: TaskOptions,
    batch: list[PackedCall],
    refs: list[Ref[Any]],
) -> None:
    """Empties ``batch``, and adds to ``refs``. A host that is near its limit of tasks takes only a part at a time."""
    host = context.host
    results_each = options.returns or 1
    while batch:
        first = submitter.message(options, batch[0], await context.ids(batch[0].refs))
        further = []
        for previous, packed in pairwise(batch):
            blob = None if packed.function == previous.function else packed.function_blob
            ids = await context.ids(packed.refs) if packed.refs else []
            further.append(FurtherTask(packed.function, blob, packed.call, ids))
        answer = await host.call(SubmitMany(first, further), Submitted)
        for place, id in enumerate(answer.ids):
            refs.append(Ref(host, id, batch[place // results_each].classes + options.originals))
        del batch[: len(answer.ids) // results_each]


async def _withdraw(host: Host, refs: list[Ref[Any]]) -> None:
    """The newest go first, or one would start as another ends. A traceback must not keep the results."""
    for page in pages(refs[::-1]):
        host.tell(CancelTasks([ref._key for ref in page]))
        for ref in page:
            ref.release()
        if len(page) == limits.PAGE_ITEMS:
            await trio.lowlevel.cancel_shielded_checkpoint()

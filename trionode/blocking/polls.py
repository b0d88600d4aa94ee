"""``get``, ``get_many`` and ``wait`` with ``timeout=0``: give what is there now, and wait for no task or name.

Asking the host what is there takes a moment, so a time limit of zero on the whole call could only ever run out.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from ..api.checks import check_count, check_many
from ..api.context import Obj
from ..api.progress import ProgressCallback
from ..api.ref import Ref
from ..api.session import Session
from ..errors import ObjectNotFoundError
from ..wire.client_messages import Ended, Wait

T = TypeVar("T")

ANSWER_S = 1.0  # The time limit of a poll, which a frozen host or a long transfer would run into.


async def get(
    session: Session,
    obj: Obj,
    keys: Iterable[Any] | None,
    rows: slice | None,
    wait: bool,
    copy: bool,
    progress: ProgressCallback | None,
) -> Any:
    if not isinstance(obj, str):
        await _require_ended(session, [obj], 1)
        return await session.get(obj, keys=keys, rows=rows, copy=copy, progress=progress)
    try:
        return await session.get(obj, keys=keys, rows=rows, copy=copy, progress=progress)
    except ObjectNotFoundError:
        if wait:
            _note_poll(session, is_in_vain=True)
            raise TimeoutError(f"there is no name {obj!r} yet, and timeout is 0") from None
        raise


async def get_many(
    session: Session, objs: Iterable[Obj], copy: bool, progress: ProgressCallback | None
) -> list[Any]:
    objs = list(check_many(objs, "get_many takes a list of refs or names"))
    refs = [obj for obj in objs if not isinstance(obj, str)]
    await _require_ended(session, refs, len(refs))
    return await session.get_many(objs, copy=copy, progress=progress)


async def wait(session: Session, refs: Iterable[Ref[T]], count: int) -> tuple[list[Ref[T]], list[Ref[T]]]:
    refs = list(check_many(refs, "wait takes a list of refs"))
    if check_count(count, "count", 0) <= len(refs):  # Otherwise ``wait`` says what is wrong.
        await _require_ended(session, refs, count)
    return await session.wait(refs, count)


def _note_poll(session: Session, *, is_in_vain: bool) -> None:
    """A task that polls must lend out its ``cpu`` like one that waits, or what it polls for may never run."""
    waits = session._context.host.waits
    if waits is not None:
        waits.task.set_polling(is_in_vain)


async def _require_ended(session: Session, refs: Sequence[Ref[Any]], count: int) -> None:
    context = session._context
    answer = await context.ask(Wait(await context.ids(refs), 0), Ended)
    _note_poll(session, is_in_vain=len(answer.indices) < count)
    if len(answer.indices) < count:
        raise TimeoutError(f"{len(answer.indices)} of {len(refs)} tasks have ended, and timeout is 0")

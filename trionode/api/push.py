"""``push`` and ``broadcast``: ask the host, in as many messages as the list of objects takes."""

import logging
from collections.abc import Iterable

from ..errors import PushError, TrionodeError
from ..wire.client_messages import Copied, Push
from ..wire.objects import pages
from ..wire.status import Receipt, Receipts
from .context import Obj, SessionContext, check_objs
from .progress import ProgressCallback, Reporting

log = logging.getLogger("trionode")

_PUSH_ITEMS = 1_000_000  # This many ids fit in one message.


async def push(
    context: SessionContext,
    objs: Obj | Iterable[Obj],
    to: list[str] | None,
    inbox: str | None,
    progress: ProgressCallback | None,
) -> Receipts:
    """``to`` is None for every live node. One target's failure does not stop the others."""
    many = check_objs(objs)
    failures: dict[str, TrionodeError] = {}
    receipts: Receipts = {}
    async with context.holding(many) as ids:
        # With no objects, one message still goes, so that the targets are checked.
        id_pages = pages(ids, _PUSH_ITEMS) if ids else [ids]
        with Reporting(progress) as report:
            for page in id_pages:
                if to is not None:
                    to = [name for name in to if name not in failures]
                try:
                    answer = await context.ask(Push(list(page), to, inbox), Copied, report)
                except PushError as error:
                    # Each target is reported with its first failure.
                    failures = error.failures | failures
                    continue
                warn_of_skipped(answer)
                for name, receipt in answer.receipts.items():
                    receipts[name] = receipts.get(name, Receipt()) + receipt
    if failures:
        raise PushError(dict(sorted(failures.items())))
    return receipts


def warn_of_skipped(answer: Copied) -> None:
    """Logged here and not at the host, so that the caller's own program sees it."""
    for name in answer.skipped:
        log.warning(
            "node %r got no copy, because it is silent or out of reach: "
            "push to it once it is back, or from a node that reaches it",
            name,
        )

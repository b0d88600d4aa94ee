"""Asks the host to push, in as many messages as the list of objects takes."""

from collections.abc import Iterable

from ..errors import PushError, TrionodeError
from ..wire.client_messages import Push
from ..wire.messages import Ok
from ..wire.objects import pages
from .agent import Agent, Obj
from .checks import check_many
from .progress import ProgressCallback, Reporting
from .ref import Ref

_PUSH_ITEMS = 1_000_000  # ids in one message


async def push(
    agent: Agent,
    objs: Obj | Iterable[Obj],
    to: list[str] | None,
    inbox: str | None,
    progress: ProgressCallback | None,
) -> None:
    """``to`` is None for every live node. One target's failure does not stop the others."""
    expected = "expected a Ref, a name, or a list of them"
    many = [objs] if isinstance(objs, Ref | str) else list(check_many(objs, expected))
    failures: dict[str, TrionodeError] = {}
    async with agent.holding(many) as ids:
        with Reporting(progress) as report:
            for page in pages(ids, _PUSH_ITEMS) if ids else [ids]:  # with none, the targets are still checked
                targets = to and [name for name in to if name not in failures]
                try:
                    await agent.ask(Push(list(page), targets, inbox), Ok, report)
                except PushError as error:
                    failures = error.failures | failures
    if failures:
        raise PushError(dict(sorted(failures.items())))

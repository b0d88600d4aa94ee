"""Small tools for tasks, which every layer uses."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

import trio

log = logging.getLogger("trionode")

T = TypeVar("T")

Work = Callable[..., Awaitable[object]]

_RESTART_S = 1.0  # so that a loop which fails at once cannot spin, or flood the log


class Spawner(Protocol):
    """Somewhere to run a task: a link, or the node's ``Background``."""

    def start_soon(self, work: Work, /, *args: Any) -> None: ...


class Background:
    """Runs the tasks that belong to a session as a whole, and not to one of its links.

    A bug in one of them is logged, and ends only that task. It never reaches the user's block.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, work: Work, /, *args: Any) -> None:
        self._nursery.start_soon(_run_guarded, work, args, name=work)

    def keep_running(self, work: Work) -> None:
        """Run a loop that the session cannot do without, and start it again if a bug ends it."""

        async def supervise() -> None:
            while not await _run_guarded(work, ()):
                await trio.sleep(_RESTART_S)

        self._nursery.start_soon(supervise, name=work)


async def _run_guarded(work: Work, args: tuple[Any, ...]) -> bool:
    try:
        await work(*args)
    except Exception:
        log.exception("an internal error ended %s", getattr(work, "__qualname__", work))
        return False
    return True


@asynccontextmanager
async def open_background() -> AsyncIterator[Background]:
    """Tasks that outlive a cancellation of the block, so that the block can shut down in order.

    The block's own exception comes out bare, not in an ``ExceptionGroup``.
    """

    async def keep(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.shield = True
            task_status.started(nursery)
            await trio.sleep_forever()

    raised: list[BaseException] = []
    try:
        async with trio.open_nursery() as outer:
            with trio.CancelScope(shield=True):
                background = await outer.start(keep)
            assert isinstance(background, trio.Nursery)
            try:
                yield Background(background)
            except BaseException as error:
                raised.append(error)
            background.cancel_scope.cancel()
    except trio.Cancelled:
        if not raised:
            raise
    except BaseExceptionGroup as group:
        crash: BaseException | None = group.split(trio.Cancelled)[1]
        while isinstance(crash, BaseExceptionGroup) and len(crash.exceptions) == 1:
            crash = crash.exceptions[0]
        if crash is not None:
            raised[:] = [crash]  # most likely Ctrl-C, which lands in whichever task is running
        elif not raised:
            raise
    if raised:
        raise raised.pop()


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """Run ``work`` for all items at once. The first error cancels the others, and is raised bare."""
    todo = list(items)
    if len(todo) <= 1:
        for item in todo:
            await work(item)
        return
    errors: list[Exception] = []

    async def run(item: T) -> None:
        try:
            await work(item)
        except Exception as error:
            if not errors:
                errors.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for item in todo:
            nursery.start_soon(run, item)
    if errors:
        raise errors.pop()


async def run_together(*works: Callable[[], Awaitable[object]]) -> None:
    """Like ``for_each``, for different functions."""
    await for_each(works, lambda work: work())


async def for_each_limited(items: Iterable[T], work: Callable[[T], Awaitable[object]], limit: int) -> None:
    """Like ``for_each``, but it starts them in order, and runs at most ``limit`` at a time."""
    todo = list(items)
    remaining = iter(todo)

    async def take_turns(_: int) -> None:
        for item in remaining:
            await work(item)

    await for_each(range(min(limit, len(todo))), take_turns)


class Alarm:
    """Tells one task that there is work for it. However often it rings meanwhile, that is one round of work."""

    def __init__(self) -> None:
        self._rung = trio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()

    def reset(self) -> None:
        """Called as a round begins, so that a ring during the round causes another."""
        self._rung = trio.Event()


class KeyedWaits:
    """Lets tasks wait for news of one key among many, at no cost for the keys that nobody waits on."""

    def __init__(self) -> None:
        self._lots: dict[str, trio.lowlevel.ParkingLot] = {}

    def __len__(self) -> int:
        return len(self._lots)

    async def wait(self, key: str) -> None:
        lot = self._lots.setdefault(key, trio.lowlevel.ParkingLot())
        try:
            await lot.park()
        finally:
            if not lot and self._lots.get(key) is lot:
                del self._lots[key]

    def notify(self, key: str) -> None:
        lot = self._lots.pop(key, None)
        if lot is not None:
            lot.unpark_all()

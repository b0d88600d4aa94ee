"""Signals, as calls in the event loop."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NoReturn

import trio

from ..world import open_background

INTERRUPTED = 130  # the exit status


@asynccontextmanager
async def on_signals(handler: Callable[[], object], *numbers: int) -> AsyncIterator[None]:
    """Call ``handler`` for each signal: by default, all that ask a program to end. The innermost block wins."""

    async def relay(received: AsyncIterator[int]) -> None:
        async for _ in received:
            handler()

    with trio.open_signal_receiver(*numbers or _endings()) as received:
        async with open_background() as nursery:
            nursery.start_soon(relay, received)
            yield


def _endings() -> list[int]:
    hangup = getattr(signal, "SIGHUP", None)
    wanted = hangup is not None and signal.getsignal(hangup) != signal.SIG_IGN  # nohup ignores it
    return [signal.SIGINT, signal.SIGTERM, *([hangup] if hangup and wanted else [])]


async def run_until_signal(job: Callable[[], Awaitable[int | None]]) -> int:
    """The first signal cancels the job, which can tidy up. The second does not wait for that."""
    scope = trio.CancelScope()
    async with on_signals(lambda: exit_at_once() if scope.cancel_called else scope.cancel()):
        with scope:
            return await job() or 0
    return INTERRUPTED


def exit_at_once() -> NoReturn:
    os._exit(INTERRUPTED)

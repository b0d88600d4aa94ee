"""Waits under asyncio for what a portal's thread does, and carries cancellation and progress across.

A cancelled caller stays until its work has stopped, as it would under trio. Until then, the work may still read
the caller's value or write its path. A second cancellation ends that wait, and the work then stops by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ..api.progress import ProgressCallback
from ..api.session import Session
from ..blocking.portal import Portal, PortalCall
from ..records import Progress

T = TypeVar("T")

ReportingWork = Callable[[Session, ProgressCallback | None], Awaitable[T]]


def _call_soon(loop: asyncio.AbstractEventLoop, action: Callable[..., object], *args: Any) -> None:
    with suppress(RuntimeError):  # The loop has closed, so nobody waits.
        loop.call_soon_threadsafe(action, *args)


async def _ended(call: PortalCall[Any]) -> None:
    """A call has one waiter at a time."""
    event = asyncio.Event()
    # The call sets ``ended`` before it reads this, so one side or the other sees the end.
    call.on_end = partial(_call_soon, asyncio.get_running_loop(), event.set)
    if call.ended:
        event.set()
        await asyncio.sleep(0)  # A loop of quick calls must not starve other tasks, or its own time limit.
    await event.wait()


async def open_portal(portal: Portal) -> None:
    portal.start()
    try:
        await _ended(portal.opened)
        portal.opened.result()
    except BaseException:
        await close_portal(portal)
        raise


async def close_portal(portal: Portal) -> None:
    portal.close(wait_s=0)
    await _ended(portal.finished)


async def run(portal: Portal, work: Callable[[Any], Awaitable[T]]) -> T:
    """Run ``work(session)`` in the session's thread, and wait for it."""
    return await _run(portal, PortalCall(None), work)


async def _run(portal: Portal, call: PortalCall[T], work: Callable[[Any], Awaitable[T]]) -> T:
    portal.begin(call, work)
    try:
        await _ended(call)
    except BaseException as error:
        call.abandon()
        portal.cancel(call)
        if isinstance(error, asyncio.CancelledError):  # A coroutine that is being closed cannot wait.
            await _ended(call)
        raise
    return call.result()


async def run_reporting(portal: Portal, work: ReportingWork[T], progress: ProgressCallback) -> T:
    """Like ``run``, with ``progress`` called on this event loop. If that raises, so does the call."""
    loop = asyncio.get_running_loop()
    call = PortalCall[T](None)
    errors: list[Exception] = []
    listening = True

    def deliver(step: Progress) -> None:
        nonlocal listening
        if not listening:
            return
        try:
            progress(step)
        except Exception as error:
            listening = False
            errors.append(error)
            portal.cancel(call)

    try:
        # The loop runs callbacks in order, so every step is delivered before the call is seen to end.
        result = await _run(portal, call, lambda session: work(session, partial(_call_soon, loop, deliver)))
        if not errors:
            return result
        del result  # The traceback must not keep the object alive.
    except Exception:
        if not errors:
            raise
    finally:
        listening = False
    raise errors.pop()

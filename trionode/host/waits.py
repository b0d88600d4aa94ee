"""Notices when a session inside a task waits for other tasks, so that the task's node can run those meanwhile.

This is on the session's side, since its host need not be the node that runs the task.
"""

from collections.abc import Awaitable
from typing import TypeVar

import trio

from .. import limits
from ..tasks.worker.enclosing import EnclosingTask
from ..wire import client_messages as ask
from ..wire.messages import Message

T = TypeVar("T")

# These never wait for a task, however long they take.
_SELF_CONTAINED = (ask.PutSmall, ask.Begin, ask.AskCredit, ask.Seal, ask.Download, ask.List, ask.BorrowIds)


class WaitWatch:
    """Times one session's calls. A quick one costs two changes to a dict, and the node never hears of it.

    While there are calls to time, a task of its own runs in the session's event loop.
    """

    def __init__(self, task: EnclosingTask) -> None:
        self.task = task
        self._deadlines: dict[object, float] = {}  # Of the calls that are still quick, oldest first.
        self._is_timing = False

    def may_depend_on_task(self, message: Message) -> bool:
        if isinstance(message, ask.Next) or getattr(message, "wait", False):
            return True  # A task may be the one to fill the inbox, or to give the name.
        if isinstance(message, ask.Push) and message.inbox is not None:
            return True
        if isinstance(message, ask.Get) and not any(isinstance(key, bytes) for key in message.keys):
            return False
        return self.task.has_submitted and not isinstance(message, _SELF_CONTAINED)

    async def watch(self, message: Message, answer: Awaitable[T]) -> T:
        if not self.may_depend_on_task(message):
            return await answer
        wait = object()
        self._deadlines[wait] = trio.current_time() + limits.LEND_AFTER_S
        if not self._is_timing:
            self._is_timing = True
            trio.lowlevel.spawn_system_task(self._time_calls)
        try:
            result = await answer
            if not (isinstance(message, ask.Wait) and message.count == 0):  # That is a poll.
                self.task.set_polling(False)
            return result
        except trio.Cancelled:
            self.task.set_polling(True)
            raise
        finally:
            if self._deadlines.pop(wait, None) is None:
                self.task.end_wait(wait)

    async def _time_calls(self) -> None:
        while self._deadlines:
            wait, deadline = next(iter(self._deadlines.items()))
            await trio.sleep_until(deadline)
            if self._deadlines.pop(wait, None) is not None:
                self.task.begin_wait(wait)
        self._is_timing = False

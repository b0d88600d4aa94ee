"""The answering half of a link: runs the handler of each message that arrives, and replies."""

from collections.abc import Awaitable, Callable

import trio

from .. import limits
from ..concurrency import Spawner
from ..errors import ClosedError, LimitError
from ..wire.messages import ONE_WAY, ErrorReport, Message, Ok, encode, is_breach
from .bugs import report_failure
from .frame_writer import FrameWriter

Answer = Message | Awaitable[Message | None] | None
"""A handler answers at once, or returns an awaitable that the link runs in a task. None means ``Ok``."""

_OPEN_CALL_BYTES = 4 * limits.KiB  # About what a task that waits to answer costs.


class Answers:
    """Every question gets exactly one answer. Handlers run in the link's reader, and their awaitables in its nursery.

    Whatever a question's handler raises, a bug too, fails only that call. The link ends instead if the other side
    broke the protocol, or if the message was one-way: nobody could be told, and the two sides would disagree.
    """

    def __init__(self, writer: FrameWriter, link: Spawner, handle: Callable[[Message], Answer]) -> None:
        self.open_calls: dict[int, trio.CancelScope] = {}  # Those that have a task, by number.
        self._writer = writer
        self._link = link
        self._handle = handle
        self._open_calls_bytes = 0

    def on_message(self, number: int, message: Message, size: int) -> None:
        try:
            answer = self._handle(message)
        except Exception as error:
            if _ends_link(number, error):
                raise
            answer = report_failure(error, "a call")
        if answer is None or isinstance(answer, Message):
            self.reply(number, answer)
            return
        scope = trio.CancelScope()
        self.open_calls[number] = scope
        weight = _OPEN_CALL_BYTES + size
        self._open_calls_bytes += weight
        refusal = None
        if self._open_calls_bytes > limits.OPEN_CALLS_BYTES:
            # The work is cancelled rather than dropped, so that it undoes what its handler began.
            scope.cancel()
            refusal = self._too_many()
        self._link.start_soon(self._answer_later, number, answer, scope, weight, refusal)

    def cancel(self, number: int) -> None:
        scope = self.open_calls.get(number)
        if scope is not None:
            scope.cancel()

    def reply(self, number: int, answer: Message | None) -> None:
        if number == ONE_WAY:
            return
        try:
            frame = encode(-number, Ok() if answer is None else answer)
        except Exception as error:
            frame = encode(-number, report_failure(error, "a call"))
        self._writer.send_frame(frame)

    async def _answer_later(
        self,
        number: int,
        work: Awaitable[Message | None],
        scope: trio.CancelScope,
        weight: int,
        refusal: ErrorReport | None,
    ) -> None:
        answer = None
        try:
            with scope:
                answer = await work
        except Exception as error:
            if _ends_link(number, error):
                raise
            answer = report_failure(error, "a call")
        finally:
            self.open_calls.pop(number, None)
        if scope.cancelled_caught:
            answer = refusal or ErrorReport.of(ClosedError("the call was cancelled"))
        # A refusal is not held back, or a side that asks without reading could pile up tasks without end.
        if self._writer.busy and number != ONE_WAY and refusal is None:
            await self._writer.wait_for_room()
        self._open_calls_bytes -= weight
        self.reply(number, answer)

    def _too_many(self) -> ErrorReport:
        count = len(self.open_calls)
        return ErrorReport.of(
            LimitError(f"{count} calls are waiting on one link, which is past the limit: make fewer at once")
        )


def _ends_link(number: int, error: Exception) -> bool:
    return number == ONE_WAY or is_breach(error)

"""A second connection to a host on this machine, on which a blocking caller makes its own round trip.

Handing a small call to the event loop's thread and back costs several times the call. The host answers here
only what it can at once, or within milliseconds. On any other answer, the caller asks again the usual way. It does
so with no answer too, unless the question must not be asked twice.
"""

import select
import socket
import threading
from collections.abc import Callable

from .. import limits
from ..errors import PeerUnreachableError, ProtocolError
from ..wire.frames import HEADER_BYTES, FrameParser
from ..wire.messages import Dialect, Message, encode

PATIENCE_S = 0.02  # Then the host is busy or frozen, and the caller's time limit must apply.

_BUFFER_BYTES = 128 * limits.KiB  # It holds any small value.


class Shortcut:
    """Any thread may call, one at a time. ``on_unwanted`` is given each answer that came too late.

    Ctrl-C can land between any two lines, so the socket itself is the record of what is unread. An answer is
    only peeked at until it is whole, and then leaves the socket in one system call. Any answer that a call finds
    before its own is one that no caller took.
    """

    def __init__(self, sock: socket.socket, dialect: Dialect, on_unwanted: Callable[[Message], None]) -> None:
        self._socket = sock
        self._dialect = dialect
        self._on_unwanted = on_unwanted
        self._parser = FrameParser(_BUFFER_BYTES)
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._lock = threading.Lock()
        self._last_number = 0
        # No more is asked of a host that owes an answer. This is set only while one is sure to come, and is
        # cleared before that leaves the socket, so an interruption cannot leave it set for good.
        self._overdue = False

    def call(self, message: Message, check_patience: Callable[[], None] | None = None) -> Message | None:
        """None if there is no prompt answer.

        With ``check_patience``, None means that the host was not asked. Once it has been, this waits for the
        answer, and calls that function now and then, which may raise.
        """
        if self._lock.locked():
            return None
        with self._lock:
            try:
                if self._overdue:
                    self._clear_late_answers()
                if self._overdue or self._socket.fileno() < 0:
                    return None
                self._ask(message)
            except (OSError, ProtocolError):
                self._socket.close()
                return None
            if check_patience is None:
                return self._wait_for_answer()
            while (answer := self._wait_for_answer()) is None:
                check_patience()
                if self._socket.fileno() < 0:
                    raise PeerUnreachableError(
                        "the connection to the host ended during this call, which may have taken effect: "
                        "check that the host is running"
                    )
            return answer

    def clear_late_answers(self) -> None:
        """Called now and then, so that what a late answer holds is given back even if no call follows."""
        if not self._lock.acquire(blocking=False):  # The event loop must never wait for a caller.
            return
        try:
            self._clear_late_answers()
        except (OSError, ProtocolError):
            self._socket.close()
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _ask(self, message: Message) -> None:
        self._last_number += 1
        frame = encode(self._last_number, message)
        if self._socket.send(frame) < len(frame):
            raise ConnectionError("the host is not reading")

    def _wait_for_answer(self) -> Message | None:
        try:
            while self._poll.poll(1000 * PATIENCE_S):
                received = self._receive()
                if received is None:
                    break
                number, answer = received
                if number == self._last_number:
                    return answer
                self._on_unwanted(answer)
        except (OSError, ProtocolError):
            self._socket.close()
        self._overdue = True
        return None

    def _clear_late_answers(self) -> None:
        while (received := self._receive()) is not None:
            _, answer = received
            self._on_unwanted(answer)

    def _receive(self) -> tuple[int, Message] | None:
        """The next answer and the number of its question, if all of it has arrived."""
        parser = self._parser
        parser.clear()
        space = parser.space()
        try:
            count = self._socket.recv_into(space, 0, socket.MSG_PEEK)
        except BlockingIOError:
            return None
        if not count:
            raise ConnectionResetError("closed by the host")
        parser.received(count)
        body = parser.next_frame()
        if body is None:
            return None
        if not isinstance(body, memoryview):
            raise ProtocolError("a chunk that nobody asked for")
        number, answer = self._dialect.decode(body)
        if not 0 < -number <= self._last_number:
            raise ProtocolError("an answer to no question")
        self._overdue = False
        self._socket.recv_into(space, HEADER_BYTES + len(body))
        return -number, answer

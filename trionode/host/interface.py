"""What a session needs from its host, wherever that is."""

import contextlib
import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio

from .. import limits
from ..errors import ClosedError, LimitError
from ..net.link import M, OnProgress
from ..store.copy import Contents
from ..tasks.logs import emit
from ..tasks.worker.enclosing import enclosing_task
from ..values import Payload
from ..wire import client_messages
from ..wire.client_messages import Drop, Submit
from ..wire.messages import Dialect, Message
from ..wire.objects import Descriptor
from ..wire.work import Blob, LogEntry
from .burst import Burst
from .waits import WaitWatch

T = TypeVar("T")

DIALECT = Dialect(client_messages)

_GATHER_S = 0.005  # While refs keep ending, they are gathered for this long, to go in one message.


class Host(ABC):
    """A session's way to its node: ``LocalHost`` in the node's own process, and in a client ``RemoteHost``, or a
    ``ReconnectingHost`` over one after another.

    It owns the refs and handles that have ended and that the node has yet to be told of. Every call tells it
    first, and ``run_sweeper`` does when no call comes. Its methods are for the event loop that made it, except
    where they say otherwise.
    """

    def __init__(self, name: str) -> None:
        self.name = name  # The node's.
        self.closed = False
        self.pid = os.getpid()  # A forked child inherits this object, but not its event loop.
        task = enclosing_task()
        self.waits = None if task is None else WaitWatch(task)  # Only a session inside a task has one.
        self.burst = Burst(self.tell, self.call)
        self._token = trio.lowlevel.current_trio_token()
        self._ended_refs: deque[bytes] = deque()
        self._ended_handles: deque[int] = deque()
        self._sweeping = False  # The sweeper is awake, or about to be, so nobody need wake it.
        self._something_ended = trio.lowlevel.ParkingLot()

    @property
    @abstractmethod
    def can_map(self) -> bool:
        """Whether a ``get`` of what is in the node's memory gives a view of it, and copies nothing."""

    @abstractmethod
    async def call(self, message: Message, expect: type[M], progress: OnProgress | None = None) -> M:
        """If this is cancelled, the refs and handles in the answer are given back."""

    @abstractmethod
    async def put_large(self, payload: Payload, borrow: bool, progress: OnProgress | None) -> bytes:
        """The id of the new object, which the session has a ref to."""

    @abstractmethod
    async def get(
        self, keys: Sequence[bytes | str], wait: bool, progress: OnProgress | None
    ) -> list[Contents]:
        """The bytes of each object, by its id or name. With ``wait``, a name need not exist yet."""

    @abstractmethod
    async def read(self, id: bytes, offset: int, length: int) -> memoryview:
        """A range that lies inside the object."""

    async def read_part(self, id: bytes, descriptor: Descriptor, offset: int, length: int) -> memoryview:
        """Like ``read``, for a caller that may well come back to these bytes, or to those around them."""
        return await self.read(id, offset, length)

    @abstractmethod
    def tell(self, message: Message, *, call_follows: bool = False) -> None:
        """Say something that has no answer. With ``call_follows``, it may wait to travel with that call."""

    def on_submit(self) -> int:
        """Call this for each task that the session makes, from any thread. Returns that task's depth."""
        return 0 if self.waits is None else self.waits.task.on_submit()

    def watched(self, question: Message, answer: Awaitable[T]) -> Awaitable[T]:
        """Every wait for the node's answer goes through this, so that a task which waits lends out its ``cpu``."""
        return answer if self.waits is None else self.waits.watch(question, answer)

    def has_ref(self, id: bytes) -> bool:
        """Whether the node still counts a live ref of the session's. It forgets them when a client's link ends."""
        return True

    def patiently(self) -> contextlib.AbstractContextManager[None]:
        """The calls that this task makes in the block wait without end for a node that is away."""
        return contextlib.nullcontext()

    # For blocking callers, from any thread. None means that the call needs the event loop after all.

    def get_directly(self, key: bytes | str, *, may_wait: bool) -> Contents | None:
        """A small value. With ``may_wait``, the thread may block for a few milliseconds, also for a task."""
        return None

    def put_directly(self, blob: Blob) -> bytes | None:
        """The id of the new object, which the session has a ref to."""
        return None

    def submit_directly(self, message: Submit, timeout: float | None) -> list[bytes] | None:
        """The ids of the task's results, which the session has refs to. With None, it was not submitted."""
        return None

    def closed_error(self) -> ClosedError:
        return ClosedError("this session is closed: use it only inside its `with` block, or open another")

    # Refs and views end in finalizers, which run in any thread at any moment, so they only leave a note.

    def end_ref(self, id: bytes) -> None:
        if not self.closed:
            self._ended_refs.append(id)
            if not self._sweeping:
                self._wake_sweeper()

    def end_handle(self, handle: int) -> None:
        if not self.closed:
            self._ended_handles.append(handle)
            if not self._sweeping:
                self._wake_sweeper()

    def _wake_sweeper(self) -> None:
        self._sweeping = True
        self._soon(self._something_ended.unpark_all)

    def _soon(self, action: Callable[[], object]) -> None:
        if os.getpid() == self.pid:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(action)

    async def run_sweeper(self) -> None:
        while True:
            self._sweeping = False
            if not (self._ended_refs or self._ended_handles):
                await self._something_ended.park()
            self._sweeping = True
            while self._ended_refs or self._ended_handles:
                self._sweep(call_follows=False)
                await trio.sleep(0 if self._ended_refs else _GATHER_S)

    def _sweep(self, *, call_follows: bool) -> None:
        drop = Drop(_take_page(self._ended_refs), _take_page(self._ended_handles))
        # The burst goes after the page is taken, so it has every task that was submitted with those refs.
        if self.burst.unsent:
            self.burst.send()
        self.tell(drop, call_follows=call_follows)

    async def _begin(self) -> None:
        """Every call starts here, so that it finds free whatever was released before it."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while len(self._ended_refs) > limits.PAGE_ITEMS and not self.closed:
            self._sweep(call_follows=False)
            await trio.lowlevel.checkpoint()
        if self.closed:
            raise self.closed_error()
        if self.burst.unsent:
            self.burst.send()
        if self._ended_refs or self._ended_handles:
            self._sweep(call_follows=True)


def _take_page(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(min(len(queue), limits.PAGE_ITEMS))]


def reporter(progress: OnProgress | None, peer: str, total: int) -> Callable[[int], None]:
    """A function of the bytes done, which tells ``progress`` if there is one."""

    def report(done: int) -> None:
        if progress is not None:
            progress(peer, done, total)

    return report


def print_output(output: str | LogEntry) -> None:
    """What a task printed goes to the submitter's standard error, and what it logged to its handlers."""
    with contextlib.suppress(Exception):  # It may have no standard error, or a filter that raises.
        if isinstance(output, LogEntry):
            emit(output)
        else:
            sys.stderr.write(output)
            sys.stderr.flush()


def too_large(size: int) -> LimitError:
    return LimitError(f"an object of {size} bytes is past the limit of {limits.OBJECT_BYTES}: split it")

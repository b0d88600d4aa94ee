"""Where arriving chunks land, if they come in order: a batch of small objects, an upload or a client's get."""

from collections.abc import Callable
from typing import Any, Protocol, Self

from .. import limits
from ..concurrency import Spawner, Work
from ..errors import ProtocolError, TrionodeError
from ..net.bugs import report_failure
from ..net.link import Link
from ..store.draft import Draft
from ..store.memory.mapping import scratch
from ..wire.messages import ErrorReport
from ..wire.peer_messages import Missing, SendFailed

Ending = Missing | SendFailed | TrionodeError | ErrorReport | None
"""Why no more chunks will come.

A message is the sender's refusal. An error says what happened on the way, and is never raised. An
``ErrorReport`` is a bug on this side. None means that all of them arrived, or that nobody wants the rest.
"""


class BadBlockError(TrionodeError):
    """A block failed its checksum. Its sender may be able to mend its copy, so it is worth asking again."""


class Target(Protocol):
    """Room for the bytes of an object up to ``size``, which arrive in order."""

    size: int
    mark: int  # The bytes before this have arrived and are verified.

    def place(self, offset: int, length: int) -> memoryview: ...

    def accept(self, data: memoryview, checksum: int) -> None: ...


class Span:
    """Private memory for the bytes from ``start`` to ``end``. Its chunks come in order, and end where blocks do."""

    def __init__(self, start: int, end: int) -> None:
        self.mark = start
        self.size = end
        self._start = start
        self._memory: memoryview | None = None

    @property
    def memory(self) -> memoryview:
        """It is made only when bytes arrive, so that a queue of batches reuses the same warm pages."""
        if self._memory is None:
            length = self.size - self._start
            if length < limits.SMALL_BYTES:  # Aligned memory would cost a small get several microseconds.
                self._memory = memoryview(bytearray(length))
            else:
                self._memory = scratch(length)
        return self._memory

    def place(self, offset: int, length: int) -> memoryview:
        block_end = offset - offset % limits.BLOCK_BYTES + limits.BLOCK_BYTES
        if offset != self.mark or offset + length != min(block_end, self.size):
            raise ProtocolError(f"a chunk of {length} bytes at {offset} is not the one expected")
        start = offset - self._start
        return self.memory[start : start + length]

    def accept(self, data: memoryview, checksum: int) -> None:
        self.mark += len(data)


class InOrder:
    """A draft, for a sender that starts at its beginning and goes no further than ``limit_of`` allows."""

    def __init__(self, draft: Draft) -> None:
        self.size = draft.size
        self.mark = 0
        self._draft = draft

    def place(self, offset: int, length: int) -> memoryview:
        end = offset + length
        if (
            offset != self.mark
            or end != min(offset + limits.BLOCK_BYTES, self.size)
            or end > limit_of(self._draft)
        ):
            raise ProtocolError(f"a chunk of {length} bytes at {offset} is not the one expected")
        return self._draft.place(offset // limits.BLOCK_BYTES)

    def accept(self, data: memoryview, checksum: int) -> None:
        index = self.mark // limits.BLOCK_BYTES
        self.mark += len(data)
        self._draft.accept(index, data, checksum)


def limit_of(draft: Draft) -> int:
    """For a draft that fills in order: there is a place for the bytes before this."""
    return min(draft.size, draft.done_bytes + draft.room * limits.BLOCK_BYTES)


class ChunkSink:
    """Takes the chunks under one new token of a link into ``target``, and ends exactly once.

    The link's reader drives it, so it has no task, and neither callback may wait. ``on_chunk`` is given the
    length of each chunk that the target has accepted, and ``on_end`` the ending. It ends by itself when the
    target is full, when a chunk is bad and when the link ends. ``with`` ends it in any other case.
    """

    def __init__(
        self,
        link: Link,
        target: Target,
        on_end: Callable[[Ending], None],
        on_chunk: Callable[[int], None] | None = None,
    ) -> None:
        if link.closed:
            raise link.lost()
        self.token = link.reader.new_token()
        self._reader = link.reader
        self._target = target
        # None once it has ended, so that it and its owner do not keep each other, and the target, alive.
        self._on_end: Callable[[Ending], None] | None = on_end
        self._on_chunk = on_chunk
        link.reader.sinks[self.token] = self

    @property
    def ended(self) -> bool:
        return self._on_end is None

    def place(self, offset: int, length: int) -> memoryview:
        return self._target.place(offset, length)

    async def make_pages(self) -> None:
        """A draft makes them ahead of chunks that come in order."""

    def accept(self, data: memoryview, checksum: int) -> None:
        on_chunk = self._on_chunk  # Those who watch the target may end this sink.
        self._target.accept(data, checksum)
        if on_chunk is not None:
            on_chunk(len(data))
        if self._target.mark == self._target.size:
            self.end(None)

    def reject(self) -> None:
        self.end(BadBlockError())

    def end(self, ending: Ending) -> None:
        on_end = self._on_end
        if on_end is not None:
            self._on_end = None
            self._on_chunk = None
            self._reader.forget(self.token)
            on_end(ending)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end(None)


class DraftTasks:
    """Runs a draft's own tasks, which outlive any one link. A bug in one closes the draft, so nobody waits on."""

    def __init__(self, draft: Draft, background: Spawner) -> None:
        self._draft = draft
        self._background = background

    def start_soon(self, work: Work, /, *args: Any) -> None:
        self._background.start_soon(self._run, work, args)

    async def _run(self, work: Work, args: tuple[Any, ...]) -> None:
        try:
            await work(*args)
        except Exception as error:
            self._draft.close(report_failure(error, "the storing of an object").exception())

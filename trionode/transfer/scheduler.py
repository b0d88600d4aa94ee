"""The push scheduler: one task that rotates over links, and takes a chunk from the head of each one's FIFO.

A link is in the rotation only while it has a chunk ready and room for it, so nothing is scanned or polled,
and a stalled link costs the others nothing.
"""

import enum
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

import trio

from .. import limits
from ..net.bugs import report_bug
from ..net.frame_writer import Chunk
from ..wire.messages import ErrorReport

_SHORT_BLOCKS = 4
_LONG_BLOCKS = 64


class SendState(enum.Enum):
    READY = enum.auto()
    # Waits for a disk, here or at the receiver. That ends by itself, so the send keeps its place.
    WAITING = enum.auto()
    # Waits for bytes from another node, or to be asked for some. It leaves the queue meanwhile: two relays that
    # each waited behind the other would deadlock.
    STARVED = enum.auto()
    ENDED = enum.auto()


class Precedence(enum.IntEnum):
    """Each has a FIFO of its own, and goes ahead of those after it. So no get waits for a far longer one."""

    SHORT_GET = 0
    GET = 1
    LONG_GET = 2
    PIECE = 3  # Of a pushed object's patch. It is asked for late, and later pushes would be ahead of it.
    PUSH = 4

    @classmethod
    def of(cls, size: int, urgent: bool, *, is_piece: bool = False) -> "Precedence":
        if not urgent:
            return cls.PIECE if is_piece else cls.PUSH
        if size <= _SHORT_BLOCKS * limits.BLOCK_BYTES:
            return cls.SHORT_GET
        return cls.GET if size <= _LONG_BLOCKS * limits.BLOCK_BYTES else cls.LONG_GET


class Send(Protocol):
    """What one request is owed: blocks of large objects, or a batch of small ones. No method waits."""

    precedence: Precedence

    def poll(self) -> SendState:
        """Called at the head of its FIFO, so it may begin to read ahead."""

    def take(self) -> Chunk:
        """The next chunk. Called only when ``poll`` has just said that it is ready."""

    def fail(self, failure: ErrorReport) -> None:
        """``poll`` or ``take`` has a bug. The send has left its FIFO, and must tell whoever waits for it."""


class Channel(Protocol):
    """The bounded channel to a link's writer."""

    @property
    def has_room(self) -> bool: ...

    def send_chunk_nowait(self, chunk: Chunk, on_room: Callable[[], None]) -> None: ...


class Outlet:
    """The sends that are queued for one link: a FIFO for each precedence."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.fifos: list[deque[Send]] = [deque() for _ in Precedence]
        self.aside: dict[Send, None] = {}  # The starved ones.
        self.in_rotation = False

    def fifo(self, send: Send) -> deque[Send]:
        return self.fifos[send.precedence]

    def next_ready(self) -> Send | None:
        """The send whose chunk should go next. It stays at the head of its FIFO."""
        for fifo in self.fifos:
            while fifo:
                send = fifo[0]
                if self.fifo(send) is not fifo:  # It was hurried, and is in another one as well.
                    fifo.popleft()
                    continue
                try:
                    state = send.poll()
                except Exception as error:
                    self.fail_head(send, error)
                    continue
                if state is SendState.READY:
                    return send
                if state is SendState.WAITING:
                    break
                fifo.popleft()
                if state is SendState.STARVED:
                    self.aside[send] = None
        return None

    def fail_head(self, send: Send, error: Exception) -> None:
        self.fifo(send).popleft()
        send.fail(report_bug(error, "the sending of an object"))


class Scheduler:
    """Owns the rotation. A node has one for all its links, and a client has one for its uploads.

    No link gets more than a chunk ahead of another that is ready. On one link, sends finish in the order asked,
    except that gets overtake pushes and far longer gets. Every method but ``run`` is synchronous, and does no I/O.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.chunks_sent = 0
        self._rotation: deque[Outlet] = deque()
        self._work = trio.lowlevel.ParkingLot()

    def add(self, outlet: Outlet, send: Send) -> None:
        outlet.fifo(send).append(send)
        self.wake(outlet)

    def hurry(self, outlet: Outlet, send: Send, precedence: Precedence) -> None:
        if precedence < send.precedence:
            send.precedence = precedence
            if send not in outlet.aside:
                self.add(outlet, send)

    def wake(self, outlet: Outlet, send: Send | None = None) -> None:
        """Something changed for this link, or for this send."""
        if send is not None and send in outlet.aside:
            del outlet.aside[send]
            outlet.fifo(send).appendleft(send)
        if outlet.in_rotation:
            return
        outlet.in_rotation = True  # Set first, because a send that fails in its poll calls this again.
        if outlet.next_ready() is not None and outlet.channel.has_room:
            self._rotation.append(outlet)
            self._work.unpark_all()
        else:
            outlet.in_rotation = False

    def step(self) -> bool:
        """Give the next link its turn. False if none is waiting for one."""
        if not self._rotation:
            return False
        outlet = self._rotation.popleft()
        self.steps += 1
        if outlet.channel.has_room:
            self._move_chunk(outlet)
        outlet.in_rotation = False
        self.wake(outlet)
        return True

    def _move_chunk(self, outlet: Outlet) -> None:
        send = outlet.next_ready()
        if send is None:
            return
        try:
            chunk = send.take()
        except Exception as error:
            outlet.fail_head(send, error)
            return
        outlet.channel.send_chunk_nowait(chunk, partial(self.wake, outlet))
        self.chunks_sent += 1

    async def run(self) -> None:
        while True:
            while self.step():  # This ends soon, since each step fills a bounded channel.
                pass
            await self._work.park()

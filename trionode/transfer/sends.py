"""The sends that are open to one peer, and the kind that is a batch of small objects."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ..net.bugs import report_failure
from ..net.frame_writer import Chunk
from ..net.link import Link
from ..store.copy import Copy
from ..store.reading import Reading
from ..wire.frames import checksum
from ..wire.messages import ErrorReport
from ..wire.peer_messages import Missing, PullSmall, SendFailed
from .scheduler import Outlet, Precedence, Scheduler, Send, SendState
from .traffic import Traffic


class OpenSend(Send, Protocol):
    token: int
    ids: list[bytes]
    precedence_bytes: int  # The size by which it takes its precedence, if a get waits for it.

    def close(self) -> None: ...


class Pin(Protocol):
    def release(self) -> None: ...


class Destination:
    """The sends that are open to one peer, for the life of one link."""

    def __init__(self, name: str, link: Link, scheduler: Scheduler, traffic: Traffic) -> None:
        self.name = name
        self.link = link
        self.traffic = traffic
        self.outlet = Outlet(link.writer)
        self.sends: dict[int, OpenSend] = {}  # By token.
        self.small_bytes = 0  # Of the small sends among them.
        self._scheduler = scheduler

    def add(self, send: OpenSend) -> None:
        self.sends[send.token] = send
        if isinstance(send, SmallSend):
            self.small_bytes += send.size
        self._scheduler.add(self.outlet, send)

    def wake(self, send: OpenSend) -> None:
        self._scheduler.wake(self.outlet, send)

    def close_send(self, token: int) -> None:
        send = self.sends.pop(token, None)
        if send is None:
            return
        if isinstance(send, SmallSend):
            self.small_bytes -= send.size
        send.close()
        self.wake(send)


class SmallSend:
    """Small objects, end to end in one chunk. The chunk is a copy, so the send closes as soon as it is taken."""

    def __init__(
        self, destination: Destination, pull: PullSmall, size: int, data: bytes | None, *, is_piece: bool
    ) -> None:
        self.token = pull.token
        self.precedence = Precedence.of(0, pull.urgent, is_piece=is_piece)
        self.precedence_bytes = 0
        self.ids = pull.ids
        self.size = size
        self._destination = destination
        self._data = data  # None until ``load`` has read what is only on disk.
        self._from_disk_bytes = 0
        self._closed = False

    async def load(
        self, copies: Sequence[Copy], reading: Reading, refuse: Callable[[list[bytes]], Missing]
    ) -> None:
        on_disk = [copy.descriptor for copy in copies if copy.data is None]
        self._from_disk_bytes = sum(descriptor.size for descriptor in on_disk)
        try:
            parts = await reading.read_small(copies)
        except Exception as error:
            failure = report_failure(error, "the reading of an object")
            self._give_up(SendFailed(self.token, [descriptor.id for descriptor in on_disk], failure))
            return
        lost = [id for id, part in zip(self.ids, parts, strict=True) if part is None]
        if lost:
            self._give_up(refuse(lost))
        elif not self._closed:
            self._data = b"".join(filter(None, parts))
            self._destination.wake(self)

    def poll(self) -> SendState:
        if self._closed:
            return SendState.ENDED
        if self._data is None:
            return SendState.WAITING
        return SendState.READY

    def take(self) -> Chunk:
        assert self._data is not None
        chunk = Chunk(self.token, 0, self._data, checksum(self._data))
        traffic = self._destination.traffic
        traffic.sent_from_disk += self._from_disk_bytes
        traffic.sent_from_memory += self.size - self._from_disk_bytes
        self._destination.close_send(self.token)
        return chunk

    def fail(self, failure: ErrorReport) -> None:
        self._give_up(SendFailed(self.token, self.ids, failure))

    def _give_up(self, refusal: Missing | SendFailed) -> None:
        self._destination.link.send(refusal)
        self._destination.close_send(self.token)

    def close(self) -> None:
        self._closed = True
        self._data = None

"""One request to a peer for bytes. A pull has no task: the reader of its link drives it, and it ends with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from .. import limits
from ..errors import ProtocolError
from ..mesh.peer import Peer
from ..wire.peer_messages import Dealt, Has, Hurry, More, Neighbours, Pull, PullSmall, Stop, Want
from .chunk_sink import BadBlockError, ChunkSink, Ending, Span
from .traffic import Traffic


class OpenPull(ABC):
    """What the two kinds share: a token on the peer's link, and a measure of how long nothing has come."""

    token: int

    def __init__(self, peer: Peer, traffic: Traffic, *, is_holder: bool) -> None:
        assert peer.link is not None
        self.peer = peer
        self.link = peer.link
        self.is_holder = is_holder  # False for a further source, which can be done without.
        self.stalled_s = 0.0
        self._traffic = traffic
        self._seen_bytes = self.link.reader.chunk_bytes
        self._asked_at = self.link.writer.queued_bytes  # Its request is queued next.

    @abstractmethod
    def end(self, ending: Ending) -> None: ...

    def hurry(self) -> None:
        self.link.send(Hurry(self.token))

    @property
    def held_back(self) -> bool:
        """Whether it waits for this node rather than for the sender."""
        return False

    def tick(self, elapsed_s: float) -> None:
        """Any chunk on the link counts as progress, since this pull may be queued behind it."""
        link_advanced = self.link.reader.chunk_bytes != self._seen_bytes
        self._seen_bytes = self.link.reader.chunk_bytes
        # On a busy link, the request itself may still be in the backlog.
        not_yet_asked = self.link.writer.taken_bytes < self._asked_at
        if link_advanced or self.held_back or not_yet_asked:
            self.stalled_s = 0.0
        else:
            self.stalled_s += elapsed_s


class SmallPull(OpenPull):
    """Brings a batch of small objects as one chunk. ``on_end`` is called once, with this pull."""

    def __init__(
        self, peer: Peer, size: int, traffic: Traffic, on_end: Callable[["SmallPull", Ending], None]
    ) -> None:
        super().__init__(peer, traffic, is_holder=True)
        self.span = Span(0, size)
        self._report_end = on_end
        self._sink = ChunkSink(self.link, self.span, self._on_end, self._on_chunk)
        self.token = self._sink.token

    def start(self, ids: list[bytes], urgent: bool) -> None:
        self.link.send(PullSmall(self.token, ids, urgent))

    def end(self, ending: Ending) -> None:
        self._sink.end(ending)

    def _on_chunk(self, length: int) -> None:
        self._traffic.received += length

    def _on_end(self, ending: Ending) -> None:
        if ending is not None:  # Otherwise the sender closed its send when it took the chunk.
            self.link.send(Stop(self.token))
        self._report_end(self, ending)


class BlockTaker(Protocol):
    """What a pull needs of its download."""

    def bytes_of(self, block: int) -> int: ...

    def place(self, pull: "BlockPull", block: int) -> tuple[memoryview, bool] | None: ...

    async def make_pages(self, block: int) -> None: ...

    def accept(self, pull: "BlockPull", block: int, data: memoryview, checksum: int, aside: bool) -> None: ...

    def waits_for(self, pull: "BlockPull") -> bool: ...

    def on_message(self, pull: "BlockPull", message: Has | Neighbours | Dealt) -> None: ...

    def on_pull_ended(self, pull: "BlockPull", ending: Ending) -> None: ...


class BlockPull(OpenPull):
    """One source of a download, and the link's sink for its chunks. It ends exactly once."""

    def __init__(self, peer: Peer, download: BlockTaker, traffic: Traffic, *, is_holder: bool) -> None:
        super().__init__(peer, traffic, is_holder=is_holder)
        self.token = self.link.reader.new_token()
        self.chunks = 0  # How many have begun to arrive.
        self.block = 0  # That of the latest.
        self.has_spoken = False  # It has said which blocks it has.
        self.download: BlockTaker | None = download  # None once it has ended.
        self._is_aside = False
        self._credit = 0
        self._wanted = 0

    def start(self, message: Pull) -> None:
        self._credit = message.credit
        self.link.reader.sinks[self.token] = self
        self.link.send(message)

    def grant(self, credit: int) -> None:
        self._credit = credit
        self.link.send(More(self.token, credit))

    def want(self, blocks: list[int]) -> None:
        self._wanted += len(blocks)
        self._asked_at = self.link.writer.queued_bytes
        self.link.send(Want(self.token, blocks))

    @property
    def held_back(self) -> bool:
        return self.download is None or not self.download.waits_for(self)

    def place(self, offset: int, length: int) -> memoryview | None:
        assert self.download is not None
        self.block, misalignment = divmod(offset, limits.BLOCK_BYTES)
        self.chunks += 1
        is_asked_for = self.chunks <= self._credit + self._wanted
        if misalignment or length != self.download.bytes_of(self.block) or not is_asked_for:
            raise ProtocolError(f"a chunk of {length} bytes at {offset} is not one that was asked for")
        placed = self.download.place(self, self.block)
        if placed is None:
            self._traffic.received += length  # It crosses the link, though it is skipped.
            return None
        memory, self._is_aside = placed
        return memory

    async def make_pages(self) -> None:
        assert self.download is not None
        await self.download.make_pages(self.block)

    def accept(self, data: memoryview, checksum: int) -> None:
        assert self.download is not None
        self._traffic.received += len(data)
        self.download.accept(self, self.block, data, checksum, self._is_aside)

    def reject(self) -> None:
        self.end(BadBlockError())

    def end(self, ending: Ending) -> None:
        download = self.download
        if download is not None:
            self.download = None
            self.link.reader.forget(self.token)
            download.on_pull_ended(self, ending)
            self.link.send(Stop(self.token))

"""Answers a peer's pulls: turns each into a send in that peer's FIFO, or says why not."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

import trio

from .. import limits
from ..concurrency import Alarm
from ..errors import ProtocolError
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..net.bugs import report_bug
from ..store.copy import Copy
from ..store.copy_check import CopyCheck
from ..store.draft import Draft
from ..store.reading import Reading
from ..store.store import Store
from ..wire.objects import PIECE_KIND
from ..wire.peer_messages import (
    Damaged,
    Hurry,
    Missing,
    More,
    Pull,
    PullSmall,
    SendFailed,
    Stop,
    Unwant,
    Want,
)
from .block_send import BlockSend
from .scheduler import Precedence, Scheduler
from .sends import Destination, Pin, SmallSend
from .swarms import Swarms
from .traffic import TrafficTable

# What one peer may have open at once. Its own windows keep an honest one far below both.
_OPEN_PULLS = 65_536
_OPEN_SMALL_WINDOWS = 16
# What there is to tell is gathered this long, so that quick links do not mean a message a block.
_NEWS_S = 0.003


class Records(Protocol):
    """What the sender needs of the registry, which is a layer above."""

    def find(self, ids: Iterable[bytes]) -> list[Any]: ...

    def pin(self, records: Iterable[Any]) -> Pin: ...

    def was_damaged(self, id: bytes) -> bool: ...


class Sender:
    """Owns the sends to every linked peer. Each ends when its receiver says ``Stop``, or with its link.

    Its handlers run in the reader of the peer's link, and whatever reads the disk runs in that link's nursery.
    ``arriving`` finds the draft of an object that this node is still receiving, and can already relay.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        reading: Reading,
        copy_check: CopyCheck,
        records: Records,
        arriving: Callable[[bytes], Draft | None],
        traffic: TrafficTable,
    ) -> None:
        self.scheduler = scheduler
        self.express_chunks = 0  # Answers to small gets, which alone do not go through the scheduler.
        self.routes: Routes[Peer] = {
            PullSmall: self._on_pull,
            Pull: self._on_pull,
            More: self._on_more,
            Want: self._on_want,
            Unwant: self._on_unwant,
            Hurry: self._on_hurry,
            Damaged: self._on_damaged,
            Stop: self._on_stop,
        }
        self._store = store
        self._reading = reading
        self._copy_check = copy_check
        self._records = records
        self._arriving = arriving
        self._traffic = traffic
        self._swarms = Swarms()
        self._with_news: dict[BlockSend, None] = {}
        self._news_due = Alarm()
        self._destinations: dict[Peer, Destination] = {}

    def queued(self, peer: Peer) -> int:
        """How many objects are on their way to this peer."""
        destination = self._destinations.get(peer)
        if destination is None:
            return 0
        sends = destination.sends.values()
        return sum(len(send.ids) for send in sends if not (isinstance(send, BlockSend) and send.is_follower))

    def tick(self) -> None:
        self._swarms.tick()
        for destination in self._destinations.values():
            _tell_of_dealt_orders(destination)

    async def run(self) -> None:
        """Tell receivers of new blocks, new neighbours, and orders that are at their end."""
        while True:
            await self._news_due.wait()
            self._news_due.reset()
            self._swarms.tell_news()
            sends = self._with_news
            self._with_news = {}
            for send in sends:
                send.tell_news()
                if send.order.owes_word:
                    _tell_of_dealt_orders(send.destination)
            await trio.sleep(_NEWS_S)

    def _on_news(self, send: BlockSend) -> None:
        self._with_news[send] = None
        self._news_due.ring()

    def on_linked(self, peer: Peer) -> None:
        assert peer.link is not None
        traffic = self._traffic.by_peer[peer.name]
        self._destinations[peer] = Destination(peer.name, peer.link, self.scheduler, traffic)

    def on_unlinked(self, peer: Peer) -> None:
        destination = self._destinations.pop(peer)
        for token in list(destination.sends):
            self._close_send(destination, token)

    # Opening a send.

    def _on_pull(self, peer: Peer, pull: Pull | PullSmall) -> None:
        destination = self._destinations[peer]
        if pull.token <= 0 or pull.token in destination.sends or len(destination.sends) >= _OPEN_PULLS:
            raise ProtocolError("a pull reuses a token, or is one too many")
        try:
            if isinstance(pull, PullSmall):
                self._send_small(destination, pull)
            else:
                self._send_large(destination, pull)
        except ProtocolError:
            raise
        except Exception as error:
            ids = pull.ids if isinstance(pull, PullSmall) else [id for id, _ in pull.objects]
            destination.link.send(SendFailed(pull.token, ids, report_bug(error, "the sending of an object")))

    def _send_large(self, destination: Destination, pull: Pull) -> None:
        if not 0 < len(pull.objects) <= limits.PAGE_ITEMS:
            raise ProtocolError("a pull is for no object, or for too many")
        ids = [id for id, _ in pull.objects]
        sources = [self._source(id, size) for id, size in pull.objects]
        absent = [id for id, source in zip(ids, sources, strict=True) if source is None]
        # A follower takes what there is, but its sizes are believed only beside one that was checked.
        unchecked_bytes = sum(
            size for (_, size), source in zip(pull.objects, sources, strict=True) if not source
        )
        if absent and (pull.order or absent == ids or unchecked_bytes > limits.WINDOW_BYTES):
            destination.link.send(self._missing(pull.token, absent))
            return
        copies = [source for source in sources if isinstance(source, Copy)]
        for copy in copies:
            self._store.touch(copy)
            copy.has_travelled = True
        pin = self._records.pin(self._records.find(ids))
        try:
            send = BlockSend(destination, pull, sources, pin, self._reading, self._on_news)
        except BaseException:
            pin.release()
            raise
        if pull.order and pull.shares and len(copies) == len(ids):
            self._swarms.join(send, pull, lingers=copies[0].descriptor.kind == PIECE_KIND)
            if self._swarms.has_news:
                self._news_due.ring()
        send.start()
        destination.add(send)

    def _source(self, id: bytes, size: int) -> Copy | Draft | None:
        source: Copy | Draft | None = self._store.copies.get(id)
        # A replacement is not relayed: two holders that both lost their copies would wait for each other.
        if source is None and not self._records.was_damaged(id):
            source = self._arriving(id)
        copy = source.copy if isinstance(source, Draft) else source
        if copy is not None and (copy.small or copy.descriptor.size != size):
            raise ProtocolError(f"a pull of {size} bytes does not fit an object of {copy.descriptor.size}")
        return source

    def _send_small(self, destination: Destination, pull: PullSmall) -> None:
        stored = self._store.copies
        try:
            copies = [stored[id] for id in pull.ids]
        except KeyError:
            destination.link.send(self._missing(pull.token, [id for id in pull.ids if id not in stored]))
            return
        size = sum([copy.descriptor.size for copy in copies])
        parts = [copy.data for copy in copies if copy.data is not None]
        in_memory = len(parts) == len(copies)
        all_small = in_memory or all(copy.small for copy in copies)
        if not all_small or not 0 < size <= limits.BLOCK_BYTES:
            raise ProtocolError("a batch of small objects is empty, too large, or has a large one")
        if destination.small_bytes > _OPEN_SMALL_WINDOWS * limits.SMALL_WINDOW_BYTES:
            raise ProtocolError("it pulls far more than its window")

        is_piece = copies[0].descriptor.kind == PIECE_KIND
        if not in_memory:
            send = SmallSend(destination, pull, size, None, is_piece=is_piece)
            destination.add(send)
            destination.link.start_soon(send.load, copies, self._reading, partial(self._missing, pull.token))
        elif pull.urgent and size < limits.SMALL_BYTES:
            # It is too small to delay anything, so a waiting get overtakes even the chunk in the channel.
            destination.link.send_express(pull.token, b"".join(parts))
            destination.traffic.sent_from_memory += size
            self.express_chunks += 1
        else:
            destination.add(SmallSend(destination, pull, size, b"".join(parts), is_piece=is_piece))

    def _missing(self, token: int, ids: list[bytes]) -> Missing:
        return Missing(token, ids, corrupt=any(map(self._records.was_damaged, ids)))

    # What the receiver says of an open one.

    def _block_send(self, peer: Peer, token: int) -> BlockSend | None:
        send = self._destinations[peer].sends.get(token)
        return send if isinstance(send, BlockSend) else None

    def _on_more(self, peer: Peer, message: More) -> None:
        send = self._block_send(peer, message.token)
        if send is not None:
            send.order.credit = message.credit
            send.destination.wake(send)

    def _on_want(self, peer: Peer, message: Want) -> None:
        send = self._block_send(peer, message.token)
        if send is not None:
            send.order.want(message.blocks)
            send.destination.wake(send)

    def _on_unwant(self, peer: Peer, message: Unwant) -> None:
        send = self._block_send(peer, message.token)
        if send is not None:
            send.order.unwant(message.blocks)
            send.destination.wake(send)

    def _on_hurry(self, peer: Peer, message: Hurry) -> None:
        destination = self._destinations[peer]
        send = destination.sends.get(message.token)
        if send is not None:
            self.scheduler.hurry(destination.outlet, send, Precedence.of(send.precedence_bytes, urgent=True))

    def _on_damaged(self, peer: Peer, message: Damaged) -> None:
        if len(message.ids) > limits.PAGE_ITEMS:
            raise ProtocolError("more objects are said to be damaged than a pull can have")
        for id in message.ids:
            copy = self._store.copies.get(id)
            draft = self._arriving(id)
            if copy is not None:
                self._copy_check.check(copy, message.offset)
            elif draft is not None:
                self._copy_check.check_draft(draft, message.offset)

    def _on_stop(self, peer: Peer, message: Stop) -> None:
        self._close_send(self._destinations[peer], message.token)

    def _close_send(self, destination: Destination, token: int) -> None:
        send = destination.sends.get(token)
        if isinstance(send, BlockSend):
            self._swarms.leave(send)
            if self._swarms.has_news:
                self._news_due.ring()
        destination.close_send(token)


def _tell_of_dealt_orders(destination: Destination) -> None:
    """Not while a later order has new blocks for a swarm: what the receiver then wanted would delay those."""
    sends = [send for send in destination.sends.values() if isinstance(send, BlockSend)]
    for send in reversed(sends):
        if send.order.is_dealing:
            return
        send.tell_if_dealt()

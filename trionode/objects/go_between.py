"""Fetches objects for a peer that cannot reach their holders. ``detours.py`` is that peer's side."""

from collections.abc import Awaitable, Callable

import trio

from .. import limits
from ..errors import PeerUnreachableError, ProtocolError, TrionodeError
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..values.payload import Encoded
from ..wire.messages import ErrorReport
from ..wire.objects import Descriptor, Located
from ..wire.peer_messages import AskExcerpt, Bring, Brought, Dismiss, Excerpt
from .fetch import Fetch, Fetcher
from .registry import Record, RecordPins, Registry, without


class GoBetween:
    """Owns the pins of each errand's cached copies, or of its excerpt, until ``Dismiss`` or the end of the link."""

    def __init__(self, registry: Registry, fetcher: Fetcher) -> None:
        self.routes: Routes[Peer] = {
            Bring: self._on_bring,
            AskExcerpt: self._on_ask_excerpt,
            Dismiss: self._on_dismiss,
        }
        self._registry = registry
        self._fetcher = fetcher
        self._errands: dict[Peer, dict[int, Callable[[], None]]] = {}  # What ends each, by token.

    def on_unlinked(self, peer: Peer) -> None:
        for end in self._errands.pop(peer, {}).values():
            end()

    def _on_dismiss(self, peer: Peer, message: Dismiss) -> None:
        end = self._errands.get(peer, {}).pop(message.token, None)
        if end is not None:
            end()

    def _check_token(self, peer: Peer, token: int) -> None:
        if token in self._errands.setdefault(peer, {}):
            raise ProtocolError("an errand reuses a token")

    def _learn(self, asker: Peer, found: Located) -> Record:
        record = self._registry.learn_located(found)
        record.holders = without(record.holders, asker.name)  # Or each might pull from the other.
        return record

    # Ranges.

    def _on_ask_excerpt(self, peer: Peer, message: AskExcerpt) -> Awaitable[Excerpt]:
        self._check_token(peer, message.token)
        size = message.source.descriptor.size
        is_on_blocks = message.start % limits.BLOCK_BYTES == 0 and (
            message.end == size or message.end % limits.BLOCK_BYTES == 0
        )
        is_bounded = limits.SMALL_BYTES <= message.end - message.start <= limits.WINDOW_BYTES
        if not is_on_blocks or not is_bounded or message.end > size:
            raise ProtocolError(
                f"no excerpt of an object of {size} bytes runs from {message.start} to {message.end}"
            )
        pins = self._registry.pin([self._learn(peer, message.source)])
        self._errands[peer][message.token] = pins.release
        return self._make_excerpt(pins.records[0], message.start, message.end, pins)

    async def _make_excerpt(self, source: Record, start: int, end: int, pins: RecordPins) -> Excerpt:
        registry = self._registry
        await trio.lowlevel.checkpoint_if_cancelled()
        data = await self._fetcher.read(source, start, end, may_detour=False)
        descriptor = Descriptor(registry.new_id(), len(data), 0, "bytes", b"", registry.name)
        descriptor = await registry.store.borrow(descriptor, Encoded("bytes", b"", len(data), [data]))
        record = registry.learn(descriptor)
        if pins.records:  # Otherwise it was dismissed meanwhile.
            pins.extend([record])
        registry.collect(record)
        return Excerpt(descriptor)

    # Whole objects.

    def _on_bring(self, peer: Peer, message: Bring) -> Brought | Awaitable[Brought]:
        self._check_token(peer, message.token)
        for found in message.objects:
            # Two nodes that were each other's go-between would wait for ever.
            if self._fetcher.detours.is_waiting(found.descriptor.id):
                error = PeerUnreachableError("it has no link to a holder either")
                return Brought(ErrorReport.of(error), found.descriptor.id)
        records = [self._learn(peer, found) for found in message.objects]
        unready = list(records)
        wait = trio.CancelScope()

        def check_ready(*progress: object) -> None:
            while unready and self._can_send(unready[-1]):
                unready.pop()
            if not unready:
                wait.cancel()

        fetch = self._fetcher.start(records, urgent=message.urgent, progress=check_ready)
        fetch.may_detour = False
        self._errands[peer][message.token] = fetch.close
        check_ready()
        return _answer(fetch, wait)

    def _can_send(self, record: Record) -> bool:
        """A large object is passed on as it arrives, unless it replaces a damaged copy."""
        id = record.descriptor.id
        if id in self._registry.store.copies:
            return True
        return not record.damaged and self._fetcher.arriving(id) is not None


async def _answer(fetch: Fetch, wait: trio.CancelScope) -> Brought:
    try:
        with wait:
            await fetch.wait()
    except TrionodeError as error:
        return Brought(ErrorReport.of(error), error._about or None)
    return Brought()

"""Fetches objects for a peer that cannot reach their holders. ``detours.py`` is that peer's side."""

from collections.abc import Awaitable

import trio

from ..errors import PeerUnreachableError, ProtocolError, TrionodeError
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..wire.messages import ErrorReport
from ..wire.peer_messages import Bring, Brought, Dismiss
from .fetch import Fetch, Fetcher
from .registry import Record, Registry, without


class GoBetween:
    """Owns a ``Fetch`` for each errand, which pins its cached copies until ``Dismiss`` or the end of the link."""

    def __init__(self, registry: Registry, fetcher: Fetcher) -> None:
        self.routes: Routes[Peer] = {Bring: self._on_bring, Dismiss: self._on_dismiss}
        self._registry = registry
        self._fetcher = fetcher
        self._errands: dict[Peer, dict[int, Fetch]] = {}  # By token.

    def on_unlinked(self, peer: Peer) -> None:
        for fetch in self._errands.pop(peer, {}).values():
            fetch.close()

    def _on_dismiss(self, peer: Peer, message: Dismiss) -> None:
        fetch = self._errands.get(peer, {}).pop(message.token, None)
        if fetch is not None:
            fetch.close()

    def _on_bring(self, peer: Peer, message: Bring) -> Brought | Awaitable[Brought]:
        errands = self._errands.setdefault(peer, {})
        if message.token in errands:
            raise ProtocolError("an errand reuses a token")
        for found in message.objects:
            # Two nodes that were each other's go-between would wait for ever.
            if self._fetcher.detours.is_waiting(found.descriptor.id):
                error = PeerUnreachableError("it has no link to a holder either")
                return Brought(ErrorReport.of(error), found.descriptor.id)
        records = [self._registry.learn(found.descriptor, found.holders) for found in message.objects]
        for record in records:
            record.holders = without(record.holders, peer.name)  # Or each might pull from the other.
        unready = list(records)
        wait = trio.CancelScope()

        def check_ready(*progress: object) -> None:
            while unready and self._can_send(unready[-1], message.complete):
                unready.pop()
            if not unready:
                wait.cancel()

        fetch = self._fetcher.start(records, urgent=message.urgent, progress=check_ready)
        fetch.may_detour = False
        errands[message.token] = fetch
        check_ready()
        return _answer(fetch, wait)

    def _can_send(self, record: Record, complete: bool) -> bool:
        """A large object is passed on as it arrives, unless it replaces a damaged copy."""
        id = record.descriptor.id
        if id in self._registry.store.copies:
            return True
        return not complete and not record.damaged and self._fetcher.arriving(id) is not None


async def _answer(fetch: Fetch, wait: trio.CancelScope) -> Brought:
    try:
        with wait:
            await fetch.wait()
    except TrionodeError as error:
        return Brought(ErrorReport.of(error), error._about or None)
    return Brought()

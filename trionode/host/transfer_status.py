"""What a node's status says of the objects on their way to it, and of its pushes to others."""

import heapq
import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from .. import limits
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..objects.fetch import Fetcher
from ..objects.push_log import OfferedPage, PushLog
from ..store.draft import Draft
from ..transfer.arrivals import Arrival
from ..transfer.pulls import BlockPull
from ..wire.objects import PIECE_KIND, public_id
from ..wire.status import PushStatus, TransferStatus
from .memory_use import MemoryUse

_LISTED = 64  # of the transfers, and of the pushes under way
_STALL_S = 3.0  # Longer than the gap between two heartbeats can be.


class TransferReporter:
    def __init__(self, cluster: Cluster, fetcher: Fetcher, push_log: PushLog, memory_use: MemoryUse) -> None:
        self._cluster = cluster
        self._fetcher = fetcher
        self._push_log = push_log
        self._memory_use = memory_use
        self._stall_s = min(_STALL_S, cluster.timing.suspect_s)

    def count_fetching(self) -> int:
        """The pieces of a patch are left out, since the object that they make is counted."""
        arrivals = self._fetcher.arrivals
        if not self._fetcher.receiver.patching:
            return len(arrivals)
        return sum(arrival.descriptor.kind != PIECE_KIND for arrival in arrivals.values())

    async def report(self) -> tuple[tuple[TransferStatus, ...], tuple[PushStatus, ...]]:
        """The largest transfers and pushes, then the failed pushes. Objects of one size are in the order asked."""
        incoming = itertools.chain(self._under_way(), self._stranded())
        transfers = heapq.nlargest(_LISTED, incoming, key=lambda pair: pair[1].size)
        offers = heapq.nlargest(_LISTED, self._push_log.under_way, key=lambda offer: offer.size)
        offers += self._push_log.recent_failures()
        pushes = [(offer.first_id, self._push(offer)) for offer in offers]
        ids = [id for id, _ in transfers] + [id for id, _ in pushes]
        names = await self._memory_use.quick_names_of(ids)
        return (
            tuple(replace(transfer, name=names.get(id)) for id, transfer in transfers),
            tuple(replace(push, name=names.get(id)) for id, push in pushes),
        )

    def _is_silent(self, peer: Peer) -> bool:
        return not peer.usable or peer.silence_s >= self._stall_s

    def _under_way(self) -> Iterator[tuple[bytes, TransferStatus]]:
        """Each large object that is being patched or downloaded, by its id, and as yet without its name."""
        receiver = self._fetcher.receiver
        moving = {
            pull.download
            for pull in receiver.pulls
            if isinstance(pull, BlockPull)
            and pull.stalled_s < self._stall_s
            and not self._is_silent(pull.peer)
        }
        for arrival in itertools.chain(receiver.patching, *receiver.downloads.values()):
            if not isinstance(arrival.target, Draft) or not _is_shown(arrival):
                continue
            if arrival in receiver.patching:
                holder = receiver.patching[arrival]
                sources = {}
                stalled = self._is_silent(holder)
            elif arrival.download is not None:
                download, part = arrival.download
                holder = download.holder
                sources = dict(part.senders)
                stalled = download not in moving and not part.ended.is_set()
            else:
                continue
            transfer = TransferStatus(
                id=public_id(arrival.descriptor.id),
                name=None,
                source=holder.name,
                done=arrival.target.done_bytes,
                size=arrival.descriptor.size,
                sources=sources,
                patched=arrival in receiver.patching or arrival.saved_bytes > 0,
                stalled=stalled,
            )
            yield arrival.descriptor.id, transfer

    def _stranded(self) -> Iterator[tuple[bytes, TransferStatus]]:
        """The same for those that wait for a holder to come back."""
        for arrival in self._fetcher.stranded[: limits.PAGE_ITEMS]:
            is_whole_object = self._fetcher.arrivals.get(arrival.descriptor.id) is arrival
            if is_whole_object and _is_shown(arrival):
                transfer = TransferStatus(
                    id=public_id(arrival.descriptor.id),
                    name=None,
                    source=None,
                    done=0 if arrival.target is None else arrival.target.done_bytes,
                    size=arrival.descriptor.size,
                    patched=arrival.saved_bytes > 0,
                    stalled=True,
                )
                yield arrival.descriptor.id, transfer

    def _push(self, offer: OfferedPage) -> PushStatus:
        target = self._cluster.peers.get(offer.target)
        return PushStatus(
            id=public_id(offer.first_id),
            name=None,
            target=offer.target,
            objects=offer.objects,
            done=offer.done_bytes,
            size=offer.size,
            stalled=offer.error is None and (target is None or self._is_silent(target)),
            error=offer.error,
        )


def _is_shown(arrival: Arrival) -> bool:
    return arrival.descriptor.size >= limits.SMALL_BYTES and arrival.descriptor.kind != PIECE_KIND

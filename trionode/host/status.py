"""A node's picture of itself and of the cluster, for ``stats``, ``top``, the metrics and the status page."""

import heapq
import itertools
from collections.abc import Iterator

import trio
from msgspec.structs import replace

from ..concurrency import for_each
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..names.service import NameService
from ..objects.fetch import Fetcher
from ..records import PeerInfo, Statistics
from ..store.copy import Copy
from ..store.draft import Draft
from ..store.store import Store
from ..tasks.executor.executor import Executor
from ..tasks.owner.graph import Graph
from ..transfer.sender import Sender
from ..transfer.traffic import Traffic, TrafficTable
from ..wire import client_messages as ask
from ..wire.objects import PIECE_KIND, public_id
from ..wire.peer_messages import AskStatus, Status
from ..wire.status import NodeStatus, PeerStatus, TaskStatus, TransferStatus
from .account import Accounts, Caller
from .memory_use import FEW_NAMES, MemoryUse

_LISTED = 64  # transfers, and largest copies


class Inspector:
    """Reads the other parts of a node, and changes none of them."""

    def __init__(
        self,
        cluster: Cluster,
        store: Store,
        traffic: TrafficTable,
        sender: Sender,
        fetcher: Fetcher,
        name_service: NameService,
        graph: Graph,
        executor: Executor,
        accounts: Accounts,
        memory_use: MemoryUse,
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.AskPeers: self._on_ask_peers,
            ask.AskStatistics: lambda caller, message: ask.Counters(self.statistics()),
            ask.AskCluster: self._on_ask_cluster,
            ask.AskCopy: self._on_ask_copy,
        }
        self.peer_routes: Routes[Peer] = {AskStatus: self._on_ask_status}
        self._cluster = cluster
        self._store = store
        self._traffic = traffic
        self._sender = sender
        self._fetcher = fetcher
        self._name_service = name_service
        self._graph = graph
        self._executor = executor
        self._accounts = accounts
        self._memory_use = memory_use

    def _on_ask_peers(self, caller: Caller, message: ask.AskPeers) -> ask.Peers:
        peers = [peer for _, peer in sorted(self._cluster.peers.items()) if not peer.left]
        return ask.Peers([PeerInfo(it.name, it.address, it.alive, it.member.workers) for it in peers])

    async def _on_ask_cluster(self, caller: Caller, message: ask.AskCluster) -> ask.ClusterStatus:
        return ask.ClusterStatus(await self.cluster(message.largest))

    async def _on_ask_copy(self, caller: Caller, message: ask.AskCopy) -> ask.CopyReport:
        version = await self._name_service.resolve(message.name)
        copy = self._store.copies.get(version.descriptor.id)
        if copy is None:
            return ask.CopyReport(None)
        (status,) = await self._memory_use.explain([copy])
        return ask.CopyReport(status)

    async def _on_ask_status(self, peer: Peer, message: AskStatus) -> Status:
        return Status(await self.status(message.largest))

    def statistics(self) -> Statistics:
        traffic = self._traffic.total()
        return Statistics(
            bytes_sent=traffic.sent_from_memory + traffic.sent_from_disk,
            bytes_received=traffic.received,
            bytes_sent_from_memory=traffic.sent_from_memory,
            bytes_sent_from_disk=traffic.sent_from_disk,
            chunks_sent=self._sender.scheduler.chunks_sent + self._sender.express_chunks,
            scheduler_steps=self._sender.scheduler.steps,
            objects=len(self._store.copies) - len(self._store.spares),
            memory_used=self._store.memory_used,
            disk_used=self._store.disk_writer.space.used_bytes,
            workers=self._cluster.me.member.workers,
            bytes_saved=self._traffic.saved_bytes,
        )

    async def cluster(self, largest: int) -> list[NodeStatus]:
        """This node's status, then that of each peer that answers in time, by name."""
        timing = self._cluster.timing
        # On a slow link a question waits behind blocks. Finding the largest copies also takes a scan.
        patience_s = timing.suspect_s if largest else timing.suspect_s / 2
        others = []

        async def ask_one(peer: Peer) -> None:
            with trio.move_on_after(patience_s):
                answer = await peer.ask(AskStatus(largest), Status)
                if answer is not None:
                    others.append(answer.node)

        await for_each(self._cluster.alive(), ask_one)
        return [await self.status(largest), *sorted(others, key=lambda node: node.name)]

    async def status(self, largest: int = 0) -> NodeStatus:
        """``largest`` is how many of the largest copies to explain."""
        cluster = self._cluster
        store = self._store
        copies = await self._memory_use.explain(await self._largest_copies(min(largest, _LISTED)))
        transfers = await self._transfers()
        return NodeStatus(
            name=cluster.name,
            address=cluster.me.address,
            draining=cluster.draining,
            statistics=self.statistics(),
            memory_budget=store.budget_bytes,
            disk_budget=store.disk_writer.space.budget_bytes,
            spills=store.spills,
            evictions=store.evictions,
            names=self._name_service.table.count,
            clients=len(self._accounts.open_accounts) - 1,  # one is the node's own
            fetching=self._count_fetching(),
            peers=tuple(self._peer(peer) for _, peer in sorted(cluster.peers.items())),
            transfers=transfers,
            unfinished_bytes=sum(copy.descriptor.size for copy, _ in store.unfinished.values()),
            largest=tuple(copies),
            tasks=self._tasks(),
        )

    async def _largest_copies(self, count: int) -> list[Copy]:
        """Those in memory come first. The many small pieces of patches are left out."""
        largest: list[Copy] = []
        if count:
            for page in self._store.copies.pages():
                candidates = [*largest, *(it for it in page.values() if it.descriptor.kind != PIECE_KIND)]
                largest = heapq.nlargest(count, candidates, key=lambda it: (it.in_memory, it.descriptor.size))
                await trio.lowlevel.checkpoint()
        return largest

    def _tasks(self) -> TaskStatus:
        running = len([worker for worker in self._executor.pool.workers if worker.jobs])
        return TaskStatus(
            workers=self._cluster.me.member.workers,
            running=running,
            waiting=max(0, sum(self._executor.active.values()) - running),
            pending=self._graph.pending,
            done=self._graph.done,
            failed=self._graph.failed,
        )

    def _peer(self, peer: Peer) -> PeerStatus:
        traffic = self._traffic.by_peer.get(peer.name) or Traffic()
        return PeerStatus(
            name=peer.name,
            address=peer.address,
            state=peer.state,
            sent_from_memory=traffic.sent_from_memory,
            sent_from_disk=traffic.sent_from_disk,
            received=traffic.received,
            queued=self._sender.queued(peer),
        )

    def _count_fetching(self) -> int:
        """The pieces of a patch are left out, since the object that they make is counted."""
        arrivals = self._fetcher.arrivals
        if not self._fetcher.receiver.patching:
            return len(arrivals)
        return sum(arrival.descriptor.kind != PIECE_KIND for arrival in arrivals.values())

    async def _transfers(self) -> tuple[TransferStatus, ...]:
        """The largest of those under way. Objects of one size are in the order asked."""
        largest = heapq.nlargest(_LISTED, self._under_way(), key=lambda pair: pair[1].size)
        names: dict[bytes, list[str]] = {}
        if self._name_service.table.count <= FEW_NAMES:  # the status page asks every second
            names = await self._memory_use.names_of([id for id, _ in largest])
        return tuple(replace(transfer, name=next(iter(names.get(id, ())), None)) for id, transfer in largest)

    def _under_way(self) -> Iterator[tuple[bytes, TransferStatus]]:
        """Each large object that is being patched or downloaded, by its id, and as yet without its name."""
        receiver = self._fetcher.receiver
        for arrival in itertools.chain(receiver.patching, *receiver.downloads.values()):
            descriptor = arrival.descriptor
            if not isinstance(arrival.target, Draft) or descriptor.kind == PIECE_KIND:
                continue
            if arrival in receiver.patching:
                holder = receiver.patching[arrival]
                sources = {}
            elif arrival.download is not None:
                download, part = arrival.download
                holder = download.holder
                sources = dict(part.senders)
            else:
                continue
            transfer = TransferStatus(
                id=public_id(descriptor.id),
                name=None,
                source=holder.name,
                done=arrival.target.done_bytes,
                size=descriptor.size,
                sources=sources,
                patched=arrival in receiver.patching or arrival.saved_bytes > 0,
            )
            yield descriptor.id, transfer

"""A node's picture of itself and of the cluster, for ``stats``, ``top``, the metrics and the status page."""

import trio
from msgspec.structs import replace

from ..concurrency import for_each, run_together
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..names.service import NameService
from ..records import PeerInfo, Statistics
from ..store.store import Store
from ..transfer.sender import Sender
from ..transfer.traffic import Traffic, TrafficTable
from ..wire import client_messages as ask
from ..wire.peer_messages import AskStatus, Status
from ..wire.status import CopyStatus, LostNames, NodeStatus, PeerStatus
from .account import Accounts, Caller
from .lost_names import LostNameFinder
from .memory_use import MemoryUse
from .task_listing import TaskListing
from .transfer_status import TransferReporter

_LISTED_COPIES = 64
_LISTED_LOST_NAMES = 10
_PROMPT_S = 1.0  # A peer that takes longer to answer is waited for only while it is heard from.
_RECHECK_S = 0.1


class Inspector:
    """Reads the other parts of a node, and changes none of them."""

    def __init__(
        self,
        cluster: Cluster,
        store: Store,
        traffic: TrafficTable,
        sender: Sender,
        transfers: TransferReporter,
        name_service: NameService,
        tasks: TaskListing,
        accounts: Accounts,
        memory_use: MemoryUse,
        lost_names: LostNameFinder,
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
        self._transfers = transfers
        self._name_service = name_service
        self._tasks = tasks
        self._accounts = accounts
        self._memory_use = memory_use
        self._lost_names = lost_names

    def _on_ask_peers(self, caller: Caller, message: ask.AskPeers) -> ask.Peers:
        peers = [peer for _, peer in sorted(self._cluster.peers.items()) if not peer.left]
        return ask.Peers([PeerInfo(it.name, it.address, it.alive, it.member.workers) for it in peers])

    async def _on_ask_cluster(self, caller: Caller, message: ask.AskCluster) -> ask.ClusterStatus:
        nodes: list[NodeStatus] = []
        lost: list[str] = []

        async def gather_nodes() -> None:
            nodes.extend(await self.cluster(message.largest))

        async def gather_lost_names() -> None:
            lost.extend(await self._lost_names.find())

        # Each may wait a moment for a node that has just stopped, so they wait together.
        await run_together(gather_nodes, gather_lost_names)
        nodes[0] = replace(nodes[0], lost_names=LostNames(len(lost), tuple(lost[:_LISTED_LOST_NAMES])))
        return ask.ClusterStatus(nodes)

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
        answers: list[tuple[float, NodeStatus]] = []  # Each with the time at which it came.

        async def ask_one(peer: Peer) -> None:
            async def question() -> None:
                answer = await peer.ask(AskStatus(largest), Status)
                if answer is not None:
                    answers.append((trio.current_time(), answer.node))
                asking.cancel()

            async def give_up_on_silence() -> None:
                """One stopped node must not freeze the picture of all the others."""
                await trio.sleep(_PROMPT_S)
                while not peer.silence_s:
                    await trio.sleep(_RECHECK_S)
                asking.cancel()

            with trio.move_on_after(patience_s) as asking:
                await run_together(question, give_up_on_silence)

        await for_each(self._cluster.alive(), ask_one)
        own = await self.status(largest)
        now = trio.current_time()
        others = [_aged(node, now - came_at) for came_at, node in answers]
        return [own, *sorted(others, key=lambda node: node.name)]

    async def status(self, largest: int = 0) -> NodeStatus:
        """``largest`` is how many of the largest copies to explain."""
        cluster = self._cluster
        store = self._store
        memory = None
        copies: list[CopyStatus] = []
        if largest:
            memory, copies = await self._memory_use.survey(min(largest, _LISTED_COPIES))
        transfers, pushes = await self._transfers.report()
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
            fetching=self._transfers.count_fetching(),
            peers=tuple(self._peer(peer) for _, peer in sorted(cluster.peers.items())),
            transfers=transfers,
            unfinished_bytes=sum(copy.descriptor.size for copy, _ in store.unfinished.values()),
            largest=tuple(copies),
            tasks=self._tasks.status(),
            pushes=pushes,
            memory=memory,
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
            lost=peer.exited and not peer.left,
        )


def _aged(node: NodeStatus, seconds: float) -> NodeStatus:
    """An answer may have waited for slower ones. Its failures must not seem the newer for that."""
    failures = tuple(replace(failure, age_s=failure.age_s + seconds) for failure in node.tasks.failures)
    return replace(node, tasks=replace(node.tasks, failures=failures))

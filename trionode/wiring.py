"""The parts of a node, how they are connected, and what each does when a peer comes or goes.

Each part is given the others that it needs when it is made. Where a lower layer must call on a higher one, it is
given this object, of which it knows only a few methods: those at the end of the class.
"""

from collections.abc import Callable, Mapping
from functools import partial

import trio

from . import limits
from .concurrency import Alarm, Background
from .host.account import Accounts, Caller
from .host.actor_calls import ActorControl
from .host.client_connection import ClientConnection
from .host.clients import ClientTable
from .host.downloads import Downloads
from .host.foreign_refs import ForeignRefs
from .host.interface import print_output
from .host.listing import ListingCalls
from .host.local import LocalHost
from .host.lost_names import LostNameFinder
from .host.memory_use import MemoryUse
from .host.name_calls import NameCalls
from .host.new_objects import NewObjects
from .host.object_calls import ObjectCalls
from .host.opening import Opener
from .host.resolver import Resolver
from .host.status import Inspector
from .host.task_calls import TaskCalls
from .host.task_listing import TaskListing
from .host.trackers import TrackerCalls
from .host.transfer_status import TransferReporter
from .host.upkeep_calls import UpkeepCalls
from .mesh.cluster import Cluster
from .mesh.forgetting import Forgetting
from .mesh.liveness import Liveness
from .mesh.membership import Membership
from .mesh.peer import Peer
from .mesh.router import Router
from .names.claims import Claims
from .names.publish import Publisher
from .names.service import NameService
from .names.sync import NameSync
from .net.auth.gate import Gate
from .net.stream import Stream
from .objects.fetch import Fetcher
from .objects.go_between import GoBetween
from .objects.holds import Holds
from .objects.inboxes import Inboxes
from .objects.keep import Keeper
from .objects.push import Pusher
from .objects.registry import Registry
from .objects.saving import Saver
from .patches.applying import PatchApplier
from .patches.bases import Bases
from .patches.making import PatchMaker
from .patches.table import PatchTable
from .patches.work import PatchWork
from .store.copy import Copy
from .store.copy_check import CopyCheck
from .store.disk.writer import DiskWriter
from .store.draft import Draft
from .store.reading import Reading
from .store.store import Store
from .tasks.code.folders import CodeFolders
from .tasks.executor.executor import Executor
from .tasks.owner.owner import Owner
from .transfer.arrivals import Arrival
from .transfer.scheduler import Scheduler
from .transfer.sender import Sender
from .transfer.traffic import TrafficTable
from .upkeep.base_saving import BaseSaver
from .upkeep.drain import Drain
from .upkeep.drop import Dropper
from .upkeep.giving_up import GivingUp
from .upkeep.recovery import Recovery
from .upkeep.repair import Repair
from .upkeep.stopping import Stopper
from .wire.handshake import Identity
from .wire.peer_messages import Heartbeat
from .wire.work import LogEntry
from .world import World

_TIDY_S = 0.25  # between looks for memory and files that can be given back


class Parts:
    """Everything that runs inside one node. All of it runs on one event loop, so none of it takes a lock."""

    def __init__(
        self,
        cluster: Cluster,
        gate: Gate,
        disk_writer: DiskWriter,
        memory_bytes: int,
        worker_environment: Mapping[str, str],
        world: World,
        background: Background,
        *,
        delta: bool,
        stoppable: bool,
    ) -> None:
        self.cluster = cluster
        self.background = background
        self.store = Store(
            memory_bytes, disk_writer, self, world.run_thread, world.run_pages, shared=world.shared_memory
        )
        self.peer_router = Router[Peer]()
        self.liveness = Liveness(cluster, self)
        self.membership = Membership(cluster, self.liveness, self.peer_router, gate, background, world.random)
        self.forgetting = Forgetting(
            cluster, self.liveness, self.membership, disk_writer, background, world.unix_time
        )
        self._make_objects()
        self._make_patches(enabled=delta)
        self._make_names(world)
        self._make_upkeep(stoppable=stoppable)
        self._make_tasks(worker_environment, world)
        self._make_host()
        self._add_peer_routes()

    def _add_peer_routes(self) -> None:
        for routes in (
            self.liveness.routes,
            self.membership.routes,
            self.forgetting.routes,
            self.sender.routes,
            self.fetcher.receiver.routes,
            self.holds.routes,
            self.holds.scouts.routes,
            self.go_between.routes,
            self.keeper.routes,
            self.inboxes.routes,
            self.pusher.routes,
            self.patch_maker.routes,
            self.name_service.routes,
            self.name_sync.routes,
            self.claims.routes,
            self.publisher.routes,
            self.giving_up.routes,
            self.executor.routes,
            self.owner.routes,
            self.owner.lineage_keeper.routes,
            self.foreign_refs.peer_routes,
            self.inspector.peer_routes,
            self.task_listing.peer_routes,
        ):
            self.peer_router.add(routes)

    def _make_objects(self) -> None:
        cluster = self.cluster
        self.repair_due = Alarm()
        self.traffic = TrafficTable()
        self.registry = Registry(cluster.name, cluster.me.member.incarnation, self.store)
        self.saver = Saver(self.registry, cluster.timing)
        self.holds = Holds(cluster, self.background, self.registry, self.repair_due)
        self.fetcher = Fetcher(cluster, self.background, self.registry, self.holds, self, self.traffic)
        self.go_between = GoBetween(self.registry, self.fetcher)
        self.keeper = Keeper(
            cluster, self.background, self.registry, self.holds, self.fetcher, self.saver, self.repair_due
        )
        self.reading = Reading(self.store, self.keeper.on_damage)
        self.copy_check = CopyCheck(self.store, self.keeper.on_damage)
        self.scheduler = Scheduler()
        self.sender = Sender(
            self.scheduler,
            self.store,
            self.reading,
            self.copy_check,
            self.registry,
            self.fetcher.arriving,
            self.traffic,
        )
        self.inboxes = Inboxes(cluster, self.registry, self.keeper)
        self.pusher = Pusher(cluster, self.registry, self.keeper, self.inboxes)

    def _make_patches(self, *, enabled: bool) -> None:
        registry = self.registry
        table = PatchTable(registry)
        work = PatchWork(self.store)
        self.patch_work = work
        self.bases = Bases(self.cluster, registry, self.saver, table, enabled=enabled)
        self.patch_maker = PatchMaker(
            self.cluster, self.background, registry, self.fetcher, self.bases, table, work
        )
        self.patch_applier = PatchApplier(
            self.cluster.timing, registry, self.fetcher, self.reading, self.traffic, self.bases, table, work
        )

    def _make_names(self, world: World) -> None:
        cluster = self.cluster
        registry = self.registry
        self.name_service = NameService(
            cluster, registry, self.holds, self.saver, self.bases, self.repair_due
        )
        self.name_sync = NameSync(cluster, self.name_service, self.holds)
        self.claims = Claims(cluster, self.name_service)
        self.publisher = Publisher(
            cluster,
            registry,
            self.name_service,
            self.claims,
            self.saver,
            self.fetcher,
            self.keeper,
            self.pusher,
            world.unix_time,
        )

    def _make_upkeep(self, *, stoppable: bool) -> None:
        cluster = self.cluster
        registry = self.registry
        self.repair = Repair(
            cluster, registry, self.holds, self.name_service, self.keeper, self.pusher, self.repair_due
        )
        self.drain = Drain(
            cluster,
            self.membership,
            registry,
            self.holds,
            self.name_service,
            self.name_sync,
            self.pusher,
            self.saver,
        )
        self.recovery = Recovery(cluster, registry, self.keeper, self.name_service, self.bases)
        self.base_saver = BaseSaver(cluster, registry, self.bases, self.patch_work)
        self.giving_up = GivingUp(cluster, registry, self.holds, self.keeper, self.saver, self.bases)
        self.dropper = Dropper(cluster, registry, self.holds, self.name_service, self.claims, self.giving_up)
        self.stopper = Stopper(cluster, self.drain, self.repair_due, enabled=stoppable)

    def _make_tasks(self, worker_environment: Mapping[str, str], world: World) -> None:
        launcher = world.make_launcher(self.store.arena.segment, worker_environment, self.background)
        self.code_folders = CodeFolders(self.cluster.name, self.background, world.run_thread)
        self.executor = Executor(
            self.cluster,
            self.background,
            self.registry,
            self.fetcher,
            self.reading,
            self.code_folders,
            launcher,
        )
        self.owner = Owner(
            self.cluster,
            self.background,
            self.registry,
            self.holds,
            self.fetcher,
            self.executor.count_foreign_jobs,
            self._print_task_output,
        )

    def _make_host(self) -> None:
        cluster = self.cluster
        registry = self.registry
        table = self.name_service.table
        resolver = Resolver(registry, self.holds, self.fetcher, self.name_service, self.owner)
        opener = Opener(self.store, self.reading, resolver, self.fetcher)
        new_objects = NewObjects(cluster, registry)
        self.accounts = Accounts(self.store, resolver, self.owner)
        self.foreign_refs = ForeignRefs(cluster, registry, resolver, self.holds, self.owner)
        self.task_listing = TaskListing(cluster, self.owner, self.executor)
        self.memory_use = MemoryUse(registry, table, self.accounts, self.executor)
        self.listing = ListingCalls(cluster, registry, resolver, self.holds, table)
        self.lost_names = LostNameFinder(cluster, registry, self.holds, table, self.listing)
        self.inspector = Inspector(
            cluster,
            self.store,
            self.traffic,
            self.sender,
            TransferReporter(cluster, self.fetcher, self.pusher.log, self.memory_use),
            self.name_service,
            self.task_listing,
            self.accounts,
            self.memory_use,
            self.lost_names,
        )
        session_router = Router[Caller](
            self.accounts.routes,
            new_objects.routes,
            ObjectCalls(cluster, resolver, self.fetcher, self.pusher, self.inboxes).routes,
            NameCalls(
                cluster,
                registry,
                resolver,
                self.holds,
                self.pusher,
                self.name_service,
                self.publisher,
                self.listing,
            ).routes,
            self.listing.routes,
            UpkeepCalls(resolver, self.dropper, self.stopper, self.forgetting).routes,
            TaskCalls(registry, resolver, self.owner).routes,
            TrackerCalls(self.background, resolver, self.foreign_refs).routes,
            ActorControl(cluster, self.background, resolver, self.owner, self.executor.actors).routes,
            self.foreign_refs.routes,
            self.inspector.routes,
            self.task_listing.routes,
        )
        self._make_sessions(session_router, resolver, opener, new_objects)

    def _make_sessions(
        self, session_router: Router[Caller], resolver: Resolver, opener: Opener, new_objects: NewObjects
    ) -> None:
        """The two ways to the host's handlers: the node's own session, and its clients."""
        cluster = self.cluster
        own_account = self.accounts.open("this node", print_output)
        self.local_host = LocalHost(cluster.name, own_account, session_router, new_objects, opener)
        open_downloads = partial(
            Downloads,
            node_name=cluster.name,
            scheduler=self.scheduler,
            store=self.store,
            resolver=resolver,
            opener=opener,
            copy_check=self.copy_check,
        )
        self.started = trio.Event()  # Set once the peers have been tried, and the names are in step.
        connect = partial(
            ClientConnection,
            cluster=cluster,
            started=self.started,
            stopper=self.stopper,
            background=self.background,
            accounts=self.accounts,
            graph=self.owner.graph,
            resolver=resolver,
            session_router=session_router,
            new_objects=new_objects,
            open_downloads=open_downloads,
        )
        self.clients = ClientTable(cluster, self.accounts, connect)

    # What runs.

    def start_loops(self) -> None:
        """The node's own tasks. What is done for one connection runs in that link's nursery instead."""
        for loop in (
            self._run_clock,
            self._run_loopback,
            self._run_tidying,
            self.store.run_commits,
            self.scheduler.run,
            self.sender.run,
            self.holds.run,
            self.holds.run_pruning,
            self.saver.run,
            self.repair.run,
            self.recovery.run,
            self.owner.run,
            self.executor.run,
            self.local_host.run_sweeper,
        ):
            self.background.keep_running(loop)
        if self.base_saver.is_enabled:
            self.background.keep_running(self.base_saver.run)
            self.background.keep_running(self.base_saver.run_noting_peers)

    async def accept(self, stream: Stream, identity: Identity) -> None:
        """Serve an authenticated connection until it ends."""
        if identity.role == "node":
            await self.membership.accept(stream, identity)
        else:
            await self.clients.accept(stream, identity)

    async def _run_clock(self) -> None:
        while True:
            await trio.sleep(self.cluster.timing.tick_s)
            self.liveness.tick()
            self.forgetting.tick()
            self.fetcher.receiver.check_progress()
            self.sender.tick()
            self.patch_maker.tick()
            self.owner.tick()
            self.task_listing.tick()
            self.executor.pool.tick()
            self.clients.tick()
            self.accounts.reclaim()

    async def _run_loopback(self) -> None:
        me = self.cluster.me
        while True:
            self.peer_router.dispatch(me, await me.receive())

    async def _run_tidying(self) -> None:
        while True:
            await trio.sleep(min(self.cluster.timing.tick_s, _TIDY_S))
            await self.store.tidy(limits.IDLE_MEMORY_S)

    # What happens to a peer, and in which order. ``Liveness`` calls these.

    def on_linked(self, peer: Peer) -> None:
        # Our holds go first: the names that follow could free a copy there that we have a ref to.
        self.holds.repeat_holds(peer)
        self.forgetting.on_linked(peer)
        self.sender.on_linked(peer)
        self.inboxes.on_linked(peer)
        self.owner.on_linked(peer)
        self.executor.actors.tell_load(peer)
        self.name_service.tell_recent(peer)
        self.name_sync.start(peer)
        self.repair_due.ring()
        self.base_saver.on_linked()

    def on_unlinked(self, peer: Peer) -> None:
        self.sender.on_unlinked(peer)
        self.go_between.on_unlinked(peer)
        self.name_sync.on_unlinked(peer)

    def on_down(self, peer: Peer) -> None:
        self.owner.on_down(peer)
        self.executor.on_down(peer)
        self.repair_due.ring()

    def on_gone(self, peer: Peer) -> None:
        self.holds.end_holds(peer)
        self.inboxes.forget_sender(peer)

    def on_forgotten(self, peer: Peer) -> None:
        self.membership.compare_anew()
        self.traffic.forget(peer.name)
        self.fetcher.detours.on_forgotten(peer)
        self.holds.prune_soon()
        self.bases.drop_if_alone()
        self.owner.on_forgotten(peer)

    def on_changed(self, peer: Peer) -> None:
        # The receiver gives back what was queued for a peer that is no use, before the fetcher chooses again.
        self.fetcher.receiver.on_peer_changed(peer)
        self.fetcher.on_peer_changed(peer)
        self.claims.on_peer_changed(peer)
        self.owner.on_peer_changed(peer)

    def on_heartbeat(self, peer: Peer, message: Heartbeat) -> None:
        self.membership.on_heartbeat(peer, message)
        self.name_sync.on_heartbeat(peer, message)

    # What lower layers ask of higher ones.

    def names_digest(self) -> int:
        return self.name_service.table.digest

    def count_foreign_jobs(self, peer: Peer) -> int:
        return self.executor.count_foreign_jobs(peer)

    def is_needed(self, id: bytes) -> bool:
        return self.registry.is_pinned(id)

    def describe_readers(self) -> str:
        return self.memory_use.describe_readers()

    async def give_up_patches(self) -> bool:
        return await self.patch_maker.give_way()

    async def give_up_lineage(self, needed_bytes: int, helps: Callable[[Copy], bool]) -> bool:
        return await self.owner.lineage_keeper.free_here(needed_bytes, helps)

    def has_base(self, arrival: Arrival) -> bool:
        return self.patch_applier.has_base(arrival)

    async def patch(
        self, arrival: Arrival, draft: Draft, holder: Peer, on_block: Callable[[int], None]
    ) -> None:
        await self.patch_applier.patch(arrival, draft, holder, on_block)

    def _print_task_output(self, submitter: int, output: str | LogEntry) -> None:
        self.accounts.print_output(submitter, output)

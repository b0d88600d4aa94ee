"""Changes names across the cluster. A name moves only once its new object is safe."""

import logging
from collections.abc import Awaitable, Callable

import trio

from .. import limits
from ..concurrency import for_each
from ..errors import ClosedError, LimitError, PeerUnreachableError, StoreFullError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..objects.fetch import Fetcher
from ..objects.keep import Keeper
from ..objects.push import Pusher
from ..objects.registry import Record, Registry, adding
from ..objects.saving import Saver
from ..wire.messages import ErrorReport
from ..wire.objects import NameState, Version
from ..wire.peer_messages import Secure, Secured
from .change import NameChange
from .claims import Claims
from .history import Naming, check_still_kept, next_version
from .service import NameService, taken

log = logging.getLogger("trionode")

_TRIES = 4  # to find a keeper, while those that we found keep leaving


class Publisher:
    """Giving a name has two steps, because the first may fail and the second frees the old object.

    1. Secure the object: some node that is staying keeps it and, if any keeper has a data directory, at
       least one has it on disk.
    2. Commit the name: every responsive node applies it, and one of those disks records it.
    """

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        name_service: NameService,
        claims: Claims,
        saver: Saver,
        fetcher: Fetcher,
        keeper: Keeper,
        pusher: Pusher,
        unix_time: Callable[[], float],
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._name_service = name_service
        self._saver = saver
        self._fetcher = fetcher
        self._keeper = keeper
        self._pusher = pusher
        self._claims = claims
        self._unix_time = unix_time
        self._untold: dict[NameChange, None] = {}  # Made here, and still on their way to the peers.
        self.routes: Routes[Peer] = {Secure: self._on_secure}

    async def assign(self, name: str, record: Record, naming: Naming, *, replace: bool) -> Version:
        """The caller has a ref to ``record``. Returns the new version."""
        table = self._name_service.table
        disks = await self._secure(record, name)
        async with self._claims.claim(name) as stamp:
            previous = table.resolve(name)
            if previous is not None and not replace:
                raise taken(name)
            if naming.restores is not None:
                check_still_kept(name, previous, naming.restores)
            if table.count >= limits.NAMES and previous is None:
                raise LimitError(f"the cluster has {limits.NAMES} names, which is the limit: delete some")
            version = next_version(previous, stamp, record.descriptor, naming, self._unix_time())
            change = await self._commit([name], table.propose(name, version))
        if disks:
            await change.require_beside(record.descriptor.id, disks)
        change.require_recorded()
        return version

    async def delete(self, names: list[str]) -> list[str]:
        """Remove up to a page of names, as one change unless their histories are long. Returns the missing."""
        table = self._name_service.table
        remaining = dict.fromkeys(names)
        missing = set()
        while remaining:
            async with self._claims.claim_many(list(remaining)) as claimed:
                for name in claimed:
                    del remaining[name]
                    if table.resolve(name) is None:
                        missing.add(name)
                found = [name for name in claimed if name not in missing]
                if not found:
                    continue
                states = [state for name in found for state in table.propose_delete(name)]
                change = await self._commit(found, states)
            await change.require_a_server()
            change.require_recorded()
        return [name for name in names if name in missing]

    # Committing a change. It must reach the keepers before this node's holds end, by a release or a goodbye.
    # Otherwise they would free the new object, and then the old one when they heard of the name.

    async def _commit(self, names: list[str], states: list[NameState]) -> NameChange:
        if self._cluster.leaving:
            raise ClosedError(
                f"node {self._cluster.name!r} is closing, and changes no more names: use another"
            )
        change = NameChange(self._cluster, self._name_service, names, states)
        self._untold[change] = None
        try:
            await change.tell_everyone()
        except trio.Cancelled:
            change.send_now()  # The caller is about to release its ref.
            raise
        finally:
            del self._untold[change]
        return change

    def before_goodbye(self) -> None:
        for change in self._untold:
            change.send_now()

    # Securing an object.

    async def _secure(self, record: Record, name: str) -> list[Peer]:
        """Returns the keepers that have the object on disk."""
        cluster = self._cluster
        for _ in range(_TRIES):
            keepers, problem = await self._ask_keepers(record)
            disks = [keeper for keeper in keepers if keeper.member.durable]
            if disks:
                return disks
            if not keepers and problem is None:
                if self._name_service.table.resolve(name) is None and self._is_held_out_of_reach(record):
                    log.warning("naming %r, though the node that keeps its object is out of reach", name)
                    return []
                await self._find_a_keeper(record)
            elif cluster.me.member.durable and not cluster.draining and not self._is_kept_here(record):
                await self._pusher.keep_here(record)
            elif problem is not None:
                raise problem.exception()
            else:
                return []
        raise PeerUnreachableError(
            "the nodes that keep this object keep leaving: try again when they are steady"
        )

    def _is_kept_here(self, record: Record) -> bool:
        return self._registry.keeps(record.descriptor.id)

    def _is_held_out_of_reach(self, record: Record) -> bool:
        """Whether our hold keeps it beyond a partition, on a node that has no disk to promise.

        A new name for such an object replaces nothing, and reaches that node before the hold ends.
        """
        if not record.confirmed or record.held_through or record.descriptor.id in self._registry.store.copies:
            return False
        holders = [
            peer for peer in self._cluster.among(record.holders) if not peer.exited and not peer.refused
        ]
        return bool(holders) and not any(peer.alive or peer.member.durable for peer in holders)

    async def _ask_keepers(self, record: Record) -> tuple[list[Peer], ErrorReport | None]:
        """The nodes that have secured the object, and the error of one whose disk failed."""
        cluster = self._cluster
        message = Secure(record.descriptor.id)
        keepers: list[Peer] = []
        problems: list[ErrorReport] = []

        async def ask(node: Peer) -> None:
            try:
                if node is cluster.me:
                    answer: Secured | None = await self._on_secure(node, message)
                else:
                    record.held_at = adding(record.held_at, node.name)
                    answer = await node.ask(message, Secured)
            except StoreFullError as error:
                problems.append(ErrorReport.of(error))
            else:
                if answer is not None and answer.kept:
                    keepers.append(node)

        # Any node may have pushed it anywhere, unless none has even heard of it.
        private = self._is_kept_here(record) and not (record.holders or record.holds or record.held_at)
        await for_each([cluster.me] if private else [cluster.me, *cluster.alive()], ask)
        return keepers, next(iter(problems), None)

    async def _find_a_keeper(self, record: Record) -> None:
        """Only caches and draining nodes have the object, if any node does."""
        cluster = self._cluster
        holders = [peer for peer in cluster.alive() if peer.name in record.holders]
        if not holders:
            # This waits for a holder that is only suspect, and otherwise raises with the reason.
            with self._fetcher.start([record], urgent=True) as fetch:
                await fetch.wait()
        if cluster.draining and not cluster.alive():
            raise ClosedError(
                f"node {cluster.name!r} is draining, and no other can keep the object: start one"
            )
        await self._pusher.top_up(record, 1, self._pusher.candidates(record), durable=True, stand_in=True)

    def _on_secure(self, peer: Peer, message: Secure) -> Awaitable[Secured]:
        """The copy is marked before this returns, so that a drain which begins afterwards will see it."""
        record = self._registry.records.get(message.id)
        kept = record is not None and self._is_kept_here(record) and not self._cluster.draining
        if record is not None and kept:
            if peer is not self._cluster.me:
                record.holds = adding(record.holds, peer.name)
            self._keeper.rely_on(message.id)
            self._saver.await_name(self._registry.store.copies[message.id])
        return self._save(message.id, kept)

    async def _save(self, id: bytes, kept: bool) -> Secured:
        if kept:
            await self._saver.save([id])
        return Secured(kept and id in self._registry.store.copies)

"""The caller's side of a drop: decides what may go, and asks the nodes to give it up."""

from collections.abc import Sequence
from dataclasses import dataclass

import trio

from ..concurrency import for_each
from ..errors import ConfigError, TrionodeError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..names.claims import Claims
from ..names.history import kept_versions
from ..names.service import NameService, Wanted
from ..objects.holds import Holds
from ..objects.registry import Record, RecordRefs, Registry, without
from ..wire.messages import ErrorReport
from ..wire.objects import pages, public_id
from ..wire.peer_messages import GivenUp, GiveUp
from .giving_up import GivingUp


@dataclass
class _Unwanted:
    """An object that is to leave the nodes."""

    record: Record
    label: str  # What an error calls it.
    copies: int = 1  # How many kept copies must remain.
    must_go: bool = False  # False for a name's earlier version, which stays where it cannot be spared.
    names: int = 0  # How many of its names and versions ``copies`` takes into account.


class Dropper:
    """Each drop runs in its caller's task.

    What keeps it safe is each node's own check, in ``GivingUp``. The check here lets a refusal come before
    anything has gone, and the claims make racing drops take turns, so that one of them succeeds.
    """

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        holds: Holds,
        name_service: NameService,
        claims: Claims,
        giving_up: GivingUp,
    ) -> None:
        self._cluster = cluster
        self._registry = registry
        self._holds = holds
        self._name_service = name_service
        self._claims = claims
        self._giving_up = giving_up

    async def drop(self, records: Sequence[Record], names: Sequence[str], node_names: Sequence[str]) -> int:
        """The caller has a ref to each record. Returns how many earlier versions of the names had to stay."""
        nodes = [self._cluster.find(name) for name in node_names]
        for node in nodes:
            if node is not self._cluster.me:
                await node.wait_linked()
        refs = self._registry.refer()
        try:
            unwanted = await self._collect(records, names, refs)
            for page in pages(unwanted):
                await self._check(page, node_names)
            left = 0
            for page in pages(unwanted):
                left += await self._drop_in_turn(page, nodes)
            return left
        finally:
            await refs.release_in_pages()

    async def _collect(
        self, records: Sequence[Record], names: Sequence[str], refs: RecordRefs
    ) -> list[_Unwanted]:
        found: dict[bytes, _Unwanted] = {}
        for page in pages(names):
            for name in page:
                current = await self._name_service.resolve(name)
                for version in kept_versions(current):
                    record = self._name_service.record_of(version)
                    refs.extend([record])
                    label = Wanted(name, 1, None if version is current else version.number).label()
                    item = found.setdefault(version.descriptor.id, _Unwanted(record, label))
                    item.copies = max(item.copies, version.copies)
                    item.must_go |= version is current
                    item.names += 1
            await trio.lowlevel.checkpoint()
        for record in records:
            id = record.descriptor.id
            found.setdefault(id, _Unwanted(record, f"object {public_id(id)}")).must_go = True
        # Another name of the same object may ask for more copies. Only a search of all names shows that.
        shared = {id for id, item in found.items() if item.record.names > item.names}
        if shared:
            wanted = await self._name_service.copies_wanted(lambda id, copies: id in shared)
            for id, need in wanted.items():
                if need.copies > found[id].copies or not found[id].names:
                    found[id].copies = need.copies
                    found[id].label = need.label()
        return list(found.values())

    async def _check(self, page: Sequence[_Unwanted], node_names: Sequence[str]) -> None:
        cluster = self._cluster
        required = [item for item in page if item.must_go]
        kept_at = await self._holds.survey([item.record for item in required], cluster.alive())
        for item in required:
            id = item.record.descriptor.id
            keepers = {other.member.name for other in kept_at.get(id, ())}
            if self._registry.keeps(id) and not cluster.draining:
                keepers.add(cluster.name)
            staying = keepers.difference(node_names)
            holders = [name for name in node_names if name in self._registry.locate(item.record).holders]
            needed = item.copies if len(staying) < len(keepers) else 1
            if holders and len(staying) < needed:
                raise _too_few(item, holders, len(staying))

    async def _drop_in_turn(self, page: Sequence[_Unwanted], nodes: list[Peer]) -> int:
        # An id is claimed as if it were a name. If it is one too, a change of that name merely waits.
        remaining = {item.record.descriptor.id.hex(): item for item in page}
        left = 0
        while remaining:
            async with self._claims.claim_many(list(remaining)) as claimed:
                left += await self._drop([remaining.pop(key) for key in claimed], nodes)
        return left

    async def _drop(self, items: list[_Unwanted], nodes: list[Peer]) -> int:
        """One node's failure does not stop the others."""
        by_id = {item.record.descriptor.id: item for item in items}
        message = GiveUp({id: item.copies for id, item in by_id.items()}, [node.name for node in nodes])
        failures: list[ErrorReport] = []
        left: set[bytes] = set()

        async def ask(node: Peer) -> None:
            try:
                if node is self._cluster.me:
                    answer = await self._giving_up.give_up(message)
                else:
                    answer = await node.call(message, GivenUp)
            except TrionodeError as error:
                failures.append(ErrorReport.of(error))
                return
            refused = set(answer.refused)
            for id, item in by_id.items():
                if id not in refused:
                    item.record.holders = without(item.record.holders, node.name)
                elif item.must_go:
                    failures.append(ErrorReport.of(_refused_by(item, node)))
                else:
                    left.add(id)

        await for_each(nodes, ask)
        if failures:
            raise failures[0].exception()
        return len(left)


def _too_few(item: _Unwanted, holders: list[str], staying: int) -> ConfigError:
    start = f"cannot drop {item.label} from {', '.join(map(repr, holders))}"
    if not staying:
        return ConfigError(
            f"{start}, since no other live node keeps it: push it to one first or, to be rid of it, delete its name"
        )
    return ConfigError(
        f"{start}, since it was put with copies={item.copies}, and that would leave {staying}: "
        "push it to another node first"
    )


def _refused_by(item: _Unwanted, node: Peer) -> ConfigError:
    return ConfigError(
        f"cannot drop {item.label} from {node.name!r}, since too few of the nodes that it reaches keep it safely "
        f"(it needs {item.copies}), or a push came meanwhile: push it to another node, and try again"
    )

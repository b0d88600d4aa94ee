"""What this node knows of each object, and what keeps its copy alive."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Self

import trio
from msgspec import Struct

from .. import limits
from ..store.id_table import IdTable
from ..store.store import Store
from ..wire.objects import Descriptor, Located, make_id


class Record(Struct, gc=False, eq=False):
    """It lives, with this node's copy, while a ref, a pin, a name or a hold points at it."""

    descriptor: Descriptor
    refs: int = 0  # this node's sessions and tasks; they make it hold the object at other nodes too
    pins: int = 0  # work under way here; it also keeps a cached copy from being evicted
    names: int = 0
    holds: tuple[str, ...] = ()  # the peers that have refs
    holders: tuple[str, ...] = ()  # the peers believed to have a copy: a hint, never relied on
    held_at: tuple[str, ...] = ()  # the peers that have been told of our refs, and are owed a release
    held_through: tuple[str, ...] = ()  # those of them that hold it for us at keepers that we have no link to
    confirmed: bool = False  # a holder has acknowledged them
    damaged: bool = False  # our copy, or the last one anywhere, failed its checksum
    dropped: bool = False  # a user dropped our copy while it was pinned, so it goes with the last pin
    base: bytes | None = None  # an earlier object that it probably resembles: a hint for patches
    on_unused: "Callable[[Record], bool] | None" = None  # whether it stays all the same, as a spare copy


def adding(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return names if name in names else (*names, name)


def without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(other for other in names if other != name) if name in names else names


class _Handle(ABC):
    """Keeps some records alive until it is released, which ``with`` does. Releasing twice is harmless."""

    __slots__ = ("_registry", "records")

    def __init__(self, registry: "Registry", records: Iterable[Record]) -> None:
        self._registry = registry
        self.records: list[Record] = []
        self.extend(records)

    @abstractmethod
    def extend(self, records: Iterable[Record]) -> None: ...

    @abstractmethod
    def release(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class RecordPins(_Handle):
    """Work under way on this node uses these objects, so even a cached copy of one is not evicted."""

    __slots__ = ()

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            record.pins += 1
            self.records.append(record)

    def release(self) -> None:
        records = self.records
        self.records = []
        for record in records:
            record.pins -= 1
            if not record.pins:
                self._registry.collect(record)


class RecordRefs(_Handle):
    """Refs to these objects, which also make other nodes hold their copies for this one."""

    __slots__ = ()

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            record.refs += 1
            self.records.append(record)

    def release(self) -> None:
        records = self.records
        self.records = []
        self._registry.purposes.pop(self, None)
        for record in records:
            self._registry.unref(record)

    async def release_in_pages(self) -> None:
        """The same for a long list, without stalling the event loop. A cancellation does not cut it short."""
        while len(self.records) > limits.PAGE_ITEMS:
            for _ in range(limits.PAGE_ITEMS):
                self._registry.unref(self.records.pop())
            await trio.lowlevel.cancel_shielded_checkpoint()
        self.release()


class Registry:
    """Owns the record of every object that something on this node points at.

    When the last ref, pin, name and hold of a record have ended, it goes, and this node's copy with it. Work
    takes pins and refs as handles. Only the tables that keep refs for good, a session's and the task graph's,
    call ``ref`` and ``unref`` themselves.
    """

    def __init__(self, name: str, incarnation: int, store: Store) -> None:
        self.name = name
        self.store = store
        self.records = IdTable[Record]()
        self.releases: defaultdict[str, list[bytes]] = defaultdict(list)  # owed to each peer
        self.released = trio.lowlevel.ParkingLot()  # woken when a release becomes owed
        # The copies that a user's drop is about to take. No other node may count on one.
        self.dropping: dict[bytes, None] = {}
        self.purposes: dict[RecordRefs, str] = {}  # what each open handle of refs is for, as `stats` says it
        self._incarnation = incarnation
        self._counter = 0

    async def close(self) -> None:
        self.purposes.clear()
        for page in self.records.pages():
            for id, record in page.items():
                record.on_unused = None  # The garbage collector would not undo this cycle.
                self.records.pop(id)
            await trio.lowlevel.checkpoint()

    def new_id(self) -> bytes:
        self._counter += 1
        return make_id(self._incarnation, self._counter)

    def create(self, descriptor: Descriptor) -> Record:
        """A new object of this node's, with one ref."""
        record = Record(descriptor, 1, confirmed=True)
        self.records[descriptor.id] = record
        return record

    def learn(self, descriptor: Descriptor, holders: tuple[str, ...] = ()) -> Record:
        """The caller must at once make something point at the record, or ``collect`` it."""
        record = self.records.get(descriptor.id)
        if record is None:
            record = Record(descriptor, holders=without(holders, self.name))
            self.records[descriptor.id] = record
        elif holders != record.holders:
            for holder in holders:
                if holder != self.name and holder not in record.holders:
                    record.holders += (holder,)
        return record

    def learn_located(self, found: Located) -> Record:
        record = self.learn(found.descriptor, found.holders)
        record.base = record.base or found.base
        return record

    def locate(self, record: Record) -> Located:
        here = record.descriptor.id in self.store.copies
        holders = (self.name, *record.holders) if here else record.holders
        return Located(record.descriptor, holders, record.base)

    def keeps(self, id: bytes) -> bool:
        """Whether this node has a copy that is more than a cache."""
        copy = self.store.copies.get(id)
        return copy is not None and copy.kept

    def drop_copy(self, record: Record) -> None:
        """Remove this node's copy, whatever points at it. Work that is under way has a cached one until it ends."""
        id = record.descriptor.id
        self.store.disk_writer.marks.remove(id)
        record.dropped = record.pins > 0
        if record.dropped:
            self.store.make_spare(id)
        else:
            self.store.remove(id)

    def collect(self, record: Record) -> None:
        if record.dropped and not record.pins:
            record.dropped = False
            if not self.keeps(record.descriptor.id):  # A push may have come since.
                self.store.remove(record.descriptor.id)
        if record.refs or record.pins or record.names or record.holds:
            return
        id = record.descriptor.id
        if self.records.get(id) is not record:
            return
        self.store.disk_writer.marks.remove(id)
        if record.on_unused is None or not record.on_unused(record):
            self.records.pop(id)
            self.store.remove(id)

    def find(self, ids: Iterable[bytes]) -> list[Record]:
        """The records with these ids, less any that have gone."""
        return [record for record in map(self.records.get, ids) if record is not None]

    def refer(self, records: Iterable[Record] = (), purpose: str = "a call under way") -> RecordRefs:
        refs = RecordRefs(self, records)
        self.purposes[refs] = purpose
        return refs

    def ref(self, record: Record) -> None:
        record.refs += 1

    def unref(self, record: Record) -> None:
        record.refs -= 1
        if not record.refs:
            if record.held_at:
                for peer in record.held_at:
                    self.releases[peer].append(record.descriptor.id)
                self.released.unpark_all()
                record.held_through = ()
            record.held_at = ()
            record.confirmed = False
            self.collect(record)

    def pin(self, records: Iterable[Record] = ()) -> RecordPins:
        return RecordPins(self, records)

    def is_pinned(self, id: bytes) -> bool:
        record = self.records.get(id)
        return record is not None and record.pins > 0

    def was_damaged(self, id: bytes) -> bool:
        record = self.records.get(id)
        return record is not None and record.damaged

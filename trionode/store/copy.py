"""A node's copy of an object, wherever its bytes are."""

import weakref
from array import array
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from .. import limits
from ..records import Kind
from ..values import Payload
from ..values.isolation import CopyOnWriteMapper
from ..wire.objects import Descriptor
from .leases import BaseLease
from .memory.arena import Extent
from .memory.segment import Lease

T = TypeVar("T")


class RunThread(Protocol):
    """Runs blocking work to its end, even if the caller is cancelled meanwhile."""

    def __call__(self, function: Callable[..., T], /, *args: Any) -> Awaitable[T]: ...


class DeadFile(NamedTuple):
    """A file that nothing refers to any more, and that has yet to be deleted."""

    number: int
    size: int


class ObjectFile:
    """A large object's file. Once neither its copy nor a lease refers to it, the next commit deletes it."""

    __slots__ = ("_dead", "number", "size")

    def __init__(self, number: int, size: int, dead: deque[DeadFile]) -> None:
        self.number = number
        self.size = size
        self._dead = dead

    def __del__(self, note: type[DeadFile] = DeadFile) -> None:
        # This may run in any thread, or while Python exits, so it only leaves a note.
        self._dead.append(note(self.number, self.size))


class FileLease(BaseLease[ObjectFile]):
    """Keeps a file from being deleted."""

    __slots__ = ()

    @property
    def number(self) -> int:
        return self.room.number


class _Readers:
    """What all the readers' leases of one extent refer to, so it lives for as long as any of them is open."""

    __slots__ = ("__weakref__", "extent")

    def __init__(self, extent: Extent) -> None:
        self.extent = extent


class Droppable(Struct, gc=False, eq=False):
    """Stands for a copy in eviction's second order of use, since the copy's own links are taken."""

    copy: "Copy"
    older: "Droppable | None" = None
    newer: "Droppable | None" = None

    def __repr__(self) -> str:
        return f"<Droppable {self.copy!r}>"


class Copy(Struct, gc=False, eq=False):
    """One object's bytes on this node: in memory, on disk, or both. Only the event loop changes it.

    A small object is ``data`` in memory, and a row of the index on disk. A large one is an ``extent`` in
    memory, and a ``file`` on disk. The copy owns that room, and gives it up by setting those to None.
    """

    descriptor: Descriptor
    kept: bool  # False for a cached copy, which may be evicted.
    data: bytes | None = None
    # The index has a row for it, or one is queued. The row may be for only the start of a transfer.
    has_row: bool = False
    # A row for the whole object has been committed. In a data directory, the copy now survives a crash.
    committed: bool = False
    # A small object's bytes count against the disk's budget. A large object's are counted with its file.
    in_disk_budget: bool = False
    # Its neighbours in the order of use, while it is in memory.
    older: "Copy | None" = None
    newer: "Copy | None" = None
    droppable: "Droppable | None" = None  # Its place in a second order, while it could leave memory for free.
    # Only large objects have the rest.
    sums: "array[int] | None" = None  # The checksum of each block.
    extent: Extent | None = None
    file: ObjectFile | None = None
    borrowed: Payload | None = None  # The caller's own buffers, after a put with copy=False.
    has_travelled: bool = False  # It came from a peer or went to one, so another node may have it as a base.
    was_cached: bool = False  # A get had brought it before it was kept.
    readers: "weakref.ref[_Readers] | None" = None

    def __repr__(self) -> str:
        """Without its neighbours: they lead to every other copy, which would be printed once for each path."""
        id = self.descriptor.id.hex()
        return f"<Copy {id}, kept={self.kept}, in_memory={self.in_memory}, on_disk={self.on_disk}>"

    @property
    def small(self) -> bool:
        return self.sums is None

    @property
    def in_memory(self) -> bool:
        return self.data is not None or self.extent is not None

    @property
    def on_disk(self) -> bool:
        """Whether its bytes can be read back from the disk. They need not have been synced."""
        if self.sums is None:
            return self.committed
        return self.file is not None

    @property
    def leased(self) -> bool:
        """Whether it has a reader in memory, so that evicting or spilling it would free nothing."""
        return self.readers is not None and self.readers() is not None

    def take_lease(self) -> Lease:
        """A new lease on its memory, for one reader. Closing it ends nobody else's."""
        assert self.extent is not None
        readers = None if self.readers is None else self.readers()
        if readers is None:
            readers = _Readers(self.extent)
            self.readers = weakref.ref(readers)
        return Lease(self.extent.segment, self.extent.offset, self.extent.size, readers)


class Contents(Struct, gc=False):
    """An object's bytes, ready to be decoded.

    They stay valid until ``close`` or the end of a ``with`` block, or else for as long as ``data`` is
    referenced. What ``private`` has returned is for a program, and stays valid even after ``close``.
    """

    kind: Kind
    meta: bytes
    data: bytes | memoryview
    private: CopyOnWriteMapper | None = None  # Gives the same bytes, copy-on-write.
    sums: Sequence[int] = ()
    offset: int = -1  # Where the bytes are in the arena, if they are there.
    path: str = ""  # The file that is mapped, if there is one.
    lease: Lease | FileLease | None = None  # None if there is no room to pin, as for a small object.

    def close(self) -> None:
        if self.lease is not None:
            self.lease.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def private_file(
    data: memoryview, map_writable: Callable[[], memoryview], lease: FileLease | None = None
) -> CopyOnWriteMapper:
    """``Contents.private`` for a file, whose ``data`` was mapped copy-on-write for this one reader."""

    def private(*, writable: bool) -> memoryview:
        if lease is not None:
            lease.leave_to_views()
        return map_writable() if writable else data

    return private


def block_count(size: int) -> int:
    """How many blocks ``size`` bytes make. The last may be short."""
    return (size + limits.BLOCK_BYTES - 1) // limits.BLOCK_BYTES


def block_bytes(size: int, index: int) -> int:
    """The length of one block of an object of ``size`` bytes."""
    return min(limits.BLOCK_BYTES, size - index * limits.BLOCK_BYTES)


def block_sums(data: memoryview) -> list[int]:
    step = limits.BLOCK_BYTES
    return [xxh3_64_intdigest(data[start : start + step]) for start in range(0, len(data), step)]


def fill(target: memoryview, payload: Payload, offset: int) -> list[int]:
    """Read from ``offset`` into ``target``, and return its blocks' checksums.

    One long copy skips the cache, which saves more than hashing each block while it is there would.
    """
    payload.read_into(offset, target)
    return block_sums(target)

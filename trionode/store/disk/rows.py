"""The records in a data directory's index: msgpack, behind a checksum.

They are types of their own, so that a change to a message cannot change what is on disk. A new field comes
last and has a default.
"""

from typing import Generic, Self, TypeVar

import msgspec
from xxhash import xxh3_64_digest

from ...errors import CorruptObjectError
from ...wire.objects import (
    Count,
    Descriptor,
    EarlierVersion,
    Id,
    KeepCount,
    Metadata,
    Name,
    NameState,
    NodeName,
    Number,
    Recipe,
    Size,
    UnixTime,
    Version,
)

T = TypeVar("T")


class _Row(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class DescriptorRow(_Row, frozen=True):
    id: Id
    size: Size
    checksum: int
    kind: str
    meta: Recipe
    owner: NodeName

    @classmethod
    def of(cls, descriptor: Descriptor) -> Self:
        return cls(
            descriptor.id,
            descriptor.size,
            descriptor.checksum,
            descriptor.kind,
            descriptor.meta,
            descriptor.owner,
        )

    def load(self) -> Descriptor:
        return Descriptor(self.id, self.size, self.checksum, self.kind, self.meta, self.owner)


class ObjectRow(_Row, frozen=True):
    descriptor: DescriptorRow
    file: Count  # The file's number, or 0 for a small object, whose bytes are in the index.
    sums: list[int]  # The checksums of the blocks before ``done``.
    done: Size  # The bytes before this are safe. It is less than the size while a transfer is under way.
    kept: bool
    # These are the copy's marks: see ``marks.py``.
    stand_in: bool = False
    awaiting_name: bool = False
    # The blocks beyond ``done`` that a transfer has made safe: for each, its index and its checksum.
    later: tuple[tuple[Count, int], ...] = ()
    base_of: Name | None = None  # Another mark.


class EarlierVersionRow(_Row, frozen=True):
    descriptor: DescriptorRow
    copies: Count
    number: Number
    created: UnixTime | None
    metadata: Metadata

    @classmethod
    def of(cls, version: EarlierVersion) -> Self:
        descriptor = DescriptorRow.of(version.descriptor)
        return cls(descriptor, version.copies, version.number, version.created, version.metadata)

    def load(self) -> EarlierVersion:
        return EarlierVersion(self.descriptor.load(), self.copies, self.number, self.created, self.metadata)


class VersionRow(_Row, frozen=True):
    writer: int
    serial: Count
    descriptor: DescriptorRow
    copies: Count
    displaced: bool = False
    number: Number = 1
    created: UnixTime | None = None
    metadata: Metadata = b""
    keep: KeepCount = 1
    earlier: tuple[EarlierVersionRow, ...] = ()

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(
            version.writer,
            version.serial,
            DescriptorRow.of(version.descriptor),
            version.copies,
            version.displaced,
            version.number,
            version.created,
            version.metadata,
            version.keep,
            tuple(map(EarlierVersionRow.of, version.earlier)),
        )

    def load(self) -> Version:
        return Version(
            self.writer,
            self.serial,
            self.descriptor.load(),
            self.copies,
            self.displaced,
            self.number,
            self.created,
            self.metadata,
            self.keep,
            tuple(map(EarlierVersionRow.load, self.earlier)),
        )


class NameRow(_Row, frozen=True):
    name: Name
    seen: tuple[tuple[int, Count], ...]
    versions: tuple[VersionRow, ...]

    @classmethod
    def of(cls, state: NameState) -> Self:
        return cls(state.name, state.seen, tuple([VersionRow.of(version) for version in state.versions]))

    def load(self) -> NameState:
        return NameState(self.name, self.seen, tuple([version.load() for version in self.versions]))


class RowFormat(Generic[T]):
    """Packs one type of row, after 8 bytes of checksum. ``unpack`` raises ``CorruptObjectError``."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode

    def pack(self, row: T) -> bytes:
        body = msgspec.msgpack.encode(row)
        return xxh3_64_digest(body) + body

    def unpack(self, record: object) -> T:
        if not isinstance(record, bytes) or xxh3_64_digest(record[8:]) != record[:8]:
            raise CorruptObjectError("a record in the index fails its checksum")
        try:
            return self._decode(record[8:])
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
            raise CorruptObjectError(f"a record in the index is malformed: {error}") from None


OBJECT_ROWS = RowFormat(ObjectRow)
NAME_ROWS = RowFormat(NameRow)

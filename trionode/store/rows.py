"""The records in the index: msgpack, behind a checksum."""

from typing import Generic, TypeVar

import msgspec
from xxhash import xxh3_64_digest

from ..errors import CorruptObjectError
from ..wire.objects import Count, Descriptor, Fields, NameState, Size

T = TypeVar("T")


class ObjectRow(Fields, frozen=True):
    descriptor: Descriptor
    file: Count  # 0 for a small object, whose bytes are in the index
    sums: list[int]  # of the blocks that are safely in the file
    done: Size  # less than the size while a transfer is under way
    kept: bool


class RowFormat(Generic[T]):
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
NAME_ROWS = RowFormat(NameState)

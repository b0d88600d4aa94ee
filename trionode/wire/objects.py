"""How objects and names are described on the wire."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from xxhash import xxh3_64_intdigest

from .. import limits
from ..records import Kind

T = TypeVar("T")

ID_BYTES = 16
ATTEMPT_BYTES = 3
PIECE_KIND = "patch"  # The kind of an object that is a piece of a patch.

Id = Annotated[bytes, Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=0, le=limits.OBJECT_BYTES)]
Recipe = Annotated[bytes, Meta(max_length=limits.META_BYTES)]
NodeName = Annotated[str, Meta(min_length=1, max_length=limits.NODE_NAME_BYTES)]
Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_BYTES)]
Metadata = Annotated[bytes, Meta(max_length=limits.METADATA_BYTES)]  # See ``metadata.py``.
KeepCount = Annotated[int, Meta(ge=1, le=limits.KEPT_VERSIONS)]
Number = Annotated[int, Meta(ge=1)]
UnixTime = Annotated[float, Meta(ge=0, le=2**35)]


class Fields(Struct, array_like=True, frozen=True, gc=False):
    """An immutable record. The garbage collector ignores these, so a million cause no pause."""


class Descriptor(Fields, frozen=True):
    """All of an object but its bytes. ``kind`` and ``meta`` say how those become a value again."""

    id: Id
    size: Size
    checksum: int
    kind: Kind
    meta: Recipe
    owner: NodeName


class Located(Fields, frozen=True):
    """An object, and the nodes believed to have it."""

    descriptor: Descriptor
    holders: tuple[NodeName, ...]
    base: Id | None = None  # An earlier object that it probably resembles.


class Stamp(Fields, frozen=True):
    """Identifies a version of a name. A version replaces those of the same writer with lower serials."""

    writer: int
    serial: Count


class EarlierVersion(Fields, frozen=True):
    """A version that was replaced, and that its name still keeps. Its fields are those of ``Version``."""

    descriptor: Descriptor
    copies: Count
    number: Number
    created: UnixTime | None
    metadata: Metadata


class Version(Fields, frozen=True):
    """One value of a name. ``writer`` and ``serial`` are its stamp."""

    writer: int
    serial: Count
    descriptor: Descriptor
    copies: Count  # How many nodes should keep the object.
    displaced: bool = False  # It lost to a concurrent version, and is listed under a conflict name.
    number: Number = 1  # What users call the version: one more than that of the version which it replaced.
    created: UnixTime | None = None  # The first release did not record it.
    metadata: Metadata = b""
    keep: KeepCount = 1  # How many versions the name keeps, this one included.
    earlier: tuple[EarlierVersion, ...] = ()  # The newest is first.


KeptVersion = Version | EarlierVersion


class NameState(Fields, frozen=True):
    """All that is known of a name. With no versions it is a tombstone."""

    name: Name
    seen: tuple[tuple[int, Count], ...]  # The highest serial of each writer, sorted by writer.
    versions: tuple[Version, ...]


def make_id(incarnation: int, counter: int) -> bytes:
    """An id is 8 bytes of its owner's incarnation, 5 of a counter, and 3 of an attempt, which is 0 here."""
    number = (incarnation << 64) | (counter << (8 * ATTEMPT_BYTES))
    return number.to_bytes(ID_BYTES)


def incarnation_of(id: bytes) -> int:
    return int.from_bytes(id[:8])


def attempt_id(id: bytes, attempt: int) -> bytes:
    """Each attempt at a task stores its results under its own ids, so an id never has two contents."""
    return id[:-ATTEMPT_BYTES] + attempt.to_bytes(ATTEMPT_BYTES)


def public_id(id: bytes) -> str:
    """The id that users see, which is the same for every attempt."""
    return id[:-ATTEMPT_BYTES].hex()


def root_checksum(sums: "array[int]") -> int:
    """An object's checksum, from those of its blocks."""
    if len(sums) == 1:
        return sums[0]
    if sys.byteorder == "big":
        sums = array("Q", sums)
        sums.byteswap()
    return xxh3_64_intdigest(sums.tobytes())


def pages(items: Sequence[T], size: int | None = None) -> Iterator[Sequence[T]]:
    """``items`` in runs of ``size``: by default, as many as belong in one message."""
    size = size or limits.PAGE_ITEMS
    for start in range(0, len(items), size):
        yield items[start : start + size]

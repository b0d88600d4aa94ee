"""The versions that a name keeps. No I/O.

The earlier versions are part of the current one, and no version ever changes. So they need no merging of their
own: they converge as it does, and the loser of a conflict takes its own along.
"""

from typing import NamedTuple

from ..errors import ConfigError, ObjectNotFoundError
from ..wire.metadata import check_metadata
from ..wire.objects import Descriptor, EarlierVersion, KeptVersion, NameState, Stamp, Version
from .table import NameTable

_VERSION_BYTES = 200  # About what a version takes in a message, besides its recipe and its metadata.
_LISTED = 10  # So many versions are offered in an error.


class Naming(NamedTuple):
    """What the caller chooses about a new version."""

    copies: int = 1
    keep: int | None = None  # None leaves it as it is.
    metadata: bytes = b""
    restores: KeptVersion | None = None  # For a rollback, the version that is published again.


def next_version(
    previous: Version | None, stamp: Stamp, descriptor: Descriptor, naming: Naming, created: float
) -> Version:
    number = 1
    keep = naming.keep or 1
    copies = naming.copies
    earlier: tuple[EarlierVersion, ...] = ()
    if previous is not None:
        number = previous.number + 1
        keep = naming.keep or previous.keep
        superseded = EarlierVersion(
            previous.descriptor, previous.copies, previous.number, previous.created, previous.metadata
        )
        earlier = (superseded, *previous.earlier)[: keep - 1]
        # ``publish`` has no ``copies``, and naming a version again must not end the repair of its object.
        for version in kept_versions(previous):
            if version.descriptor == descriptor:
                copies = max(copies, version.copies)
    return Version(
        stamp.writer,
        stamp.serial,
        descriptor,
        copies,
        number=number,
        created=created,
        metadata=naming.metadata,
        keep=keep,
        earlier=earlier,
    )


def kept_versions(current: Version) -> tuple[KeptVersion, ...]:
    """The newest is first."""
    return (current, *current.earlier)


def versions_in(state: NameState) -> tuple[KeptVersion, ...]:
    """Each of these counts as a name of its object. Those of conflicts are included."""
    found: tuple[KeptVersion, ...] = state.versions
    for version in state.versions:
        found += version.earlier
    return found


def check_new_metadata(incoming: NameState, table: NameTable) -> None:
    """Each change repeats the name's whole history, and checking all of it again would stall the node."""
    found = {version.metadata for version in versions_in(incoming) if version.metadata}
    if found:
        known = {version.metadata for version in versions_in(table.state(incoming.name))}
        for metadata in found - known:
            check_metadata(metadata)


def message_bytes(version: KeptVersion) -> int:
    """An estimate, which is enough to end a page long before it is too large for a message."""
    return _VERSION_BYTES + len(version.descriptor.meta) + len(version.metadata)


def state_bytes(state: NameState) -> int:
    return len(state.name) + sum(map(message_bytes, versions_in(state)))


def numbered(name: str, current: Version, number: int) -> KeptVersion:
    for version in kept_versions(current):
        if version.number == number:
            return version
    if number > current.number:
        raise ObjectNotFoundError(f"{name!r} has no version {number} yet: its newest is {current.number}")
    raise ObjectNotFoundError(f"version {number} of {name!r} is gone: {_what_is_kept(current)}")


def rollback_target(name: str, current: Version, number: int | None) -> KeptVersion:
    """With no number, it is the version before the current one."""
    if number == current.number:
        raise ConfigError(f"{name!r} is at version {number} already: see `history` for an earlier one")
    if number is not None:
        return numbered(name, current, number)
    if not current.earlier:
        raise ObjectNotFoundError(f"{name!r} has no earlier version: {_what_is_kept(current)}")
    return current.earlier[0]


def check_still_kept(name: str, current: Version | None, target: KeptVersion) -> None:
    """A rollback that waited for its turn must not bring back what was deleted meanwhile."""
    if current is not None:
        for version in kept_versions(current):
            if version.number == target.number and version.descriptor == target.descriptor:
                return
    raise ObjectNotFoundError(
        f"version {target.number} of {name!r} was removed during the rollback: see `history` for what is left"
    )


def explain_no_copy(
    name: str, current: Version, target: KeptVersion, holders: tuple[str, ...], others: list[int]
) -> str:
    """For a rollback that failed. ``others`` are the earlier versions that do have a keeper."""
    cure = "Start a node that has it in its data directory"
    if others:
        cure += f", or give --version with one that is kept: {', '.join(map(str, others[:_LISTED]))}"
    where = f" (it was on {', '.join(map(repr, holders))})" if holders else ""
    return (
        f"{name!r} stays at version {current.number}, since no node that is up delivers version "
        f"{target.number}{where}. {cure}"
    )


def pushed_out(before: Version, after: Version) -> int | None:
    """The oldest version's number, if its object has since left the history."""
    oldest = kept_versions(before)[-1]
    is_kept = any(version.descriptor.id == oldest.descriptor.id for version in kept_versions(after))
    return None if is_kept else oldest.number


def _what_is_kept(current: Version) -> str:
    kept = f"only version {current.number}"
    if current.earlier:
        kept = f"versions {current.earlier[-1].number} to {current.number}"
    if len(current.earlier) + 1 < current.keep:
        return f"it has {kept}"
    return f"it has {kept}. To keep more from now on, give keep= (--keep) with the next one"

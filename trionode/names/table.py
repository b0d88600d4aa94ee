"""Names that converge: each is a register with versions and a tombstone, merged without clocks."""

from collections.abc import Iterator
from itertools import islice, takewhile

import msgspec
from msgspec.structs import replace
from sortedcontainers import SortedList
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from .. import limits
from ..errors import ProtocolError
from ..wire.objects import NameState, Stamp, Version

BUCKETS = 1024  # two nodes find their differences by comparing a digest of each


def merge(ours: NameState, theirs: NameState) -> NameState:
    """A version survives unless one side has seen it and no longer has it."""
    seen = dict(ours.seen)
    for writer, serial in theirs.seen:
        seen[writer] = max(serial, seen.get(writer, 0))
    survivors: dict[tuple[int, int], Version] = {}
    for state, other in (ours, theirs), (theirs, ours):
        other_seen = dict(other.seen)
        other_has = {(version.serial, version.writer) for version in other.versions}
        for version in state.versions:
            key = version.serial, version.writer
            if key in other_has or version.serial > other_seen.get(version.writer, 0):
                if version.displaced or key not in survivors:
                    survivors[key] = version
    versions = tuple(survivors[key] for key in sorted(survivors))
    return NameState(ours.name, tuple(sorted(seen.items())), versions)


def check(state: NameState) -> None:
    """Merging converges only for states that merging could have made."""
    seen = dict(state.seen)
    keys = [(version.serial, version.writer) for version in state.versions]
    if (
        tuple(sorted(seen.items())) != state.seen
        or sorted(set(keys)) != keys
        or not all(0 < serial <= seen.get(writer, 0) for serial, writer in keys)
        or any(len(version.earlier) >= version.keep for version in state.versions)
    ):
        raise ProtocolError(f"the state of the name {state.name!r} contradicts itself")


def winner(state: NameState) -> Version | None:
    """The highest number wins, so that no node sees a name go back to a lower one. Then the last stamp does."""
    best = None
    for version in state.versions:
        if not version.displaced and (best is None or version.number >= best.number):
            best = version
    return best


def labels(state: NameState) -> dict[str, Version]:
    """Each version, by the name under which it is listed."""
    current = winner(state)
    listed = {}
    for version in state.versions:
        label = state.name if version is current else _conflict_name(state.name, version)
        listed[label] = version
    return listed


def _conflict_name(name: str, version: Version) -> str:
    suffix = ".conflict-" + xxh3_64_hexdigest(f"{version.writer}/{version.serial}/{name}".encode())[:12]
    return name.encode()[: limits.NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _bucket(name: str) -> int:
    return xxh3_64_intdigest(name.encode()) % BUCKETS


def _digest(state: NameState) -> int:
    """Covers a fixed set of fields, so that it is the same in a release whose states have more."""
    if not state.seen:
        return 0
    versions = [(version.writer, version.serial, version.displaced) for version in state.versions]
    return xxh3_64_intdigest(msgspec.msgpack.encode((state.name, state.seen, versions)))


class NameTable:
    """Every name's state, in buckets, with digests that always match them. No I/O.

    A version that lost to another in a partition is not dropped: it is listed under a conflict's name.
    """

    def __init__(self) -> None:
        self.digest = 0
        self.digests = [0] * BUCKETS
        self.count = 0  # of the names that are listed
        self._buckets: dict[int, dict[str, NameState]] = {}
        self._conflicts: dict[str, tuple[str, Version]] = {}  # each with the name that it lost
        self._sorted = SortedList()  # all that is listed

    def state(self, name: str) -> NameState:
        state = self._buckets.get(_bucket(name), {}).get(name)
        return NameState(name, (), ()) if state is None else state

    def bucket(self, number: int) -> list[NameState]:
        return list(self._buckets.get(number, {}).values())

    def find(self, name: str) -> tuple[str, Version] | None:
        """The version listed under ``name``, and the name whose state it is part of."""
        version = winner(self.state(name))
        return self._conflicts.get(name) if version is None else (name, version)

    def resolve(self, name: str) -> Version | None:
        version = winner(self.state(name))
        if version is None and name in self._conflicts:
            return self._conflicts[name][1]
        return version

    def listing(self) -> Iterator[list[tuple[str, Version]]]:
        """All that is listed, a bucket at a time, so that the caller can yield in between."""
        for number in list(self._buckets):
            yield [
                (state.name, version)
                for state in self.bucket(number)
                if (version := winner(state)) is not None
            ]
        yield [(name, found[1]) for name, found in self._conflicts.items()]

    def page(self, prefix: str, after: str, count: int) -> list[tuple[str, Version]]:
        """The first names beyond ``after`` that start with ``prefix``. No other name adds to the cost."""
        start = max(self._sorted.bisect_left(prefix), self._sorted.bisect_right(after))
        names = islice(takewhile(lambda name: name.startswith(prefix), self._sorted.islice(start)), count)
        return [(name, version) for name in names if (version := self.resolve(name)) is not None]

    def names_after(self, after: str, count: int) -> list[str]:
        start = self._sorted.bisect_right(after)
        return list(self._sorted.islice(start, start + count))

    def next_stamp(self, name: str, writer: int) -> Stamp:
        return Stamp(writer, dict(self.state(name).seen).get(writer, 0) + 1)

    def has_seen(self, name: str, stamp: Stamp) -> bool:
        return dict(self.state(name).seen).get(stamp.writer, 0) >= stamp.serial

    def propose_delete(self, name: str) -> list[NameState]:
        """The state that removes what is listed under ``name``, if anything is."""
        old = self.state(name)
        current = winner(old)
        deleted = current
        if deleted is None:
            if name not in self._conflicts:
                return []
            origin, deleted = self._conflicts[name]
            old = self.state(origin)
            current = winner(old)
        # The losers that we know of stay losers, or a delete would hand the name to one of them.
        rest = [
            version if version is current else replace(version, displaced=True)
            for version in old.versions
            if version != deleted
        ]
        return [replace(old, versions=tuple(rest))]

    def propose(self, name: str, version: Version) -> list[NameState]:
        """The states that list ``version`` under ``name``, in place of what is there."""
        states = {state.name: state for state in self.propose_delete(name)}
        old = states.get(name) or self.state(name)
        seen = dict(old.seen)
        seen[version.writer] = version.serial
        versions = [*old.versions, version]
        versions.sort(key=lambda version: (version.serial, version.writer))
        states[name] = NameState(name, tuple(sorted(seen.items())), tuple(versions))
        return list(states.values())

    def apply(self, incoming: NameState) -> tuple[NameState, NameState] | None:
        """Merge a state in. Returns the state before and after, if that changed anything."""
        number = _bucket(incoming.name)
        bucket = self._buckets.setdefault(number, {})
        old = bucket.get(incoming.name) or NameState(incoming.name, (), ())
        # A name's first state is the usual case, and merging would only copy it.
        is_first = not old.seen and len(incoming.seen) == 1 and len(incoming.versions) <= 1
        new = incoming if is_first or old == incoming else merge(old, incoming)
        if new == old:
            return None
        bucket[new.name] = new
        change = _digest(old) ^ _digest(new)
        self.digests[number] ^= change
        self.digest ^= change
        self.count += len(new.versions) - len(old.versions)
        old_labels = labels(old)
        new_labels = labels(new)
        for label in old_labels:
            if label != old.name:
                self._conflicts.pop(label, None)
        for label, version in new_labels.items():
            if label != new.name:
                self._conflicts[label] = new.name, version
        for label in old_labels.keys() ^ new_labels.keys():
            # A user may have given a name that is also a conflict's, so either can keep it listed.
            self._sorted.discard(label)
            if self.find(label) is not None:
                self._sorted.add(label)
        return old, new

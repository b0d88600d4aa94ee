"""The nodes that a user has had forgotten, for as long as another node may still need to be told. No I/O."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from .. import limits
from ..wire.peer_messages import Absence

_ADDRESSES = 32  # for one node, as all the others dialled it

_decode = msgspec.json.Decoder(list[tuple[Absence, float]]).decode


def is_in_force(absence: Absence) -> bool:
    return absence.serial % 2 == 1


class AbsenceTable:
    """One ``Absence`` for each name. Tables converge, whatever the order in which they hear of things.

    ``now`` is this node's own time since 1970. Only lengths of time cross a link, so clocks need not agree.
    """

    def __init__(self) -> None:
        self.changes = 0  # It grows with each one, so that the owner can tell what is saved.
        self._absences: dict[str, Absence] = {}
        self._ends_at: dict[str, float] = {}

    def forgotten_names(self) -> list[str]:
        return [name for name, absence in self._absences.items() if is_in_force(absence)]

    def is_forgotten(self, name: str) -> bool:
        return name in self._absences and is_in_force(self._absences[name])

    def has_address(self, address: str) -> bool:
        """Whether it is that of a forgotten node."""
        return any(address in self._absences[name].addresses for name in self.forgotten_names())

    def describe(self, now: float, names: Iterable[str] | None = None) -> list[Absence]:
        """Those of ``names``, or all, to tell another node."""
        return [
            replace(self._absences[name], remaining_s=_clamp(self._ends_at[name] - now))
            for name in (self._absences if names is None else names)
            if name in self._absences
        ]

    def propose(self, name: str, addresses: Iterable[str]) -> Absence:
        """One that is in force, and replaces whatever is known of this name."""
        known = self._absences.get(name)
        if known is None:
            return Absence(name, 1, tuple(addresses), limits.ABSENCE_S)
        if is_in_force(known):
            return Absence(name, known.serial + 2, (*known.addresses, *addresses), limits.ABSENCE_S)
        return Absence(name, known.serial + 1, tuple(addresses), limits.ABSENCE_S)

    def merge(self, absence: Absence, now: float) -> bool:
        """Returns whether it was news, and so should be passed on."""
        name = absence.name
        known = self._absences.get(name)
        if absence.remaining_s <= 0 or (known is not None and known.serial >= absence.serial):
            return False
        self._absences[name] = replace(absence, addresses=_tidy(absence.addresses))
        self._ends_at[name] = now + _clamp(absence.remaining_s)
        self.changes += 1
        if len(self._absences) > limits.PEERS:
            self._remove(min(self._ends_at, key=self._ends_at.__getitem__))
        return name in self._absences

    def add_addresses(self, name: str, addresses: Iterable[str]) -> None:
        known = self._absences[name]
        self._absences[name] = replace(known, addresses=_tidy([*addresses, *known.addresses]))
        self.changes += 1

    def release_addresses(self, in_use: set[str]) -> None:
        for name, known in list(self._absences.items()):
            if not in_use.isdisjoint(known.addresses):
                rest = tuple([address for address in known.addresses if address not in in_use])
                self._absences[name] = replace(known, addresses=rest)
                self.changes += 1

    def expire(self, now: float) -> None:
        for name, ends_at in list(self._ends_at.items()):
            if ends_at <= now:
                self._remove(name)

    def _remove(self, name: str) -> None:
        del self._absences[name]
        del self._ends_at[name]
        self.changes += 1

    # What a data directory keeps.

    def pack(self) -> bytes:
        """Empty if there are none."""
        rows = [(absence, self._ends_at[name]) for name, absence in self._absences.items()]
        return msgspec.json.encode(rows) if rows else b""

    def load(self, packed: bytes, now: float) -> None:
        """Raises ``ValueError`` if it is damaged."""
        try:
            rows = _decode(packed)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None
        for absence, ends_at in rows:
            if absence.serial >= 2**63:  # JSON can hold it, but no message can.
                raise ValueError(f"the serial of {absence.name!r} is too large")
            self.merge(replace(absence, remaining_s=_clamp(ends_at - now)), now)


def _clamp(seconds: float) -> float:
    return min(max(seconds, 0.0), limits.ABSENCE_S)


def _tidy(addresses: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(addresses))[:_ADDRESSES]

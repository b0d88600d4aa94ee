"""What a node's actors and waiting tasks hold, and what they leave for anything else. No I/O and no clock."""

from collections.abc import Mapping, Sequence

from ...wire.work import Resources
from ..capacity import ROUNDING, fits
from .devices import Devices, Shares


class Reservation:
    """What one actor holds, from the moment that its node accepts it until its process is gone."""

    def __init__(self, resources: Resources, shares: Shares) -> None:
        self.resources = resources
        self.shares = shares


class Reservations:
    """An actor's share is set aside at once, so that no later task takes it. Running ones are left to end."""

    def __init__(self, totals: Resources, devices: Devices | None) -> None:
        self.all: list[Reservation] = []
        self.left = dict(totals)
        # The most that one job can have. It is less than ``left`` if that is spread over several devices, or if
        # waiting tasks hold some: they may be waiting for that very job.
        self.spare = dict(totals)
        self._totals = totals
        self._devices = devices
        self._held_by_waiting: list[tuple[Resources, Shares]] = []

    def keeps_out(self, resources: Resources) -> bool:
        return bool(self.all or self._held_by_waiting) and not fits(resources, self.spare)

    def set_held_by_waiting(self, held: list[tuple[Resources, Shares]]) -> None:
        self._held_by_waiting = held
        self._count()

    def is_blocked_by_waiting(self, reservation: Reservation) -> bool:
        resources = [resources for resources, _ in self._held_by_waiting]
        return not self.is_vacant(reservation, resources, [shares for _, shares in self._held_by_waiting])

    def shares(self) -> list[Shares]:
        return [reservation.shares for reservation in self.all]

    def _lasting_shares(self) -> list[Shares]:
        return self.shares() + [shares for _, shares in self._held_by_waiting]

    def add(
        self, resources: Resources, in_use: Sequence[Shares], preference: Mapping[str, int]
    ) -> Reservation | None:
        """None if the other actors leave too little. The devices that tasks have ``in_use`` are the last choice."""
        if not fits(resources, self.spare):
            return None
        shares: Shares | None = {}
        if resources.get("gpu"):
            assert self._devices is not None
            shares = self._devices.choose(resources["gpu"], [*self.shares(), *in_use], preference)
            shares = shares or self._devices.choose(resources["gpu"], self._lasting_shares(), preference)
        assert shares is not None
        reservation = Reservation(resources, shares)
        self.all.append(reservation)
        self._count()
        return reservation

    def remove(self, reservation: Reservation) -> None:
        self.all.remove(reservation)
        self._count()

    def is_vacant(
        self, reservation: Reservation, running: Sequence[Resources], in_use: Sequence[Shares]
    ) -> bool:
        """Whether the tasks that are ``running`` leave the actors all that this one needs."""
        for resource, amount in reservation.resources.items():
            taken = sum(needs.get(resource, 0) for needs in running)
            if amount and taken > self.left[resource] + ROUNDING:
                return False
        for device in reservation.shares:
            if sum(shares.get(device, 0) for shares in [*self.shares(), *in_use]) > 1 + ROUNDING:
                return False
        return True

    def _count(self) -> None:
        for resource, total in self._totals.items():
            held = sum(reservation.resources.get(resource, 0) for reservation in self.all)
            self.left[resource] = max(0.0, round(total - held, 9))
        self.spare = dict(self.left)
        for resources, _ in self._held_by_waiting:
            for resource, amount in resources.items():
                self.spare[resource] = max(0.0, round(self.spare[resource] - amount, 9))
        if self._devices is not None:
            self.spare["gpu"] = self._devices.largest(self._lasting_shares())

"""The resources that a node's actors hold, and what they leave for anything else. No I/O and no clock."""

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
        # The most that one job can have. It is less than ``left`` if that is spread over several devices.
        self.spare = dict(totals)
        self._totals = totals
        self._devices = devices

    def shares(self) -> list[Shares]:
        return [reservation.shares for reservation in self.all]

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
            shares = shares or self._devices.choose(resources["gpu"], self.shares(), preference)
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
        if self._devices is not None:
            self.spare["gpu"] = self._devices.largest(self.shares())

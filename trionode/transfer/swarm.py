"""A holder's view of the nodes that are pulling the same objects from it at once. It does no I/O.

The holder *deals* each block to only one member, and the members get the rest from their *neighbours*. So it
sends each block once before it sends any twice. In a large swarm only a few members have a *seat* at a time,
and are dealt to: with more, each block would take longer to leave. A member that falls behind loses its seat,
and its last blocks are dealt again, since it would be as slow to pass them on.
"""

from collections import deque
from collections.abc import Hashable
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from .. import limits

M = TypeVar("M", bound=Hashable)
Block = tuple[bytes, int]  # An object's id, and an index.

_LAG_ROUNDS = 4  # A member is behind if it took nothing while each seat could have taken this many blocks.
# While others wait, the slowest seat changes hands this often: all may be slow, and blocks spread sooner
# when they enter the swarm at many places.
_PROBE_ROUNDS = 2
# About this many of a slow member's blocks are still on their way to it, or have not left it.
_DEALT_AGAIN = 5


class Change(NamedTuple, Generic[M]):
    seated: list[M]
    undealt: list[Block]


class _Seat:
    def __init__(self, deals: float) -> None:
        self.used_at = deals  # How many blocks the swarm had been dealt when this seat last was.
        self.latest: deque[Block] = deque(maxlen=_DEALT_AGAIN)


class Swarm(Generic[M]):
    """Each member is one pull. It has a seat, waits for one, or is benched for having fallen behind."""

    def __init__(self) -> None:
        # By the object's id: 1 for each block that some member has had.
        self.dealt: dict[bytes, bytearray] = {}
        self.names: dict[M, str] = {}  # Every member, with its node.
        self.former_names: dict[str, None] = {}  # Nodes that have left, and are still named as neighbours.
        self.seats: dict[M, _Seat] = {}
        self._waiting: dict[M, None] = {}  # Longest first.
        self._benched: dict[M, None] = {}
        self._deals = 0.0
        self._probed_at = 0.0
        self._ticked_at = 0.0

    def join(self, member: M, name: str) -> None:
        self.names[member] = name
        self._waiting[member] = None
        while len(self.seats) > self._seat_count:
            self._waiting[self.seats.popitem()[0]] = None
        self._fill_seats([])

    def leave(self, member: M) -> Change[M]:
        del self.names[member]
        for table in self.seats, self._waiting, self._benched:
            table.pop(member, None)
        if not self.seats:
            self._unbench()
        return self._fill_seats([])

    def deal(self, member: M, block: Block, share: float = 1.0) -> Change[M] | None:
        """``member`` is being sent this block, which is this share of a whole one."""
        id, index = block
        is_new = not self.dealt[id][index]
        self.dealt[id][index] = 1
        seat = self.seats.get(member)
        if seat is None or not is_new:
            return None
        self._deals += share
        seat.used_at = self._deals
        seat.latest.append(block)
        if len(self.names) == 1:
            return None
        slowest = self._slowest()
        if self._deals - self.seats[slowest].used_at > _LAG_ROUNDS * len(self.seats):
            self._benched[slowest] = None
            undealt = list(self.seats.pop(slowest).latest)
            for id, index in undealt:
                self.dealt[id][index] = 0
            return self._fill_seats(undealt)
        if self._waiting and self._deals - self._probed_at > _PROBE_ROUNDS * len(self.seats):
            return self._probe()
        return None

    def tick(self) -> Change[M] | None:
        """For when those who have the seats take next to nothing, or there is nothing left to deal."""
        is_stuck = self._deals - self._ticked_at < len(self.seats)
        self._ticked_at = self._deals
        if not is_stuck:
            return None
        self._unbench()
        return self._probe() if self._waiting else None

    @property
    def _seat_count(self) -> int:
        return limits.SMALL_SWARM if len(self.names) <= limits.SMALL_SWARM else limits.SWARM_SEATS

    def _slowest(self) -> M:
        return min(self.seats, key=lambda member: self.seats[member].used_at)

    def _unbench(self) -> None:
        self._waiting |= self._benched
        self._benched.clear()

    def _probe(self) -> Change[M]:
        self._probed_at = self._deals
        if len(self.seats) >= self._seat_count:
            slowest = self._slowest()
            del self.seats[slowest]
            self._waiting[slowest] = None
        return self._fill_seats([])

    def _fill_seats(self, undealt: list[Block]) -> Change[M]:
        seated = list(islice(self._waiting, self._seat_count - len(self.seats)))
        for member in seated:
            del self._waiting[member]
            self.seats[member] = _Seat(self._deals)
        return Change(seated, undealt)

    def neighbours(self) -> dict[str, list[str]]:
        """For each node, those that it should get blocks from.

        In a large swarm, they are its successors on several rings, each in an order of its own. Every node then
        serves as many as serve it, paths are short, and a newcomer changes only the lists next to it.
        """
        names = list(self.former_names | dict.fromkeys(self.names.values()))
        if len(names) <= limits.SMALL_SWARM:
            return {name: [other for other in names if other != name] for name in names}
        found: dict[str, dict[str, None]] = {name: {} for name in names}
        for ring in range(limits.SWARM_NEIGHBOURS):
            order = sorted(names, key=lambda name: xxh3_64_intdigest(name.encode(), seed=ring))
            for name, successor in zip(order, [*order[1:], order[0]], strict=True):
                found[name][successor] = None
        return {name: list(others) for name, others in found.items()}

"""Puts the pulls for the same objects in one swarm, and tells each member who its neighbours are."""

from itertools import chain

from .. import limits
from ..store.copy import block_count
from ..wire.peer_messages import Neighbours, Pull
from .block_send import BlockSend
from .blocks import Numbering
from .swarm import Block, Change, Swarm

_LINGER_TICKS = 2


class _Member:
    """One pull's ``Dealer``."""

    def __init__(self, send: BlockSend, swarm: Swarm["_Member"], dealt: list[bytearray]) -> None:
        self.send = send
        self.swarm = swarm
        self.neighbours: list[str] = []  # As it was last told.
        self._numbering: Numbering = send.numbering
        self._dealt = dealt  # The swarm's flags for each of its objects.

    @property
    def has_seat(self) -> bool:
        return self in self.swarm.seats

    @property
    def has_company(self) -> bool:
        return len(self.swarm.names) > 1

    def is_dealt(self, block: int) -> bool:
        place, index = self._numbering.locate(block)
        return bool(self._dealt[place][index])

    def mark_dealt(self, blocks: range) -> None:
        for place, index in map(self._numbering.locate, blocks):
            self._dealt[place][index] = 1

    def deal(self, block: int) -> None:
        place, index = self._numbering.locate(block)
        share = self._numbering.bytes_of(block) / limits.BLOCK_BYTES
        _apply(self.swarm, self.swarm.deal(self, (self.send.ids[place], index), share))

    def revive(self, blocks: list[Block]) -> None:
        for id, index in blocks:
            if id in self.send.ids:
                self.send.order.revive(self._numbering.blocks_of(self.send.ids.index(id))[index])


def _apply(swarm: Swarm[_Member], change: Change[_Member] | None) -> None:
    if change is None:
        return
    if change.undealt:
        for member in swarm.names:
            member.revive(change.undealt)
    for member in list(swarm.seats) if change.undealt else change.seated:
        member.send.destination.wake(member.send)


class Swarms:
    """A swarm lasts as long as it has a member. An object is in one at a time, the first that pulled it.

    That of a patch's piece *lingers*: a piece is so short that one node may have it before the next has asked.
    """

    def __init__(self) -> None:
        self._by_object: dict[bytes, Swarm[_Member]] = {}
        self._members: dict[BlockSend, _Member] = {}
        self._changed: dict[Swarm[_Member], None] = {}  # Those whose members may have new neighbours.
        self._lingering: dict[Swarm[_Member], int] = {}  # Each with the ticks that it has left.

    @property
    def has_news(self) -> bool:
        return bool(self._changed)

    def join(self, send: BlockSend, pull: Pull, *, lingers: bool) -> None:
        existing = [self._by_object[id] for id in send.ids if id in self._by_object]
        swarm = existing[0] if existing else Swarm()
        for id, size in pull.objects:
            self._by_object.setdefault(id, swarm)
            if id not in swarm.dealt:
                swarm.dealt[id] = bytearray(block_count(size))
        member = _Member(send, swarm, [swarm.dealt[id] for id in send.ids])
        ends = [0, *chain.from_iterable(pull.order), send.numbering.count]
        for start, end in zip(ends[::2], ends[1::2], strict=True):
            member.mark_dealt(range(start, end))  # It has these from an earlier attempt.
        self._members[send] = member
        send.order.dealer = member
        swarm.join(member, send.destination.name)
        if lingers:
            self._lingering[swarm] = _LINGER_TICKS
        if existing:
            self._changed[swarm] = None

    def leave(self, send: BlockSend) -> None:
        member = self._members.pop(send, None)
        if member is None:
            return
        send.order.dealer = None
        swarm = member.swarm
        _apply(swarm, swarm.leave(member))
        if swarm in self._lingering:
            swarm.former_names[send.destination.name] = None
        elif swarm.names:
            self._changed[swarm] = None
        else:
            self._end(swarm)

    def _end(self, swarm: Swarm[_Member]) -> None:
        for id in swarm.dealt:
            if self._by_object.get(id) is swarm:
                del self._by_object[id]

    def tell_news(self) -> None:
        while self._changed:
            swarm, _ = self._changed.popitem()
            neighbours = swarm.neighbours()
            for member, name in swarm.names.items():
                if neighbours[name] != member.neighbours:
                    member.neighbours = neighbours[name]
                    member.send.destination.link.send(Neighbours(member.send.token, member.neighbours))

    def tick(self) -> None:
        for swarm in dict.fromkeys(member.swarm for member in self._members.values()):
            _apply(swarm, swarm.tick())
        for swarm in list(self._lingering):
            self._lingering[swarm] -= 1
            if not self._lingering[swarm]:
                del self._lingering[swarm]
                if not swarm.names:
                    self._end(swarm)

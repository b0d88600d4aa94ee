"""Which block a sender owes one pull next. It does no I/O."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..wire.peer_messages import Runs
from .blocks import Numbering

# What is owed of a block.
_NOTHING = 0
_ORDERED = 1
_WANTED = 2
_LEFT_OUT = 3  # It was in the order, and has been dealt to another.
_SENT = 4  # It is not sent again: a want for it has only crossed it on the way.


class Dealer(Protocol):
    """A pull's place in a swarm."""

    @property
    def has_seat(self) -> bool: ...

    @property
    def has_company(self) -> bool: ...

    def is_dealt(self, block: int) -> bool: ...

    def mark_dealt(self, blocks: range) -> None:
        """The receiver has these, or will from someone else."""

    def deal(self, block: int) -> None: ...


class Order:
    """Wanted blocks go first, as they were asked for. Then come those of the order, as they became available."""

    def __init__(self, numbering: Numbering, runs: Runs, credit: int) -> None:
        self.credit = credit
        self.credit_used = 0
        self.dealer: Dealer | None = None
        self.left = 0  # The blocks of the order that have been neither sent nor left out.
        self._numbering = numbering
        self._owed = bytearray(numbering.count)
        self._available = bytearray(numbering.count)
        # These two have only what is available, and some that is not owed.
        self._ordered: deque[int] = deque()
        self._wanted: deque[int] = deque()
        self._has_gaps = False  # The receiver will not get the whole of its order, and has not been told.
        for blocks in numbering.ranges(runs):
            self._owed[blocks.start : blocks.stop] = bytes([_ORDERED]) * len(blocks)
            self.left += len(blocks)

    @property
    def has_credit(self) -> bool:
        return self.credit_used < self.credit

    @property
    def has_company(self) -> bool:
        return self.dealer is not None and self.dealer.has_company

    @property
    def is_dealing(self) -> bool:
        """Whether it has new blocks to bring into a swarm."""
        return self.left > 0 and self.has_company and self._has_seat

    @property
    def _has_seat(self) -> bool:
        return self.dealer is None or self.dealer.has_seat

    @property
    def owes_word(self) -> bool:
        """Whether the receiver should be told that the order is at its end."""
        return self._has_gaps and self.left == 0

    def note_told(self) -> None:
        self._has_gaps = False

    def make_available(self, blocks: Sequence[int]) -> None:
        owed = self._owed
        for block in blocks:
            self._available[block] = 1
            if owed[block] == _ORDERED:
                self._ordered.append(block)
            elif owed[block] == _WANTED:
                self._wanted.append(block)

    def want(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._numbering.locate(block)  # It raises for a block that does not exist.
            if self._owed[block] not in (_WANTED, _SENT):
                self._settle(block)
                self._owed[block] = _WANTED
                if self._available[block]:
                    self._wanted.append(block)

    def unwant(self, runs: Runs) -> None:
        for blocks in self._numbering.ranges(runs):
            for block in blocks:
                self._settle(block)
            if self.dealer is not None:
                self.dealer.mark_dealt(blocks)
        if len(self._wanted) > 2 * len(self._owed):  # A peer that keeps changing its mind must not grow this.
            self._wanted = deque(dict.fromkeys(self._wanted))

    def _settle(self, block: int) -> None:
        if self._owed[block] == _ORDERED:
            self.left -= 1
            self._has_gaps = True
        if self._owed[block] != _SENT:
            self._owed[block] = _NOTHING

    def revive(self, block: int) -> None:
        """It is to be dealt again."""
        if self._owed[block] == _LEFT_OUT:
            self._owed[block] = _ORDERED
            self.left += 1
            self._ordered.appendleft(block)

    def is_wanted(self, block: int) -> bool:
        return self._owed[block] == _WANTED

    def peek(self) -> int | None:
        while self._wanted:
            if self.is_wanted(self._wanted[0]):
                return self._wanted[0]
            self._wanted.popleft()
        while self._ordered and self._has_seat:
            block = self._ordered[0]
            if self._owed[block] == _ORDERED:
                if self.dealer is None or not self.dealer.is_dealt(block):
                    return block
                self._settle(block)
                self._owed[block] = _LEFT_OUT
            self._ordered.popleft()
        return None

    def take(self, block: int) -> None:
        """``peek`` has just given this."""
        self.left -= self._owed[block] == _ORDERED
        self._owed[block] = _SENT
        if self.dealer is not None:
            self.dealer.deal(block)

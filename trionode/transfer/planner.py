"""Chooses which block to ask of which source. It does no I/O, and is told the time.

Each source is asked for as much as it has shown that it can deliver without a queue forming, so a fast one
does most of the work and a slow one little. Of what a source offers, the rarest goes first, since that is what
other nodes will want from us. A source with nothing else to do is asked for what another is late with.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import filterfalse, islice
from random import Random

from .. import limits

_CANDIDATES = 12  # The rarest is looked for among this many of a source's latest offers.
_LOOKED_AT = 128  # And those are looked for among this many.
_MEMORY = 0.8  # How much of an average is left after each new sample.
_SLACK_S = 0.005  # Work for this long is asked beyond need, since neither end runs all the time.
_DEPTH_TRIPS = 3  # A source is asked for what it delivers in this many round trips.
_LATE = 3.0  # A block is late after this many times the usual wait.
_LEAST_PATIENCE_S = 0.15  # A busy machine pauses for this long.
_FIRST_WAIT_S = 0.3  # The usual wait, until there has been one.


class Pace:
    """How one peer has been delivering. All downloads share it."""

    def __init__(self) -> None:
        self.noted_at = -math.inf
        self._bytes = 0.0
        self._seconds = 0.0
        self._round_trip_s = math.inf

    def note_answer(self, waited_s: float) -> None:
        """A block began to arrive this long after it was asked for."""
        self._round_trip_s = min(self._round_trip_s, waited_s)

    def note(self, size: float, busy_s: float, now: float) -> None:
        """``size`` bytes came, in ``busy_s`` during which the peer owed us nothing earlier."""
        self.noted_at = now
        self._bytes = self._bytes * _MEMORY + size
        self._seconds = self._seconds * _MEMORY + busy_s

    def seconds_for(self, size: int) -> float:
        """0 if nothing is known, so that a new peer is tried."""
        return size * self._seconds / self._bytes if self._bytes else 0.0

    @property
    def depth_bytes(self) -> float:
        """How much to have asked for: what it delivers in a few round trips, and at least a block.

        More would fix early, and from old news, what is better chosen late.
        """
        if not self._seconds or self._round_trip_s == math.inf:
            return limits.BLOCK_BYTES
        rate = self._bytes / self._seconds
        return max(limits.BLOCK_BYTES, rate * _DEPTH_TRIPS * (self._round_trip_s + _SLACK_S))


class _Source:
    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self.offers_all = False
        self.offers: dict[int, None] = {}  # What it has that is still missing, latest last.
        self.asked: dict[int, float] = {}  # When each was asked for, oldest first.
        self.asked_bytes = 0
        self.delivered_at = -math.inf


class Planner:
    """Owns, for one download, what is missing, who has it, and who has been asked.

    A block is asked only of a source that offered it, and of at most two at a time.
    """

    def __init__(self, missing: bytearray, bytes_of: Callable[[int], int], random: Random) -> None:
        self.missing = missing  # 1 for each block that is still needed.
        self.missing_count = missing.count(1)
        self._bytes_of = bytes_of
        self._random = random
        self._sources: dict[str, _Source] = {}
        self._copies: defaultdict[int, int] = defaultdict(int)  # How many sources offer each missing block.
        self._askers: dict[int, list[str]] = {}  # The sources that each block is being asked of.
        self._usual_wait_s: float | None = None

    @property
    def patience_s(self) -> float:
        return max(_LATE * (self._usual_wait_s or _FIRST_WAIT_S), _LEAST_PATIENCE_S)

    @property
    def asked_count(self) -> int:
        return len(self._askers)

    def count_asked(self, name: str) -> int:
        return len(self._sources[name].asked)

    def has_offers(self, name: str) -> bool:
        return bool(self._sources[name].offers)

    def has_most(self, name: str) -> bool:
        """Whether this is a source, and offers more than half of what is missing."""
        source = self._sources.get(name)
        return source is not None and 2 * len(source.offers) > self.missing_count

    def assume_wait(self, seconds: float) -> None:
        """A guess at the usual wait, for as long as no block has been asked for and has come."""
        self._usual_wait_s = self._usual_wait_s or seconds

    def add_source(self, name: str, pace: Pace) -> None:
        self._sources[name] = _Source(pace)

    def drop_source(self, name: str) -> None:
        """What it was asked for is free to be asked of others."""
        source = self._sources[name]
        for block in list(source.asked):
            self._withdraw(name, block)
        for block in source.offers:
            self._copies[block] -= 1
        del self._sources[name]

    def offered(self, name: str, blocks: range) -> None:
        source = self._sources[name]
        source.offers_all |= len(blocks) == len(self.missing)
        for block in blocks:
            if self.missing[block] and block not in source.offers:
                source.offers[block] = None
                self._copies[block] += 1

    def expect(self, name: str, block: int, now: float) -> bool:
        """It is on its way from a source without having been asked for. False if another has been asked."""
        if block in self._askers:
            return False
        self._ask(name, block, now)
        return True

    def forget_requests(self, name: str) -> None:
        for block in list(self._sources[name].asked):
            self._withdraw(name, block)

    def began(self, name: str, block: int, now: float) -> None:
        source = self._sources[name]
        if block in source.asked:
            source.pace.note_answer(now - source.asked[block])

    def arrived(self, name: str, block: int, now: float) -> list[str]:
        """Returns the other sources that were asked for it, and need no longer send it."""
        source = self._sources[name]
        asked_at = source.asked.get(block)
        if asked_at is not None:
            waited_s = now - asked_at
            source.pace.note(self._bytes_of(block), now - max(asked_at, source.delivered_at), now)
            usual_s = self._usual_wait_s or waited_s
            self._usual_wait_s = usual_s * _MEMORY + waited_s * (1 - _MEMORY)
            self._withdraw(name, block)
        source.delivered_at = now
        for other in self._askers.get(block, ()):
            self._note_lateness(self._sources[other], block, now)
        return self.give_up(block)

    def _note_lateness(self, source: _Source, block: int, now: float) -> None:
        """We will never know how long it would have taken. Say that it was half way."""
        waited_s = now - source.asked[block]
        if waited_s > self.patience_s:
            source.pace.note(self._bytes_of(block) / 2, waited_s, now)

    def give_up(self, block: int) -> list[str]:
        """It is no longer needed. Returns the sources that were asked for it."""
        if self.missing[block]:
            self.missing[block] = 0
            self.missing_count -= 1
            if self._copies.pop(block, 0):
                for source in self._sources.values():
                    source.offers.pop(block, None)
        askers = list(self._askers.get(block, ()))
        for name in askers:
            self._withdraw(name, block)
        return askers

    def choose(
        self, name: str, now: float, most: float = math.inf, *, is_last_resort: bool = False
    ) -> list[int]:
        """The blocks to ask of this source now, which count as asked from here on.

        ``most`` bounds those that nobody has been asked for. A last resort is asked only for what no prompt
        source has, or what is late.
        """
        source = self._sources[name]
        # Others want the same blocks of a last resort. One at a time, we take different ones, and swap them.
        depth_bytes = limits.BLOCK_BYTES if is_last_resort else source.pace.depth_bytes
        chosen: list[int] = []
        while source.asked_bytes < depth_bytes:
            block = self._rarest(source, is_last_resort) if len(chosen) < most else None
            if block is None and not source.asked:
                block = self._latest_late(source, now)
            if block is None:
                break
            self._ask(name, block, now)
            chosen.append(block)
        return chosen

    def _rarest(self, source: _Source, is_last_resort: bool) -> int | None:
        askers = self._askers
        latest = islice(reversed(source.offers), _LOOKED_AT + len(askers))
        free = filterfalse(askers.__contains__, latest)
        for preferred in self._prompt_sources(source) if is_last_resort else ():
            free = filterfalse(preferred.offers.__contains__, free)
        candidates = list(islice(free, _CANDIDATES))
        if not candidates:
            return None
        if source.offers_all:  # Others are choosing among the same, and had better differ.
            block = self._random.choice(candidates)
        else:
            block = min(candidates, key=lambda block: (self._copies[block], -block))
        if not self._is_prompt(source) and self._has_quicker_source(block, source):
            return None
        return block

    def _is_prompt(self, source: _Source) -> bool:
        return source.pace.seconds_for(self._bytes_of(0)) <= self.patience_s

    def _prompt_sources(self, besides: _Source) -> list[_Source]:
        return [one for one in self._sources.values() if one is not besides and self._is_prompt(one)]

    def _has_quicker_source(self, block: int, slow: _Source) -> bool:
        size = self._bytes_of(block)
        seconds = slow.pace.seconds_for(size)
        return any(
            block in one.offers and one.pace.seconds_for(size) < seconds / 2 for one in self._sources.values()
        )

    def _latest_late(self, source: _Source, now: float) -> int | None:
        """Of the late blocks, the one that its source would come to last."""
        for block, askers in reversed(self._askers.items()):
            if block in source.offers and len(askers) == 1:
                waited_s = now - self._sources[askers[0]].asked[block]
                if waited_s > max(self.patience_s, source.pace.seconds_for(self._bytes_of(block))):
                    return block
        return None

    def _ask(self, name: str, block: int, now: float) -> None:
        source = self._sources[name]
        source.asked[block] = now
        source.asked_bytes += self._bytes_of(block)
        self._askers.setdefault(block, []).append(name)

    def _withdraw(self, name: str, block: int) -> None:
        source = self._sources[name]
        del source.asked[block]
        source.asked_bytes -= self._bytes_of(block)
        self._askers[block].remove(name)
        if not self._askers[block]:
            del self._askers[block]

"""Counts the object bytes that cross each link between nodes."""

from collections import defaultdict
from dataclasses import dataclass

import trio

_MEASURED_BLOCKS = 16  # Enough that what had gathered in the socket's buffer does not decide the rate.


@dataclass
class Traffic:
    """Object bytes, to and from one peer."""

    sent_from_memory: int = 0
    sent_from_disk: int = 0
    received: int = 0
    peak_rate: float = 0.0  # Bytes a second, in the latest long download from it. 0 if there has been none.

    def add(self, other: "Traffic") -> None:
        self.sent_from_memory += other.sent_from_memory
        self.sent_from_disk += other.sent_from_disk
        self.received += other.received


class RateMeter:
    """Sets a peer's ``peak_rate`` from one download. The peak leaves out the waits for pages and for disks."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._peak = 0.0
        self._blocks = 0
        self._bytes = 0
        self._since = 0.0

    def note_block(self, size: int) -> None:
        self._bytes += size
        if self._blocks % _MEASURED_BLOCKS == 0:
            now = trio.current_time()
            if self._blocks and now > self._since:
                self._peak = max(self._peak, self._bytes / (now - self._since))
                self._traffic.peak_rate = self._peak
            self._bytes = 0
            self._since = now
        self._blocks += 1


class TrafficTable:
    def __init__(self) -> None:
        self.by_peer: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.saved_bytes = 0  # What this node did not have to receive, thanks to patches.
        self._forgotten = Traffic()  # a node's totals must not fall when it forgets a peer

    def forget(self, name: str) -> None:
        self._forgotten.add(self.by_peer.pop(name, Traffic()))

    def total(self) -> Traffic:
        total = Traffic()
        for traffic in self._forgotten, *self.by_peer.values():
            total.add(traffic)
        return total

"""What a node's downloads know in common of the peers that they draw on."""

from collections.abc import Iterable
from random import Random

import trio

from ..concurrency import Background
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from .planner import Pace
from .pulls import OpenPull
from .traffic import Traffic, TrafficTable

# A silent source is dropped well before those that rely on us lose patience in their turn.
_SILENCE_TICKS = 2
_PACE_S = 10.0  # How a peer delivered longer ago than this is forgotten, so that a slow one is tried again.


class Sources:
    def __init__(self, cluster: Cluster, background: Background, traffic: TrafficTable) -> None:
        self.pulls: dict[OpenPull, None] = {}  # All that are open.
        self.background = background
        self.timing = cluster.timing
        self.random = Random(cluster.name)  # It only has to differ from the neighbours'.
        self._cluster = cluster
        self._traffic = traffic
        self._paces: dict[str, Pace] = {}

    def find(self, names: Iterable[str]) -> list[Peer]:
        return self._cluster.among(tuple(names))

    def is_prompt(self, peer: Peer) -> bool:
        return peer.usable and peer.silence_s < _SILENCE_TICKS * self.timing.tick_s

    def traffic(self, peer: Peer) -> Traffic:
        if peer.name not in self._cluster.peers:  # It was forgotten while room was found, or a patch applied.
            return Traffic()
        return self._traffic.by_peer[peer.name]

    def note_saved(self, size: int) -> None:
        self._traffic.saved_bytes += size

    def pace(self, peer: Peer) -> Pace:
        return self._paces.setdefault(peer.name, Pace())

    def forget_old_paces(self) -> None:
        if self._paces:
            since = trio.current_time() - _PACE_S
            in_use = {pull.peer.name for pull in self.pulls}  # A planner has these, and adds to them.
            self._paces = {
                name: pace
                for name, pace in self._paces.items()
                if name in in_use or (pace.noted_at > since and name in self._cluster.peers)
            }

"""From the nodes' statuses to what the page draws, rates included. No I/O."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ..wire.status import NodeStatus
from .cluster import arriving, unanswered_state

HISTORY_S = 120.0

_TRANSFERS = 16  # the largest are shown
_SMOOTHING_S = 4.0  # bytes are counted a chunk at a time, so on a slow link one second's rate jumps about
_FORGET_S = 30.0


class Rates(NamedTuple):
    from_memory: float = 0.0
    from_disk: float = 0.0
    received: float = 0.0


class _Meters:
    """The rates of counters, each over its last few readings."""

    def __init__(self) -> None:
        self._readings: dict[tuple[str, ...], deque[tuple[float, int]]] = defaultdict(deque)

    def rate(self, now: float, count: int, *key: str) -> float:
        readings = self._readings[key]
        if readings and count < readings[-1][1]:  # it has started again
            readings.clear()
        readings.append((now, count))
        while len(readings) > 2 and now - readings[0][0] > _SMOOTHING_S:
            readings.popleft()
        then, before = readings[0]
        return (count - before) / (now - then) if now > then else 0.0

    def forget_idle(self, now: float) -> None:
        for key in [key for key, readings in self._readings.items() if now - readings[-1][0] > _FORGET_S]:
            del self._readings[key]


class Painter:
    def __init__(self) -> None:
        self._meters = _Meters()
        self._history: deque[tuple[float, int, int]] = deque()

    def paint(self, now: float, statuses: Sequence[NodeStatus]) -> dict[str, Any]:
        """The first status is that of the node which serves the page."""
        self._meters.forget_idle(now)
        here = statuses[0]
        rates = [self._rates(now, status) for status in statuses]
        nodes = {
            peer.name: {"name": peer.name, "address": peer.address, "state": unanswered_state(peer)}
            for peer in here.peers
        }
        nodes |= {status.name: _node(status, rate) for status, rate in zip(statuses, rates, strict=True)}
        from_memory, from_disk, _ = map(round, map(sum, zip(*rates, strict=True)))
        self._history.append((now, from_memory, from_disk))
        while now - self._history[0][0] > HISTORY_S:
            self._history.popleft()
        return {
            "here": here.name,
            "name_count": here.names,
            "nodes": [nodes[name] for name in sorted(nodes)],
            "transfers": self._transfers(now, statuses),
            "history_s": HISTORY_S,
            "history": [(round(now - then, 2), *sent) for then, *sent in self._history],
        }

    def _rates(self, now: float, status: NodeStatus) -> Rates:
        counts = status.statistics
        totals = counts.bytes_sent_from_memory, counts.bytes_sent_from_disk, counts.bytes_received
        return Rates(
            *(
                self._meters.rate(now, n, status.name, way)
                for way, n in zip(Rates._fields, totals, strict=True)
            )
        )

    def _transfers(self, now: float, statuses: Sequence[NodeStatus]) -> list[dict[str, Any]]:
        shown = []
        for id, name, size, receivers in arriving(statuses)[:_TRANSFERS]:
            legs = [
                {
                    "source": transfer.source,
                    "receiver": node,
                    "done": transfer.done,
                    "rate": self._meters.rate(now, transfer.done, node, "object", id),
                }
                for node, transfer in receivers.items()
            ]
            shown.append({"id": id, "name": name, "size": size, "legs": legs})
        return shown


def _node(status: NodeStatus, rates: Rates) -> dict[str, Any]:
    counts = status.statistics
    return {
        "name": status.name,
        "address": status.address,
        "state": "draining" if status.draining else "alive",
        "memory": (counts.memory_used, status.memory_budget),
        "disk": (counts.disk_used, status.disk_budget),
        "objects": counts.objects,
        "sending": rates.from_memory + rates.from_disk,
        "receiving": rates.received,
        "queued": sum(peer.queued for peer in status.peers),
        "tasks": asdict(status.tasks),
    }

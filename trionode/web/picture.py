"""From the nodes' statuses to what the page draws, rates included. No I/O."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ..wire.status import NodeStatus
from .cluster import (
    Arriving,
    arriving,
    latest_failures,
    longest_running,
    other_arrivals,
    shares,
    task_counts,
    unanswered,
    unseen_pushes,
    unsent,
)

HISTORY_S = 120.0

_LEGS = 8  # Objects are shown while their receivers add up to this. The rest are only counted.
_TASKS = 5  # This many running tasks are shown, and as many failures.
_SMOOTHING_S = 4.0  # Bytes are counted a chunk at a time, so on a slow link one second's rate jumps about.
_FORGET_S = 30.0  # A counter that has not been read for so long is forgotten.


class Rates(NamedTuple):
    """The bytes a second that one node sends from memory, sends from disk, and receives."""

    from_memory: float
    from_disk: float
    received: float


class _Meters:
    """The rates of counters, each over its last few readings."""

    def __init__(self) -> None:
        self._readings: dict[tuple[str, ...], deque[tuple[float, int]]] = defaultdict(deque)

    def rate(self, now: float, count: int, *key: str) -> float:
        """Record a reading of the counter named by ``key``, and return its rate."""
        readings = self._readings[key]
        if readings and count < readings[-1][1]:  # The counter has started again from zero.
            readings.clear()
        readings.append((now, count))
        while len(readings) > 2 and now - readings[0][0] > _SMOOTHING_S:
            readings.popleft()
        then, before = readings[0]
        return (count - before) / (now - then) if now > then else 0.0

    def forget_idle(self, now: float) -> None:
        for key, readings in list(self._readings.items()):
            last_read, _ = readings[-1]
            if now - last_read > _FORGET_S:
                del self._readings[key]


class Painter:
    """Makes each picture. It remembers earlier statuses, which the rates and the plot need."""

    def __init__(self) -> None:
        self._meters = _Meters()
        # Each entry is a time, and the rates at which the cluster then sent from memory and from disk.
        self._history: deque[tuple[float, int, int]] = deque()

    def paint(self, now: float, statuses: Sequence[NodeStatus]) -> dict[str, Any]:
        """The first status is that of the node which serves the page."""
        self._meters.forget_idle(now)
        here = statuses[0]
        rates = [self._rates(now, status) for status in statuses]
        nodes = {
            peer.name: {"name": peer.name, "address": peer.address, "state": state}
            for peer, state in unanswered(statuses)
        }
        nodes |= {status.name: _node(status, rate) for status, rate in zip(statuses, rates, strict=True)}
        from_memory = round(sum(rate.from_memory for rate in rates))
        from_disk = round(sum(rate.from_disk for rate in rates))
        self._history.append((now, from_memory, from_disk))
        while now - self._history[0][0] > HISTORY_S:
            self._history.popleft()
        objects = arriving(statuses, _LEGS)
        pushes = unseen_pushes(statuses)
        return {
            "here": here.name,
            "name_count": here.names,
            "nodes": [nodes[name] for name in sorted(nodes)],
            "transfers": self._transfers(now, objects),
            "other_arrivals": other_arrivals(statuses, objects),
            "pushes": [asdict(push) | {"sender": sender} for sender, push in pushes[:_LEGS]],
            "other_pushes": len(pushes[_LEGS:]),
            "unsent": unsent(statuses),
            "longest": [dataclasses.asdict(task) for task in longest_running(statuses, _TASKS)],
            "failures": [
                dataclasses.asdict(failure.task) | {"age_s": failure.age_s}
                for failure in latest_failures(statuses, _TASKS)
            ],
            "history_s": HISTORY_S,
            "history": [(round(now - then, 2), *sent) for then, *sent in self._history],
        }

    def _rates(self, now: float, status: NodeStatus) -> Rates:
        counts = status.statistics
        return Rates(
            from_memory=self._meters.rate(now, counts.bytes_sent_from_memory, status.name, "from_memory"),
            from_disk=self._meters.rate(now, counts.bytes_sent_from_disk, status.name, "from_disk"),
            received=self._meters.rate(now, counts.bytes_received, status.name, "received"),
        )

    def _transfers(self, now: float, objects: Sequence[Arriving]) -> list[dict[str, Any]]:
        shown = []
        for id, name, size, receivers in objects:
            legs = [
                {
                    "holder": transfer.source,
                    "shares": shares(transfer),
                    "patched": transfer.patched,
                    "stalled": transfer.stalled,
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
        "saved": counts.bytes_saved,
        "queued": sum(peer.queued for peer in status.peers),
        "tasks": task_counts(status.tasks)._asdict(),
        "busy_workers": status.tasks.running - status.tasks.blocked,
    }

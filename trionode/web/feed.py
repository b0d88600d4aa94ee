"""Polls the cluster for the status page: once for all viewers, and not at all while there are none."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import trio
from msgspec.structs import asdict

from ..node import Node
from ..wire.status import NodeStatus
from .picture import Painter

INTERVAL_S = 1.0

_COPIES = 5  # Each node is asked for this many of its largest.

# A survey reads every name and every node's every copy, so it rests in proportion to their number. How long it
# took would be no guide: that includes the wait for a node that has stopped.
_SURVEYED_PER_S = 20_000
_LONGEST_REST_S = 60.0


class Feed:
    """Owns the latest picture, which is all that the page draws but the names, as one JSON text.

    ``run`` is a task of the HTTP server. While there is a viewer, it polls the nodes' counters every second,
    and less often makes a survey, which explains each node's memory.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._viewers = 0
        self._wanted = trio.Event()  # It is set while there is a viewer.
        self._polling = trio.CancelScope()
        self._picture: str | None = None
        self._painted = trio.lowlevel.ParkingLot()  # Viewers wait here for the next picture.
        # The rest outlasts the viewers, or a reload of the page would wipe the plot and bring a survey.
        self._painter = Painter()
        self._lost_names = 0
        self._stores: list[dict[str, Any]] | None = None  # From the latest survey.
        self._surveyed_at = 0.0
        self._survey_due = -float("inf")

    @contextmanager
    def watch(self) -> Iterator[Callable[[], Awaitable[str]]]:
        """Gives a function that waits for a newer picture, as JSON. A slow viewer skips some."""
        seen = None

        async def next_picture() -> str:
            nonlocal seen
            while self._picture is None or self._picture is seen:
                await self._painted.park()
            seen = self._picture
            return seen

        self._viewers += 1
        self._wanted.set()
        try:
            yield next_picture
        finally:
            self._viewers -= 1
            if not self._viewers:
                self._wanted = trio.Event()
                self._picture = None
                self._polling.cancel()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            if self._viewers:
                async with trio.open_nursery() as nursery:
                    self._polling = nursery.cancel_scope
                    nursery.start_soon(self._survey)
                    nursery.start_soon(self._count_lost_names)
                    nursery.start_soon(self._poll)

    async def _poll(self) -> None:
        while True:
            started = trio.current_time()
            picture = self._painter.paint(started, await self._node._inspector.cluster(0))
            await trio.lowlevel.checkpoint()  # If the last viewer has left, no picture must stay.
            picture["lost_names"] = self._lost_names
            picture["stores"] = self._stores
            picture["stores_age_s"] = None if self._stores is None else max(0, started - self._surveyed_at)
            self._picture = msgspec.json.encode(picture).decode()
            self._painted.unpark_all()
            await trio.sleep_until(started + INTERVAL_S)

    async def _survey(self) -> None:
        while True:
            await trio.sleep_until(self._survey_due)
            statuses = await self._node._inspector.cluster(_COPIES)
            self._stores = [_store(status) for status in statuses]
            self._surveyed_at = trio.current_time()
            items = max(status.statistics.objects + status.names for status in statuses)
            rest_s = max(items / _SURVEYED_PER_S, INTERVAL_S)
            self._survey_due = self._surveyed_at + min(rest_s, _LONGEST_REST_S)

    async def _count_lost_names(self) -> None:
        while True:
            self._lost_names = len(await self._node._parts.lost_names.find())
            await trio.sleep(INTERVAL_S)


def _store(status: NodeStatus) -> dict[str, Any]:
    assert status.memory is not None
    return {
        "node": status.name,
        "budget": status.memory_budget,
        "objects": status.statistics.objects,
        "memory": asdict(status.memory) | {"pins": [asdict(pin) for pin in status.memory.pins]},
        "largest": [asdict(copy) for copy in status.largest],
    }

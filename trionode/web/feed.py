"""Polls the cluster for the status page: once for all viewers, and not at all while there are none."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import trio
from msgspec.structs import asdict

from ..errors import ClosedError
from ..node import Node
from ..records import ObjectInfo
from ..wire import client_messages as ask
from .cluster import LARGEST, largest_copies
from .picture import Painter

INTERVAL_S = 1.0
NAMES = 100

# A survey reads every name and every node's every copy. So it rests for many times as long as it took.
_REST_FACTOR = 30
_LONGEST_REST_S = 60.0


class Feed:
    """Owns the latest picture, which is all that the page draws, as one JSON text.

    ``run`` is a task of the HTTP server. While there is a viewer, it polls the nodes' counters every second,
    and less often makes a survey, which lists the first names and the largest copies.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._viewers = 0
        self._wanted = trio.Event()  # It is set while there is a viewer.
        self._polling = trio.CancelScope()
        self._picture: str | None = None
        self._painted = trio.lowlevel.ParkingLot()  # Viewers wait here for the next picture.
        self._surveyed: dict[str, Any] = {"names": None, "largest": None}
        # This is not reset when the viewers leave, or each reload of the page would bring a survey.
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
                    nursery.start_soon(self._poll)

    async def _poll(self) -> None:
        painter = Painter()
        while True:
            started = trio.current_time()
            picture = painter.paint(started, await self._node._inspector.cluster(0))
            await trio.lowlevel.checkpoint()  # If the last viewer has left, no picture must stay.
            self._picture = msgspec.json.encode(picture | self._surveyed).decode()
            self._painted.unpark_all()
            await trio.sleep_until(started + INTERVAL_S)

    async def _survey(self) -> None:
        with suppress(ClosedError):
            while True:
                await trio.sleep_until(self._survey_due)
                started = trio.current_time()
                self._surveyed["names"] = await self._first_names()
                copies = largest_copies(await self._node._inspector.cluster(LARGEST))
                self._surveyed["largest"] = [(name, asdict(copy)) for name, copy in copies[:LARGEST]]
                now = trio.current_time()
                rest_s = max(_REST_FACTOR * (now - started), INTERVAL_S)
                self._survey_due = now + min(rest_s, _LONGEST_REST_S)

    async def _first_names(self) -> list[ObjectInfo]:
        """The start of ``ls``, which itself would describe them all."""
        return (await self._node._ask(ask.List(""), ask.Infos)).infos[:NAMES]

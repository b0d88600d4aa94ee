"""Ends a node because a client asks, unless a named object would be lost with it."""

import logging
import os

import trio

from ..concurrency import Alarm
from ..errors import ConfigError
from ..mesh.cluster import Cluster
from ..net.stream import Stream
from ..wire.client_messages import Drained
from ..wire.messages import ErrorReport
from ..wording import counted
from .drain import Drain, Leftovers, list_labels

log = logging.getLogger("trionode")


class _Attempt:
    """One drain, which all who ask meanwhile wait for."""

    def __init__(self) -> None:
        self.ended = trio.Event()
        self.answer: Drained | ErrorReport | None = None


class Stopper:
    """Clients only ask and wait. The drain runs in ``serve``, in the task that owns the node and then closes it.

    ``enabled`` says that there is such a task, which is so only for ``trionode run``.
    """

    def __init__(self, cluster: Cluster, drain: Drain, repair_due: Alarm, *, enabled: bool) -> None:
        self._cluster = cluster
        self._drain = drain
        self._repair_due = repair_due
        self._enabled = enabled
        self._asked = Alarm()
        self._attempt = _Attempt()
        self._unwatched = 0  # How many of those who asked have yet to ask to see the exit.
        self._watched = trio.lowlevel.ParkingLot()

    async def serve(self) -> None:
        """Returns when the node has drained, and should close."""
        while True:
            await self._asked.wait()
            log.info("draining, for `trionode stop`")
            leftovers = await self._drain.hand_over()
            if not leftovers.lost:
                break
            await self._refuse(leftovers)
        leftovers.warn()
        self._attempt.answer = Drained(
            unavailable=len(leftovers.unavailable),
            peer_timeout=self._cluster.timing.timeout_s,
            unsaved=len(leftovers.unsaved),
        )
        self._attempt.ended.set()
        with trio.move_on_after(self._cluster.timing.suspect_s):  # Closing now could cut off the answers.
            while self._unwatched > 0:
                await self._watched.park()

    async def _refuse(self, leftovers: Leftovers) -> None:
        count = counted(len(leftovers.lost), "named object")
        error = ConfigError(
            f"node {self._cluster.name!r} goes on running, since {count} would be lost with it: "
            f"{list_labels(leftovers.lost)}. {leftovers.advice}. Start a node that has room or a copy, and "
            "stop this one again. A node that is down may have a copy, so remove only the names that nobody "
            f"needs. To end this node regardless, `kill {os.getpid()}` where it runs"
        )
        log.warning("%s", error)
        await self._drain.call_off()
        self._repair_due.ring()
        self._attempt.answer = ErrorReport.of(error)
        self._attempt.ended.set()
        self._attempt = _Attempt()
        self._asked.reset()

    async def drain_to_stop(self) -> Drained:
        if not self._enabled:
            raise ConfigError(
                f"node {self._cluster.name!r} is part of a program, and was not started by `trionode run`: "
                "end that program, which can call the node's drain() first"
            )
        attempt = self._attempt
        self._asked.ring()
        self._unwatched += 1
        try:
            await attempt.ended.wait()
        finally:
            if not isinstance(attempt.answer, Drained):
                self._unwatched -= 1
        assert attempt.answer is not None
        if isinstance(attempt.answer, ErrorReport):
            raise attempt.answer.exception()
        return attempt.answer

    async def await_exit(self, stream: Stream) -> None:
        """Links close before the data directory and the port are free. So the client waits for the process."""
        if isinstance(self._attempt.answer, Drained):
            stream.stay_open_until_exit()
            self._unwatched -= 1
            self._watched.unpark_all()
            await trio.sleep_forever()

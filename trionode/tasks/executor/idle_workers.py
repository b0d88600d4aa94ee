"""Decides which idle workers stay.

An idle worker holds what its session's tasks cached, such as a model that is slow to load. So the node keeps as
many workers as it can run at once, the most recently used, for as long as their sessions last. Any beyond those
are *spare*. They let sessions take turns without loading everything again, and are bounded in number, in bytes
and in time.
"""

from collections import Counter

import trio

from ... import limits, ulimits
from .devices import Shares
from .sessions import ServedSession
from .setting import Setting
from .worker_link import Worker


class IdleWorkers:
    """Finds, tidies and ends the workers that have no job. ``workers`` is the pool's list, which this only reads.

    ``run`` is one of the node's loops.
    """

    def __init__(self, workers: list[Worker], size: int) -> None:
        self._workers = workers
        self._size = size

    def _all(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.idle]

    def _spare(self) -> list[Worker]:
        """The most recently used come first."""
        idle = sorted(self._all(), key=lambda worker: worker.idle_s)
        busy_count = len([worker for worker in self._workers if worker.busy and not worker.is_waiting])
        return idle[max(0, self._size - busy_count) :]

    def find(self, setting: Setting) -> Worker | None:
        """Always the oldest, so that tasks which run one after another find each other's caches."""
        for worker in self._workers:
            if worker.idle and worker.setting == setting:
                return worker
        return None

    async def run(self) -> None:
        while True:
            await trio.sleep(limits.WORKER_TIDY_S / 2)
            self.trim()
            for worker in self._all():
                if worker.idle_s >= limits.WORKER_TIDY_S:
                    worker.tidy()

    def trim(self) -> None:
        """End the workers of sessions that have ended, and the spare ones that are past a bound."""
        for worker in self._all():
            if worker.setting.session.ended:
                worker.kill()
        spare = self._spare()
        if not spare:
            return
        places_left = max(limits.SPARE_WORKERS, self._size)
        bytes_left = int(limits.SPARE_WORKERS_SHARE * ulimits.available_memory())
        for worker in spare:
            size = worker.memory_bytes()
            if places_left and size <= bytes_left and worker.idle_s < limits.SPARE_WORKER_S:
                places_left -= 1
                bytes_left -= size
            else:
                worker.kill()

    def end_spare(self) -> None:
        for worker in self._spare():
            worker.kill()

    # GPUs. A process keeps memory on a device until it ends.

    def device_preference(self, session: ServedSession | None) -> Counter[str]:
        """Higher for a device on which this session has a worker, and lower if another has."""
        preference = Counter[str]()
        for worker in self._all():
            for name in worker.shares:
                preference[name] += len(self._workers) if worker.setting.session is session else -1
        return preference

    def clear_devices(self, shares: Shares, but: ServedSession | None) -> bool:
        """End the workers of all sessions but one, on the devices that are taken whole. True once they are gone."""
        names = {name for name, share in shares.items() if share == 1}
        is_clear = True
        for worker in self._workers:
            if names.isdisjoint(worker.shares):
                continue
            if worker.idle and worker.setting.session is not but:
                worker.kill()
            if not worker.ready:
                is_clear = False
        return is_clear

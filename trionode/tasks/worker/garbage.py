"""Gives back the memory that a worker's tasks have left behind."""

import gc
import os
import time

from ... import limits, linux

_LOOK_S = 0.01  # Between looks at the process's size, which cost more than a tiny task.
_GROWTH_BYTES = 64 * limits.MiB


class Garbage:
    """Python collects by the number of objects, so a few large arrays in cycles could otherwise pile up."""

    def __init__(self) -> None:
        self._look_at = 0.0
        self._least_bytes = linux.anonymous_bytes(os.getpid())  # Since the last collection.

    def collect_if_grown(self) -> None:
        """Called between jobs. A worker that fills a cache collects each time that it has grown by half."""
        now = time.monotonic()
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_S
        size = linux.anonymous_bytes(os.getpid())
        self._least_bytes = min(self._least_bytes, size)
        if size - self._least_bytes > max(_GROWTH_BYTES, self._least_bytes // 2):
            self.collect()

    def collect(self) -> None:
        gc.collect()
        linux.trim_heap()
        self._least_bytes = linux.anonymous_bytes(os.getpid())

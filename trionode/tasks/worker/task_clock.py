"""Lets a worker's keeper tell the processes of a task that was cut short from those of tasks that had ended."""

import contextlib
import mmap
import os
import time

# When a process began: the clock tick, and then its id, which orders those of one tick.
Birth = tuple[int, int]

# The numbers that the two processes share.
_BEGAN_NS = 0  # Of the running task, and 0 between tasks.
_ENDED_NS = 1  # Of the last task that could have started a process.
_NEWEST_PID = 2  # The last id that the kernel had given out by then.

_SHORTEST_SPAWN_NS = 100_000  # No task starts a process and returns sooner, so tiny ones cost no system call.


class TaskClock:
    """Make one before the worker is forked. The worker writes it, and the keeper reads it once that is dead."""

    def __init__(self) -> None:
        self._numbers = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")
        self._loadavg_fd = -1
        with contextlib.suppress(OSError):
            self._loadavg_fd = os.open("/proc/loadavg", os.O_RDONLY)

    def begin_task(self) -> None:
        self._numbers[_BEGAN_NS] = time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def end_task(self) -> None:
        now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        if now_ns - self._numbers[_BEGAN_NS] >= _SHORTEST_SPAWN_NS:
            self._numbers[_ENDED_NS] = now_ns
            self._numbers[_NEWEST_PID] = self._newest_pid()
        self._numbers[_BEGAN_NS] = 0

    def _newest_pid(self) -> int:
        try:
            return int(os.pread(self._loadavg_fd, 100, 0).rpartition(b" ")[2])
        except (OSError, ValueError):  # A task has closed the descriptor.
            return 0

    def is_of_unfinished_task(self, birth: Birth) -> bool:
        began_ns = self._numbers[_BEGAN_NS]
        if not began_ns:
            return False
        last_end = (_tick(self._numbers[_ENDED_NS]), self._numbers[_NEWEST_PID])
        return birth > max(last_end, (_tick(began_ns), 0))


def _tick(nanoseconds: int) -> int:
    return nanoseconds * os.sysconf("SC_CLK_TCK") // 10**9

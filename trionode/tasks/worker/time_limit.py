"""Has the kernel kill a worker whose task runs for too long.

That works whatever the task does with the GIL, and is exact however busy the node is. The node learns the cause
from the signal. This is a timer of its own, since ``signal.alarm`` and ``setitimer`` are the task's to use.
"""

import ctypes
import functools
import math
import signal
import struct
import time

from ... import linux
from ...wire.worker_messages import TIME_LIMIT_SIGNAL

_SIGEV_SIGNAL = 0
_SIGEVENT = struct.Struct("Pii64x")  # C's struct sigevent: a value, the signal, how to notify, and padding.
_ITIMERSPEC = struct.Struct("llll")  # The interval and the delay, each in seconds and nanoseconds.
_LONGEST_S = 2**31 - 1


@functools.cache
def _timer() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL("librt.so.1", use_errno=True)
    timer = ctypes.c_void_p()
    event = _SIGEVENT.pack(0, TIME_LIMIT_SIGNAL, _SIGEV_SIGNAL)
    linux.checked(library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)))
    # The node may have been started with the signal ignored or blocked.
    signal.signal(TIME_LIMIT_SIGNAL, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [TIME_LIMIT_SIGNAL])
    return library, timer


def start(limit_s: float | None) -> None:
    if limit_s is not None:
        _set(math.ceil(min(limit_s, _LONGEST_S) * 1e9))


def stop(limit_s: float | None) -> None:
    if limit_s is not None:
        _set(0)


def _set(nanoseconds: int) -> None:
    """With 0, the timer stops. A task's forked child has no such timer, and this does nothing there."""
    library, timer = _timer()
    library.timer_settime(timer, 0, _ITIMERSPEC.pack(0, 0, *divmod(nanoseconds, 10**9)), None)

"""Makes a trio run repeat exactly, and lets one process's tasks be stopped. All of trio's private names are here."""

import contextlib
import contextvars
import gc
import logging
from unittest import mock

import trio
import trio.testing
from trio._core import _run

from trionode import limits

PROCESS = contextvars.ContextVar("process", default=None)

_SPINS = 50_000  # turns of the event loop at one instant


def run(seed, main, on_log, scaled_limits):
    """Pins follow reference counts, so the cyclic collector is off: nothing may wait for it."""
    handler, logger = logging.Handler(), logging.getLogger("trionode")
    handler.emit = on_log
    with contextlib.ExitStack() as stack:
        for patch in [
            mock.patch.multiple(limits, **scaled_limits),
            mock.patch.multiple(logger, handlers=[handler], propagate=False),
            mock.patch.object(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
            # These reach the wire, where their length would move every later fault.
            mock.patch("os.getpid", lambda: 1),
            mock.patch("socket.gethostname", lambda: "script"),
            mock.patch("sys.argv", ["simulate"]),
            mock.patch("trionode.tasks.logs.LEVELS.read", lambda: (logging.WARNING, None)),
            # Simulated memory cannot be mapped twice, and a copy would hide a view of recycled memory.
            mock.patch("trionode.store.memory.segment.Lease.private", _shared_view),
            mock.patch("trionode.net.frame_reader._BUFFER_BYTES", 2048),
        ]:
            stack.enter_context(patch)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        _run._r.seed(seed)
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def _shared_view(lease, *, writable):
    lease.leave_to_views()
    return lease.view()


class Pause(trio.abc.Instrument):
    """SIGSTOP: while this is entered, the tasks of ``process`` do not run, and their timers fall due."""

    def __init__(self, process):
        self._process, self._held = process, []
        self._runner = _run.GLOBAL_RUN_CONTEXT.runner

    def task_scheduled(self, task):
        if task.context.get(PROCESS) is self._process:
            self._runner.runq.remove(task)
            self._held.append(task)

    def __enter__(self):
        trio.lowlevel.add_instrument(self)

    def __exit__(self, *exception):
        trio.lowlevel.remove_instrument(self)
        self._runner.runq.extend(self._held)


class SpinGuard(trio.abc.Instrument):
    """A task that never waits would stop the virtual clock, and with it every time-out."""

    def __init__(self, on_spin):
        self._on_spin, self._time, self._turns = on_spin, None, 0

    def before_io_wait(self, timeout):
        now = trio.current_time()
        self._time, self._turns = now, self._turns + 1 if now == self._time else 0
        if self._turns == _SPINS:
            self._on_spin([task.name for task in _run.GLOBAL_RUN_CONTEXT.runner.runq])


def stacks(process):
    """Where each of a process's tasks waits."""
    for task in sorted(_run.GLOBAL_RUN_CONTEXT.runner.tasks, key=lambda task: task._counter):
        if task.context.get(PROCESS) is process:
            yield where(task)


def where(task):
    frames = [frame for frame, _ in task.iter_await_frames() if "/trio/" not in frame.f_code.co_filename]
    return " > ".join(f"{frame.f_code.co_qualname}:{frame.f_lineno}" for frame in frames)

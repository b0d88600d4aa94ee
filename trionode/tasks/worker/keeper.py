"""A worker's *keeper*: its parent process, which outlives it to kill the processes that its tasks started.

The worker cannot do that, since it is killed without warning, and its node may be too. A process group is not
enough either: torchrun's ranks, for one, leave it. So the keeper is a subreaper, which the kernel makes the parent
of every orphan below it, and nothing that a task starts gets out of its sight.

It spares *daemons*: processes outside the worker's group, which a task that has ended left behind as children
of the worker or as orphans. Their descendants stay with them.
"""

import contextlib
import os
import signal
import time
from collections import defaultdict
from typing import NamedTuple

from .task_clock import Birth, TaskClock

END_SIGNAL = signal.SIGTERM  # Its template sends this, or the kernel does when the template dies.
SIGNALS = {END_SIGNAL, signal.SIGCHLD}  # A keeper must have these blocked from its start.

_DYING_S = 3.0  # Then a killed process that is stuck in the kernel no longer holds up the node.
_LOOK_AGAIN_S = 0.005


class _Process(NamedTuple):
    pid: int
    group: int
    birth: Birth


def keep(worker_pid: int, clock: TaskClock) -> int:
    """Returns the worker's exit status, or minus a signal's number, once it and its processes are gone."""
    while signal.sigwait(SIGNALS) != END_SIGNAL:
        _reap_orphans(worker_pid)
    os.kill(worker_pid, signal.SIGKILL)
    _, status = os.waitpid(worker_pid, 0)
    _kill_descendants(worker_pid, clock)
    return os.waitstatus_to_exitcode(status)


def _reap_orphans(worker_pid: int) -> bool:
    """False if there are no children left. The worker is not reaped, since its node may yet kill it by its id."""
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == worker_pid:
                break
            os.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        return False
    return True


def _kill_descendants(group: int, clock: TaskClock) -> None:
    """Looks again until none is left, since one may start another just before it is killed."""
    killed: set[Birth] = set()
    deadline = time.monotonic() + _DYING_S
    while _reap_orphans(worker_pid=0) and time.monotonic() < deadline:
        children = _children_by_parent()
        doomed = [
            process
            for process in children[os.getpid()]
            if process.group == group or process.birth in killed or clock.is_of_unfinished_task(process.birth)
        ]
        if not killed:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)  # This also reaches those that /proc hides.
        has_killed = False
        while doomed:
            process = doomed.pop()
            doomed += children.pop(process.pid, [])
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                os.kill(process.pid, signal.SIGKILL)
                killed.add(process.birth)
                has_killed = True
        if not has_killed:
            return
        time.sleep(_LOOK_AGAIN_S)


def _children_by_parent() -> defaultdict[int, list[_Process]]:
    children = defaultdict[int, list[_Process]](list)
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return children  # It belongs to another namespace, whose ids mean other processes here.
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            # Those after the command, which may have spaces.
            fields = file.read().rpartition(b")")[2].split()
            pid = int(name)
            parent = int(fields[1])
            children[parent].append(_Process(pid, group=int(fields[2]), birth=(int(fields[19]), pid)))
    return children

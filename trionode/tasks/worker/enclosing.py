"""What a session needs to know of the task that it is used in, and to tell that task's node."""

import os
import threading
from collections.abc import Callable

from ...wire.work import UnpackedCode
from ...wire.worker_messages import Execute, Waiting

# Tasks of any depth may wait for one actor. What its methods submit must not share a depth with those.
ACTOR_DEPTH = 1000


class EnclosingTask:
    """A worker has one, for all its jobs in turn, since a session may outlast the task that opened it.

    It tells the node whenever the running job begins or ceases to wait. Any thread may call it. ``lock`` is the
    one that guards ``send``, so that no word of a job's waits can follow that job's ending.
    """

    def __init__(self, send: Callable[[Waiting], None], lock: "threading.RLock") -> None:
        self.pid = os.getpid()
        self.env: dict[str, str] | None = None
        self.code: UnpackedCode | None = None
        self.has_submitted = False  # In any job. Until then, this process has no ref to a task.
        self._send = send
        self._lock = lock
        self._child_depth = 1
        self._has_job = False
        self._is_waiting = False  # As the node last heard.
        self._is_polling = False
        self._waits: set[object] = set()
        self._earlier_waits: set[object] = set()  # Those of threads that earlier jobs left behind.

    # The worker calls these two with the lock held.

    def begin_job(self, job: Execute) -> None:
        spec = job.spec
        if spec.method is None:
            self.env = spec.env
            self.code = job.code
        self._has_job = True
        self._child_depth = spec.depth + (ACTOR_DEPTH if spec.is_for_actor else 1)
        self._is_polling = False
        if self._waits:
            self._earlier_waits |= self._waits
            self._waits.clear()

    def end_job(self) -> None:
        self._has_job = False
        self._is_waiting = False

    # Sessions call the rest.

    def on_submit(self) -> int:
        """Returns the new task's depth."""
        self.has_submitted = True
        if self._earlier_waits:  # Such a thread may be the one that collects the results.
            with self._lock:
                self._waits |= self._earlier_waits
                self._earlier_waits.clear()
                self._tell()
        return self._child_depth

    def begin_wait(self, wait: object) -> None:
        with self._lock:
            self._waits.add(wait)
            self._tell()

    def end_wait(self, wait: object) -> None:
        with self._lock:
            self._waits.discard(wait)
            self._earlier_waits.discard(wait)
            self._tell()

    def set_polling(self, is_polling: bool) -> None:
        """A task whose wait has timed out will likely ask again, so it counts as waiting until one succeeds."""
        if is_polling != self._is_polling:
            with self._lock:
                self._is_polling = is_polling
                self._tell()

    def _tell(self) -> None:
        is_waiting = self._has_job and (self._is_polling or bool(self._waits))
        if is_waiting != self._is_waiting:
            self._is_waiting = is_waiting
            self._send(Waiting(is_waiting))


_installed: list[EnclosingTask] = []


def install(task: EnclosingTask) -> None:
    _installed.append(task)


def enclosing_task() -> EnclosingTask | None:
    """None outside a worker. A task's forked child has no link to the node, so it has none either."""
    if _installed and _installed[0].pid == os.getpid():
        return _installed[0]
    return None

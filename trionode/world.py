"""Everything outside a node, so that a simulator can stand in for it."""

import errno
import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom
from typing import Any, Generic, TypeVar, cast

import trio

from . import ulimits
from .errors import LimitError
from .net.stream import Network
from .net.transports.tcp import TcpNetwork
from .store.copy import RunThread
from .store.disk.files import Disk, FolderDisk
from .tasks.executor.process import MakeLauncher
from .tasks.executor.templates import Templates

log = logging.getLogger("trionode")

T = TypeVar("T")

_THREADS = 16
_THREAD_RETRY_S = 0.01


class _ThreadCall(Generic[T]):
    """Carries one call to a thread and its outcome back, and then lets go of both.

    trio's thread remembers what it ran, and the outcome, until it next gets a core. Leases make that harmless
    for the store's own work. But a value that is decoded in a thread has views for the program, which pin
    their room until the last reference dies, and a put that follows ``del value`` must find that room free.
    """

    def __init__(self, function: Callable[[], T]) -> None:
        self._function: Callable[[], T] | None = function
        self._value: T | None = None
        self._error: BaseException | None = None

    def run(self) -> None:
        """Runs in the thread, and raises nothing."""
        function = self._function
        if function is None:  # The caller left before the thread began.
            return
        try:
            self._value = function()
        except BaseException as error:
            if self._function is not None:  # Otherwise nobody would break the cycle through its traceback.
                self._error = error

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def forget(self) -> None:
        self._function = None
        self._value = None
        self._error = None


class Threads:
    """Runs blocking calls. It has its own limiter, so a node neither starves its user's threads nor waits for them.

    Raises ``LimitError`` if its very first call can get no thread, unless it is ``patient``. After that, a
    session that is under a ulimit makes do with the threads that it can get.
    """

    def __init__(self, *, abandon_on_cancel: bool = False, patient: bool = False) -> None:
        self._abandon_on_cancel = abandon_on_cancel
        self._limiter = trio.CapacityLimiter(_THREADS)
        self._is_patient = patient
        self._has_warned = False

    async def __call__(self, function: Callable[..., T], /, *args: Any) -> T:
        call = _ThreadCall(functools.partial(function, *args))
        try:
            await self._in_thread(call.run)
            return call.result()
        finally:
            call.forget()

    async def _in_thread(self, run: Callable[[], None]) -> None:
        while True:
            try:
                await trio.to_thread.run_sync(
                    run,
                    limiter=self._limiter,
                    abandon_on_cancel=self._abandon_on_cancel,
                    thread_name="trionode",
                )
            except RuntimeError as error:  # No thread could start, since ``run`` itself raises nothing.
                message = f"{error}{ulimits.cure(errno.EAGAIN)}"
                if not self._is_patient:
                    raise LimitError(message) from None
                if not self._has_warned:
                    log.warning("waiting for a thread; %s", message)
                self._has_warned = True
                await trio.sleep(_THREAD_RETRY_S)
            else:
                self._is_patient = True
                return


@dataclass
class World:
    """The defaults are the real network, threads, disk, processes and time of day."""

    network: Network = field(default_factory=TcpNetwork)
    random: Random = field(default_factory=SystemRandom)
    run_thread: RunThread = field(default_factory=Threads)
    open_disk: Callable[[Path | None], Disk] = FolderDisk
    make_launcher: MakeLauncher = Templates
    shared_memory: bool = True
    unix_time: Callable[[], float] = time.time
    """Only ever shown to users. No decision depends on it, so nodes' clocks need not agree."""
    run_disk: RunThread = field(default_factory=lambda: Threads(abandon_on_cancel=True))
    """Has threads of its own, so that a stuck disk stops no other work. A cancelled caller leaves at once."""
    run_pages: RunThread = field(default_factory=lambda: Threads(patient=True))
    """Makes memory for arriving blocks. A link waits for that, so it must never queue behind other work."""

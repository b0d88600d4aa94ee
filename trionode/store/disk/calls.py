"""Runs the disk's blocking operations in threads, and stops waiting for one that is stuck."""

import contextvars
import errno
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from ... import limits, ulimits
from ...errors import StoreFullError
from ..copy import RunThread
from ..leases import BaseLease

log = logging.getLogger("trionode")

T = TypeVar("T")

NO_SPACE = errno.ENOSPC, errno.EDQUOT

# Gives up something that need not be on a file system which is full. False if there is nothing left.
MakeSpace = Callable[[], Awaitable[bool]]

# An operation is stuck once this many checks have found it running. Counting checks, and not reading the
# clock, means that a node that was paused does not blame its disk.
_CHECKS = 8


class DiskStuckError(StoreFullError):
    """The operation did not return in time. It may yet happen."""


def cannot_write(error: OSError) -> StoreFullError:
    cure = ulimits.cure(error.errno)
    if not cure:
        cure = ": free some room there" if error.errno in NO_SPACE else ": check the disk"
    return StoreFullError(f"the store cannot write to its disk ({error.strerror}){cure}")


class _Operation:
    """One call, which the event loop and a thread share.

    The thread sets ``started`` before it reads ``abandoned``, and the event loop does the reverse. So if an
    operation is abandoned and has not started, its function will never run.
    """

    def __init__(self, lease: BaseLease[Any] | None, *, writes: bool) -> None:
        self.writes = writes
        self.scope = trio.CancelScope(shield=True)  # Only abandoning the operation ends the wait for it.
        self.checks = 0
        self.abandoned = False
        self.started = False
        self.ended = False
        # The caller closes its lease when it leaves, and a stuck thread still uses the memory after that.
        self._lease = None if lease is None else BaseLease(lease.room)

    def perform(self, function: Callable[..., T], *args: Any) -> T:
        self.started = True
        try:
            if self.abandoned:
                raise DiskStuckError
            return function(*args)
        finally:
            self.close_lease()
            self.ended = True

    def close_lease(self) -> None:
        if self._lease is not None:
            self._lease.close()


class DiskCalls:
    """A caller waits for its operation even if it is cancelled, unless the disk is found to be stuck.

    It then gets ``DiskStuckError``. A stuck write cannot be stopped, and must not overtake later ones. So
    until it has returned, other writes fail at once. Reads are still tried, since a frozen file system
    serves them. A task of its own watches the operations, for as long as there are any.

    A caller whose arguments include views of a lease passes it as ``lease``. That memory then stays pinned
    until the thread is done with it, even if the caller has closed the lease by then.
    """

    def __init__(self, run_disk: RunThread, peer_timeout_s: float) -> None:
        self._run_disk = run_disk
        # It is a little less than the timeout, so that those who wait for this node get an answer within theirs.
        self._patience_s = max(0.8 * peer_timeout_s, limits.DISK_PATIENCE_MIN_S)
        self._waiting: dict[_Operation, None] = {}  # Those that a caller waits for.
        self._stuck: list[_Operation] = []  # Those that were abandoned, and are still running.
        self._watching = False

    def check_not_stuck(self) -> None:
        """For work that can be done without, and should not wait to find that out again."""
        if any(not operation.ended for operation in self._stuck):
            raise self._stuck_error()

    async def read(self, function: Callable[..., T], /, *args: Any, lease: BaseLease[Any] | None = None) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._run(_Operation(lease, writes=False), function, args)

    async def write(
        self, function: Callable[..., T], /, *args: Any, lease: BaseLease[Any] | None = None
    ) -> T:
        if any(operation.writes and not operation.ended for operation in self._stuck):
            await trio.lowlevel.checkpoint()
            raise self._stuck_error()
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._run(_Operation(lease, writes=True), function, args)

    async def write_or_refuse(self, function: Callable[..., T], /, *args: Any) -> T:
        """Like ``write``, but an ``OSError`` becomes the ``StoreFullError`` that a user should see."""
        try:
            return await self.write(function, *args)
        except OSError as error:
            raise cannot_write(error) from None

    async def _run(self, operation: _Operation, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        self._waiting[operation] = None
        if not self._watching:
            self._watching = True
            # It is in no nursery, because it must also end the waits of a node that is closing.
            trio.lowlevel.spawn_system_task(self._watch, context=contextvars.copy_context())
        try:
            with operation.scope:
                return await self._run_disk(operation.perform, function, *args)
        finally:
            del self._waiting[operation]
            if not operation.started:
                operation.close_lease()
        raise self._stuck_error()

    async def _watch(self) -> None:
        while self._waiting or self._stuck:
            await trio.sleep(self._patience_s / _CHECKS)
            self._check()
        self._watching = False

    def _check(self) -> None:
        was_stuck = bool(self._stuck)
        for operation in self._waiting:
            # Waiting for a free thread counts only when the threads are stuck, and not merely busy.
            if not operation.ended and (operation.started or was_stuck):
                operation.checks += 1
        overdue = [operation for operation in self._waiting if operation.checks >= _CHECKS]
        if any(operation.writes for operation in overdue):
            overdue += [operation for operation in self._waiting if operation.writes]
        for operation in overdue:
            if not operation.abandoned and not operation.ended:
                self._abandon(operation)
        self._stuck = [operation for operation in self._stuck if not operation.ended]
        if self._stuck and not was_stuck:
            log.warning("%s. Calls that need it fail until it answers", self._stuck_error())
        elif was_stuck and not self._stuck:
            log.info("this node's disk answers again")

    def _abandon(self, operation: _Operation) -> None:
        operation.abandoned = True
        operation.scope.cancel()
        if operation.started:
            self._stuck.append(operation)

    def _stuck_error(self) -> DiskStuckError:
        return DiskStuckError(
            f"the store's disk is stuck, and has not answered for {self._patience_s:g} s: "
            "check the device and its file system"
        )

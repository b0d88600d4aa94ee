"""Lets a blocking caller that submits task after task go on without waiting for its host.

A submit waits for the host's answer, until many have followed each other with no pause and no other call. That is
a *burst*. The host then lends the session ids, and each further task that some node is known to be able to run
takes an id, and waits here for the event loop to send it with others.

Nobody can tell the difference by asking. The session sends these tasks before any other message. Another session
that is given one's ref, and a fork, first wait until the host has confirmed it. If the host refuses one after all,
because a node has just gone, its result has the error, and the next submit waits for its own answer again.
"""

import os
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from threading import get_ident

import trio
from msgspec.structs import replace

from .. import limits
from ..errors import TrionodeError
from ..tasks.capacity import could_ever_fit
from ..wire.client_messages import BorrowIds, LentIds, Submit, SubmitAhead
from ..wire.messages import Message
from ..wire.objects import pages
from ..wire.work import Blob, Capacity

_PAUSE_S = 0.02  # A longer one between two submits ends the burst.
# Only tasks this light go ahead, so that all of them together stay far below a link's backlog.
_CALL_BYTES = 16 * limits.KiB
_ARGUMENTS = 100
_PAGE_TASKS = 100
_POLL_S = 0.001
_FORK_WAIT_S = 5.0  # Then the host is frozen, and the child could not use it anyway.

_Needs = tuple[object, ...]


class Burst:
    """Owns the tasks that were submitted ahead on one link, until the host has confirmed them.

    ``add``, ``on_accepted`` and ``end`` are for callers' threads. Ctrl-C can land between any two of their lines, so
    they take no lock, and a task joins in one step. ``send`` and ``run`` are for the event loop.
    """

    def __init__(
        self,
        tell: Callable[[SubmitAhead], None],
        call: Callable[[Message, type[LentIds]], Awaitable[LentIds]],
    ) -> None:
        self.unsent: dict[bytes, Submit] = {}  # By the id of the result, oldest first.
        self._unconfirmed: set[bytes] = set()
        self._tell = tell
        self._call = call
        self._ids: deque[bytes] = deque()  # Those that the host has lent, and no task has taken.
        self._length = 0  # The submits of this burst that have waited for the host.
        self._last_submit_at = 0.0
        self._accepted: set[_Needs] = set()  # Of the tasks that the host has accepted in this burst.
        self._capacities: tuple[Capacity, ...] = ()  # As of the host's last answer.
        self._is_allowed = False  # During this burst, the host has said that tasks may go ahead.
        self._wants_ids = False  # The burst is long enough to ask the host for some.
        self._is_running = False
        self._pid = os.getpid()
        self._loop_thread = get_ident()

    # For callers.

    @property
    def is_settled(self) -> bool:
        """Whether the host has every task, so that a message on another connection overtakes none."""
        return not self.unsent and not self._unconfirmed

    @property
    def needs_run(self) -> bool:
        return not self._is_running and (self._wants_ids or not self.is_settled)

    def add(self, submit: Submit) -> bytes | None:
        """The id of the task's result, or None if the caller must ask the host and wait."""
        now = time.monotonic()
        if now - self._last_submit_at > _PAUSE_S:
            self.end()
        if not self._is_allowed or not _is_light(submit) or not self._is_schedulable(submit):
            return None
        try:
            id = self._ids.popleft()
        except IndexError:
            return None
        self.unsent[id] = submit
        self._last_submit_at = now
        return id

    def _is_schedulable(self, submit: Submit) -> bool:
        if _needs_of(submit) in self._accepted:
            return True
        return submit.on is None and any(
            capacity.python == submit.python and could_ever_fit(submit.spec.resources, capacity.totals)
            for capacity in self._capacities
        )

    def on_accepted(self, submit: Submit) -> None:
        """The caller has waited, and the host has accepted this task."""
        self._last_submit_at = time.monotonic()
        if len(self._accepted) < limits.AHEAD_TASKS:
            self._accepted.add(_needs_of(submit))
        self._length += 1
        if self._length % limits.BURST_SUBMITS == 0 and not (self._is_allowed and self._ids):
            self._wants_ids = True

    def end(self) -> None:
        if self._length:
            self._is_allowed = False
            self._accepted.clear()
            self._length = 0

    async def wait_for_confirmation(self, id: bytes) -> None:
        """For another session, whose event loop may be in another thread."""
        while (id in self.unsent or id in self._unconfirmed) and os.getpid() == self._pid:
            await trio.sleep(_POLL_S)

    def wait_until_settled(self, deadline: float) -> None:
        if os.getpid() != self._pid or get_ident() == self._loop_thread:
            return
        ids = self.unsent.copy().keys() | self._unconfirmed.copy()  # Another thread may go on adding.
        for id in ids:
            while (id in self.unsent or id in self._unconfirmed) and time.monotonic() < deadline:
                time.sleep(_POLL_S)

    # For the event loop.

    def send(self) -> None:
        tasks = self.unsent.copy()
        self._unconfirmed.update(tasks)  # First, so that a task is always in one table or the other.
        for id in tasks:
            del self.unsent[id]
        for page in pages(list(tasks), _PAGE_TASKS):
            self._tell(SubmitAhead(list(page), _without_repeated_functions([tasks[id] for id in page])))

    async def run(self) -> None:
        """Send what callers add, until the host has confirmed it all. Start this whenever ``needs_run``."""
        _bursts.add(self)
        while self.needs_run:
            self._is_running = True
            try:
                await self._send_and_confirm()
            finally:
                self._is_running = False

    async def _send_and_confirm(self) -> None:
        self._wants_ids = False
        self.send()
        sent = self._unconfirmed.copy()
        try:
            answer = await self._call(BorrowIds(), LentIds)
        except TrionodeError:
            # The link has ended, and with it the tasks. Their refs say so when they are used.
            answer = LentIds([], may_go_on=False)
        self._unconfirmed -= sent
        self._ids.extend(answer.ids)
        self._capacities = answer.capacities
        if answer.may_go_on:
            self._is_allowed = self._length >= limits.BURST_SUBMITS
        else:
            self.end()

    def close(self) -> None:
        """The session has closed, which ends its tasks. Nobody must wait for them."""
        self._ids.clear()
        self.unsent.clear()
        self._unconfirmed.clear()


def _is_light(submit: Submit) -> bool:
    call = submit.spec.call
    is_short = isinstance(call, Blob) and len(call.data) <= _CALL_BYTES
    return is_short and submit.spec.returns is None and len(submit.arguments) <= _ARGUMENTS


def _needs_of(submit: Submit) -> _Needs:
    """All that decides whether a task is unschedulable. A call of an actor has no resources, not even a cpu."""
    return submit.on, *submit.spec.resources.items()


def _without_repeated_functions(submits: list[Submit]) -> list[Submit]:
    shortened = []
    function = None
    for submit in submits:
        shortened.append(replace(submit, function=None) if submit.spec.function == function else submit)
        function = submit.spec.function
    return shortened


_bursts: weakref.WeakSet[Burst] = weakref.WeakSet()


def _settle_before_fork() -> None:
    """The child may at once use the refs that it inherits."""
    deadline = time.monotonic() + _FORK_WAIT_S
    for burst in list(_bursts):
        burst.wait_until_settled(deadline)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_settle_before_fork)

"""Another node, seen from this one. It outlives its links, and its name outlives a restart."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import trio

from .. import limits
from ..errors import PeerUnreachableError
from ..net.addresses import Address
from ..net.link import Link, LinkLostError, M, OnProgress
from ..wire.messages import Message
from ..wire.peer_messages import Member

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    """What follows from ``peer_timeout``."""

    timeout_s: float

    @property
    def tick_s(self) -> float:
        return min(limits.HEARTBEAT_S, self.timeout_s / 10)

    @property
    def suspect_s(self) -> float:
        return min(limits.SUSPECT_S, self.timeout_s / 2)

    @property
    def gone_s(self) -> float:
        return max(limits.HOLD_S, self.timeout_s)


class Watch:
    """Follows the progress of one call, over however many links it takes."""

    def __init__(self, token: int, progress: OnProgress) -> None:
        self.token = token
        self.advanced = False  # on the latest link
        self._progress = progress
        self._done = -1

    @contextmanager
    def on(self, link: Link) -> Iterator[None]:
        self.advanced = False
        link.watchers[self.token] = self._note
        try:
            yield
        finally:
            del link.watchers[self.token]

    def _note(self, peer: str, done: int, total: int) -> None:
        if done > self._done:
            self._done = done
            self.advanced = True
            self._progress(peer, done, total)


class Peer:
    """Only ``Liveness`` changes its link and its state. Any task may call it, or wait for a change."""

    def __init__(self, member: Member, timing: Timing) -> None:
        self.name = member.name
        self.member = member
        self.link: Link | None = None
        self.linked_at = 0.0
        self.addresses: list[Address] = []  # the most promising first
        self.own_address: Address | None = None  # its own port, with no proxy or NAT in between
        # Counted in heartbeats that this node ran, so that a node waking from a pause blames nobody.
        self.silence_s = timing.suspect_s
        self.exited = False
        self.refused = False  # its port refused a dial: it has exited, or else a firewall did that
        self.left = False  # it said goodbye
        self.forgotten = False  # it has left the table, so nothing more will ever be heard of it
        self.synced = False  # its names were merged on this link
        self.foreign_tasks = 0  # the jobs that it has from owners other than this node
        self._timing = timing
        self._suspect_s = timing.suspect_s
        self._changed = trio.lowlevel.ParkingLot()
        self._impatient: dict[trio.CancelScope, None] = {}  # the calls that end when it becomes suspect

    @property
    def alive(self) -> bool:
        return self.silence_s < self._suspect_s and not self.exited and not self.refused

    @property
    def usable(self) -> bool:
        return self.link is not None and not self.link.closed and self.silence_s < self._suspect_s

    @property
    def down(self) -> bool:
        """Calls that need it fail. One with a data directory is given time to restart."""
        if self.forgotten or self.silence_s >= self._timing.timeout_s:
            return True
        return (self.exited or self.refused) and not self.member.durable

    @property
    def gone(self) -> bool:
        """Its holds have ended."""
        return self.exited or self.silence_s >= self._timing.gone_s

    @property
    def state(self) -> Literal["alive", "suspect", "down", "exited"]:
        if self.exited:
            return "exited"
        if self.alive:
            return "alive"
        return "down" if self.down else "suspect"

    @property
    def address(self) -> str:
        return next(iter(self.member.addresses), "")

    def unreachable(self) -> PeerUnreachableError:
        if self.exited:
            why = "has exited"
        elif self.refused:
            why = "refuses connections"
        else:
            why = f"has been silent for {self.silence_s:.0f} s"
        return PeerUnreachableError(
            f"node {self.name!r} at {self.address} {why}: check that it is running and reachable"
        )

    def take_link(self, member: Member, link: Link) -> None:
        """A new link shows that it is alive, whatever was believed before."""
        self.member = member
        self.link = link
        self.linked_at = trio.current_time()
        self.silence_s = 0.0
        self.exited = False
        self.refused = False
        self.left = False

    def notify(self) -> None:
        self._changed.unpark_all()
        if not self.alive:
            for scope in self._impatient:
                scope.cancel()

    async def wait_changed(self) -> None:
        await self._changed.park()

    def send(self, message: Message) -> None:
        """Dropped if there is no link. Whoever relies on it says it again on the next one."""
        if self.link is not None:
            self.link.send(message)

    async def wait_linked(self) -> Link:
        while self.link is None or self.link.closed:
            if self.down:
                raise self.unreachable()
            await self._changed.park()
        return self.link

    async def call(self, message: Message, expect: type[M], *, watch: Watch | None = None) -> M:
        """Ask, again on each new link, until the peer is down. Every question must be safe to repeat."""
        failing_since = None
        while True:
            link = await self.wait_linked()
            began = trio.current_time()
            try:
                if watch is None:
                    return await link.call(message, expect)
                with watch.on(link):
                    return await link.call(message, expect)
            except LinkLostError:
                now = trio.current_time()
                got_somewhere = now - began > self._timing.suspect_s or (watch is not None and watch.advanced)
                if failing_since is None or got_somewhere:
                    failing_since = now
                if now - failing_since > self._timing.timeout_s:  # It links, but never for long enough.
                    raise

    async def ask(self, message: Message, expect: type[M]) -> M | None:
        """Like ``call``, but gives None as soon as the peer is suspect."""
        if self.alive:
            with suppress(PeerUnreachableError):
                return await self.while_alive(self.call, message, expect)
        return None

    async def while_alive(self, work: Callable[..., Awaitable[T]], *args: object) -> T | None:
        """None if the peer becomes suspect first."""
        # Not a @contextmanager: from Python 3.12, an exception that one swallows keeps every caller's frame,
        # with its refs, in a cycle.
        with trio.CancelScope() as scope:
            self._impatient[scope] = None
            try:
                return await work(*args)
            finally:
                del self._impatient[scope]
        return None


class Loopback(Peer):
    """This node as its own peer, so that one-way messages need no special case for it."""

    def __init__(self, member: Member, timing: Timing) -> None:
        super().__init__(member, timing)
        self.silence_s = 0.0
        self._inbox: deque[Message] = deque()

    @property
    def usable(self) -> bool:
        return True

    def send(self, message: Message) -> None:
        self._inbox.append(message)
        self.notify()

    async def receive(self) -> Message:
        while not self._inbox:
            await self.wait_changed()
        return self._inbox.popleft()

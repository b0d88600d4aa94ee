"""An object that this node has asked for, the queue that it waits in, and what the receiver reports of it."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import trio
from msgspec import Struct

from .. import limits
from ..mesh.peer import Peer
from ..store.draft import Draft
from ..wire.messages import ErrorReport
from ..wire.objects import PIECE_KIND, Descriptor
from .chunk_sink import Ending
from .download import BlockDownload, Part
from .pulls import SmallPull
from .ranges import BlockRange
from .scheduler import Precedence

_BATCHED_OBJECT_BYTES = 256  # The least that an object counts for in a window, however short it is.


class Arrival(Struct, eq=False, gc=False):
    """An object on its way here. A push and a get of one object share one of these, and so one transfer."""

    descriptor: Descriptor
    kept: bool  # False if the copy will only be cached.
    urgent: bool  # A get waits for it.
    durable: bool  # It will be saved to the data directory.
    waiters: tuple[Any, ...] = ()  # The fetcher's ``Fetch`` objects.
    target: Draft | BlockRange | None = None  # It outlives a broken download, so that the next one resumes.
    ended: bool = False
    saved_bytes: int = 0  # What patches have spared it.

    # The receiver's. At most one of the first three is set.
    lane: "Lane | None" = None
    pull: SmallPull | None = None
    download: tuple[BlockDownload, Part] | None = None
    turn: "Turn | None" = None
    one_source: bool = False  # Its blocks did not add up to the object, and we cannot tell whose were wrong.
    scope: trio.CancelScope | None = None  # Of the task that receives a large object.
    on_hurry: Callable[[], None] | None = None  # While it is being patched.

    # The fetcher's.
    reported: int = 0  # The bytes that its waiters have been told of.
    ruled_out: tuple[str, ...] = ()  # The holders that are not tried again.
    searched: bool = False  # Every live peer has been asked whether it has a copy.
    unasked: tuple[Peer, ...] = ()  # The peers that were suspect during that search.
    damaged: bool = False  # Some holder's copy was bad.
    holder_failure: ErrorReport | None = None  # Why a holder that has a copy could not send it.
    breaks: int = 0  # Links lost and blocks damaged since it last advanced.


Priority = tuple[Precedence, bool, bool]


def priority_of(arrival: Arrival) -> Priority:
    """Each has its own lane to a holder. So a small get waits for nothing, and a large one for no push.

    The pieces of a patch are apart too, or they would wait behind the object that waits for them.
    """
    size = arrival.descriptor.size
    is_small_get = arrival.urgent and size < limits.SMALL_BYTES
    return Precedence.of(size, arrival.urgent), is_small_get, arrival.descriptor.kind == PIECE_KIND


class Turn:
    """A place in the order in which a lane's objects finish. Their blocks may come from anywhere, in any order."""

    def __init__(self, turns: deque["Turn"]) -> None:
        self._turns = turns
        self._ended = False
        self._on_up: Callable[[], None] | None = None
        turns.append(self)

    @property
    def is_up(self) -> bool:
        return self._ended or self._turns[0] is self

    async def wait(self) -> None:
        if not self.is_up:
            up = trio.Event()
            self._on_up = up.set
            await up.wait()

    def end(self) -> None:
        """Also for one that gives up its place, and need wait no longer."""
        self._ended = True
        self._wake()
        turns = self._turns
        while turns and turns[0]._ended:
            turns.popleft()
        if turns:
            turns[0]._wake()

    def _wake(self) -> None:
        if self._on_up is not None:
            self._on_up()


class Lane:
    """A FIFO of arrivals from one holder, and the windows that bound how many are under way.

    An arrival that was cancelled or moved stays in ``queue``, and is known by its ``lane`` being another.
    """

    def __init__(self, peer: Peer, *, is_urgent: bool, has_window: bool) -> None:
        self.peer = peer
        self.is_urgent = is_urgent
        self.has_window = has_window  # False for objects that have their room already.
        self.turns: deque[Turn] = deque()
        self.queue: deque[Arrival] = deque()
        self.small_bytes = 0
        self.large_bytes = 0  # Those that have room, and have yet to arrive.
        self.reserving = False  # The latest to leave is waiting for room, and none may overtake it.

    @property
    def takes_large(self) -> bool:
        """Large objects start half a window at a time, with room for the small ones that lie between them."""
        has_large_room = 2 * self.large_bytes <= limits.WINDOW_BYTES
        has_small_room = 2 * self.small_bytes <= limits.SMALL_WINDOW_BYTES
        return not self.has_window or (has_large_room and has_small_room)

    def head(self) -> Arrival | None:
        queue = self.queue
        while queue and queue[0].lane is not self:
            queue.popleft()
        return queue[0] if queue else None

    def take_all(self) -> list[Arrival]:
        arrivals = []
        for arrival in self.queue:
            if arrival.lane is self:
                arrival.lane = None
                arrivals.append(arrival)
        self.queue.clear()
        return arrivals


class Batch:
    """The small objects at the head of a lane that fit in one chunk. They fill its window until ``close``."""

    def __init__(self, lane: Lane) -> None:
        arrivals: list[Arrival] = []
        batch_size = 0
        queue = lane.queue
        while queue and len(arrivals) < limits.PAGE_ITEMS:
            arrival = queue[0]
            if arrival.lane is lane:
                size = arrival.descriptor.size
                if size >= limits.SMALL_BYTES or batch_size + size > limits.BLOCK_BYTES:
                    break
                arrival.lane = None
                arrivals.append(arrival)
                batch_size += size
            queue.popleft()
        self.lane = lane
        self.arrivals = arrivals
        self.size = batch_size
        self._weight = max(batch_size, _BATCHED_OBJECT_BYTES * len(arrivals))
        self.turn = Turn(lane.turns)
        lane.small_bytes += self._weight

    def close(self) -> None:
        self.lane.small_bytes -= self._weight
        self._weight = 0
        self.turn.end()


class Patcher(Protocol):
    """Whoever can make blocks of an object from an earlier version of it."""

    def has_base(self, arrival: Arrival) -> bool: ...

    async def patch(
        self, arrival: Arrival, draft: Draft, holder: Peer, on_block: Callable[[int], None]
    ) -> None:
        """Fill any of the draft's blocks, or none. ``on_block`` is given the length of each."""


class Observer(Protocol):
    """Whoever chooses holders. Each requested arrival is reported once, as arrived, failed or returned."""

    def arrived(self, arrivals: list[Arrival], source: str) -> None: ...

    def advanced(self, arrival: Arrival, source: str, done: int) -> None: ...

    def failed(self, arrivals: list[Arrival], failure: ErrorReport) -> None:
        """This node cannot take them."""

    def returned(self, arrivals: list[Arrival], source: Peer, why: Ending) -> None:
        """They need another holder, or another try. With no reason, ``source`` was not at fault."""

    def has_alternative(self, arrival: Arrival) -> bool:
        """Whether some holder could send it now."""

    def usable_holders(self, arrival: Arrival) -> list[Peer]:
        """Those that could send this object now."""

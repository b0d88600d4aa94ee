"""What keeps an object's room, in memory or on disk, from being reused while someone reads or writes it.

Room is an ``Extent`` of the arena or an ``ObjectFile``, and it is freed as soon as nothing refers to it. A
``Copy`` refers to its own room. Everyone else holds a lease, and never keeps the room itself in a variable::

    view ──▶ lease ──▶ Extent or ObjectFile ◀── Copy

Closing a lease cuts the link in the middle. So a stale view, or a frame in the traceback of an error that
someone keeps, pins nothing.

Close a lease only when nothing can still use its views, since their bytes may then become another object's.
That includes a thread, a chunk that waits in a link's channel, and ``sendfile``, which needs its pages until
the receiver has them. Where that moment cannot be known, drop the lease without closing it: it then ends with
its last view. A disk operation can outlive its caller, so ``DiskCalls`` takes a lease of its own for each.
"""

from typing import Generic, Self, TypeVar

Room = TypeVar("Room")


class BaseLease(Generic[Room]):
    """Pins some room until ``close``, or the end of a ``with`` block. Any thread may close it."""

    __slots__ = ("__weakref__", "_left_to_views", "_room", "closed")

    def __init__(self, room: Room) -> None:
        self._room = room
        self._left_to_views = False
        self.closed = False

    @property
    def room(self) -> Room:
        assert not self.closed, "a lease was used after it was closed"
        return self._room

    @property
    def is_left_to_views(self) -> bool:
        return self._left_to_views

    def leave_to_views(self) -> None:
        """From now on ``close`` does nothing, and the lease ends with its last view: a program has one."""
        self._left_to_views = True

    def close(self) -> None:
        if not self._left_to_views and not self.closed:
            self.closed = True
            del self._room

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

"""One of the links that a reconnecting client has in turn, and what the host keeps for it."""

from typing import TypeVar

from msgspec import structs

from ..errors import PeerUnreachableError
from ..store.id_table import IdTable
from ..wire.client_messages import Drop, NextCompleted
from ..wire.messages import Message
from .remote_host import RemoteHost

M = TypeVar("M", bound=Message)

_HANDLES = 1 << 64  # No host numbers this many.


class HostLink:
    """The host forgets a client when its link ends, so nothing from one link may be given back on another.

    A host numbers each link's handles from 1. The session sees them with the link's own number added above.
    """

    def __init__(self, remote: RemoteHost, number: int) -> None:
        self.remote = remote
        self.number = number
        self.held = IdTable[bool]()  # The ids to which the host counts a ref on this link: one each.

    @property
    def has_ended(self) -> bool:
        return self.remote.link.closed

    def hold(self, ids: list[bytes]) -> None:
        """The host has just counted one more ref to each."""
        spare = []
        for id in ids:
            if id in self.held:
                spare.append(id)
            self.held[id] = True
        if spare:
            self.remote.tell(Drop(spare, []))

    def drop(self, ids: list[bytes], handles: list[int]) -> None:
        """Give back those of them that this link has."""
        held_ids = [id for id in ids if self.held.pop(id)]
        own_handles = [handle % _HANDLES for handle in handles if handle // _HANDLES == self.number]
        if held_ids or own_handles:
            self.remote.tell(Drop(held_ids, own_handles))

    def for_session(self, answer: M) -> M:
        handle = getattr(answer, "handle", None)
        if handle is None:
            return answer
        return structs.replace(answer, handle=self.number * _HANDLES + handle)

    def for_host(self, message: M) -> M:
        handle = getattr(message, "handle", None)
        if handle is None:
            return message
        if handle // _HANDLES != self.number:
            ended = f"ended with an earlier link to the host {self.remote.name!r}"
            if isinstance(message, NextCompleted):
                raise PeerUnreachableError(f"this session's unfinished tasks {ended}: submit them again")
            raise PeerUnreachableError(
                f"this inbox {ended}, and what was unread in it is gone: open it again"
            )
        return structs.replace(message, handle=handle % _HANDLES)

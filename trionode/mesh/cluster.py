"""The cluster as one node sees it: itself, and a table of its peers."""

from ..errors import PeerUnreachableError
from ..wire.peer_messages import Member
from .absences import AbsenceTable
from .peer import Loopback, Peer, Timing

_LISTED = 20  # names in an error


class Cluster:
    """Every layer reads this table, and only ``Liveness`` changes who is in it."""

    def __init__(self, member: Member, timing: Timing) -> None:
        self.name = member.name
        self.me = Loopback(member, timing)
        self.timing = timing
        self.peers: dict[str, Peer] = {}  # by name; linked or not
        self.absences = AbsenceTable()  # the nodes that a user has had forgotten
        self.draining = False  # this node takes no more objects
        self.leaving = False  # this node has said goodbye, and makes no more links

    def alive(self) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.alive]

    def accounted_for(self) -> list[int]:
        """The incarnations that this node needs no go-between for: its own, and those that answer or have exited."""
        peers = [peer for peer in self.peers.values() if peer.alive or peer.exited]
        return [node.member.incarnation for node in (self.me, *peers)]

    def alive_except(self, incarnations: list[int]) -> list[Peer]:
        skipped = set(incarnations)
        return [peer for peer in self.alive() if peer.member.incarnation not in skipped]

    def suspects(self) -> list[Peer]:
        """The peers that are silent, but not for so long that calls have stopped waiting for them."""
        return [peer for peer in self.peers.values() if peer.state == "suspect"]

    def among(self, names: tuple[str, ...]) -> list[Peer]:
        """The peers with these names, less any that are not in the table."""
        return [self.peers[name] for name in names if name in self.peers]

    def live_names(self) -> list[str]:
        return [self.name, *(peer.name for peer in self.alive())]

    def find(self, name: str) -> Peer:
        """The node with this name, which may be this one."""
        if name == self.name:
            return self.me
        peer = self.peers.get(name)
        if peer is None:
            raise self.no_such_node(name)
        return peer

    def no_such_node(self, name: str) -> PeerUnreachableError:
        for node in (self.me, *self.peers.values()):
            if name in node.member.addresses:
                return PeerUnreachableError(
                    f"no node is named {name!r}, which is an address: give its node's name, {node.name!r}"
                )
        known = ", ".join(map(repr, sorted([self.name, *self.peers])[:_LISTED]))
        return PeerUnreachableError(f"no node is named {name!r}; the nodes are {known}")

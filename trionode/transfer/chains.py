"""Orders the nodes that ask a holder for one object, so that each pulls from the one before it."""

from .. import limits

GETS = 0
"""The chain of plain gets. Each push to several nodes has a number of its own."""

_PUSH_CHAIN_S = 60.0  # its targets may reach an object at different times


class Chains:
    def __init__(self) -> None:
        self._chains: dict[tuple[bytes, int], tuple[list[str], float]] = {}

    def join(self, id: bytes, chain: int, peer: str, now: float) -> list[str]:
        """The nodes ahead of ``peer``, nearest first. If there are none, the holder serves it."""
        members, expires = self._chains.get((id, chain), ([], now))
        if expires <= now:
            members = []
        if peer not in members:
            members.append(peer)
        self._chains[id, chain] = members, now + (limits.CHAIN_S if chain == GETS else _PUSH_CHAIN_S)
        return members[: members.index(peer)][::-1]

    def served(self, id: bytes, peer: str) -> None:
        """The holder is free again, so the next get need not go round."""
        if (found := self._chains.get((id, GETS))) and found[0][0] == peer:
            del self._chains[id, GETS]

    def expire(self, now: float) -> None:
        self._chains = {key: chain for key, chain in self._chains.items() if chain[1] > now}

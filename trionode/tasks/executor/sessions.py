"""The sessions whose jobs this node runs. Each has workers of its own, which end with it."""

from collections.abc import Callable, Container
from contextlib import ExitStack

from ...mesh.peer import Peer


class ServedSession:
    """One submitter, as a node that runs its jobs sees it.

    Whatever the node keeps for it is given up through ``cleanup``. That is closed once, when the session has
    ended, and its last job has ended, and its last worker process is gone.
    """

    def __init__(self, owner: str, submitter: int) -> None:
        self.owner = owner  # The name of the node that sends its jobs.
        self.submitter = submitter  # Its number there.
        self.ended = False
        self.cleanup = ExitStack()
        self._users = 0  # Its jobs and its workers.

    def add_user(self) -> None:
        self._users += 1

    def remove_user(self) -> None:
        self._users -= 1
        if self.ended and not self._users:
            self.cleanup.close()

    def end(self) -> None:
        self.ended = True
        if not self._users:
            self.cleanup.close()


class SessionTable:
    """Owns the sessions that have not ended. A job that comes after its session's end begins a new one."""

    def __init__(self, on_ended: Callable[[], None]) -> None:
        self._on_ended = on_ended
        # By the owner's name, and then by its incarnation and the submitter's number.
        self._sessions: dict[str, dict[tuple[int, int], ServedSession]] = {}

    def find(self, owner: Peer, submitter: int) -> ServedSession:
        sessions = self._sessions.setdefault(owner.name, {})
        key = (owner.member.incarnation, submitter)
        if key not in sessions:
            sessions[key] = ServedSession(owner.name, submitter)
        return sessions[key]

    def end(self, owner: Peer, submitter: int) -> None:
        self._end(owner.name, [(owner.member.incarnation, submitter)])

    def end_all(self, owner: Peer, *, but: Container[int] = ()) -> None:
        """Those of the owner's earlier incarnations end whatever their numbers."""
        ended = []
        for incarnation, submitter in self._sessions.get(owner.name, ()):
            if incarnation != owner.member.incarnation or submitter not in but:
                ended.append((incarnation, submitter))
        self._end(owner.name, ended)

    def _end(self, owner: str, keys: list[tuple[int, int]]) -> None:
        sessions = self._sessions.get(owner, {})
        for key in keys:
            if key in sessions:
                sessions.pop(key).end()
        if not sessions:
            self._sessions.pop(owner, None)
        self._on_ended()

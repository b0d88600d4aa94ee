"""The blocking sessions that a process's computations share.

A worker serves one session, and takes seconds to import scikit-learn or pandas. So a session stays open for a
while after its last use, and the next computation finds its workers ready.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from .. import TrionodeError, blocking
from ._cluster import own_node_settings

BlockingSession = blocking.Client | blocking.Node

_SPARE_S = 60  # Long enough to type the next command, and short enough for workers' memory to go back soon.
_ANSWER_S = 5  # A host that takes longer to answer a spare session may have gone without a word.


class _SharedSession:
    """One session, which is opened when it is needed. Any thread may call this."""

    def __init__(self, address: str | None, options: Mapping[str, Any]) -> None:
        self._address = address
        self._options = options
        # It is reentrant, since the garbage collector may end a use, by closing a generator.
        self._lock = threading.RLock()
        self._session: BlockingSession | None = None
        self._users = 0
        self._timer: threading.Timer | None = None

    def take(self) -> BlockingSession:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if self._session is not None and not self._users and not _answers(self._session):
                self._close_if_unused()
            if self._session is None:
                self._session = self._open()
            self._users += 1
            return self._session

    def give_back(self) -> None:
        with self._lock:
            self._users -= 1
            if self._options.get("code"):
                self._close_if_unused()  # It read its code once, and the next computation has to run any edit.
            elif not self._users:
                self._timer = threading.Timer(_SPARE_S, self._close_if_unused)
                self._timer.daemon = True  # At exit, the session closes itself.
                with contextlib.suppress(RuntimeError):  # No thread can start then.
                    self._timer.start()

    def _open(self) -> BlockingSession:
        if self._address is None:
            return blocking.open_node(**own_node_settings(None, self._options))
        return blocking.connect(self._address, **self._options)

    def _close_if_unused(self) -> None:
        with self._lock:
            if self._session is not None and not self._users:
                self._session.close()
                self._session = None


# By process, address and options. An entry lasts while it has a user, or a timer that will close it.
_shared: weakref.WeakValueDictionary[tuple[int, str | None, str], _SharedSession]
_shared = weakref.WeakValueDictionary()


@contextlib.contextmanager
def shared_session(address: str | None, options: Mapping[str, Any]) -> Iterator[BlockingSession]:
    """A client of ``address``, or with none, a private node. Leave no task and no ref in it."""
    key = os.getpid(), address, repr(sorted(options.items()))
    shared = _shared.setdefault(key, _SharedSession(address, options))
    session = shared.take()
    try:
        yield session
    finally:
        shared.give_back()


def workers_by_node(session: BlockingSession) -> dict[str, int]:
    """How many workers each live node has."""
    here = session.host if isinstance(session, blocking.Client) else session.name
    counts = {peer.name: peer.workers for peer in session.peers() if peer.alive}
    return counts | {here: session.statistics().workers}


def _answers(session: BlockingSession) -> bool:
    try:
        session.statistics(timeout=_ANSWER_S)
    except (TrionodeError, TimeoutError):
        return False
    return True

"""The session that a pipeline runs in.

A worker serves one session, and takes seconds to import Beam. So a client whose pipeline went well stays open for
a while, and the driver's next pipeline finds its workers ready. It has one pipeline at a time.
"""

import threading
from collections.abc import Sequence
from pathlib import Path

from ... import TrionodeError, blocking
from .._cluster import own_node_settings
from .._sessions import BlockingSession

_SPARE_S = 30  # Long enough to build the next pipeline, and short enough for workers' memory to go back soon.
_ANSWER_S = 2  # A host that takes longer to answer a spare client may have gone without a word.

# The address and client of each spare, by the timer that will close it. Whoever pops one owns it, and popping is
# atomic, so there is no lock.
_spares: dict[threading.Timer, tuple[str, BlockingSession]] = {}


class SessionLease:
    """One pipeline's use of a session: a client of ``address``, or with none, a private node."""

    def __init__(self, address: str | None, code: Sequence[str | Path] = ()) -> None:
        self.session: BlockingSession
        self._spare_address = None  # Set if another pipeline may have the session after this one.
        if address is None:
            self.session = blocking.open_node(**own_node_settings(None, {"code": code}))
        elif code:
            # A session reads its code once, and the next pipeline has to run any edit.
            self.session = blocking.connect(address, code=code)
        else:
            self.session = _take_spare(address) or blocking.connect(address)
            self._spare_address = address

    def end(self, *, reusable: bool) -> None:
        """A session is reusable if the pipeline has left no task and no ref in it."""
        if not reusable or self._spare_address is None:
            self.session.close()
            return
        timer: threading.Timer = threading.Timer(_SPARE_S, lambda: _close_spare(timer))
        timer.daemon = True  # At exit, the session closes itself.
        _spares[timer] = self._spare_address, self.session
        timer.start()


def _take_spare(address: str) -> BlockingSession | None:
    for timer, (its_address, session) in _spares.copy().items():
        if its_address == address and _spares.pop(timer, None) is not None:
            timer.cancel()
            try:
                session.peers(timeout=_ANSWER_S)
            except (TrionodeError, TimeoutError):
                session.close()
            else:
                return session
    return None


def _close_spare(timer: threading.Timer) -> None:
    spare = _spares.pop(timer, None)
    if spare is not None:
        _, session = spare
        session.close()

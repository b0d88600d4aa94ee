"""The tasks of one computation, which has to stop them itself, since its session outlives it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import Ref, TaskCancelledError, TrionodeError
from ._sessions import BlockingSession

_NAME_CHARACTERS = 200  # At four bytes each, these are within the limit on a task's name.


class TaskGroup:
    """Knows the tasks that threads are waiting for. Any thread may call this."""

    def __init__(self, session: BlockingSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._waited_for: set[Ref[Any]] = set()
        self.cancelled = False

    def check(self) -> None:
        if self.cancelled:
            raise TaskCancelledError("the computation has ended")

    @contextlib.contextmanager
    def running(
        self, fn: Callable[..., Any], *args: Any, name: str = "", **options: Any
    ) -> Iterator[Ref[Any]]:
        """Submit a task, for the block to wait for. If the block raises, the task is stopped and its ref ends.

        ``name`` may be any text. It comes from the other library, and must never be why a task is refused.
        """
        self.check()
        label = name[:_NAME_CHARACTERS].encode(errors="replace").decode()
        submitted = self._session.submit(fn, *args, name=label or None, **options)
        # With ``returns=1``, ``submit`` gives a list.
        ref: Ref[Any] = submitted[0] if isinstance(submitted, list) else submitted
        with self._lock:
            self._waited_for.add(ref)
        try:
            self.check()
            yield ref
        except BaseException:
            self._stop(ref)
            ref.release()  # The error's traceback would keep it.
            raise
        finally:
            with self._lock:
                self._waited_for.discard(ref)

    def cancel(self) -> None:
        """Stop the tasks, and refuse more."""
        with self._lock:
            self.cancelled = True
            refs = list(self._waited_for)
        for ref in refs:
            self._stop(ref)

    def _stop(self, ref: Ref[Any]) -> None:
        with contextlib.suppress(TrionodeError):  # The task or the session has ended already.
            self._session.cancel(ref)

"""What a blocking session does besides passing calls on: it opens, closes, and survives a fork.

The public methods are in ``__init__.py``, which is generated from the async ones.
"""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NoReturn, Self, TypeVar, cast

from .. import limits
from ..api import get, put
from ..api.checks import ErrorTypes, check_name
from ..api.context import Obj
from ..api.progress import ProgressCallback
from ..api.ref import Ref
from ..api.session import Session
from ..api.task_options import TaskOptions
from ..client.connect import ClientOptions, check_client_options, run_client
from ..client.shortcut import PATIENCE_S
from ..errors import ClosedError
from ..node import Node, check_options, run_node
from ..wire.work import Blob
from ..world import World
from . import polls, submits
from .iterators import Opener, UnopenedIterator, open_iterator
from .pickling import NODE_REFUSAL, PicklableClient
from .portal import Portal

T = TypeVar("T")

# How long closing a session may keep the interpreter from exiting.
EXIT_S = 5.0

# What a ``_try_`` method returns when the call must go to the session's thread after all.
NEEDS_LOOP: Any = object()

_Opening = AbstractAsyncContextManager[Session]


class SessionBase:
    """Owns a portal, which runs the async session in a thread of its own. Any thread may call this.

    The portal is closed by ``close``, by garbage collection or at exit, whichever is first.
    """

    def __init__(self, exit_wait_s: float | None) -> None:
        self._exit_wait_s = exit_wait_s
        self._portal: Portal | None = None
        self._closed = False
        # There is a lock for each process id, because a fork may copy a lock that is held.
        self._reopening_locks: dict[int, threading.Lock] = {}

    def _open_portal(self, opening: _Opening, timeout: float | None) -> Portal:
        portal = Portal(opening, timeout)
        # This comes first, or Ctrl-C could leave a node that nobody can close.
        finalizer = weakref.finalize(self, portal.close, self._exit_wait_s)
        try:
            portal.open()
        except Exception:
            finalizer.detach()  # The portal has ended, and each later call may try again.
            raise
        self._portal = portal
        if self._closed:  # Another thread closed the session meanwhile.
            portal.close(wait_s=None)
        return portal

    def _connect(self) -> _Opening:
        """How a process connects that has this session from a fork or a pickle."""
        raise NotImplementedError

    def _current_portal(self, timeout: float | None) -> Portal:
        """Such a process has neither the thread nor the link, so it connects anew, as a client."""
        pid = os.getpid()
        if self._portal is not None and self._portal.pid == pid:
            return self._portal
        with self._reopening_locks.setdefault(pid, threading.Lock()):
            if self._closed:
                raise ClosedError("this session is closed: open another")
            if self._portal is not None and self._portal.pid == pid:
                return self._portal
            return self._open_portal(self._connect(), polls.ANSWER_S if timeout == 0 else timeout)

    def close(self) -> None:
        """End the session and its refs, and wait until it has ended. Views stay valid. Safe to repeat."""
        self._closed = True
        if self._portal is not None:
            self._portal.close(wait_s=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The generated methods call these.

    def _run(self, work: Callable[[Session], Awaitable[T]], timeout: float | None) -> T:
        portal = self._current_portal(timeout)
        portal.session._host.burst.end()
        return portal.run(work, timeout)

    def _iterate(self, opener: Opener, timeout: float | None) -> AbstractContextManager[Iterator[Ref[Any]]]:
        return UnopenedIterator(open_iterator(lambda: self._current_portal(None), opener, timeout))

    @staticmethod
    def _drawn(items: T) -> T:
        """Run a generator now, in the caller's thread, where it may itself use the session."""
        if isinstance(items, Iterator):
            return cast(T, list(items))
        return items

    # A small call is about three times as fast in the caller's own thread as through the session's. The
    # generated method ``x`` first calls ``_try_x``, if each argument that it does not take has its default.

    def _try_put(self, value: T, copy: bool, timeout: float | None) -> Ref[T]:
        if not _is_patient(timeout):
            return NEEDS_LOOP  # type: ignore[no-any-return]
        context = self._current_portal(timeout).session._context
        payload = put.encode_briefly(context, value)
        if payload is None:
            return NEEDS_LOOP  # type: ignore[no-any-return]
        if payload.size < limits.SMALL_BYTES:
            id = context.host.put_directly(Blob(payload.kind, payload.meta, payload.to_bytes()))
            if id is not None:
                return Ref(context.host, id, payload.originals)
        # The value is encoded already, so only the storing is left for the session's thread.
        return self._run(lambda _: put.store(context, payload, borrow=not copy), timeout)

    def _try_get(
        self,
        obj: Obj,
        keys: Iterable[Any] | None,
        rows: slice | None,
        wait: bool,
        copy: bool,
        progress: ProgressCallback | None,
        timeout: float | None,
    ) -> Any:
        """``wait`` makes no difference here, since a name that is missing goes the usual way."""
        context = self._current_portal(timeout).session._context
        context.host.burst.end()
        contents = None
        if keys is not None or rows is not None or progress is not None:
            pass  # These always need the event loop.
        elif isinstance(obj, str):
            contents = context.host.get_directly(check_name(obj), may_wait=_is_patient(timeout))
        elif context.owns(obj):
            contents = context.host.get_directly(obj._key, may_wait=_is_patient(timeout))
        if contents is not None:
            return get.decode(context, contents, copy)
        if timeout == 0:
            keys = self._drawn(keys)
            return self._run(
                lambda session: polls.get(session, obj, keys, rows, wait, copy, progress), polls.ANSWER_S
            )
        return NEEDS_LOOP

    def _try_get_many(
        self, objs: Iterable[Obj], copy: bool, progress: ProgressCallback | None, timeout: float | None
    ) -> list[Any]:
        if timeout != 0:
            return NEEDS_LOOP  # type: ignore[no-any-return]
        objs = self._drawn(objs)
        return self._run(lambda session: polls.get_many(session, objs, copy, progress), polls.ANSWER_S)

    def _try_submit(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any] | None,
        returns: int | None,
        retries: int,
        on: str | None,
        resources: Mapping[str, float] | None,
        name: str | None,
        time_limit: float | None,
        retry_on: ErrorTypes,
        copy: bool,
        timeout: float | None,
    ) -> Ref[Any] | list[Ref[Any]]:
        if not _is_patient(timeout):
            return NEEDS_LOOP  # type: ignore[no-any-return]
        portal = self._current_portal(timeout)
        portal.check_caller()
        portal.session._tasks.check_callable(fn, "submit takes a function")
        options = TaskOptions(fn, kwargs, returns, retries, on, resources, name, time_limit, retry_on, copy)
        refs = submits.submit(portal, options, args, timeout)
        return refs[0] if returns is None else refs

    def _try_wait(
        self, refs: Iterable[Ref[T]], count: int, timeout: float | None
    ) -> tuple[list[Ref[T]], list[Ref[T]]]:
        if timeout != 0:
            return NEEDS_LOOP  # type: ignore[no-any-return]
        refs = self._drawn(refs)
        return self._run(lambda session: polls.wait(session, refs, count), polls.ANSWER_S)


def _is_patient(timeout: float | None) -> bool:
    """Whether a try in the caller's thread, which no time limit can cut short, is small beside the limit."""
    if timeout is None:
        return True
    return isinstance(timeout, int | float) and timeout >= 10 * PATIENCE_S


class ClientBase(SessionBase, PicklableClient):
    def __init__(self, timeout: float | None, **options: Any) -> None:
        self._prepare(check_client_options(**options), None)
        self._open_portal(self._connect(), timeout)
        self._known_host = self.host

    def _prepare(self, options: ClientOptions, known_host: str | None) -> None:
        SessionBase.__init__(self, EXIT_S)
        self._options = options
        self._known_host = known_host

    def _connect(self) -> _Opening:
        return self._options.open(self._known_host)

    def __repr__(self) -> str:
        return f"<trionode.blocking.Client of {self.host!r}>"


class NodeBase(SessionBase):
    name: str
    """Unique in the cluster."""
    address: str
    """What other nodes and clients dial."""

    def __init__(self, timeout: float | None, **options: Any) -> None:
        self._settings = check_options(**options)
        # An interpreter that exited after a fixed wait would cut a drain short.
        super().__init__(None if self._settings.drain else EXIT_S)
        node = cast(Node, self._open_portal(run_node(self._settings, World()), timeout).session)
        self._local_address = node._local_address
        self.name = node.name
        self.address = node.address

    def _connect(self) -> _Opening:
        settings = self._settings
        return run_client(
            self._local_address, settings.secret, None, settings.allow_pickle, World(), settings.environment
        )

    def _run_on_node(self, verb: str, work: Callable[[Node], Awaitable[T]], timeout: float | None) -> T:
        portal = self._current_portal(timeout)
        if not isinstance(portal.session, Node):
            raise ClosedError(f"only the process that opened a node can {verb} it")
        return portal.run(work, timeout)

    def __reduce__(self) -> NoReturn:
        raise TypeError(NODE_REFUSAL.format(module="blocking"))

    def __repr__(self) -> str:
        return f"<trionode.blocking.Node {self.name!r} at {self.address}>"

"""The public class. It checks arguments, and leaves the work to a ``CallPool``."""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ...errors import ConfigError
from .backlog import BatchSize, PendingCall, can_be_shared
from .worker import Setup, run_chunk

P = ParamSpec("P")
T = TypeVar("T")

_REFUSED_OPTIONS = {
    "mp_context": "the node starts the workers, so leave it out",
    "max_tasks_per_child": "a worker lasts as long as the executor, so use a new executor for new workers",
    "workers": "use max_workers",
}


class _Mapped(NamedTuple):
    """Takes the function's place while ``Executor.map`` calls ``submit``."""

    fn: Callable[..., Any]
    batch_size: BatchSize


class TrionodeExecutor(Executor):
    """Runs calls on a cluster's workers, or on those of a node of its own.

    Args:
        address: A node of the cluster. With none, and no ``$TRIONODE_NODE``, the executor runs a node.
        max_workers: How many calls run at once. By default, one for each of the cluster's workers, or for each
            core on a node of its own.
        initializer: Runs in each worker process before its first call. If it raises, the executor is broken.
        initargs: Its arguments.
        options: For ``connect`` or ``open_node``, such as ``code``, ``env`` and ``secret``.

    Raises:
        ConfigError: An argument cannot be used.
        PeerUnreachableError: No node answers at the address.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        # Each worker imports this package, and would take several times as long to start with trio.
        from .pool import CallPool

        if address is not None and not isinstance(address, str):
            raise ConfigError(
                f"the first argument is a node's address: did you mean max_workers={address!r}?"
            )
        if max_workers is not None:
            max_workers = operator.index(max_workers)
            if max_workers <= 0:
                raise ConfigError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        for name, cure in _REFUSED_OPTIONS.items():
            if options.pop(name, None) is not None:
                raise ConfigError(f"TrionodeExecutor has no {name}: {cure}")
        setup: Setup | None = None
        if initializer is not None:
            setup = initializer, tuple(initargs)

        self._pool = CallPool(address, options, max_workers, setup)
        # The pool does not refer to the executor, so one that is dropped ends after its calls.
        weakref.finalize(self, self._pool.close).atexit = False
        self._pool.open()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule ``fn(*args, **kwargs)``. The arguments are read later, when the call is sent.

        Raises:
            RuntimeError: The executor or the interpreter has been shut down.
            BrokenProcessPool: The initializer failed, or the link to the cluster has ended.
        """
        future: Future[T] = Future()
        if isinstance(fn, _Mapped):
            self._pool.add(PendingCall(future, fn.fn, args, kwargs, fn.batch_size))
        else:
            self._pool.add(PendingCall(future, fn, args, kwargs, None))
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        """As ``Executor.map``, with ``buffersize`` from Python 3.14. Quick calls need no ``chunksize``."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize > 1:
            chunks = _chunks(zip(*iterables, strict=False), chunksize)
            return _flatten(super().map(functools.partial(run_chunk, fn), chunks, timeout=timeout, **options))
        mapped: Any = _Mapped(fn, BatchSize()) if can_be_shared(fn) else fn
        return super().map(mapped, *iterables, timeout=timeout, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and end the workers after the last. Ctrl-C while this waits ends them at once."""
        self._pool.close(cancel_futures)
        if wait:
            self._pool.join()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._pool.interrupt()
        self.shutdown()


def _chunks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while chunk := list(itertools.islice(items, size)):
        yield chunk


def _flatten(chunks: Iterator[list[T]]) -> Iterator[T]:
    """Keeps no result that it has given."""
    for chunk in chunks:
        chunk.reverse()
        while chunk:
            yield chunk.pop()

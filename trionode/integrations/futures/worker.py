"""What runs on the workers. A worker serves one session, and so one executor."""

import copy
import functools
import os
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from . import small_values

# A batch gives back the calls that it has not begun by then, since other workers may be idle.
BATCH_S = 0.02

Setup = tuple[Callable[..., object], tuple[Any, ...]]  # The initializer and its arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Failure = tuple[BaseException | None, str]  # The exception, if it can travel, and its traceback.

_initialized_in: str | None = None  # The working folder that the initializer left, once it has run.


class BatchReport(NamedTuple):
    """What became of a task's calls. It travels as a plain tuple, which needs no pickle."""

    results: list[bytes | tuple[Any]]  # Of the first few calls: each is packed, or else is alone in a tuple.
    seconds: float = 0.0
    failure: Failure | None = None  # Of the call after those.
    needs_setup: bool = False  # No call ran, since this worker has yet to be given the initializer.
    setup_failure: Failure | None = None


class ManagerKey:
    """Lets a worker use the proxies of the program's ``multiprocessing.Manager``s, as its child process could.

    It takes effect as it is unpickled with a task's function, which is before the proxies among the arguments.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return _use_manager_key, (self._key,)


def _use_manager_key(key: bytes) -> None:
    import multiprocessing

    multiprocessing.current_process().authkey = key


class BatchRunner:
    """The function of each task."""

    def __init__(self, fn: Callable[..., Any], has_setup: bool, key: ManagerKey | None) -> None:
        self._key = key  # It is first, since the function may hold a proxy too.
        self._fn = fn
        self._has_setup = has_setup
        self.__qualname__ = _name_of(fn)  # It names the task, and groups those that take equally long.

    def __call__(self, calls: list[bytes | Arguments], setup: Setup | None) -> tuple[Any, ...]:
        return tuple(self._prepare(setup) or self._run(calls))

    def _prepare(self, setup: Setup | None) -> BatchReport | None:
        """A report, if the calls cannot run."""
        global _initialized_in
        if _initialized_in is not None:
            os.chdir(_initialized_in)  # The worker goes back to its own folder after each task.
        elif setup is not None:
            initializer, initargs = setup
            try:
                initializer(*initargs)
            except BaseException as error:
                return BatchReport([], setup_failure=_failure(error))
            _initialized_in = os.getcwd()
        elif self._has_setup:
            return BatchReport([], needs_setup=True)
        return None

    def _run(self, calls: list[bytes | Arguments]) -> BatchReport:
        results: list[bytes | tuple[Any]] = []
        began = time.perf_counter()
        for call in calls:
            args, kwargs = small_values.unpack(call) if isinstance(call, bytes) else call
            try:
                result = self._fn(*args, **kwargs)
            except BaseException as error:
                return BatchReport(results, failure=_failure(error))
            packed = small_values.pack(result) if len(calls) > 1 else None
            results.append(packed or (result,))
            # The next call could change a result that is not packed.
            if packed is None or time.perf_counter() - began > BATCH_S:
                break
        return BatchReport(results, time.perf_counter() - began)


def run_chunk(fn: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [fn(*args) for args in chunk]


def _name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.args[0] if fn.func is run_chunk else fn.func
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))


def _failure(error: BaseException) -> Failure:
    import cloudpickle

    frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    try:
        copy.copy(error)  # As unpickling does, this calls its class with its args, which many classes refuse.
        cloudpickle.dumps((error.args, vars(error)))
    except Exception:
        return None, trace
    return error.with_traceback(None), trace

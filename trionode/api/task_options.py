"""Checks the options of ``submit`` and ``map``, once for all the tasks that share them."""

import functools
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from .. import limits
from ..errors import ConfigError, LimitError, TaskTimeoutError
from ..tasks.logs import LEVELS
from ..wire.work import Blob, MethodCall, Spec
from .actor import ActorMethod
from .checks import ErrorTypes, check_count, check_error_types, check_name, check_resources, check_seconds

_ONE_CPU = {"cpu": 1.0}
_LAMBDA = "'<lambda>'"


class TaskOptions:
    """All of a task but its positional arguments."""

    def __init__(
        self,
        fn: Callable[..., Any],
        kwargs: Mapping[str, object] | None,
        returns: int | None,
        retries: int,
        on: str | None,
        resources: Mapping[str, float] | None,
        name: str | None,
        time_limit: float | None,
        retry_on: ErrorTypes,
        copy: bool,
    ) -> None:
        self.fn = fn
        self.kwargs = check_kwargs(kwargs)
        self.returns = None if returns is None else _check_returns(returns)
        self.retries = check_count(retries, "retries", 0)
        self.on = None if on is None else check_name(on, "node's name")
        self.error_types = () if retry_on in ((), None) else check_error_types(retry_on, "retry_on")
        self.method: MethodCall | None = None
        self.originals: tuple[object, ...] = ()  # The classes that an actor was started with.
        self._needs = _ONE_CPU | check_resources(resources) if resources else _ONE_CPU
        self._time_limit = None if time_limit is None else _check_time_limit(time_limit)
        self._copy = bool(copy)
        self._label = label_of(fn)
        self._function_label = None
        if name is not None:
            self._function_label = self._label
            self._label = repr(check_name(name, "task's name"))
        if type(fn) is ActorMethod:
            _check_call_options(on, resources, self.error_types)
            self.method = MethodCall(fn.actor._address.id, fn.name)
            self.on = fn.actor._address.node
            self.originals = fn.actor._originals
            self.retries = 0
            self._needs = {}
            self.fn = getattr  # A stand-in: the program is only for the user's code among the arguments.

    def arguments(self, args: Sequence[object]) -> Sequence[object]:
        """``retry_on`` travels in the call, where a class of the user's is the same one as the function sees."""
        return (self.error_types, *args) if self.error_types else args

    def spec(
        self,
        function: bytes | int,
        call: Blob | int,
        env: dict[str, str] | None,
        code: int | None,
        depth: int,
    ) -> Spec:
        log_level, logger_levels = LEVELS.read()
        return Spec(
            self._label,
            function,
            call,
            self.returns,
            self._needs,
            env=env,
            code=code,
            log_level=log_level,
            logger_levels=logger_levels,
            time_limit=self._time_limit,
            copy=self._copy,
            function_label=self._function_label,
            has_retry_on=bool(self.error_types),
            retry_on_timeout=issubclass(TaskTimeoutError, self.error_types),
            method=self.method,
            depth=depth,
        )


def _check_returns(returns: int) -> int:
    returns = check_count(returns, "returns", 1)
    if returns > limits.TASK_RETURNS:
        raise LimitError(f"returns={returns} is past the limit of {limits.TASK_RETURNS}: split the task")
    return returns


def _check_time_limit(time_limit: float) -> float | None:
    seconds = check_seconds(time_limit, "time_limit")
    return None if seconds == math.inf else seconds


def _check_call_options(on: str | None, resources: object, error_types: tuple[object, ...]) -> None:
    if on is not None or resources:
        raise ConfigError(
            "a call runs where its actor is, with what that holds: give on and resources to start_actor"
        )
    if error_types:
        raise ConfigError(
            "a call of an actor runs at most once, so it has no retry_on: catch the error, and call again"
        )


def check_kwargs(kwargs: Mapping[str, object] | None) -> Mapping[str, object] | None:
    if kwargs is None:
        return None
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise ConfigError("kwargs maps the names of the function's parameters to their values")
    return kwargs


def label_of(fn: object) -> str:
    """Names a task in messages, and groups the tasks that are expected to take equally long."""
    if type(fn) is ActorMethod:
        label = fn.actor._label
        # A lambda's label goes on after its closing quote, to say where it is.
        end = len(_LAMBDA) - 1 if label.startswith(_LAMBDA) else len(label) - 1
        return sys.intern(f"{label[:end]}.{fn.name[:200]}{label[end:]}")
    if isinstance(fn, functools.partial):
        fn = fn.func
    name = getattr(fn, "__qualname__", None) or type(fn).__qualname__
    label = ascii(str(name).rpartition("<locals>.")[2][:200])
    if isinstance(fn, FunctionType) and fn.__code__.co_name == "<lambda>":
        code = fn.__code__
        label += f" of {os.path.basename(code.co_filename)[:100]!a}, line {code.co_firstlineno}"
    return sys.intern(label)

"""``submit`` and ``start_actor``: turn a function and its arguments into a task."""

import functools
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import trio
from xxhash import xxh3_128_digest

from .. import limits, values
from ..errors import ConfigError, LimitError, PickleRefusedError, TaskTimeoutError
from ..tasks.logs import LEVELS
from ..values import Encoded
from ..wire.client_messages import ActorStarted, Refs, StartActor, Submit
from ..wire.work import ActorStart, Blob, MethodCall, Spec
from .actor import Actor, ActorMethod
from .checks import ErrorTypes, check_count, check_error_types, check_name, check_resources, check_seconds
from .context import SessionContext
from .programs import LargeParts
from .put import store
from .ref import Ref

if TYPE_CHECKING:
    from ..values.programs.encoder import TaskEncoder

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_ONE_CPU = {"cpu": 1.0}


class _PackedCall(NamedTuple):
    """A function and its arguments, ready to travel. An ``int`` is an index into ``refs``."""

    function: bytes | int
    function_blob: Blob | None
    call: Blob | int
    env: dict[str, str] | None
    code: int | None
    refs: list[Ref[Any]]
    classes: tuple[object, ...]  # The user's classes that its results may hold.


class TaskSubmitter:
    """Submits one session's tasks, in the caller's task."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._large_parts = LargeParts(context)
        # The last small manifest and its digest. The same one is usually submitted many times.
        self._latest: tuple[bytes, Blob] | None = None
        self._source: Ref[Any] | None = None  # The session's ``code=``, from its first task on.
        self._storing_source = trio.Lock()

    @functools.cached_property
    def _encoder(self) -> "TaskEncoder":
        """Imported on first use: a program that pickles nothing never imports cloudpickle."""
        from ..values.programs.encoder import TaskEncoder

        return TaskEncoder()

    async def submit(
        self,
        fn: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object] | None,
        returns: int | None,
        retries: int,
        on: str | None,
        resources: Mapping[str, float] | None,
        name: str | None,
        time_limit: float | None,
        retry_on: ErrorTypes,
        copy: bool,
    ) -> list[Ref[Any]]:
        self._check_callable(fn, "submit takes a function")
        if returns is not None:
            returns = _check_returns(returns)
        retries = check_count(retries, "retries", 0)
        needs = _ONE_CPU
        if resources:
            needs = _ONE_CPU | check_resources(resources)
        if on is not None:
            on = check_name(on, "node's name")
        if time_limit is not None:
            time_limit = _check_time_limit(time_limit)
        error_types = () if retry_on in ((), None) else check_error_types(retry_on, "retry_on")
        if error_types:
            # In the call, a class of the user's is the same one on the worker as the function sees.
            args = (error_types, *args)
        label = _label(fn)
        function_label = None
        if name is not None:
            function_label = label
            label = repr(check_name(name, "task's name"))
        method = None
        originals: tuple[object, ...] = ()
        if type(fn) is ActorMethod:
            _check_call_options(on, resources, error_types)
            method = MethodCall(fn.actor._address.id, fn.name)
            on = fn.actor._address.node
            originals = fn.actor._originals
            retries = 0
            needs = {}
            fn = getattr  # A stand-in: the program is only for the user's code among the arguments.

        packed = await self._pack(fn, args, kwargs, with_environment=method is None)
        log_level, logger_levels = LEVELS.read()
        spec = Spec(
            label,
            packed.function,
            packed.call,
            returns,
            needs,
            env=packed.env,
            code=packed.code,
            log_level=log_level,
            logger_levels=logger_levels,
            time_limit=time_limit,
            copy=bool(copy),
            function_label=function_label,
            has_retry_on=bool(error_types),
            retry_on_timeout=issubclass(TaskTimeoutError, error_types),
            method=method,
        )
        context = self._context
        ids = await context.ids(packed.refs) if packed.refs else []
        answer = await context.host.call(Submit(spec, packed.function_blob, ids, retries, on, PYTHON), Refs)
        return [Ref(context.host, id, packed.classes + originals) for id in answer.ids]

    async def start_actor(
        self,
        cls: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object] | None,
        name: str | None,
        on: str | None,
        resources: Mapping[str, float] | None,
        restarts: int,
    ) -> Actor:
        self._check_callable(cls, "start_actor takes a class")
        label = _label(cls)
        if name is not None:
            name = check_name(name, "actor's name")
            label = repr(name)
        if on is not None:
            on = check_name(on, "node's name")
        needs = check_resources(resources)
        start = ActorStart(name, check_count(restarts, "restarts", 0))

        packed = await self._pack(cls, args, kwargs, with_environment=True)
        log_level, logger_levels = LEVELS.read()
        spec = Spec(
            label,
            packed.function,
            packed.call,
            None,
            needs,
            env=packed.env,
            code=packed.code,
            log_level=log_level,
            logger_levels=logger_levels,
            start=start,
        )
        ids = await self._context.ids(packed.refs)
        question = StartActor(spec, packed.function_blob, ids, on, PYTHON)
        answer = await self._context.ask(question, ActorStarted)
        return Actor(answer.actor, label, packed.classes)

    def _check_callable(self, fn: object, expected: str) -> None:
        if not self._context.allow_pickle:
            raise PickleRefusedError(
                "a task's function travels by pickle, and this session has allow_pickle=False"
            )
        if not callable(fn):
            raise TypeError(f"{expected} and then its arguments, not {type(fn).__name__}")

    async def _pack(
        self,
        fn: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object] | None,
        *,
        with_environment: bool,
    ) -> _PackedCall:
        """A call of an actor goes without the session's environment, since the actor has its own."""
        if kwargs is not None:
            _check_kwargs(kwargs)
        context = self._context
        encode = self._encoder.encode
        parts = values.run_briefly(context.with_code, encode, fn, args, kwargs)
        if parts is None:
            parts = await context.run_in_slices(encode, fn, args, kwargs)
        program, arguments, found = parts
        # Each large variable of the program becomes an object, and takes the place of a ref.
        ref_count = len(found) + len(program.large)
        if ref_count > limits.TASK_REFS:
            raise LimitError(f"a task has {ref_count} refs, and the limit is {limits.TASK_REFS}: split it")

        # The program and the arguments each travel in the message if they are small. If not, they become
        # objects that the task depends on, after the refs among its arguments.
        refs: list[Any] = found
        function: bytes | int
        function_blob = None
        large = program.large
        if program.manifest.size < limits.SMALL_BYTES:
            function, function_blob = self._small_function(program.manifest)
        else:
            function = len(refs) + len(large)
            large = [*large, (await self._large_parts.digest(program.manifest), program.manifest)]
        if large:
            refs += await self._large_parts.store(large)
        call: Blob | int
        if arguments.size < limits.SMALL_BYTES:
            call = Blob(arguments.kind, arguments.meta, arguments.to_bytes())
        else:
            call = len(refs)
            refs.append(await store(context, arguments))
        env = None
        source = None
        if with_environment:
            env = context.environment.variables
            if context.environment.snapshot is not None:
                source = len(refs)  # It must be the last.
                refs.append(await self._stored_source(context.environment.snapshot.payload))
        return _PackedCall(function, function_blob, call, env, source, refs, program.classes)

    async def _stored_source(self, payload: Encoded) -> Ref[Any]:
        host = self._context.host
        if self._source is not None and host.has_ref(self._source._key):
            return self._source
        async with self._storing_source:
            if self._source is None or not host.has_ref(self._source._key):
                self._source = await store(self._context, payload)
            return self._source

    def _small_function(self, code: Encoded) -> tuple[bytes, Blob]:
        data = code.to_bytes()
        if self._latest is None or self._latest[1].data != data:
            self._latest = xxh3_128_digest(data), Blob(code.kind, code.meta, data)
        return self._latest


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


def _check_kwargs(kwargs: object) -> None:
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise ConfigError("kwargs maps the names of the function's parameters to their values")


def _label(fn: object) -> str:
    """Names a task in messages, and groups the tasks that are expected to take equally long."""
    if type(fn) is ActorMethod:
        return sys.intern(f"{fn.actor._label[:-1]}.{fn.name[:200]}{fn.actor._label[-1]}")
    if isinstance(fn, functools.partial):
        fn = fn.func
    name = getattr(fn, "__qualname__", None) or type(fn).__qualname__
    label = ascii(str(name).rpartition("<locals>.")[2][:200])
    if isinstance(fn, FunctionType) and fn.__code__.co_name == "<lambda>":
        code = fn.__code__
        label += f" of {os.path.basename(code.co_filename)[:100]!a}, line {code.co_firstlineno}"
    return sys.intern(label)

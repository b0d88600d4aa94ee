"""``submit`` and ``start_actor``: turn a function and its arguments into a task."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import trio
from xxhash import xxh3_128_digest

from .. import limits, values
from ..errors import LimitError, PickleRefusedError
from ..tasks.logs import LEVELS
from ..values import Encoded
from ..wire.client_messages import ActorStarted, Adopt, Refs, StartActor, Submit
from ..wire.work import ActorStart, Blob, Spec
from .actor import Actor
from .checks import check_count, check_name, check_resources
from .context import SessionContext
from .programs import LargeParts
from .put import store
from .ref import Ref
from .task_options import TaskOptions, check_kwargs, label_of

if TYPE_CHECKING:
    from ..values.programs.encoder import TaskEncoder

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class PackedCall(NamedTuple):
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

    async def submit(self, options: TaskOptions, args: Sequence[object]) -> list[Ref[Any]]:
        context = self._context
        packed = await self.pack_task(options, args)
        ids = await context.ids(packed.refs) if packed.refs else []
        answer = await context.host.call(self.message(options, packed, ids), Refs)
        return [Ref(context.host, id, packed.classes + options.originals) for id in answer.ids]

    async def pack_task(self, options: TaskOptions, args: Sequence[object]) -> PackedCall:
        if options.error_types:
            # In the call, a class of the user's is the same one on the worker as the function sees.
            args = (options.error_types, *args)
        return await self._pack(options.fn, args, options.kwargs, with_environment=options.method is None)

    def message(self, options: TaskOptions, packed: PackedCall, ids: list[bytes]) -> Submit:
        depth = self._context.host.on_submit()
        spec = options.spec(packed.function, packed.call, packed.env, packed.code, depth)
        return Submit(spec, packed.function_blob, ids, options.retries, options.on, PYTHON)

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
        self.check_callable(cls, "start_actor takes a class")
        label = label_of(cls)
        if name is not None:
            name = check_name(name, "actor's name")
            label = repr(name)
        if on is not None:
            on = check_name(on, "node's name")
        needs = check_resources(resources)
        start = ActorStart(name, check_count(restarts, "restarts", 0))

        packed = await self._pack(cls, args, check_kwargs(kwargs), with_environment=True)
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
            depth=self._context.host.on_submit(),
        )
        ids = await self._context.ids(packed.refs)
        question = StartActor(spec, packed.function_blob, ids, on, PYTHON)
        answer = await self._context.ask(question, ActorStarted)
        return Actor(answer.actor, label, packed.classes)

    def check_callable(self, fn: object, expected: str) -> None:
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
    ) -> PackedCall:
        """A call of an actor goes without the session's environment, since the actor has its own."""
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
            code = context.environment.code
            if code is not None:
                source = len(refs)  # It must be the last.
                refs.append(await self._stored_source(code))
        return PackedCall(function, function_blob, call, env, source, refs, program.classes)

    async def _stored_source(self, code: Encoded | bytes) -> Ref[Any]:
        host = self._context.host
        if self._source is not None and host.has_ref(self._source._key):
            return self._source
        async with self._storing_source:
            if self._source is None or not host.has_ref(self._source._key):
                if isinstance(code, bytes):
                    self._source = Ref(host, (await host.call(Adopt(code), Refs)).ids[0])
                else:
                    self._source = await store(self._context, code)
            return self._source

    def _small_function(self, code: Encoded) -> tuple[bytes, Blob]:
        data = code.to_bytes()
        if self._latest is None or self._latest[1].data != data:
            self._latest = xxh3_128_digest(data), Blob(code.kind, code.meta, data)
        return self._latest

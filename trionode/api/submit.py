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
    from ..values.programs.encoder import EncodedTask, TaskEncoder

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
    """Submits one session's tasks, in the caller's task. Its methods that do not wait are safe from any thread."""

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
        self, options: TaskOptions, args: Sequence[object], parts: "EncodedTask | None" = None
    ) -> list[Ref[Any]]:
        """``parts`` is what ``encode_briefly`` gave, if the caller has tried that."""
        context = self._context
        packed = await self.pack_task(options, args, parts)
        ids = await context.ids(packed.refs) if packed.refs else []
        answer = await context.host.call(self.message(options, packed, ids), Refs)
        return [Ref(context.host, id, packed.classes + options.originals) for id in answer.ids]

    async def pack_task(
        self, options: TaskOptions, args: Sequence[object], parts: "EncodedTask | None" = None
    ) -> PackedCall:
        if parts is None:
            parts = await self._encode(options.fn, options.arguments(args), options.kwargs)
        return self.pack_nowait(options, parts) or await self._pack(
            parts, with_environment=options.method is None
        )

    def encode_briefly(self, options: TaskOptions, args: Sequence[object]) -> "EncodedTask | None":
        """None if that takes too long for an event loop, or for a call that no time limit can cut short."""
        encode = self._encoder.encode
        return values.run_briefly(
            self._context.with_code, encode, options.fn, options.arguments(args), options.kwargs
        )

    def pack_nowait(self, options: TaskOptions, parts: "EncodedTask") -> PackedCall | None:
        """None if something has to be stored first."""
        program, arguments, found = parts
        is_small = program.manifest.size < limits.SMALL_BYTES and arguments.size < limits.SMALL_BYTES
        if not is_small or program.large or len(found) > min(limits.PAGE_ITEMS, limits.TASK_REFS):
            return None
        refs: list[Any] = found
        env = None
        source = None
        if options.method is None:
            environment = self._context.environment
            env = environment.variables
            if environment.code is not None:
                if self._source is None or not self._context.host.has_ref(self._source._key):
                    return None
                source = len(refs)
                refs = [*refs, self._source]
        function, function_blob = self._small_function(program.manifest)
        call = Blob(arguments.kind, arguments.meta, arguments.to_bytes())
        return PackedCall(function, function_blob, call, env, source, refs, program.classes)

    def ids_nowait(self, packed: PackedCall) -> list[bytes] | None:
        """None unless the host counts each of the task's refs as this session's."""
        ids = []
        for ref in packed.refs:
            if not (self._context.owns(ref) and self._context.host.has_ref(ref._key)):
                return None
            ids.append(ref._key)
        return ids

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

        parts = await self._encode(cls, args, check_kwargs(kwargs))
        packed = await self._pack(parts, with_environment=True)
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

    async def _encode(
        self, fn: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object] | None
    ) -> "EncodedTask":
        encode = self._encoder.encode
        parts = values.run_briefly(self._context.with_code, encode, fn, args, kwargs)
        if parts is None:
            parts = await self._context.run_in_slices(encode, fn, args, kwargs)
        return parts

    async def _pack(self, parts: "EncodedTask", *, with_environment: bool) -> PackedCall:
        """A call of an actor goes without the session's environment, since the actor has its own."""
        context = self._context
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
        latest = self._latest  # Another thread may replace it.
        if latest is None or latest[1].data != data:
            latest = xxh3_128_digest(data), Blob(code.kind, code.meta, data)
            self._latest = latest
        return latest

"""Runs one job inside a worker, reading from and writing into its node's shared memory."""

import gc
import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ... import limits, linux, values
from ...errors import TrionodeError
from ...store.copy import Contents, fill
from ...store.mapped import open_mapped
from ...store.memory.mapping import scratch
from ...store.memory.segment import Lease, Segment
from ...values.codec import has_views
from ...values.isolation import CopyOnWriteMapper, isolate
from ...wire.messages import ErrorReport
from ...wire.work import Blob, Mapped
from ...wire.worker_messages import Execute, Raised, Reserve, Reserved, Returned, Written
from ..code.activation import ActiveCode
from . import time_limit
from .coroutines import EventLoops
from .methods import find_method
from .task_errors import describe
from .working_folder import WorkingFolder

_WRITE_BLOCKS = 8  # A result that goes to a file is written this many at a time.

# What an error says of a task, by how far its job had come.
_LOADING = "could not be loaded"
_CALLING = "raised"
_SPLITTING = "did not give its results"
_ENCODING = "returned something that cannot be stored"
_STORING = "could not store its result"

_GENERATORS = (GeneratorType, AsyncGeneratorType)
_NEEDS_RETURNS = "it is a generator. Submit the task with returns=N if it yields N values, or return a list"


class Runner:
    """Turns an ``Execute`` into a ``Returned`` or a ``Raised``, in the worker's main thread.

    Owns the code that the worker has been sent. A lease on an argument ends with its last view, which a
    task may keep for as long as it likes.
    """

    def __init__(self, segment: Segment, reserve: Callable[[Reserve], Reserved]) -> None:
        self._segment = segment
        self._reserve = reserve
        self._working_folder = WorkingFolder()
        self._code = ActiveCode(self._working_folder.move_to)
        self._unleased: deque[int] = deque()  # The numbers of the leases that have ended. Any thread adds.
        self._new_leases = 0  # How many the latest job came with.
        self.workspace = values.Workspace(lambda: linux.anonymous_bytes(os.getpid()))
        self._loops = EventLoops()
        self._instance: object = None  # In an actor's worker.
        self._manifests: dict[bytes, Blob] = {}  # The small ones as they were sent, by key.
        self._latest: tuple[bytes, values.Manifest] | None = None  # The last task's, with its key.

    def define(self, job: Execute) -> None:
        if job.forget:
            self._manifests.clear()
        if job.function is not None:
            self._manifests[job.function_key] = job.function

    def run(self, job: Execute) -> Returned | Raised:
        spec = job.spec
        stage = _LOADING
        retry_on: tuple[type[BaseException], ...] = ()
        began = time.perf_counter()
        if spec.start is not None:
            self._loops.keep_asyncio_loop()
        try:
            function, args, kwargs = self._load(job)
            if spec.has_retry_on:
                retry_on = args[0]
                args = args[1:]
            stage = _CALLING
            if spec.method is not None:
                function = find_method(self._instance, spec.method.name)
            began = time.perf_counter()  # Loading does not count towards how long a function takes.
            time_limit.start(spec.time_limit)
            value = function(*args, **kwargs)
            del args, kwargs
            if type(value) is CoroutineType:
                value = self._loops.run_coroutine(value)
            if spec.start is not None:
                self._become_actor(value)
                value = None
            results = [value]
            if spec.returns is not None:
                stage = _SPLITTING
                results = _split(value, spec.returns, self._loops)
            elif type(value) in _GENERATORS:
                stage = _ENCODING
                raise TypeError(_NEEDS_RETURNS)
            time_limit.stop(spec.time_limit)
            stage = _ENCODING
            encoded = [values.encode(result) for result in results]
            stage = _STORING
            written = [self._write(index, payload) for index, payload in enumerate(encoded)]
            return Returned(time.perf_counter() - began, written)
        except BaseException as error:
            time_limit.stop(spec.time_limit)
            if stage == _STORING and isinstance(error, TrionodeError):
                failure = ErrorReport.of(error)  # Such as a full store, which is not the task's own fault.
            else:
                failure = ErrorReport.of(describe(spec, stage, error))
            # A generator's own code runs while its value is split.
            retryable = stage in (_CALLING, _SPLITTING) and isinstance(error, retry_on)
            return Raised(time.perf_counter() - began, failure.error, failure.text, failure.cause, retryable)
        finally:
            if not spec.is_for_actor:
                self._working_folder.restore()

    def _become_actor(self, instance: object) -> None:
        if instance is None:
            raise TypeError("the function given to start_actor returned None: it must return the instance")
        self._instance = instance
        self.workspace.keep_classes()

    def _load(self, job: Execute) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        spec = job.spec
        large = iter(self._open_large(job.large))
        if job.code is not None:
            self._code.use(job.code)
        inputs: list[Blob | Contents] = [blob or next(large) for blob in job.small]
        manifest = self._manifest(job, inputs)
        # After the values of the task's refs come its large variables, a large manifest, and a large call.
        end = len(inputs)
        if isinstance(spec.call, int):
            end -= 1
        if isinstance(spec.function, int):
            end -= 1
        ref_count = end - manifest.large_count
        function = self.workspace.load(manifest, inputs[ref_count:end])
        arguments = [
            values.decode(input.kind, input.meta, input.data, copy=spec.copy, private=_private(input))
            for input in inputs[:ref_count]
        ]
        call = spec.call if isinstance(spec.call, Blob) else inputs[spec.call]
        private = _private(call)
        data = call.data
        if not spec.copy and has_views(call.kind, call.meta):
            data = isolate(data, private)
        args, kwargs = values.decode_call(
            call.kind, call.meta, data, arguments, copy=spec.copy, private=private
        )
        return function, args, kwargs

    def _manifest(self, job: Execute, inputs: list[Blob | Contents]) -> values.Manifest:
        key = job.function_key
        if self._latest is None or self._latest[0] != key:
            place = job.spec.function
            stored = self._manifests[key] if isinstance(place, bytes) else inputs[place]
            self._latest = key, values.Manifest.decode(stored.data)
        return self._latest[1]

    def _open_large(self, large: list[Mapped]) -> list[Contents]:
        if not large:
            return []
        self._new_leases += len(large)
        unopened = iter(large)
        try:
            return [open_mapped(self._segment, mapped, self._unleased.append) for mapped in unopened]
        finally:
            # If a file cannot be mapped, the leases after it get no view whose end would give them back.
            self._unleased.extend(mapped.lease for mapped in unopened)

    def _write(self, index: int, payload: values.Encoded) -> Written:
        if payload.size < limits.SMALL_BYTES:
            return Written(Blob(payload.kind, payload.meta, payload.to_bytes()), [])
        room = self._reserve(Reserve(index, payload.size, payload.kind, payload.meta))
        if room.path:
            return Written(None, _write_file(room.path, payload))
        if room.cold:
            self._segment.mapping.warm(room.offset, payload.size)
        lease = Lease(self._segment, room.offset, payload.size, None)
        return Written(None, fill(lease.view(writable=True), payload, 0))

    def take_unleased(self) -> list[int]:
        """The numbers of the leases that have ended since the last call."""
        if self._new_leases > len(self._unleased):
            gc.collect()  # A view caught in a reference cycle would pin the store until the next collection.
        self._new_leases = 0  # What is left was kept on purpose, and is not worth a collection each time.
        return [self._unleased.popleft() for _ in range(len(self._unleased))]


def _private(input: Blob | Contents) -> CopyOnWriteMapper | None:
    return None if isinstance(input, Blob) else input.private


def _write_file(path: str, payload: values.Encoded) -> list[int]:
    # Few workers ever need these, and they bring in trio and SQLite.
    from ...store.disk.calls import cannot_write
    from ...store.disk.files import write_blocks

    sums = []
    buffer = scratch(min(payload.size, _WRITE_BLOCKS * limits.BLOCK_BYTES))
    for start in range(0, payload.size, len(buffer)):
        part = buffer[: payload.size - start]
        sums += fill(part, payload, start)
        try:
            write_blocks(path, start, [part])
        except OSError as error:
            raise cannot_write(error) from None
    return sums


def _split(value: Any, returns: int, loops: EventLoops) -> list[Any]:
    most = returns + 1  # A generator may be endless.
    if isinstance(value, AsyncGeneratorType):
        results = loops.run_generator(value, most)
    elif isinstance(value, str | bytes | dict | set | frozenset) or not hasattr(value, "__iter__"):
        raise TypeError(f"returns={returns} needs a tuple or a list, and it returned {type(value).__name__}")
    else:
        results = list(itertools.islice(value, most))
    if len(results) != returns:
        count = len(results) if len(results) < returns else f"more than {returns}"
        raise ValueError(f"it returned {count} values, and was submitted with returns={returns}")
    return results

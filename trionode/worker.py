"""A worker process: runs one job at a time, reading from and writing into its node's shared memory."""

import contextlib
import ctypes
import gc
import itertools
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from . import limits, values
from .errors import TaskError, TrionodeError
from .store.copies import Contents, fill
from .store.disk import write_blocks
from .store.mapping import scratch
from .store.segment import Lease, Segment
from .store.shelf import cannot_write
from .store.visitor import visit
from .wire import frames, worker_messages
from .wire.messages import ONE_WAY, Dialect, Failure, Message, encode
from .wire.objects import pages
from .wire.work import Blob, Mapped, Spec
from .wire.worker_messages import (
    Arguments,
    Execute,
    Raised,
    Ready,
    Recalled,
    Reserve,
    Reserved,
    Results,
    Returned,
    Unlease,
    Written,
)

_PR_SET_PDEATHSIG = 1
_TEXT_CHARACTERS = 100_000  # of a traceback


class _Channel:
    """Frames over a blocking socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.lock = threading.Lock()
        self._socket = sock
        self._file = sock.makefile("rb", buffering=1 << 16)
        self._dialect = Dialect(worker_messages)
        self._assembler = frames.Assembler()
        self._early: deque[Message] = deque()

    def send(self, *messages: Message, call: int = ONE_WAY) -> None:
        self._socket.sendall(b"".join([encode(call, message) for message in messages]))

    def _read(self) -> tuple[int, Message]:
        while len(head := self._file.read(frames.HEADER_BYTES)) == frames.HEADER_BYTES:
            header = frames.parse_header(head)
            if (body := self._assembler.add(header, self._file.read(header.length))) is not None:
                return self._dialect.decode(body)
        os._exit(0)  # the node is gone

    def receive(self) -> Message:
        return self._early.popleft() if self._early else self._read()[1]

    def reserve(self, message: Reserve) -> Reserved:
        with self.lock:
            self.send(message, call=1)
        while (received := self._read())[0] == ONE_WAY:
            self._early.append(received[1])
        if isinstance(answer := received[1], Failure):
            raise answer.exception()
        assert isinstance(answer, Reserved)
        return answer


class Runner:
    """Turns an ``Execute`` into a ``Returned`` or a ``Raised``."""

    def __init__(self, segment: Segment, reserve: Callable[[Reserve], Reserved]) -> None:
        self.unleased: deque[int] = deque()
        self.leases = 0
        self._segment, self._reserve = segment, reserve
        self._definitions: dict[bytes, Blob] = {}
        self._functions: dict[bytes, Any] = {}

    def define(self, job: Execute) -> None:
        if job.forget:
            self._definitions.clear()
            self._functions.clear()
        if job.function is not None:
            self._definitions[job.function_key] = job.function

    def run(self, job: Execute) -> Returned | Raised:
        began, stage = time.perf_counter(), "could not be loaded"
        try:
            function, args, kwargs = self._load(job)
            began, stage = time.perf_counter(), "raised"
            value = function(*args, **kwargs)
            del args, kwargs
            stage = "returned something that cannot be stored"
            encoded = [values.encode(result) for result in _split(value, job.spec)]
            stage = ""
            written = [self._write(index, payload) for index, payload in enumerate(encoded)]
            return Returned(time.perf_counter() - began, written)
        except BaseException as error:
            if stage or not isinstance(error, TrionodeError):
                error = _describe(job.spec, stage or "could not store its result", error)
            failure = Failure.of(error)
            return Raised(time.perf_counter() - began, failure.error, failure.text, failure.cause)

    def _load(self, job: Execute) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        self.leases += len(job.large)
        large = iter([self._visit(mapped) for mapped in job.large])
        spec, key = job.spec, job.function_key
        own = [code for code in (spec.function, spec.call) if isinstance(code, int)]  # these come last
        contents: list[Any] = [blob or next(large) for blob in job.small]
        if key not in self._functions:
            # A copy, since a function outlives its task and must not pin the store.
            code = self._definitions[key] if isinstance(spec.function, bytes) else contents[spec.function]
            self._functions[key] = values.decode(code.kind, code.meta, code.data, copy=True)
        arguments = [
            values.decode(found.kind, found.meta, found.data, private=getattr(found, "private", None))
            for found in contents[: len(contents) - len(own)]
        ]
        call = spec.call if isinstance(spec.call, Blob) else contents[spec.call]
        args, kwargs = values.decode_call(
            call.kind, call.meta, call.data, arguments, private=getattr(call, "private", None)
        )
        return self._functions[key], args, kwargs

    def _visit(self, mapped: Mapped) -> Contents:
        return visit(self._segment, mapped, self.unleased.append)

    def _write(self, index: int, payload: values.Encoded) -> Written:
        if payload.size < limits.SMALL_BYTES:
            return Written(Blob(payload.kind, payload.meta, payload.to_bytes()), [])
        room = self._reserve(Reserve(index, payload.size, payload.kind, payload.meta))
        if not room.path:
            if room.cold:
                self._segment.mapping.warm(room.offset, payload.size)
            return Written(
                None,
                fill(Lease(self._segment, room.offset, payload.size, None).view(writable=True), payload, 0),
            )
        sums, buffer = [], scratch(min(payload.size, 8 * limits.BLOCK_BYTES))
        for start in range(0, payload.size, len(buffer)):
            part = buffer[: payload.size - start]
            sums += fill(part, payload, start)
            try:
                write_blocks(room.path, start, [part])
            except OSError as error:
                raise cannot_write(error) from None
        return Written(None, sums)

    def take_unleased(self) -> list[int]:
        """A view caught in a reference cycle would otherwise pin the store until the next collection."""
        if self.leases > len(self.unleased):
            gc.collect()
        leases = [self.unleased.popleft() for _ in range(len(self.unleased))]
        self.leases = 0  # what is left was kept on purpose, and is not worth a collection each time
        return leases


def _split(value: Any, spec: Spec) -> Sequence[Any]:
    if spec.returns is None:
        return [value]
    if isinstance(value, str | bytes | dict) or not hasattr(value, "__iter__"):
        raise TypeError(
            f"returns={spec.returns} needs a tuple or a list, and it returned {type(value).__name__}"
        )
    results = list(itertools.islice(value, limits.TASK_RETURNS + 1))
    if len(results) != spec.returns:
        raise ValueError(f"it returned {len(results)} values, and was submitted with returns={spec.returns}")
    return results


def _describe(spec: Spec, stage: str, error: BaseException) -> TaskError:
    frames_of_task = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames_of_task))
    summary = traceback.format_exception_only(error)[-1].strip()[:1000]
    cure = " Install it on the worker's machine." if isinstance(error, ModuleNotFoundError) else ""
    text = f"task {spec.label} {stage}: {summary}{cure}\n\nOn the worker:\n{trace[-_TEXT_CHARACTERS:]}"
    described = TaskError(text.rstrip().encode(errors="backslashreplace").decode())
    pickled = values.encode_exception(error)
    described._pickled_cause = pickled if len(pickled) <= limits.CONTROL_FRAME_BYTES else b""
    return described


class _Worker:
    def __init__(self, channel: _Channel, side: socket.socket, segment: Segment) -> None:
        self._channel, self._side = channel, side
        self._runner = Runner(segment, channel.reserve)
        self._started = self._skip_until = 0

    def listen_for_recalls(self) -> None:
        while serial := self._side.recv(8, socket.MSG_WAITALL):
            with self._channel.lock:
                self._skip_until = int.from_bytes(serial)
                self._channel.send(Recalled(self._started))
        os._exit(0)

    def serve(self) -> None:
        channel, runner, pid = self._channel, self._runner, os.getpid()
        channel.send(Ready())
        first: list[Blob | None] = []
        while True:
            job = channel.receive()
            if isinstance(job, Arguments):
                first += job.small
                continue
            assert isinstance(job, Execute)
            job.small, first = first + job.small, []
            runner.define(job)
            with channel.lock:
                if job.serial <= self._skip_until:
                    continue
                self._started = job.serial
            ending = runner.run(job)
            if os.getpid() != pid:  # the task forked, and this is the child
                os._exit(0)
            for stream in sys.stdout, sys.stderr:
                with contextlib.suppress(Exception):
                    stream.flush()
            leases = runner.take_unleased()
            with channel.lock:
                channel.send(*[Unlease(leases)] * bool(leases), *_split_ending(ending))


def _split_ending(ending: Returned | Raised) -> list[Message]:
    if isinstance(ending, Raised) or len(ending.results) <= worker_messages.SMALL_VALUES:
        return [ending]
    *first, last = pages(ending.results, worker_messages.SMALL_VALUES)
    return [*(Results(list(page)) for page in first), Returned(ending.seconds, list(last))]


def main() -> None:
    main_fd, side_fd, segment_fd, size, node_pid = map(int, sys.argv[2:])
    del sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != node_pid:
        return
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # when memory runs out, the kernel takes a worker and not the node
    for fd in main_fd, side_fd, segment_fd:
        os.set_inheritable(fd, False)
    sockets = [socket.socket(fileno=fd) for fd in (main_fd, side_fd)]

    def drop_sockets() -> None:
        """A task's child must not keep the link open after the worker has died."""
        while sockets:
            os.close(sockets.pop().detach())

    os.register_at_fork(after_in_child=drop_sockets)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    values.prefer_by_value()
    worker = _Worker(_Channel(sockets[0]), sockets[1], Segment(size, segment_fd, ""))
    threading.Thread(target=worker.listen_for_recalls, name="trionode recalls", daemon=True).start()
    gc.freeze()
    worker.serve()

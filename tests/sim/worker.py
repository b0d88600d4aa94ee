"""A worker process as a trio task. It speaks the real protocol, and every job is a call of ``step``."""

import contextlib
import operator
import threading
from collections import deque
from contextvars import ContextVar
from random import Random

import trio

from trionode import limits, values
from trionode.errors import TrionodeError
from trionode.host.waits import WaitWatch
from trionode.net.link import Link
from trionode.store.copy import block_sums
from trionode.store.memory.segment import Lease
from trionode.tasks.worker.enclosing import EnclosingTask
from trionode.wire import worker_messages as say
from trionode.wire.messages import Dialect, ErrorReport
from trionode.wire.work import Blob

from .network import Network, Stream
from .runtime import PROCESS

FUNCTION = operator.call  # stands for ``step``, whose own pickle would depend on where this file is
_DIALECT = Dialect(say)

PROGRAMS = ContextVar("programs", default=None)  # What runs before ``step``, for actors and nested tasks.


def step(tag, sizes, seconds, *inputs):
    """A result for each size, which depends on every byte of every input. With no sizes, it raises."""
    rng = Random(b"".join([b"%d" % tag, *map(bytes, inputs)]))
    return [rng.randbytes(size) for size in sizes]


def result_size(rng):
    """Mostly small, since bytes are what is slow to simulate. A large result stays on the node that made it."""
    return rng.choice([8, 8, limits.SMALL_BYTES])


class Process:
    def __init__(self, segment, disk, nursery):
        pipes = Network(delay_s=0, rate=1e9, buffer_bytes=1 << 16)
        self.stream, theirs = Stream.pair(pipes, "node", "worker")
        self._segment, self._disk = segment, disk
        self._link = Link(theirs, _DIALECT, self._handle, "its node")
        self.life = PROCESS.get()
        self._task = EnclosingTask(self._link.send, threading.RLock())
        self._jobs, self._first = deque(), []
        self._work = trio.lowlevel.ParkingLot()
        self._started = self._skip_until = 0
        self._scope = trio.CancelScope(shield=True)  # only its node ends it
        nursery.start_soon(self._run)

    @property
    def is_alive(self):
        return self.life.running and not self._scope.cancel_called

    @contextlib.asynccontextmanager
    async def connect(self):
        async with self.life.connect() as session:
            session._host.waits = WaitWatch(self._task)
            yield session

    def recall(self, serial):
        self._skip_until = serial
        self._link.send(say.Recalled(self._started))

    def read_output(self):
        return ""

    async def wait_output(self):
        await trio.sleep_forever()

    def memory_bytes(self):
        return 0

    def kill(self):
        self._scope.cancel()
        self._link.close()

    async def finish(self):
        self.kill()
        return -9

    def _handle(self, message):
        if isinstance(message, say.Arguments):
            self._first += message.small
        elif isinstance(message, say.Tidy):
            self._link.send(say.Tidied([]))
        else:
            message.small, self._first = self._first + message.small, []
            self._jobs.append(message)
            self._work.unpark_all()

    async def _run(self):
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._link.run)
                self._link.send(say.Ready())
                while True:
                    while not self._jobs:
                        await self._work.park()
                    if (job := self._jobs.popleft()).serial > self._skip_until:
                        self._started = job.serial
                        self._task.begin_job(job)
                        ending = await self._execute(job)
                        self._task.end_job()
                        self._link.send(say.Unlease([mapped.lease for mapped in job.large]))
                        self._link.send(ending)

    def _arguments(self, job):
        large = map(self._read, job.large)
        blobs = [blob or next(large) for blob in job.small]
        call = job.spec.call if isinstance(job.spec.call, Blob) else blobs.pop()
        inputs = [values.decode(blob.kind, blob.meta, blob.data) for blob in blobs]
        return values.decode_call(call.kind, call.meta, call.data, inputs)[0]

    def _read(self, mapped):
        if mapped.path:
            return Blob(mapped.kind, mapped.meta, bytes(self._disk.files[int(mapped.path)]))
        view = Lease(self._segment, mapped.offset, mapped.size, None).view()
        return Blob(mapped.kind, mapped.meta, bytes(view))

    async def _execute(self, job):
        tag, _, seconds = self._arguments(job)[:3]
        programs = PROGRAMS.get()
        try:
            more_inputs = await programs(self, job, tag) if programs else []
        except TrionodeError as error:
            return say.Raised(seconds, "TaskError", repr(error), b"")
        await trio.sleep(seconds)
        # Read again, so that memory which was recycled under a running task shows in its results.
        if not (results := step(*self._arguments(job), *more_inputs)):
            return say.Raised(seconds, "TaskError", "it was meant to fail", b"")
        try:
            return say.Returned(seconds, [await self._write(*result) for result in enumerate(results)])
        except TrionodeError as error:
            return say.Raised(seconds, ErrorReport.of(error).error, str(error), b"")
        except OSError as error:
            return say.Raised(seconds, "StoreFullError", str(error), b"")

    async def _write(self, index, result):
        payload = values.encode(result)
        data = payload.to_bytes()
        if len(data) < limits.SMALL_BYTES:
            return say.Written(Blob(payload.kind, payload.meta, data), [])
        room = await self._link.call(say.Reserve(index, len(data), payload.kind, payload.meta), say.Reserved)
        if room.path:
            self._disk.write(int(room.path), 0, [data])
        else:
            Lease(self._segment, room.offset, len(data), None).view(writable=True)[:] = data
        return say.Written(None, block_sums(memoryview(data)))

"""A worker process: takes jobs from its node, one at a time. It is forked by ``template.py``."""

import contextlib
import errno
import os
import socket
import sys
import threading
from collections import deque
from typing import NoReturn

from ... import ulimits
from ...store.memory.segment import Segment
from ...wire import frames, worker_messages
from ...wire.messages import ONE_WAY, Dialect, ErrorReport, Message, encode
from ...wire.objects import pages
from ...wire.work import Blob, LogEntry
from ...wire.worker_messages import (
    RECALL_BYTES,
    SMALL_VALUES,
    Arguments,
    Execute,
    Logged,
    Raised,
    Ready,
    Recalled,
    Reserve,
    Reserved,
    Results,
    Returned,
    Tidied,
    Tidy,
    Unlease,
)
from . import enclosing
from .garbage import Garbage
from .logs import LogForwarder
from .runner import Runner
from .stack_dump import offer_stacks
from .task_clock import TaskClock

_RESERVE_CALL = 1  # A worker has at most one question open, so they can all have this number.


class _NodeLink:
    """The worker's end of its link, on a blocking socket. Only the main thread reads it.

    Whoever sends must hold ``lock``, since the thread that answers recalls sends too, and any thread may log.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.lock = threading.RLock()  # A finalizer or a signal handler may log while its thread has this.
        self._socket = sock
        self._dialect = Dialect(worker_messages)
        self._parser = frames.FrameParser()
        self._unsent: deque[bytes] = deque()
        self._sending = False
        self._postponed: deque[Message] = deque()  # Jobs that came while it waited for an answer.

    def send(self, *messages: Message, call: int = ONE_WAY) -> None:
        self._unsent.append(b"".join([encode(call, message) for message in messages]))
        if self._sending:  # This call has interrupted another, and must not cut into its message.
            return
        self._sending = True
        try:
            while self._unsent:
                self._socket.sendall(self._unsent.popleft())
        finally:
            self._sending = False

    def send_log_entry(self, label: str, entry: LogEntry) -> None:
        with self.lock:
            self.send(Logged(label, entry))

    def receive(self) -> Message:
        if self._postponed:
            return self._postponed.popleft()
        _, message = self._read()
        return message

    def reserve(self, question: Reserve) -> Reserved:
        with self.lock:
            self.send(question, call=_RESERVE_CALL)
        while True:
            call, message = self._read()
            if call != ONE_WAY:
                break
            self._postponed.append(message)
        if isinstance(message, ErrorReport):
            raise message.exception()
        assert isinstance(message, Reserved)
        return message

    def _read(self) -> tuple[int, Message]:
        while (body := self._parser.next_frame()) is None:
            count = self._socket.recv_into(self._parser.space())
            if not count:
                os._exit(0)  # The node is gone.
            self._parser.received(count)
        assert isinstance(body, memoryview), "a node sends its workers no chunks"
        return self._dialect.decode(body)


class _JobLoop:
    """Runs jobs in the main thread, while another thread answers recalls.

    The link's lock also guards the two serials, so a job is either reported as started or skipped, never both.
    """

    def __init__(
        self, link: _NodeLink, recall_socket: socket.socket, segment: Segment, clock: TaskClock
    ) -> None:
        self._link = link
        self._clock = clock
        self._recall_socket = recall_socket
        self._runner = Runner(segment, link.reserve)
        self._logs = LogForwarder(link.send_log_entry)
        self._garbage = Garbage()
        self._task = enclosing.EnclosingTask(link.send, link.lock)
        enclosing.install(self._task)
        self._pid = os.getpid()
        self._last_started = 0
        self._last_recalled = 0

    def answer_recalls(self) -> None:
        while serial := self._recall_socket.recv(RECALL_BYTES, socket.MSG_WAITALL):
            with self._link.lock:
                self._last_recalled = int.from_bytes(serial)
                self._link.send(Recalled(self._last_started))
        os._exit(0)  # The node is gone.

    def run(self) -> None:
        with self._link.lock:
            self._link.send(Ready(self._pid, offer_stacks()))
        while True:
            # No variable here, so that an idle worker keeps neither the last job's arguments nor its results.
            self._run_job(self._receive_job())
            self._garbage.collect_if_grown()

    def _receive_job(self) -> Execute:
        first_arguments: list[Blob | None] = []
        while True:
            message = self._link.receive()
            if isinstance(message, Execute):
                message.small = first_arguments + message.small
                return message
            if isinstance(message, Tidy):
                self._tidy()
            else:
                assert isinstance(message, Arguments)
                first_arguments += message.small

    def _tidy(self) -> None:
        self._runner.workspace.tidy()
        self._garbage.collect()
        leases = self._runner.take_unleased()
        with self._link.lock:
            self._link.send(Tidied(leases))

    def _run_job(self, job: Execute) -> None:
        self._runner.define(job)  # Even if it is skipped: the node will not send its function again.
        with self._link.lock:
            if job.serial <= self._last_recalled:
                return
            self._last_started = job.serial
            self._task.begin_job(job)
        self._logs.begin_task(job.spec)
        self._clock.begin_task()
        ending = self._runner.run(job)
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):  # The task may have closed or replaced it.
                stream.flush()
        if os.getpid() != self._pid:  # The task forked, and this is the child.
            os._exit(0)
        self._clock.end_task()
        messages = _split_ending(ending)
        leases = self._runner.take_unleased()
        if leases:
            messages.insert(0, Unlease(leases))
        with self._link.lock:
            self._task.end_job()
            self._link.send(*messages)


def _split_ending(ending: Returned | Raised) -> list[Message]:
    if isinstance(ending, Raised) or len(ending.results) <= SMALL_VALUES:
        return [ending]
    *first_pages, last_page = pages(ending.results, SMALL_VALUES)
    messages: list[Message] = [Results(list(page)) for page in first_pages]
    messages.append(Returned(ending.seconds, list(last_page)))
    return messages


def _give_up(reason: str) -> NoReturn:
    """Exit at once: the node kills a worker whose link has closed, and would report that as the cause."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


def _close_in_children(sockets: list[socket.socket]) -> None:
    """A task's child must not keep the link open after the worker has died."""

    def close() -> None:
        while sockets:
            os.close(sockets.pop().detach())

    os.register_at_fork(after_in_child=close)


def serve(link_fd: int, recall_fd: int, segment_fd: int, segment_size: int, clock: TaskClock) -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # When memory runs out, the kernel takes a worker and not the node.
    for fd in link_fd, recall_fd, segment_fd:
        os.set_inheritable(fd, False)
    link_socket = socket.socket(fileno=link_fd)
    recall_socket = socket.socket(fileno=recall_fd)
    _close_in_children([link_socket, recall_socket])
    try:
        segment = Segment(segment_size, segment_fd, "")
    except OSError as error:
        _give_up(f"it cannot map the node's memory ({error.strerror}){ulimits.cure(error.errno)}")
    loop = _JobLoop(_NodeLink(link_socket), recall_socket, segment, clock)
    try:
        threading.Thread(target=loop.answer_recalls, name="trionode recalls", daemon=True).start()
    except RuntimeError:
        _give_up(f"it cannot start a thread{ulimits.cure(errno.EAGAIN)}")
    loop.run()

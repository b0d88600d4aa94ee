"""A template process: imports what every worker needs, and then forks one whenever its node asks.

It has one thread and runs no task, so each worker begins clean. ``executor/templates.py`` has the node's side.

node ─▶ template ─▶ keeper ─▶ worker ─▶ what its tasks start
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
from typing import NamedTuple

from ... import linux, ulimits, values
from ...wire.worker_messages import NUMBER
from . import keeper
from .main import serve
from .task_clock import TaskClock

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_REQUEST_BYTES = 65536
_REAP_MS = 1  # Between looks at a keeper that has been told to end, and is not yet gone.


class _Request(NamedTuple):
    devices: list[str] | None
    life_fd: int
    link_fd: int
    recall_fd: int
    output_fd: int


class _Forker:
    """Owns the life socket of each keeper that it has forked, until it has reaped that keeper."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._poll = select.poll()
        self._poll.register(requests, select.POLLIN)
        self._pids: dict[int, int] = {}  # By life socket.
        self._dying: list[int] = []  # The life sockets of those that the node has finished with.

    def run(self) -> _Request:
        """Returns only in a new keeper."""
        while True:
            for fd, _ in self._poll.poll(_REAP_MS if self._dying else None):
                if fd != self._requests.fileno():
                    self._poll.unregister(fd)
                    os.kill(self._pids[fd], keeper.END_SIGNAL)
                    self._dying.append(fd)
                    continue
                request = self._receive()
                if self._fork(request):
                    return request
            self._reap()

    def _receive(self) -> _Request:
        data, fds, _, _ = socket.recv_fds(self._requests, _REQUEST_BYTES, len(_Request._fields) - 1)
        if not data:
            os._exit(0)  # The node is gone.
        return _Request(json.loads(data), *fds)

    def _fork(self, request: _Request) -> bool:
        """True in the child."""
        signal.pthread_sigmask(signal.SIG_BLOCK, keeper.SIGNALS)
        try:
            pid = os.fork()
        except OSError as error:
            _tell_of_failure(request, error)
            os.close(request.life_fd)
        else:
            if not pid:
                self._requests.close()
                for fd in self._pids:
                    os.close(fd)
                return True
            self._pids[request.life_fd] = pid
            self._poll.register(request.life_fd, select.POLLIN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, keeper.SIGNALS)
        _close_workers_fds(request)
        return False

    def _reap(self) -> None:
        for fd in list(self._dying):
            pid, _ = os.waitpid(self._pids[fd], os.WNOHANG)
            if pid:
                os.close(fd)
                del self._pids[fd]
                self._dying.remove(fd)


def _tell(fd: int, data: bytes) -> None:
    with contextlib.suppress(OSError):  # The node no longer listens.
        os.write(fd, data)


def _tell_of_failure(request: _Request, error: OSError) -> None:
    _tell(request.output_fd, f"{error}{ulimits.cure(error.errno)}; ".encode())
    _tell(request.life_fd, NUMBER.pack(0))


def _close_workers_fds(request: _Request) -> None:
    for fd in request.link_fd, request.recall_fd, request.output_fd:
        os.close(fd)


def _die_with(parent_pid: int, by: signal.Signals = signal.SIGKILL) -> None:
    """The kernel signals this process when its parent ends, which works even while a task holds the GIL."""
    linux.libc.prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent_pid:  # It ended before that took effect.
        os._exit(0)


def _fork_worker(request: _Request) -> TaskClock:
    """Returns only in the worker. This process stays behind as its keeper."""
    linux.libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
    keeper_pid = os.getpid()
    try:
        clock = TaskClock()
        pid = os.fork()
    except OSError as error:
        _tell_of_failure(request, error)
        os._exit(1)
    if not pid:
        _die_with(keeper_pid)
        return clock
    _tell(request.life_fd, NUMBER.pack(pid))
    _close_workers_fds(request)
    _tell(request.life_fd, NUMBER.pack(keeper.keep(pid, clock)))
    os._exit(0)


def _become_worker(request: _Request) -> None:
    os.setsid()  # What its tasks start is then in a group of its own.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, keeper.SIGNALS)
    os.close(request.life_fd)
    for stream in sys.stdout, sys.stderr:
        os.dup2(request.output_fd, stream.fileno())
    os.close(request.output_fd)
    if request.devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(request.devices)
    if "numpy.random" in sys.modules:  # Python's own ``random`` seeds itself after a fork.
        sys.modules["numpy.random"].seed()
    importlib.invalidate_caches()  # Packages may have been installed since the template started.


def main() -> None:
    request_fd, segment_fd, segment_size, node_pid = map(int, sys.argv[2:])
    del sys.argv[1:]
    _die_with(node_pid)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # The node may have been started ignoring these.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    values.prefer_by_value()
    gc.freeze()  # A worker's collections then skip all that has been imported, and leave its pages shared.
    template_pid = os.getpid()
    request = _Forker(socket.socket(fileno=request_fd)).run()
    _die_with(template_pid, by=keeper.END_SIGNAL)
    clock = _fork_worker(request)
    _become_worker(request)
    serve(request.link_fd, request.recall_fd, segment_fd, segment_size, clock)

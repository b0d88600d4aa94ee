"""A worker's operating-system process, which a template forks for the node."""

import codecs
import contextlib
import os
import signal
import socket
from collections.abc import Callable, Mapping
from typing import Protocol

import trio

from ... import limits
from ...concurrency import Background
from ...linux import anonymous_bytes
from ...net.stream import Stream
from ...net.transports.tcp_stream import TcpStream, adopt, close_socket
from ...store.memory.segment import Segment
from ...wire.worker_messages import NUMBER, RECALL_BYTES

Variables = tuple[tuple[str, str], ...]  # Of the environment, sorted by name.

_CLOSING_S = 0.1
_OUTPUT_BYTES = 64 * limits.KiB  # What a pipe holds, so one read empties it.


class Process(Protocol):
    """What a node needs of a worker's process. The simulator has one that is only a task."""

    stream: Stream

    def recall(self, serial: int) -> None:
        """Ask it to skip the jobs up to ``serial`` that it has not begun. It hears this even in a task."""

    def read_output(self) -> str:
        """What it has printed, without waiting."""

    async def wait_output(self) -> None: ...

    def memory_bytes(self) -> int:
        """How much of its memory is backed by no file."""

    def kill(self) -> None: ...

    async def finish(self) -> int:
        """Kill it if need be, and wait until it is gone. Returns its exit status, or minus a signal's number."""


class Launcher(Protocol):
    def start(
        self, env: Variables, threads: int, devices: tuple[str, ...] | None, is_nested: bool
    ) -> Process:
        """Raises ``OSError`` or ``ConfigError``. A later failure ends the process before it is ready."""


MakeLauncher = Callable[[Segment, Mapping[str, str], Background], Launcher]


class Parent(Protocol):
    """What a worker's process needs of its template."""

    def fork(self, fds: list[int], devices: tuple[str, ...] | None) -> None: ...

    async def wait_ended(self) -> tuple[int, str]:
        """Its exit status, and the last that it printed."""

    def on_child_gone(self) -> None: ...


class OutputPipe:
    """Carries all that a process prints. The process gets ``childs_fd``, which the caller must close."""

    def __init__(self) -> None:
        self._fd, self.childs_fd = os.pipe()
        os.set_blocking(self._fd, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.ended = False

    def read(self) -> str:
        if self.ended:
            return ""
        try:
            data = os.read(self._fd, _OUTPUT_BYTES)
        except BlockingIOError:
            return ""
        self.ended = not data
        return self._decoder.decode(data)

    async def wait(self) -> None:
        if self.ended:
            await trio.sleep_forever()
        await trio.lowlevel.wait_readable(self._fd)

    def close(self) -> None:
        self.ended = True
        os.close(self._fd)


class WorkerProcess:
    """Owns a process, with whatever that starts, and four ways to it. ``finish`` must be called, once.

    ``stream`` carries the link. Recalls have a socket of their own, since the worker does not read its link
    while a task runs. A pipe carries all that it prints. On the life socket, its keeper first writes its id.
    When we shut that socket down, the keeper reaps the process, kills what that started, and writes its exit
    status. Until then the id cannot become another process's, so it is safe to kill.
    """

    def __init__(self, parent: Parent, devices: tuple[str, ...] | None) -> None:
        # The child's ends are closed here in any case, and ours only if it does not start.
        with contextlib.ExitStack() as childs_ends, contextlib.ExitStack() as our_ends:
            self._link_socket, link_fd = socket_pair(our_ends, childs_ends)
            self._recall_socket, recall_fd = socket_pair(our_ends, childs_ends)
            self._life_socket, life_fd = socket_pair(our_ends, childs_ends)
            self._output = OutputPipe()
            our_ends.callback(self._output.close)
            childs_ends.callback(os.close, self._output.childs_fd)
            parent.fork([life_fd, link_fd, recall_fd, self._output.childs_fd], devices)
            our_ends.pop_all()
        self.stream: Stream = TcpStream(self._link_socket, "127.0.0.1")
        self._parent = parent
        self._pid: int | None = None  # None until it has been read, and 0 if the fork failed.
        self._parent_died = False  # Before it had forked.
        self._parents_output = ""
        self._reaping = False

    def _read_pid(self) -> int | None:
        if self._pid is None:
            with contextlib.suppress(BlockingIOError):
                data = self._life_socket.recv(NUMBER.size)
                self._parent_died = not data
                self._pid = NUMBER.unpack(data)[0] if data else 0
        return self._pid

    def recall(self, serial: int) -> None:
        with contextlib.suppress(OSError):
            self._recall_socket.send(serial.to_bytes(RECALL_BYTES))

    def read_output(self) -> str:
        text = self._output.read() + self._parents_output
        self._parents_output = ""
        return text

    async def wait_output(self) -> None:
        await self._output.wait()

    def memory_bytes(self) -> int:
        return anonymous_bytes(self._read_pid() or 0)

    def kill(self) -> None:
        if self._reaping:
            return
        self._reaping = True
        pid = self._read_pid()
        with contextlib.suppress(OSError):
            if pid:
                os.kill(pid, signal.SIGKILL)
            else:  # It exits by itself when it finds its link closed.
                self._link_socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            self._life_socket.shutdown(socket.SHUT_WR)

    async def finish(self) -> int:
        self.kill()
        close_socket(self._recall_socket)
        self._output.close()
        with trio.CancelScope(shield=True):
            status = await self._wait_for_status()
        close_socket(self._life_socket)
        self._parent.on_child_gone()
        return status

    async def _wait_for_status(self) -> int:
        if self._pid is None:  # A template's death closes the sockets that it was sent one after another.
            with trio.move_on_after(_CLOSING_S):
                await trio.lowlevel.wait_readable(self._life_socket)
            self._read_pid()
        if self._parent_died:
            status, self._parents_output = await self._parent.wait_ended()
            return status
        if not self._pid:
            return 1
        await trio.lowlevel.wait_readable(self._life_socket)
        data = self._life_socket.recv(NUMBER.size)
        if not data:  # The keeper has died, and the kernel has killed its worker.
            return -signal.SIGKILL
        await trio.lowlevel.wait_readable(self._life_socket)  # It closes once the keeper too has been reaped.
        return int(NUMBER.unpack(data)[0])


def socket_pair(
    our_ends: contextlib.ExitStack, childs_ends: contextlib.ExitStack, kind: int = socket.SOCK_STREAM
) -> tuple[socket.socket, int]:
    ours, childs = socket.socketpair(type=kind)
    childs_ends.enter_context(childs)
    return our_ends.enter_context(adopt(ours)), childs.fileno()

"""One TCP connection: the path of every byte.

It drives a plain non-blocking socket, because trio's own sockets make each call a checkpoint and its streams
cannot receive into a buffer.
"""

import errno
import os
import socket
import sys
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import trio

from ... import limits, linux
from ..addresses import is_loopback_host
from ..stream import closed_error, regroup
from .acknowledgements import Acknowledgements

_HAS_SENDMSG = hasattr(socket.socket, "sendmsg")
_HAS_SENDFILE = sys.platform == "linux"  # Elsewhere it takes other arguments, and no shared memory.
_MSG_MORE = getattr(socket, "MSG_MORE", 0)
_BUFFERS_PER_CALL = 1024  # IOV_MAX
# A read that falls short of its buffer has emptied the socket. But on loopback, more tends to arrive while
# this much is being copied, so it is worth reading again before waiting.
_TRICKLE_BYTES = 64 * limits.KiB
_GATHERED_BYTES = 512 * limits.KiB
_GATHER_S = 0.1  # Then it takes what there is, so that a slow link is not taken for a silent one.
_DRAIN_READS = 64  # This bounds the work of closing, when the sender never stops.

_UNSENT_BYTES = 128 * limits.KiB  # A control frame waits behind no more than this in the kernel.
_TCP_NOTSENT_LOWAT = linux.TCP_NOTSENT_LOWAT if linux.LINUX else getattr(socket, "TCP_NOTSENT_LOWAT", None)

_OPTIONS = (
    (socket.IPPROTO_TCP, "TCP_NODELAY", 1),
    # Keepalive notices a vanished machine in a minute. TCP_USER_TIMEOUT would also end the link to a peer
    # that is just not reading.
    (socket.SOL_SOCKET, "SO_KEEPALIVE", 1),
    (socket.IPPROTO_TCP, "TCP_KEEPIDLE", 30),
    (socket.IPPROTO_TCP, "TCP_KEEPALIVE", 30),  # This is macOS's name for TCP_KEEPIDLE.
    (socket.IPPROTO_TCP, "TCP_KEEPINTVL", 10),
    (socket.IPPROTO_TCP, "TCP_KEEPCNT", 3),
)

# The sockets that a forked child must close.
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def adopt(sock: socket.socket) -> socket.socket:
    """Make ``sock`` non-blocking, and keep it from forked children."""
    sock.setblocking(False)
    _sockets.add(sock)
    return sock


def _drop_inherited_sockets() -> None:
    # A child's copy would keep the links and the port of a dead parent open. Closing it is all that is safe:
    # the connection and trio's epoll are shared with the parent.
    for sock in list(_sockets):
        with suppress(OSError):
            sock.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_sockets)


async def wait_until(ready: Callable[[socket.socket], Awaitable[None]], sock: socket.socket) -> None:
    """``ready`` is ``wait_readable`` or ``wait_writable``. A close at any time is an ``OSError``."""
    if sock.fileno() < 0:
        raise closed_error()
    try:
        await ready(sock)
    except trio.ClosedResourceError:
        raise closed_error() from None


def close_socket(sock: socket.socket) -> None:
    """Close ``sock``, and wake the tasks that wait on it."""
    if sock.fileno() >= 0:
        with suppress(RuntimeError):  # Outside trio, nobody waits.
            trio.lowlevel.notify_closing(sock)
        with suppress(OSError):
            sock.close()


class TcpStream:
    """A ``Stream`` that owns one connected socket.

    One task may send while another receives, both on the event loop. Each call tries the socket first, and
    is a checkpoint only if it has to wait.
    """

    def __init__(self, sock: socket.socket, remote_host: str) -> None:
        self.remote_host = remote_host
        self.socket = adopt(sock)
        self._acknowledgements = Acknowledgements(sock)
        self._drained = False  # The last read emptied the socket, so the next one waits before it tries.
        self._is_loopback = is_loopback_host(remote_host)
        self._held_up = False  # A send has had to wait since the last ``send_file`` began.
        for level, name, value in _OPTIONS:
            with suppress(AttributeError, OSError):  # Each system has its own subset of them.
                sock.setsockopt(level, getattr(socket, name), value)
        if _TCP_NOTSENT_LOWAT is not None:
            with suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)

    async def send_buffers(self, buffers: Sequence[bytes | memoryview]) -> None:
        if not _HAS_SENDMSG:
            for piece in regroup(buffers, limits.BLOCK_BYTES):
                await self._send(piece)
            return
        for start in range(0, len(buffers), _BUFFERS_PER_CALL):
            batch = buffers[start : start + _BUFFERS_PER_CALL]
            unsent = sum(map(len, batch))
            while True:
                try:
                    sent = self.socket.sendmsg(batch)
                except BlockingIOError:
                    sent = 0
                unsent -= sent
                if not unsent:
                    break
                batch = _skip(batch, sent)
                await self._wait_for_room()

    async def send_file(self, header: bytes, view: memoryview, fd: int, offset: int) -> None:
        # On loopback, sendfile leaves it to the receiver to fetch the bytes from memory. While that is the
        # slower end, a copy here puts them in the cache for it, in time that would be spent waiting.
        has_spare_time = self._is_loopback and self._held_up
        self._held_up = False
        if has_spare_time or not _HAS_SENDFILE or not view:
            await self.send_buffers((header, view))
            return
        await self._send(header, _MSG_MORE)
        done = 0
        while True:
            try:
                sent = os.sendfile(self.socket.fileno(), fd, offset + done, len(view) - done)
            except BlockingIOError:
                await self._wait_for_room()
                continue
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                await self._send(view[done:])  # Not every file system supports sendfile.
                return
            if not sent:
                raise OSError(errno.EIO, "the file being sent was cut short")
            done += sent
            if done == len(view):
                return

    async def _send(self, data: bytes | memoryview, flags: int = 0) -> None:
        while data:
            try:
                sent = self.socket.send(data, flags)
            except BlockingIOError:
                await self._wait_for_room()
            else:
                data = memoryview(data)[sent:]

    async def _wait_for_room(self) -> None:
        self._held_up = True
        await wait_until(trio.lowlevel.wait_writable, self.socket)

    def send_nowait(self, data: bytes) -> int:
        try:
            return self.socket.send(data)
        except OSError:
            return 0

    async def gather(self, count: int) -> None:
        """A paced flow comes a few packets at a time, and waking for each would cost more than all else."""
        if not self._drained or self._is_loopback or not linux.LINUX:
            return
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, min(count, _GATHERED_BYTES))
        try:
            with trio.move_on_after(_GATHER_S):
                await wait_until(trio.lowlevel.wait_readable, self.socket)
        finally:
            if self.socket.fileno() >= 0:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        self._drained = False

    async def receive_into(self, buffer: memoryview) -> int:
        while True:
            if self._drained:
                await wait_until(trio.lowlevel.wait_readable, self.socket)
            try:
                count = self.socket.recv_into(buffer)
            except BlockingIOError:
                self._drained = True
            else:
                self._drained = count < len(buffer) and (count < _TRICKLE_BYTES or not self._is_loopback)
                return count

    def unacknowledged_s(self) -> float:
        return self._acknowledgements.overdue_s()

    def stay_open_until_exit(self) -> None:
        with suppress(OSError):  # With no descriptor to spare, it ends a little sooner.
            self.socket.dup().detach()

    def close(self) -> None:
        # Closing with unread input resets the connection, which discards what we sent last.
        with suppress(OSError):
            for _ in range(_DRAIN_READS):
                if not self.socket.recv(_TRICKLE_BYTES):
                    break
        close_socket(self.socket)


def _skip(buffers: Sequence[bytes | memoryview], count: int) -> Sequence[bytes | memoryview]:
    """What is left of ``buffers`` after their first ``count`` bytes."""
    for index, buffer in enumerate(buffers):
        if count < len(buffer):
            return [memoryview(buffer)[count:], *buffers[index + 1 :]]
        count -= len(buffer)
    return []

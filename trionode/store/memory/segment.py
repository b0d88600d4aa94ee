"""The shared memory behind an arena, as its node, its clients and its workers each see it.

The node must know when no other process can still read a range, also after a fork or a lost link, when no
message will tell it. So such processes hold byte-range locks on the memory's file, which the kernel ends
with them: a forked child locks the ranges that it inherits views of, and a client locks the byte
past the segment's end that has its number.
"""

import contextlib
import mmap
import os
import struct
import threading
import weakref
from typing import Self

from ... import linux, ulimits
from ...linux import LINUX
from ..leases import BaseLease
from .mapping import Base, Mapping, address_of, copy_of, whole_pages
from .views import PrivateViews

if LINUX:
    import fcntl

_FLOCK = struct.Struct("hhqqi4x")  # C's struct flock: type, whence, start, length and pid.


class _OpenFile:
    """A file descriptor that closes with its last reference, which ends its locks."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False

    def reopen(self) -> "_OpenFile":
        """A lock belongs to an open file description, so each holder of locks needs a fresh one."""
        return _OpenFile(os.open(f"/proc/self/fd/{self.fd}", os.O_RDONLY))

    def lock(self, offset: int, size: int) -> None:
        fcntl.fcntl(self.fd, linux.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, size, 0))

    def is_locked(self, offset: int, size: int) -> bool:
        probe = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, size, 0)
        lock_type: int = _FLOCK.unpack(fcntl.fcntl(self.fd, linux.F_OFD_GETLK, probe))[0]
        return lock_type != fcntl.F_UNLCK


class Lease(BaseLease[object]):
    """One reader's right to a range of a segment, which a forked child inherits. See ``leases.py``.

    It refers to ``owner``, whose life must keep the node from recycling the range.
    """

    __slots__ = ("inherited_locks", "offset", "segment", "size")

    def __init__(self, segment: "Segment", offset: int, size: int, owner: object) -> None:
        super().__init__(owner)
        self.segment = segment
        self.offset = offset
        self.size = size
        self.inherited_locks: _OpenFile | None = None  # Only in a forked child.
        with _fork_lock:
            segment._leases.add(self)

    def view(self, *, writable: bool = False) -> memoryview:
        """The store's own memory, which is never handed to a program."""
        assert not self.closed
        return Base(self.segment.mapping.address + self.offset, self.size, writable, self).view()

    def private(self, *, writable: bool) -> memoryview:
        """The same bytes for a program, where a write changes nothing for anybody else."""
        assert not self.closed
        self.leave_to_views()
        if self.segment.views is None:
            return copy_of(self.view(), self, writable=writable)
        return self.segment.views.view(self.offset, self.size, self, writable=writable)


def isolate_part(part: memoryview) -> memoryview:
    """Like ``values.isolate``, for a slice of an object that may still lie in the store's own memory."""
    if isinstance(part.obj, bytes):
        return memoryview(bytes(part))
    # A view of a lease is a memoryview of an array, whose base is a ``Base`` that the lease owns.
    root = getattr(part.obj, "base", None)
    if not (isinstance(root, Base) and isinstance(root.owner, Lease)):
        return part
    lease = root.owner
    if lease.segment.views is None:
        return copy_of(part, lease, writable=False)
    start = address_of(part) - lease.segment.mapping.address - lease.offset
    return lease.private(writable=False)[start : start + len(part)]


class Segment:
    """One process's mapping of a node's memory, and that process's leases on it. Any thread may use it."""

    def __init__(self, size: int, fd: int | None, title: str) -> None:
        self.size = size
        self.fd = fd  # None if the memory is private to the node.
        self.title = title  # The file's random name, by which a client knows that it has the right one.
        self.root = ""  # A prefix that leads to the node's files, since its mounts may not be ours.
        self._file: _OpenFile | None = None
        self.views: PrivateViews | None = None
        if fd is None:
            self.mapping = Mapping(None, 0, size, mmap.ACCESS_COPY)
        else:
            self._file = _OpenFile(fd)
            self.mapping = Mapping(fd, 0, size, mmap.ACCESS_WRITE)
            self.views = PrivateViews(fd, size)
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._client_lock: _OpenFile | None = None  # Shows the node that this client may still have views.
        self._child_locks: _OpenFile | None = None  # Set only while a fork is under way.
        self._stranded: set[Lease] = set()  # A fork could not lock these, so they must never end.
        _segments.add(self)

    @classmethod
    def create(cls, size: int, *, shared: bool) -> Self:
        """Where memory cannot be shared it is private, and clients use their sockets."""
        if shared:
            title = f"trionode-{os.urandom(12).hex()}"
            with contextlib.suppress(OSError):
                fd = linux.memfd_create(title)
                try:
                    os.fchmod(fd, 0o600)
                    os.ftruncate(fd, size)
                except OSError:
                    os.close(fd)
                    raise
                return cls(size, fd, title)
        return cls(size, None, "")

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self.fd}"

    @classmethod
    def attach(cls, path: str, title: str, size: int, client_number: int) -> Self | None:
        """Map another process's segment, if it is on this machine and ours to open."""
        if size > ulimits.bytes_left("-v") // 2:  # It would leave the program short of addresses.
            return None
        try:
            if os.readlink(path) != f"/memfd:{title} (deleted)":
                return None
            segment = cls(size, os.open(path, os.O_RDWR), title)
            segment.root = path.partition("/fd/")[0] + "/root"
            assert segment._file is not None
            segment._client_lock = segment._file.reopen()
            segment._client_lock.lock(size + client_number, 1)
        except OSError:
            return None
        return segment

    def is_attached(self, client_number: int) -> bool:
        """Whether the process that attached with this number may still have views."""
        return self.is_inherited(self.size + client_number, 1)

    def is_inherited(self, offset: int, size: int) -> bool:
        """Whether a forked process may still read any of this range."""
        return self._file is not None and self._file.is_locked(offset, size)

    def leased_ranges(self) -> set[tuple[int, int]]:
        """The offset and size of each range that has a reader in this process."""
        return {(lease.offset, lease.size) for lease in self._open_leases()}

    def viewed_ranges(self) -> set[tuple[int, int]]:
        """Those of them that the program was given views of. The rest are being sent, or read by the node."""
        return {(lease.offset, lease.size) for lease in self._open_leases() if lease.is_left_to_views}

    def _open_leases(self) -> list[Lease]:
        with _fork_lock:
            return [lease for lease in self._leases if not lease.closed]

    def _before_fork(self) -> None:
        ranges = self.leased_ranges()
        if self._file is None or not ranges:
            return
        try:
            self._child_locks = self._file.reopen()
            for offset, size in sorted(ranges, reverse=True):
                # With whole pages, the locks of neighbours merge into one.
                self._child_locks.lock(offset, whole_pages(size))
        except OSError:
            for lease in self._open_leases():
                lease.leave_to_views()
                self._stranded.add(lease)

    def _after_fork(self, in_child: bool) -> None:
        if in_child:
            if not self._stranded:
                self._client_lock = None
            for lease in self._open_leases():
                lease.inherited_locks = self._child_locks
        self._child_locks = None


_segments: weakref.WeakSet[Segment] = weakref.WeakSet()
_fork_lock = threading.RLock()  # No lease may begin between taking the locks and the fork.


def _before_fork() -> None:
    _fork_lock.acquire()
    for segment in list(_segments):
        segment._before_fork()


def _after_fork(in_child: bool) -> None:
    for segment in list(_segments):
        segment._after_fork(in_child)
    _fork_lock.release()


if LINUX:
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )

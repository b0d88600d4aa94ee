"""Learns from the kernel that a file has been deleted, so that no job has to look at every file."""

import os
import struct

from ... import linux

_IN_MOVED_FROM = 0x40
_IN_DELETE = 0x200
_IN_Q_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")  # C's struct inotify_event: the watch, a mask, a cookie, the name's length.
_READ_BYTES = 65536


class DeletionWatch:
    """Owns an inotify descriptor. Past the system's limits on those, or on watches, it misses deletions."""

    def __init__(self) -> None:
        self._fd: int = linux.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)  # -1 if there is none.
        self._folders: dict[int, bytes] = {}  # By the number of the watch.
        self._expected: dict[bytes, set[bytes]] = {}  # Names, by folder.

    def expect(self, path: bytes) -> None:
        """Its folder must exist. Call this before looking whether it does too, so that no deletion is missed."""
        folder, name = os.path.split(path)
        if folder not in self._expected:
            self._expected[folder] = set()
            watch = linux.libc.inotify_add_watch(self._fd, folder, _IN_DELETE | _IN_MOVED_FROM)
            self._folders[watch] = folder
        self._expected[folder].add(name)

    def has_lost_any(self) -> bool:
        """Whether an expected path has gone since the last call. A task's own scratch files do not count."""
        while True:
            try:
                events = os.read(self._fd, _READ_BYTES)
            except OSError:  # There are no more.
                return False
            offset = 0
            while offset < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                name = events[offset - length : offset].rstrip(b"\0")
                if mask & _IN_Q_OVERFLOW or name in self._expected[self._folders[watch]]:
                    return True

    def close(self) -> None:
        """Blocks, for some milliseconds."""
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

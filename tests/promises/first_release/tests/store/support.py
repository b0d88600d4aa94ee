import ctypes
import multiprocessing
import os
import sys
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support import MiB
from tests.support.waiting import PATIENCE_S, eventually_blocking
from trionode import blocking

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="not applicable: only Linux shares the store")


def pattern(seed, size=MiB):
    """An array of ``size`` bytes, in which no two words are alike."""
    return np.arange(seed << 40, (seed << 40) + size // 8, dtype="<u8")


def is_pattern(array, seed, size=MiB):
    return np.array_equal(array, pattern(seed, size))


def mapped_from(array):
    """The file behind an array's memory; empty if that is private."""
    address = array if isinstance(array, int) else np.asarray(array).ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *fields = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return fields[4] if len(fields) > 4 and fields[4].startswith("/") else ""
    raise AssertionError("not mapped")


def is_shared(array):
    return mapped_from(array).startswith("/memfd:trionode")


def files_in(folder):
    return sorted(Path(folder).glob("**/objects/*"))


def size_on_disk(folder):
    size = 0
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def flip_byte(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))


def wait_unused(session):
    eventually_blocking(
        lambda: (now := session.statistics()).objects == now.memory_used == now.disk_used == 0
    )


class Child:
    """A forked process that runs a generator, one step at a time."""

    def __init__(self, steps, *args):
        self._pipe, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                self._pipe.close()
                _obey(steps(*args), theirs)
            finally:
                os._exit(0)
        theirs.close()

    def step(self):
        """What it yields next."""
        self._pipe.send(None)
        assert self._pipe.poll(PATIENCE_S), "the child is stuck"
        failure, value = self._pipe.recv()
        if failure == "skip":
            pytest.skip(value)
        assert not failure, f"in the child:\n{value}"
        return value

    def kill(self):
        if not self._pipe.closed:
            os.kill(self.pid, 9)
            os.waitpid(self.pid, 0)
            self._pipe.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def _obey(steps, pipe):
    while True:
        pipe.recv()
        try:
            pipe.send((None, next(steps)))
        except pytest.skip.Exception as skip:
            pipe.send(("skip", skip.msg))
        except BaseException:
            pipe.send(("failure", traceback.format_exc()))


def hosting(options):
    with blocking.open_node(**options) as node:
        yield node.address


@contextmanager
def host_process(**options):
    with Child(hosting, options) as child:
        child.address = child.step()
        yield child


def mount_private(folder, size):
    """Put a small file system at ``folder``, for this process alone. Call it first thing in a ``Child``."""
    libc = ctypes.CDLL(None, use_errno=True)
    new_mounts, new_user, recursively_private = 0x20000, 0x10000000, 0x44000
    uid, gid = os.getuid(), os.getgid()
    if libc.unshare(new_mounts):
        if libc.unshare(new_mounts | new_user):
            pytest.skip("this user cannot make a mount namespace")
        for name, text in ("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1"):
            Path("/proc/self", name).write_text(text)
    if libc.mount(b"none", b"/", None, ctypes.c_ulong(recursively_private), None) or libc.mount(
        b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), f"size={size}".encode()
    ):
        pytest.skip("this user cannot mount a tmpfs")

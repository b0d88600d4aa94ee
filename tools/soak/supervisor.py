"""Keeps a run from harming the machine. It is a process of its own, so it works even if the run's loop is stuck."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from trionode.store.disk.spill_folder import _is_in_memory

_LOOK_S = 1.0
_DYING_S = 30.0
_BLOCK_BYTES = 512  # The unit of ``st_blocks``.

# The kernel kills the command if the supervisor dies, and chooses it first if the machine runs out of memory.
_TETHER = ["setpriv", "--pdeathsig=KILL", "choom", "-n", "1000", "--"]


class OutOfBoundsError(Exception):
    pass


class Bounds(NamedTuple):
    memory_bytes: int
    disk_bytes: int
    processes: int
    seconds: float


def supervise(command, folder, bounds):
    """Returns the exit status, or raises ``OutOfBoundsError``. Either way, all of the command's processes are gone.

    ``command`` comes from ``netns.private``, so killing it kills all that it started, and that can signal no other.
    """
    started_at = time.monotonic()
    peak = Bounds(0, 0, 0, 0)
    written_bytes = 0
    # It needs a session of its own. If a process group that has a frozen process loses its parent, the kernel
    # sends SIGHUP to the whole group, which would otherwise include whatever started the run.
    process = psutil.Popen([*_TETHER, *command], stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        while True:
            family = _family(process)
            written_bytes = max(written_bytes, _written_bytes(family))
            used = _measure(family, folder, time.monotonic() - started_at)
            peak = Bounds(*map(max, peak, used))
            for what, amount, bound in zip(Bounds._fields, used, bounds, strict=True):
                if amount > bound:
                    raise OutOfBoundsError(f"its {what} reached {amount:,.0f}, and the bound is {bound:,.0f}")
            with suppress(psutil.TimeoutExpired):
                return process.wait(_LOOK_S)
    finally:
        _end(process)
        print(
            f"at most {peak.memory_bytes / 1e9:.2f} GB of memory, {peak.disk_bytes / 1e9:.2f} GB of disk and "
            f"{peak.processes} processes; {written_bytes / 1e9:.1f} GB written in {peak.seconds:.0f} s"
        )


def _family(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _end(process):
    family = _family(process)
    with suppress(psutil.NoSuchProcess):
        process.kill()  # psutil first checks that the id is still this process's.
    deadline = time.monotonic() + _DYING_S
    while any(map(_is_running, family)):
        assert time.monotonic() < deadline, f"these outlived the run: {list(filter(_is_running, family))}"
        time.sleep(0.01)
    process.wait()


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _measure(processes, folder, seconds):
    memory_bytes = 0
    # Shared memory, and files that are deleted but still open, take room where no other count shows it.
    shared_memory = {}
    deleted_files = {}
    for process in processes:
        with suppress(psutil.Error, OSError):  # It is ending.
            memory_bytes += process.memory_full_info().pss
            for target, status in _nameless_files(process.pid):
                sizes = shared_memory if target.startswith("/memfd:") else deleted_files
                sizes[status.st_dev, status.st_ino] = status.st_blocks * _BLOCK_BYTES
    memory_bytes += sum(shared_memory.values())
    disk_bytes = folder_bytes(folder) + sum(deleted_files.values())
    if _is_in_memory(folder):
        memory_bytes += disk_bytes
    return Bounds(memory_bytes, disk_bytes, len(processes), seconds)


def _written_bytes(processes):
    """Each one's count includes those of its children that have ended."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.io_counters().write_bytes
    return total


def _nameless_files(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):  # It was closed meanwhile.
            target = os.readlink(link)
            if target.endswith(" (deleted)"):
                yield target, link.stat()


def folder_bytes(folder):
    """What its files take on disk. They may come and go meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * _BLOCK_BYTES
    return total

"""The limits that a shell or a batch system has set on this process: staying within them, and naming them."""

import contextlib
import errno
import mmap
import os
import sys
from pathlib import Path

from . import limits

if sys.platform != "win32":
    import resource

NO_LIMIT = sys.maxsize

# The name of each RLIMIT_ constant, by the flag that ``ulimit`` has for it.
_RESOURCES = {"-d": "DATA", "-f": "FSIZE", "-n": "NOFILE", "-s": "STACK", "-u": "NPROC", "-v": "AS"}

# The limits that can lie behind each error. A thread fails with EAGAIN if there is no room for its stack.
_SUSPECTS = {
    errno.EAGAIN: ("-u", "-v", "-d"),
    errno.EFBIG: ("-f",),
    errno.EMFILE: ("-n",),
    errno.ENOMEM: ("-v", "-d"),
}

# Where /proc/self/statm has the pages that count against each limit: all that are mapped, and the data.
_STATM_FIELDS = {"-v": 0, "-d": 5}

_LARGE_STACK_BYTES = 64 * limits.MiB  # This is eight times the usual size.
_SPARE_DESCRIPTORS = 1024  # Files, workers and the program itself get as many as a process usually has.


def soft_limit(flag: str) -> int:
    """The limit that ``ulimit`` shows with this flag, but in bytes where it is a size."""
    if sys.platform == "win32":
        return NO_LIMIT
    soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{_RESOURCES[flag]}"))
    return NO_LIMIT if soft == resource.RLIM_INFINITY else soft


def describe(flag: str) -> str:
    limit = soft_limit(flag)
    amount = limit if flag in ("-n", "-u") else f"{limit / limits.MiB:,.1f} MiB"
    return f"`ulimit {flag}` ({amount})"


def cure(error_number: int | None) -> str:
    """Words to append to an error's message: the limits that may have caused it. Empty if none is set."""
    flags = [flag for flag in _SUSPECTS.get(error_number or 0, ()) if soft_limit(flag) != NO_LIMIT]
    if not flags:
        return ""
    words = f": raise {' or '.join(map(describe, flags))}"
    if error_number == errno.EAGAIN and _LARGE_STACK_BYTES < soft_limit("-s") < NO_LIMIT:
        words += f", or lower {describe('-s')}, which each thread reserves"
    return words


def allow_descriptors() -> None:
    """Raise the soft limit on descriptors to what a full node needs, as far as the hard limit allows.

    The usual 1,024 is kept low only for programs that use ``select``, and any process may raise it.
    """
    if sys.platform == "win32":
        return
    # Two peers that dial each other have two connections for a moment, and a blocking client always has two.
    needed = 2 * (limits.PEERS + limits.CLIENTS) + limits.PENDING_HANDSHAKES + _SPARE_DESCRIPTORS
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    if soft_limit("-n") < allowed:
        with contextlib.suppress(OSError, ValueError):  # A sandbox may forbid it.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def descriptors_are_short() -> bool:
    """Whether one more client would take the descriptors that the node's own files and peers need."""
    limit = soft_limit("-n")
    try:
        lowest_free = os.open(os.devnull, os.O_RDONLY)
    except OSError as error:
        return error.errno == errno.EMFILE
    os.close(lowest_free)
    # The system hands out the lowest free number, so all those below it are in use.
    return lowest_free >= limit - limit // 32


def bytes_left(flag: str) -> int:
    """How much more this process may map: of any kind for ``-v``, and private and writable for ``-d``."""
    limit = soft_limit(flag)
    if limit == NO_LIMIT:
        return NO_LIMIT
    try:
        page_counts = Path("/proc/self/statm").read_text().split()
    except OSError:
        return limit
    used_pages = int(page_counts[_STATM_FIELDS[flag]])
    return max(0, limit - used_pages * mmap.PAGESIZE)


def mappings_are_rationed() -> bool:
    """Whether a private mapping counts against some limit in full, even if no page of it is ever written."""
    if min(soft_limit("-v"), soft_limit("-d")) != NO_LIMIT:
        return True
    try:
        # In mode 2, the system promises no more memory than it has.
        return Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    except OSError:
        return False


def fit_memory(wanted_bytes: int, *, workers: bool) -> int:
    """A default for a node's ``memory``, cut down to what the limits leave room for.

    The arena takes twice its budget in addresses, views of it as much as the budget again, and the program
    needs the rest. Shared memory is a file, and only workers cannot do without it.
    """
    most = min(bytes_left("-v") // 5, bytes_left("-d") // 4)
    if workers:
        most = min(most, soft_limit("-f") // 2)
    return min(wanted_bytes, max(most, limits.MiB))


def available_memory() -> int:
    """The machine's, or less if a control group limits this process."""
    import psutil

    found = [int(psutil.virtual_memory().available)]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Any group above ours may have the limit.
            for folder in [Path(group), *Path(group).parents]:
                if "memory" in controllers:
                    limit_file = Path(f"/sys/fs/cgroup/memory{folder}", "memory.limit_in_bytes")  # cgroup v1
                else:
                    limit_file = Path(f"/sys/fs/cgroup{folder}", "memory.max")  # cgroup v2
                # A group with no limit has no such file, or the word "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    found.append(int(limit_file.read_text()))
    return min(found)

"""Linux's calls and constants that some builds of Python lack.

Which names ``os``, ``fcntl``, ``mmap`` and ``socket`` have depends on the headers that Python was compiled
against, and conda-forge's are far older than any kernel in use. So we ask the C library of the machine that
we run on, and spell out the numbers, which are part of the kernel's interface and never change.
"""

import ctypes
import errno
import mmap
import os
import sys

LINUX = sys.platform == "linux"

F_OFD_GETLK = 36
F_OFD_SETLK = 37

MADV_REMOVE = 9
MADV_HUGEPAGE = 14
MADV_POPULATE_WRITE = 23
MADV_COLLAPSE = 25

MAP_FIXED = 0x10
_POWERPC = os.name == "posix" and os.uname().machine.startswith("ppc")
MAP_NORESERVE = 0x40 if _POWERPC else 0x4000

TCP_NOTSENT_LOWAT = 25

_MFD_CLOEXEC = 1

if LINUX:
    # Unlike the mmap module, these keep no descriptor, let us choose the address, and release the GIL.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_int64,
    ]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def checked(result: int) -> int:
    """What a call into ``libc`` returned. Raises ``OSError`` if it failed."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def memfd_create(title: str) -> int:
    """A descriptor for a new file in memory, which other processes can reach through ``/proc``.

    Raises ``OSError`` on other systems, without ``/proc``, and with a glibc older than 2.27.
    """
    if not (LINUX and hasattr(libc, "memfd_create") and os.path.isdir("/proc/self/fd")):
        raise OSError(errno.ENOSYS, "this system has no files in memory")
    return checked(libc.memfd_create(title.encode(), _MFD_CLOEXEC))


def anonymous_bytes(pid: int) -> int:
    """A process's resident memory, less files and shared memory. It is 0 if there is no such process."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = map(int, file.read(200).split())
    except (OSError, ValueError):
        return 0
    return (resident - shared) * mmap.PAGESIZE


def trim_heap() -> None:
    """Give the memory that ``malloc`` has kept back to the system."""
    if LINUX and hasattr(libc, "malloc_trim"):  # Only glibc has it, or keeps so much in the first place.
        libc.malloc_trim(0)

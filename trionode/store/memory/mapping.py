"""Memory mappings that cost no descriptor, and views that keep an owner alive."""

import errno
import mmap
import os
from typing import Any

import numpy as np

from ... import linux, ulimits
from ...errors import LimitError
from ...linux import LINUX
from ...values.isolation import CannotMap
from ...values.payload import copy_into

HUGE_PAGE_BYTES = 2 << 20

_MOST_MAPPINGS = 56_000  # Linux allows a process 65,530 by default, and the program needs some too.
# A copy this large may not fit in memory, and there can be few such objects.
_ALWAYS_MAPPED_BYTES = 256 << 20

# This has one address for each of the kernel's mappings that we hold, in order to count them. Unlike a
# counter, a set is safe to change in a finalizer.
_mapped: set[int] = set()


class Base:
    """The root of a family of views: it, and so ``owner``, lives as long as any slice or array of them."""

    __slots__ = ("__array_interface__", "__weakref__", "owner")

    def __init__(self, address: int, size: int, writable: bool, owner: object) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, not writable),
        }
        self.owner = owner

    def view(self) -> memoryview:
        return np.asarray(self).data


class Mapping:
    """A range of addresses, unmapped when nothing refers to it."""

    # The start and size of what to unmap. It is None where Python's mmap module made the mapping, in ``_map``.
    _reserved: tuple[int, int] | None = None

    def __init__(self, fd: int | None, offset: int, size: int, access: int) -> None:
        """Map a file with one of ``mmap.ACCESS_*`` or, with no ``fd``, private memory."""
        self.size = size
        self.writable = access != mmap.ACCESS_READ
        if fd is None or not LINUX:
            self._map = mmap.mmap(-1 if fd is None else fd, size, access=access, offset=offset)
            self.address: int = address_of(memoryview(self._map))
            return
        protection = mmap.PROT_READ
        if self.writable:
            protection |= mmap.PROT_WRITE
        sharing = mmap.MAP_SHARED
        if access == mmap.ACCESS_COPY:
            # Without NORESERVE, the system refuses a private mapping that is larger than its memory.
            sharing = mmap.MAP_PRIVATE | linux.MAP_NORESERVE
        if size < HUGE_PAGE_BYTES:
            self.address = _mmap(0, size, protection, sharing, fd, offset)
            self._reserved = self.address, size
            _mapped.add(self.address)
            return
        # Huge pages need an address that is aligned like the offset, so reserve a little more and choose.
        span = size + HUGE_PAGE_BYTES
        start = _mmap(0, span, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        self._reserved = start, span
        _mapped.update((start, start + 1))  # What is left of the reservation is a mapping too.
        address = start + (offset - start) % HUGE_PAGE_BYTES
        self.address = _mmap(address, size, protection, sharing | linux.MAP_FIXED, fd, offset)

    def __del__(self, munmap: Any = linux.libc.munmap if LINUX else None, mapped: set[int] = _mapped) -> None:
        # The defaults keep what this needs, since a module's names may be gone while Python exits.
        if self._reserved is not None:
            start, span = self._reserved
            mapped.difference_update((start, start + 1))
            munmap(start, span)

    def view(self) -> memoryview:
        return Base(self.address, self.size, self.writable, self).view()

    def warm(self, offset: int, size: int) -> None:
        """Back a range with huge pages, at a tenth of the cost of faulting it in. It changes no byte, and may block."""
        if self._reserved is None:
            return
        start = offset - offset % HUGE_PAGE_BYTES
        for page in range(self.address + start, self.address + offset + size, HUGE_PAGE_BYTES):
            # A range with no pages at all cannot be collapsed into a huge one, so make one page first.
            linux.libc.madvise(page, mmap.PAGESIZE, linux.MADV_POPULATE_WRITE)
            collapsed = linux.libc.madvise(page, HUGE_PAGE_BYTES, linux.MADV_COLLAPSE) == 0
            if not collapsed:
                linux.libc.madvise(page, HUGE_PAGE_BYTES, linux.MADV_POPULATE_WRITE)

    def undo_writes(self, offset: int, size: int) -> None:
        """Give back the pages written in a copy-on-write range, which then shows the file again."""
        linux.libc.madvise(self.address + offset, size, mmap.MADV_DONTNEED)

    def discard(self, offset: int, size: int) -> None:
        """Give a range's memory back to the system."""
        if self._reserved is not None:
            linux.libc.madvise(self.address + offset, size, linux.MADV_REMOVE)
        elif hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED, offset, size)


def _mmap(*arguments: int) -> int:
    return linux.checked(linux.libc.mmap(*arguments))


def whole_pages(size: int) -> int:
    """``size``, rounded up to a multiple of the page size."""
    return size + -size % mmap.PAGESIZE


def mapping_count() -> int:
    return len(_mapped)


def map_file(fd: int, offset: int, size: int, owner: object, *, writable: bool) -> memoryview:
    """Part of a file, copy-on-write even if the view is read-only. Raises ``LimitError`` for lack of room."""
    try:
        if mapping_count() >= _MOST_MAPPINGS and size < _ALWAYS_MAPPED_BYTES:
            return copy_of(Mapping(fd, offset, size, mmap.ACCESS_READ).view(), owner, writable=writable)
        try:
            mapping = Mapping(fd, offset, size, mmap.ACCESS_COPY)
        except OSError as error:
            if writable or error.errno != errno.ENOMEM:
                raise
            # The process may not have this much private memory (ulimit -d), but it can still read.
            mapping = Mapping(fd, offset, size, mmap.ACCESS_READ)
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        cure = ulimits.cure(errno.ENOMEM) or ": raise the sysctl vm.max_map_count"
        raise LimitError(f"this process cannot map {size:,} more bytes{cure}, or release views") from None
    return Base(mapping.address, size, writable, (mapping, owner)).view()


def map_path(path: str, size: int, owner: object, *, private: bool) -> memoryview:
    """A file's bytes, as from ``map_file``. With ``private``, the view is writable."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return map_file(fd, 0, size, owner, writable=private)
    finally:
        os.close(fd)


def copy_of(memory: memoryview, owner: object, *, writable: bool) -> memoryview:
    """Stands in for a copy-on-write mapping where there can be none."""
    if writable:
        raise CannotMap  # The reader's own copy serves it better: torch can resize only what it allocated.
    copy = scratch(len(memory))
    copy_into(copy, memory)
    return Base(address_of(copy), len(copy), False, (copy, owner)).view()


def scratch(size: int) -> memoryview:
    """Private, uninitialised memory, aligned to 64 bytes."""
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].data


def address_of(memory: bytes | memoryview) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data


def seal_view(memory: memoryview) -> memoryview:
    """A read-only view from which the writable one cannot be reached."""
    return Base(address_of(memory), len(memory), False, memory).view()

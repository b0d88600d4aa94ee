"""A file's reader must give ``bytes``, where ``get`` gives a view. That copy can take longer than the transfer."""

import ctypes
import io
import mmap
import sys

import numpy as np

_LARGE_BYTES = 4 * 1024 * 1024
_MADV_HUGEPAGE = 14


def to_bytes(data: bytes | memoryview) -> bytes:
    if isinstance(data, bytes) or len(data) < _LARGE_BYTES:
        return bytes(data)
    # A BytesIO lends out the memory of a bytes object that only it refers to, and then returns that object.
    stream = io.BytesIO(bytes(len(data)))
    with stream.getbuffer() as target:
        _ask_for_huge_pages(target)
        copy_into(target, data)
    return stream.getvalue()


def copy_into(target: memoryview, data: bytes | memoryview) -> None:
    """NumPy's own loop lets other threads run, and fills fresh memory two or three times as fast as ``memcpy``.

    That bypasses the cache in which the kernel has just zeroed each page, and is slow at some alignments.
    """
    np.positive(np.frombuffer(data, np.uint8), out=np.frombuffer(target, np.uint8))


def _ask_for_huge_pages(memory: memoryview) -> None:
    """Touching fresh memory 4 KiB at a time costs several times as much as copying into it."""
    if sys.platform == "linux":
        address = np.frombuffer(memory, np.uint8).ctypes.data
        skipped = -address % mmap.PAGESIZE
        start = ctypes.c_void_p(address + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(len(memory) - skipped), _MADV_HUGEPAGE)

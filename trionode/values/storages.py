"""The bytes of one torch storage: which of them an object keeps, and the memory that they are loaded into."""

import ctypes
import mmap
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgpack
import numpy as np

from .. import linux
from . import pacing
from .packing import Packing, View, pack
from .payload import Part
from .pickles import current_load

# A storage this small is always copied, as a write to it would be. Such buffers are what modules resize.
_COPIED_BYTES = 4096
# Packing changes strides, and is slower than a plain copy. It must save this many bytes, and a quarter.
_LEAST_SAVING = 4096
# From this size, a copy asks for huge pages, as NumPy's do. Faulting in small ones takes longer than copying.
_HUGE_PAGES_FROM = 4 << 20

# A tensor's offset, shape and strides, counted in items.
Place = tuple[int, tuple[int, ...], tuple[int, ...]]


class StorageSpan:
    """What a value's tensors use of one storage: a row of a data set, or a column, does not bring the rest.

    Where a view ends up is known only once all have been added. So in a pickle, even that travels out of band.
    """

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        self._size: int = storage.nbytes()
        self._views: set[View] = set()
        self._start = self._size
        self._end = 0
        self._alignment = 1  # The size of the largest item.
        self._has_gapless_view = False  # Whether one view is known to use every byte of the storage.

    def add(self, view: View, *, contiguous: bool) -> None:
        end = view.end()
        if end > self._size:
            raise ValueError(f"a tensor needs {end:,} bytes of its storage, which has only {self._size:,}")
        self._views.add(view)
        self._alignment = max(self._alignment, view.item_bytes)
        start = min(self._start, view.start)
        self._start = start - start % self._alignment
        self._end = max(self._end, end)
        if contiguous and end - view.start == self._size:
            self._has_gapless_view = True

    def places(self) -> bytes:
        """Where the views lie in ``kept_bytes``, for ``LoadedSpan``."""
        moved = [] if self._packing is None else sorted(self._packing.moved.items())
        places: bytes = msgpack.packb((self._start, moved))
        return places

    def place_of(self, view: View) -> View:
        """Where one of the views lies in ``kept_bytes``."""
        if self._packing is None:
            return View(view.start - self._start, view.shape, view.strides, view.item_bytes)
        return self._packing.moved[view]

    @cached_property
    def _packing(self) -> Packing | None:
        """None if the views are kept as they lie, from the first byte that any uses to the last."""
        size = self._end - self._start
        if self._has_gapless_view or size < _LEAST_SAVING:
            return None
        packing = pack(self._views, self._alignment)
        if size - packing.size < max(_LEAST_SAVING, size // 4) or packing.source_end() > self._size:
            return None
        return packing

    def kept_bytes(self) -> Part:
        import torch

        # Calling .numpy() would forbid the caller ever to resize the tensor.
        whole = np.from_dlpack(torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._storage))
        if self._packing is None:
            return whole[self._start : self._end]
        return self._packing.gather(whole)


class LoadedSpan:
    """A ``StorageSpan`` as its reader has it."""

    storage: Any  # Set by ``fill``.

    def __init__(self, start: int, moved: dict[View, View]) -> None:
        self._start = start  # Where the kept bytes began in the original storage, unless they were packed.
        self._moved = moved

    @classmethod
    def from_places(cls, places: memoryview) -> "LoadedSpan":
        start, moved = msgpack.unpackb(places, use_list=False)
        return cls(start, {View(*view): View(*place) for view, place in moved})

    def fill(self, buffer: memoryview) -> None:
        """``buffer`` is the one that pickle took last."""
        self.storage = make_storage(buffer, current_load.get().map_latest_buffer)

    def locate(self, view: View) -> Place:
        """Where a view of the original lies in ``storage``."""
        if not self._moved:
            return (view.start - self._start) // view.item_bytes, view.shape, view.strides
        place = self._moved[view]
        return place.start // place.item_bytes, place.shape, place.strides


def make_storage(buffer: memoryview, map_writable: Callable[[], memoryview | None]) -> Any:
    """A storage over ``map_writable()``, or else with a copy of ``buffer``. Torch can resize only a copy."""
    import torch

    mapped = map_writable() if len(buffer) > _COPIED_BYTES else None
    if mapped is None:
        pacing.will_copy(len(buffer))
        return _copy_to_storage(buffer)
    return torch.frombuffer(mapped, dtype=torch.uint8).untyped_storage()


def _copy_to_storage(buffer: memoryview) -> Any:
    import torch

    size = len(buffer)
    storage = torch.UntypedStorage(size, device="cpu")
    address = storage.data_ptr()
    if size >= _HUGE_PAGES_FROM and linux.LINUX:
        skip = -address % mmap.PAGESIZE
        linux.libc.madvise(address + skip, size - skip, linux.MADV_HUGEPAGE)
    ctypes.memmove(address, np.frombuffer(buffer, np.uint8).ctypes.data, size)  # This releases the GIL.
    return storage

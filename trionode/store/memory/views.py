"""Gives each reader pages of its own, without a copy.

Native code, such as ``torch.from_numpy``, writes through read-only arrays. So what a program gets lies in a
copy-on-write mapping: it reads the store's own pages, and a write changes a private copy of one page.

A process has only about 65,000 mappings, and each takes time to make and to fault in. So an object's first
view lies in the *overlay*, one such mapping of the whole segment. Only while that place is taken does a
further view of the same object get a mapping of its own.

Tensors are writable. Their reader has just taken a read-only view, and if that lies in the overlay, they do too.
"""

import mmap
import weakref

import numpy as np

from ... import ulimits
from .mapping import Base, Mapping, map_file, mapping_count, whole_pages

_MOST_MAPPINGS = 16_384  # The rest are left for files, and for the program.

# Bits of a page's entry in /proc/self/pagemap.
_PRESENT_OR_SWAPPED = np.uint64(3 << 62)
_OF_A_FILE = np.uint64(1 << 61)


class _Place:
    """A range of the overlay that is in use. Its views keep it alive."""

    __slots__ = ("__weakref__", "_use", "overlay", "owner")

    def __init__(self, overlay: Mapping, owner: object) -> None:
        self.overlay = overlay
        self.owner = owner
        self._use: dict[str, object] = {}  # It is a dict because ``setdefault`` is atomic.

    def claim(self) -> bool:
        """Take it for one writable view. False if it has one, or if another reader has joined it."""
        mine = object()
        return self._use.setdefault("writer", mine) is mine

    def join(self) -> bool:
        """Take it for a further read-only view. False if it has been claimed."""
        return self._use.setdefault("writer", None) is None


class PrivateViews:
    """The views of one segment in this process.

    Any thread may call it, and a view may die at any moment, even inside a call. So it takes no lock.
    """

    def __init__(self, fd: int, size: int) -> None:
        self._fd = fd
        self._size = size
        self._overlay: Mapping | None = None
        # The places that are taken, by offset. An entry stays until the pages that its views wrote have been
        # given back.
        self._places: dict[int, weakref.ref[_Place]] = {}
        # Where private memory is rationed, the overlay would count in full, and leave the program short.
        self._overlay_is_free = not ulimits.mappings_are_rationed()

    def view(self, offset: int, size: int, owner: object, *, writable: bool) -> memoryview:
        """``owner`` lives as long as the view, and must keep the node from recycling the range."""
        crowded = mapping_count() >= _MOST_MAPPINGS
        place = None
        if writable:
            place = self._claim_place(offset, owner)
        elif crowded or self._overlay_is_free:
            place = self._find_place(offset, size, owner, may_share=crowded)
        if place is None:
            return map_file(self._fd, offset, size, owner, writable=writable)
        return Base(place.overlay.address + offset, size, writable, (place, owner)).view()

    def _claim_place(self, offset: int, owner: object) -> _Place | None:
        taken = self._places.get(offset)
        place = None if taken is None else taken()
        if place is not None and place.owner is owner and place.claim():
            return place
        return None

    def _find_place(self, offset: int, size: int, owner: object, *, may_share: bool) -> _Place | None:
        if self._overlay is None:
            try:
                self._overlay = Mapping(self._fd, 0, self._size, mmap.ACCESS_COPY)
            except OSError:
                return None
        overlay = self._overlay
        places = self._places

        def vacate(_: object) -> None:
            # This runs before the place lets go of its owner, so the range has not been recycled yet.
            overlay.undo_writes(offset, size)
            del places[offset]

        mine = _Place(overlay, owner)
        taken = places.get(offset)
        if taken is None:
            # If another thread wins the race, our reference dies before its place does, and never calls back.
            taken = places.setdefault(offset, weakref.ref(mine, vacate))
        place = taken()
        if place is mine:
            return place
        # With mappings running out, views of one object share its place, unless one has written there.
        if place is not None and may_share and place.join() and _is_unwritten(overlay.address + offset, size):
            return place
        return None


def _is_unwritten(address: int, size: int) -> bool:
    """Whether every page of a copy-on-write range is still the file's. False if the system will not say."""
    pages = whole_pages(size) // mmap.PAGESIZE
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            pagemap.seek(address // mmap.PAGESIZE * 8)
            entries = np.frombuffer(pagemap.read(pages * 8), np.uint64)
    except OSError:
        return False
    in_use = entries[(entries & _PRESENT_OR_SWAPPED) != 0]
    return len(entries) == pages and bool((in_use & _OF_A_FILE).all())

"""Checks bytes that are in memory, once a receiver has found that they fail their checksum.

Memory is sent without being hashed, so this is how a holder learns that something has changed it. What comes
from a disk or from borrowed buffers is checked whenever it is read, in ``reading.py``.
"""

import logging
from collections.abc import Callable

from xxhash import xxh3_64_intdigest

from .. import limits
from ..errors import CorruptObjectError
from ..wire.objects import public_id
from .copy import Copy
from .draft import Draft
from .store import Store

log = logging.getLogger("trionode")


class CopyCheck:
    """Each check hashes one block at most, so it is over before the receiver's next request is read."""

    def __init__(self, store: Store, on_damage: Callable[[Copy], None]) -> None:
        self._store = store
        self._on_damage = on_damage

    def check(self, copy: Copy, offset: int) -> None:
        """If the block at ``offset`` is bad, fall back on the disk. With no disk, drop the copy and report it."""
        if not self._store.has(copy) or _is_sound(copy, offset):
            return
        if copy.on_disk:
            _warn(copy, "reloading it from disk")
            self._store.unload(copy)
        else:
            _warn(copy, "dropping it")
            self._store.remove(copy.descriptor.id)
            self._on_damage(copy)

    def check_draft(self, draft: Draft, offset: int) -> None:
        """The same for an object that is relayed while it arrives. Its transfer starts again."""
        if offset // limits.BLOCK_BYTES in draft.readable and not _is_sound(draft.copy, offset):
            _warn(draft.copy, "fetching it again")
            draft.close(CorruptObjectError("its memory was changed while it arrived"))


def _is_sound(copy: Copy, offset: int) -> bool:
    if copy.data is not None:
        return xxh3_64_intdigest(copy.data) == copy.descriptor.checksum
    index = offset // limits.BLOCK_BYTES
    if copy.extent is None or copy.sums is None or index >= len(copy.sums):
        return True
    start = index * limits.BLOCK_BYTES
    with copy.extent.lease() as memory:
        return xxh3_64_intdigest(memory.view()[start : start + limits.BLOCK_BYTES]) == copy.sums[index]


def _warn(copy: Copy, cure: str) -> None:
    log.warning(
        "a copy of object %s is damaged: its memory was changed; %s", public_id(copy.descriptor.id), cure
    )

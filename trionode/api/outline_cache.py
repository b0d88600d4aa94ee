"""Remembers the outlines of a session's latest objects, so that many small calls on one parse its head once."""

from collections import OrderedDict
from typing import Any, NamedTuple

from .. import limits


class Outline(NamedTuple):
    value: Any  # It has stubs, and is never changed.
    head_bytes: int
    has_whole_keys: bool  # False if a key of its dict has a stub, and so is not known from the head.


class OutlineCache:
    """The least recently used goes first. An id never has two contents, so nothing here is ever stale."""

    def __init__(self) -> None:
        self._outlines: OrderedDict[bytes, Outline] = OrderedDict()
        self._head_bytes = 0

    def find(self, id: bytes) -> Outline | None:
        if id not in self._outlines:
            return None
        self._outlines.move_to_end(id)
        return self._outlines[id]

    def add(self, id: bytes, outline: Outline) -> None:
        """The newest stays, however large it is."""
        if id in self._outlines:
            return
        self._outlines[id] = outline
        self._head_bytes += outline.head_bytes
        while len(self._outlines) > 1 and self._is_over_limit():
            _, oldest = self._outlines.popitem(last=False)
            self._head_bytes -= oldest.head_bytes

    def _is_over_limit(self) -> bool:
        return len(self._outlines) > limits.OUTLINES or self._head_bytes > limits.OUTLINE_BYTES

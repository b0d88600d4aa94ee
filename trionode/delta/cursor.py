"""Reads the fields of a patch in turn, and trusts none of them."""

from struct import Struct
from typing import Any

from ..errors import CorruptObjectError


def malformed(reason: object) -> CorruptObjectError:
    return CorruptObjectError(f"the patch is malformed ({reason}); fetch the object whole")


class PatchCursor:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self._position = 0

    def at_end(self) -> bool:
        return self._position == len(self._data)

    def take(self, length: int) -> memoryview:
        start = self._position
        if start + length > len(self._data):
            raise malformed("it is cut short")
        self._position += length
        return self._data[start : self._position]

    def unpack(self, fields: Struct) -> tuple[Any, ...]:
        return fields.unpack(self.take(fields.size))

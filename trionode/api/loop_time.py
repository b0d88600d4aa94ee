"""How much encoding and decoding the event loop may do without a break. It is counted in bytes parsed."""

from .. import limits, values
from ..records import Kind

# Parsing this much takes a few milliseconds, and tens at worst.
BRIEF_BYTES = 256 * limits.KiB
# A whole page of values this small is brief, so a caller that yields after each page need not count them.
TINY_BYTES = BRIEF_BYTES // limits.PAGE_ITEMS
# Copying this many bytes takes about as long as parsing one.
_COPIED_PER_PARSED = 64


class LoopTime:
    """Adds up the work on a run of values, each of which is brief."""

    def __init__(self) -> None:
        self._bytes = 0

    def is_used_up(self, kind: Kind, meta: bytes, size: int, copy: bool = False) -> bool:
        """Count one more value. If this is true, the caller must yield, and the count starts again."""
        if kind == "plain" or kind == "pickle":
            self._bytes += values.parsed_bytes(meta, size)
        if copy or kind != "array":  # Otherwise an array is only viewed.
            self._bytes += size // _COPIED_PER_PARSED
        if self._bytes < BRIEF_BYTES:
            return False
        self._bytes = 0
        return True

"""How much freed memory stays warm for a name's next version. No I/O."""

from ... import limits


class NextVersion:
    """A name that was just replaced will probably be replaced again, and new pages take longer than its patch.

    Only the largest such name counts. Names that are replaced in turn can each use what the one before freed.
    """

    def __init__(self) -> None:
        self._name = ""
        self._size = 0
        self._replaced_at = 0.0

    def on_replaced(self, name: str, size: int, now: float) -> None:
        if name == self._name or size >= self.expected_bytes(now):
            self._name = name
            self._size = size
            self._replaced_at = now

    def on_deleted(self, name: str) -> None:
        if name == self._name:
            self._size = 0

    def expected_bytes(self, now: float) -> int:
        return self._size if now - self._replaced_at < limits.NEXT_VERSION_S else 0

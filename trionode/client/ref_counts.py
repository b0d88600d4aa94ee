"""What a reconnecting client must take again on each new link."""

from collections.abc import Iterable

from ..store.id_table import IdTable


class RefCounts:
    """How many refs the session has to each id. No I/O.

    The id in a ref to a task's result means nothing once its link has ended, but a result that was published
    lives on as an object, under another id. So such a ref also counts as one to that object.
    """

    def __init__(self) -> None:
        self.counts = IdTable[int]()
        self.published: dict[bytes, bytes] = {}  # The id of each such object, by that of its result.

    def add(self, ids: Iterable[bytes]) -> None:
        for id in ids:
            self.counts[id] = (self.counts.get(id) or 0) + 1

    def on_published(self, ref_id: bytes, object_id: bytes) -> None:
        if ref_id != object_id and ref_id in self.counts and ref_id not in self.published:
            self.published[ref_id] = object_id
            self.add([object_id])

    def end(self, ids: Iterable[bytes]) -> list[bytes]:
        """Returns the ids to which the session now has no ref."""
        unused = []
        for id in ids:
            count = self.counts.pop(id) or 0
            if count > 1:
                self.counts[id] = count - 1
                continue
            unused.append(id)
            if id in self.published:
                unused += self.end([self.published.pop(id)])
        return unused

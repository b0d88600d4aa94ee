"""The files of folder objects. An object never changes, so what is remembered of one is never stale."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from ... import Ref, blocking

# The folders that are remembered have this many files in all, at about 200 bytes each. The newest always stays.
_REMEMBERED_FILES = 200_000

_indexes: dict[str, "FolderIndex"] = {}  # By object id, oldest first.


class FolderIndex:
    """A file's key is its path inside the folder."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self.sizes = sizes
        self._keys = sorted(sizes)

    def keys_from(self, prefix: str) -> Iterator[str]:
        """The keys that start with ``prefix``."""
        for position in range(bisect_left(self._keys, prefix), len(self._keys)):
            key = self._keys[position]
            if not key.startswith(prefix):
                return
            yield key


def index_of(client: blocking.Client, folder: Ref[Any]) -> FolderIndex:
    index = _indexes.get(folder.id)
    if index is None:
        index = FolderIndex({entry.key: entry.size for entry in client.contents(folder)})
        _make_room(len(index.sizes))
        _indexes[folder.id] = index
    return index


def _make_room(count: int) -> None:
    older = _indexes.copy()  # Other threads may be adding theirs.
    count += sum(len(index.sizes) + 1 for index in older.values())
    for id, index in older.items():
        if count <= _REMEMBERED_FILES:
            return
        _indexes.pop(id, None)
        count -= len(index.sizes) + 1

"""Which objects are kept versions of one name, and so may be patched from each other. No I/O."""


class Histories:
    """It has only the names that keep several versions. Those versions are named, so nothing here keeps them."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[bytes]] = {}  # The newest is first.
        self._names: dict[bytes, dict[str, None]] = {}

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, id: bytes) -> bool:
        return id in self._names

    def replace(self, name: str, ids: list[bytes]) -> None:
        for id in self._by_name.pop(name, ()):
            del self._names[id][name]
            if not self._names[id]:
                del self._names[id]
        distinct = list(dict.fromkeys(ids))  # After a rollback, an object is there twice.
        if len(distinct) > 1:
            self._by_name[name] = distinct
            for id in distinct:
                self._names.setdefault(id, {})[name] = None

    def relatives(self, id: bytes) -> list[bytes]:
        """The other versions of each name that has this one, the nearest first."""
        distances: dict[bytes, int] = {}
        for name in self._names.get(id, ()):
            history = self._by_name[name]
            place = history.index(id)
            for other_place, other in enumerate(history):
                if other != id:
                    distances.setdefault(other, abs(other_place - place))
        return sorted(distances, key=distances.__getitem__)

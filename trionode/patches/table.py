"""The patches that a node has made or received."""

from collections import deque
from collections.abc import Callable, Iterable

import trio

from .. import limits
from ..objects.registry import Record, RecordPins, Registry
from ..wire.peer_messages import PatchStep


class Patch:
    """Turns one object into another. Its *pieces* are ordinary objects, each for a run of the target's blocks."""

    def __init__(self, step: PatchStep, pins: RecordPins) -> None:
        self.step = step
        self.pieces: list[Record] = []
        self.size = 0
        self.is_complete = False
        self.is_dropped = False
        self.changed = trio.lowlevel.ParkingLot()
        self.making = trio.CancelScope()
        self.pins = pins  # On its pieces, while it is in use.
        self.used_at = 0.0


class PatchTable:
    """Owns the pieces of its patches. They are spare copies, pinned only while peers are asking for them."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._store = registry.store
        self._by_target: dict[bytes, dict[bytes, Patch]] = {}  # And then by base.
        self._by_base: dict[bytes, dict[bytes, Patch]] = {}  # And then by target.
        self._in_use: dict[Patch, None] = {}

    def leading_to(self, id: bytes) -> list[Patch]:
        return list(self._by_target.get(id, {}).values())

    def leading_from(self, id: bytes) -> list[Patch]:
        return list(self._by_base.get(id, {}).values())

    def find(self, base: bytes, target: bytes) -> Patch | None:
        return self._by_target.get(target, {}).get(base)

    def is_whole(self, patch: Patch) -> bool:
        """False if a piece has been evicted."""
        return all(piece.descriptor.id in self._store.copies for piece in patch.pieces)

    def chain(self, bases: Iterable[bytes], target: bytes) -> list[Patch]:
        """The fewest patches that lead from one of ``bases`` to ``target``, in order. Empty if none do."""
        wanted = set(bases)
        chains: dict[bytes, list[Patch]] = {target: []}
        unvisited = deque([target])
        while unvisited:
            id = unvisited.popleft()
            for patch in self.leading_to(id):
                base = patch.step.base
                if not self.is_whole(patch):
                    self.drop(patch)
                elif base in wanted:
                    return [patch, *chains[id]]
                elif base not in chains and len(chains[id]) + 1 < limits.PATCHES_KEPT:
                    chains[base] = [patch, *chains[id]]
                    unvisited.append(base)
        return []

    def add(self, step: PatchStep) -> Patch:
        """A new patch with no pieces. There must be none between the same two objects."""
        patch = Patch(step, self._registry.pin())
        self._by_target.setdefault(step.target, {})[step.base] = patch
        self._by_base.setdefault(step.base, {})[step.target] = patch
        return patch

    def add_piece(self, patch: Patch, piece: Record) -> None:
        piece.on_unused = self._keep_as_spare
        self._keep_as_spare(piece)
        patch.pieces.append(piece)
        patch.size += piece.descriptor.size
        if patch in self._in_use:
            patch.pins.extend([piece])
        patch.changed.unpark_all()

    def _keep_as_spare(self, piece: Record) -> bool:
        self._store.make_spare(piece.descriptor.id)
        return True

    def drop(self, patch: Patch) -> None:
        if patch.is_dropped:
            return
        patch.is_dropped = True
        patch.making.cancel()
        patch.changed.unpark_all()
        _remove(self._by_target, patch.step.target, patch.step.base)
        _remove(self._by_base, patch.step.base, patch.step.target)
        self._unpin(patch)
        for piece in patch.pieces:
            piece.on_unused = None
            self._registry.collect(piece)

    # Pins.

    def use(self, patch: Patch) -> None:
        patch.used_at = trio.current_time()
        if patch not in self._in_use:
            self._in_use[patch] = None
            patch.pins.extend(patch.pieces)

    def unpin_where(self, condition: Callable[[Patch], bool]) -> bool:
        """Let the pieces of some complete patches be evicted. False if there were none."""
        patches = [patch for patch in self._in_use if patch.is_complete and condition(patch)]
        for patch in patches:
            self._unpin(patch)
        return bool(patches)

    def _unpin(self, patch: Patch) -> None:
        self._in_use.pop(patch, None)
        patch.pins.release()


def _remove(table: dict[bytes, dict[bytes, Patch]], outer: bytes, inner: bytes) -> None:
    del table[outer][inner]
    if not table[outer]:
        del table[outer]

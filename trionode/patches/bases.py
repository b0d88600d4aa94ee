"""Which earlier objects a new one may be patched from, and how long those and their patches stay. No I/O.

A name that has been replaced has a *line*: the ids of its versions that still matter here, the newest last.

- Of those that nothing else keeps, one stays as the **base**: the newest that has crossed a link, since that
  is the one that other nodes have. It goes once there is a patch from it to a later one, which serves them
  as well.
- A patch stays while its target is in a line, or while both its ends exist.

Both are spare copies, so the store may evict them at any time, and tells nobody.

The versions that a name keeps are bases too, however far back they are, and whether or not they are in its line.

In a data directory, the row of a name's base is marked with that name, and a restart makes a line of the two. The
mark is set as the name moves, even if a ref still keeps the copy, since no ref outlasts the node.
"""

import itertools
import math

import trio

from .. import limits
from ..mesh.cluster import Cluster
from ..objects.registry import Record, Registry
from ..objects.saving import Saver
from .histories import Histories
from .table import Patch, PatchTable


class Bases:
    def __init__(
        self, cluster: Cluster, registry: Registry, saver: Saver, table: PatchTable, *, enabled: bool
    ) -> None:
        self.enabled = enabled
        self._cluster = cluster
        self._registry = registry
        self._records = registry.records
        self._store = registry.store
        self._saver = saver
        self._table = table
        self._lines: dict[str, list[bytes]] = {}  # By name. The one that changed last is last.
        # For each id in a line, the names of those that have it.
        self._names: dict[bytes, dict[str, None]] = {}
        self._histories = Histories()
        # A node that has restarted knows none of its peers until they are linked again.
        self._expects_peers_until = -math.inf
        if self._store.disk_writer.disk.had_peers:
            self._expects_peers_until = trio.current_time() + cluster.timing.gone_s

    @property
    def has_peers(self) -> bool:
        return bool(self._cluster.peers) or trio.current_time() < self._expects_peers_until

    def candidates(self, target: Record) -> list[Record]:
        """The copies here that ``target`` may resemble, the likeliest first."""
        if not self.enabled or not is_patchable(target):
            return []
        id = target.descriptor.id
        if target.base is None and id not in self._names and id not in self._histories:
            return []
        kin = [target]
        while len(kin) <= limits.PATCHES_KEPT and kin[-1].base is not None:
            earlier = self._records.get(kin[-1].base)
            if earlier is None:
                break
            kin.append(earlier)
        for record in list(kin):
            for name in self._names.get(record.descriptor.id, ()):
                kin += self._registry.find(reversed(self._lines[name]))
        kin += self._registry.find(self._histories.relatives(id))
        found = [record for record in dict.fromkeys(kin) if record is not target and self.can_read(record)]
        return found[: limits.PATCHES_KEPT]

    def can_read(self, record: Record) -> bool:
        copy = self._store.copies.get(record.descriptor.id)
        return copy is not None and not copy.small

    def is_in_a_line(self, id: bytes) -> bool:
        return id in self._names

    # Names.

    def on_name_changed(self, name: str, old: Record, new: Record | None) -> None:
        """Called while ``old`` still has the name. ``new`` is None for a delete."""
        if new is None:
            self._store.next_version.on_deleted(name)
        elif new is not old and self.can_read(old):
            self._store.next_version.on_replaced(name, new.descriptor.size, trio.current_time())
        if new is None or not self._needs_line(new):
            if name in self._lines:
                self._set_line(name, [])
        elif new is not old:
            new.base = new.base or old.descriptor.id
            self.extend_line(name, old, new)

    def on_history_changed(self, name: str, kept: list[Record]) -> None:
        """``kept`` has the name's versions, the newest first. It may be empty unless there are several."""
        if self.enabled:
            self._histories.replace(name, [record.descriptor.id for record in kept if is_patchable(record)])

    def extend_line(self, name: str, old: Record, new: Record) -> None:
        line = self._lines.get(name, [old.descriptor.id])
        earlier = [id for id in line if id != new.descriptor.id]
        self._set_line(name, self._shorten([*earlier, new.descriptor.id], new.descriptor.size))

    def restore(self, name: str, base: Record, current: Record | None) -> None:
        """An earlier run marked ``base``. It goes, unless it is still one or something else keeps it."""
        if current is not None and current is not base and self._needs_line(current):
            current.base = base.descriptor.id
            copy = self._store.copies.get(current.descriptor.id)
            if copy is not None and current.descriptor.owner == self._cluster.name:
                copy.has_travelled = False  # Had it gone as a patch, the base would not be here.
            self.extend_line(name, base, current)
        self._update_marks([base.descriptor.id])
        self._registry.collect(base)

    def recent_names(self, count: int) -> list[str]:
        return list(itertools.islice(reversed(self._lines), count))

    def _needs_line(self, current: Record) -> bool:
        return self.enabled and self.has_peers and is_patchable(current)

    def drop_if_alone(self) -> None:
        if not self.has_peers:
            for name in list(self._lines):
                self._set_line(name, [])

    def drop_lines_to(self, id: bytes) -> None:
        """A user has dropped this object here. If it is a name's newest, that name's base and patches go too."""
        for name in list(self._names.get(id, ())):
            if self._lines.get(name, [])[-1:] == [id]:
                self._set_line(name, [])

    def _shorten(self, line: list[bytes], size: int) -> list[bytes]:
        """Leave out the versions that are far behind, and those that a long chain of patches would gain little for."""
        kept: list[bytes] = []
        chain_bytes = 0
        for id in reversed(line):
            patches = self._table.leading_to(id)
            chain_bytes += sum(patch.size for patch in patches)
            matters = id in self._records or (bool(patches) and 2 * chain_bytes <= size)
            if id in self._store.spares or (matters and len(kept) <= limits.PATCHES_KEPT):
                kept.append(id)
        return kept[::-1]

    def _set_line(self, name: str, line: list[bytes]) -> None:
        before = self._lines.pop(name, [])
        if line:
            self._lines[name] = line
        for id in line:
            self._names.setdefault(id, {})[name] = None
            # Also one that was there before: if the name has moved back, its record may be new.
            self._watch(id)
        removed = [id for id in before if id not in line]
        for id in removed:
            del self._names[id][name]
            if not self._names[id]:
                del self._names[id]
        self._update_marks([*removed, *line])
        for id in removed:
            self._drop_unwanted(self._table.leading_to(id))
            self._reconsider(id)

    # Patches.

    def on_patch_added(self, patch: Patch) -> None:
        self._watch(patch.step.base)
        self._watch(patch.step.target)
        if patch.step.target not in self._records:
            self._add_skipped_version(patch.step.base, patch.step.target)
        self._drop_unwanted([patch])

    def _add_skipped_version(self, base: bytes, skipped: bytes) -> None:
        """A node that was behind has received the patch to it, which can then take the place of the base."""
        for name in list(self._names.get(base, ())):
            line = self._lines[name]
            place = line.index(base) + 1
            if place < len(line) and skipped not in line:
                self._set_line(name, [*line[:place], skipped, *line[place:]])

    def _drop_unwanted(self, patches: list[Patch], ending: bytes = b"") -> None:
        """``ending`` is the id of a record that is about to go."""
        for patch in patches:
            ends = patch.step.base, patch.step.target
            has_both_ends = all(id in self._records and id != ending for id in ends)
            if not has_both_ends and patch.step.target not in self._names:
                self._table.drop(patch)

    # Records that nothing else keeps.

    def _watch(self, id: bytes) -> None:
        record = self._records.get(id)
        if record is not None:
            record.on_unused = self._on_unused

    def _reconsider(self, id: bytes) -> None:
        record = self._records.get(id)
        if record is not None:
            self._registry.collect(record)

    def _on_unused(self, record: Record) -> bool:
        """Whether it stays, as a base."""
        id = record.descriptor.id
        lines = {name: self._lines[name] for name in self._names.get(id, ())}
        for line in lines.values():
            self._update_marks(line)
        if any(self._is_base_of(name, id) for name in lines):
            was_spare = id in self._store.spares
            self._store.make_spare(id)
            # Only the first time: two lines may have two objects in opposite orders.
            if not was_spare:
                for line in lines.values():
                    for older in line[: line.index(id)]:
                        self._reconsider(older)
            return True
        record.on_unused = None  # What follows may collect it again.
        self._drop_unwanted([*self._table.leading_to(id), *self._table.leading_from(id)], ending=id)
        if not self._table.leading_to(id):
            for name in list(self._names.get(id, ())):
                self._set_line(name, [other for other in self._lines[name] if other != id])
        return False

    def _is_base_of(self, name: str, id: bytes) -> bool:
        return self._can_be_base(name, id) and not any(
            later in self._store.spares for later in self._after(name, id)
        )

    def _can_be_base(self, name: str, id: bytes) -> bool:
        copy = self._store.copies.get(id)
        # Buffers that were lent to a put go back to the caller with the last ref.
        if copy is None or copy.small or not copy.has_travelled or copy.borrowed is not None:
            return False
        later = self._after(name, id)
        return not any(
            patch.is_complete and patch.step.target in later for patch in self._table.leading_from(id)
        )

    def _after(self, name: str, id: bytes) -> list[bytes]:
        line = self._lines[name]
        return line[line.index(id) + 1 :]

    # What outlasts a restart.

    def _update_marks(self, ids: list[bytes]) -> None:
        if self._store.disk_writer.disk.durable:
            for id in ids:
                names = (name for name in self._names.get(id, ()) if self._newest_possible_base(name) == id)
                self._saver.mark_base(id, next(names, None))

    def _newest_possible_base(self, name: str) -> bytes | None:
        earlier = self._lines[name][:-1]
        return next((id for id in reversed(earlier) if self._can_be_base(name, id)), None)


def is_patchable(record: Record) -> bool:
    return record.descriptor.size >= max(limits.SMALL_BYTES, limits.BLOCK_BYTES // 4)

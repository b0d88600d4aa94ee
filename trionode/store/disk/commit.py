"""A group of changes that reach the index in one transaction."""

from collections.abc import Mapping
from typing import NamedTuple

import trio

from ... import limits
from ...wire.objects import NameState
from ..copy import Copy, block_count
from .files import Changes, Disk
from .marks import Marks
from .rows import NAME_ROWS, OBJECT_ROWS, DescriptorRow, NameRow, ObjectRow


class QueuedRow(NamedTuple):
    copy: Copy
    safe: tuple[int, ...] | None  # During a transfer, the blocks that are safely in its file. None for all.


class Snapshot(NamedTuple):
    """A copy as it was when its commit began, so that a thread can write it while the copy changes."""

    row: ObjectRow
    data: bytes | None  # A small object's bytes, unless the index has them already.


class Commit:
    """The changes that have been queued for one transaction, and how it went."""

    def __init__(self) -> None:
        self.rows: dict[bytes, QueuedRow | None] = {}  # By id. None deletes the row.
        self.names: dict[str, NameState] = {}
        self.ended = trio.Event()
        # These are messages, and not exceptions, because each waiter raises an error of its own.
        self.failure: str | None = None  # Why not all of it was written.
        self.names_failure: str | None = None  # Why not even its names and deletes were.
        self.lacked_space = False  # Whether the latest failure was that of a full file system.

    def snapshots(self, marks: Marks) -> dict[bytes, Snapshot | None]:
        return {id: None if row is None else _snapshot(row, marks) for id, row in self.rows.items()}

    def deletes(self) -> dict[bytes, None]:
        """The rows that must go even if no new row can be written."""
        ids: dict[bytes, None] = {}
        for id, row in self.rows.items():
            # The first row for a new file may be replacing that of a dead file, which is about to be deleted.
            if row is None or (not row.copy.small and not row.copy.committed):
                ids[id] = None
        return ids


def _snapshot(queued: QueuedRow, marks: Marks) -> Snapshot:
    copy, safe = queued
    done = copy.descriptor.size
    later: tuple[tuple[int, int], ...] = ()
    if safe is not None:
        assert copy.sums is not None
        blocks = sorted(safe)
        start_count = next((place for place, index in enumerate(blocks) if index != place), len(blocks))
        done = start_count * limits.BLOCK_BYTES
        later = tuple([(index, copy.sums[index]) for index in blocks[start_count:]])
    id = copy.descriptor.id
    row = ObjectRow(
        descriptor=DescriptorRow.of(copy.descriptor),
        file=0 if copy.file is None else copy.file.number,
        sums=[] if copy.sums is None else copy.sums[: block_count(done)].tolist(),
        done=done,
        kept=copy.kept,
        stand_in=id in marks.stand_ins,
        awaiting_name=id in marks.awaiting_name,
        later=later,
        base_of=marks.base_of.get(id),
    )
    return Snapshot(row, None if copy.committed else copy.data)


def write_transaction(
    disk: Disk, rows: Mapping[bytes, Snapshot | None], names: Mapping[str, NameState]
) -> None:
    """Pack the rows and commit them. This blocks, so it runs in a thread."""
    changes = Changes(names={name: NAME_ROWS.pack(NameRow.of(state)) for name, state in names.items()})
    for id, snapshot in rows.items():
        if snapshot is None:
            changes.objects[id] = None
            continue
        changes.objects[id] = OBJECT_ROWS.pack(snapshot.row)
        if snapshot.data is not None:
            changes.small[id] = snapshot.data
    disk.commit(changes)

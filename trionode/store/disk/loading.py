"""Takes over what an earlier run left in the data directory."""

import errno
import itertools
import logging
from array import array
from dataclasses import dataclass, field

from ... import limits
from ...errors import ConfigError, CorruptObjectError
from ...wire.objects import NameState
from ..copy import Copy, DeadFile, RunThread, block_count
from .files import Inventory
from .rows import NAME_ROWS, OBJECT_ROWS, ObjectRow
from .writer import DiskWriter

log = logging.getLogger("trionode")


@dataclass
class EarlierRun:
    names: list[NameState] = field(default_factory=list)
    # Each copy comes with the blocks that are there, or None if it is whole.
    copies: list[tuple[Copy, list[int] | None]] = field(default_factory=list)


async def load_earlier_run(writer: DiskWriter, run_thread: RunThread, budget_bytes: int | None) -> EarlierRun:
    """Read the index, tell ``writer`` what is there, and set the disk's budget.

    Nothing else may use ``writer`` until this returns. What is damaged or left over is only queued for
    deletion, so a start that is cut short removes nothing.
    """
    try:
        inventory = await run_thread(writer.disk.load)
        free_bytes = await run_thread(writer.disk.free_bytes)
    except OSError as error:
        cure = "repair it, or choose another folder"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cure = "make some room on its disk, without touching the folder itself"
        raise ConfigError(f"cannot read the data directory ({error.strerror}): {cure}") from error
    earlier = await run_thread(_take_over, writer, inventory)
    if budget_bytes is None:
        writer.space.has_default_budget = True
        writer.space.raise_default_budget(free_bytes + writer.space.used_bytes)
    else:
        writer.space.budget_bytes = budget_bytes
    return earlier


def _take_over(writer: DiskWriter, inventory: Inventory) -> EarlierRun:
    earlier = EarlierRun()
    for record in inventory.names:
        try:
            earlier.names.append(NAME_ROWS.unpack(record).load())
        except CorruptObjectError as error:
            log.warning("skipping a name in the data directory: %s", error)

    writer.space.skip_number(max(inventory.files, default=0))
    files_without_rows = dict(inventory.files)
    for id, record in inventory.objects.items():
        try:
            row = OBJECT_ROWS.unpack(record)
            if row.file:
                _check_file(row, files_without_rows.get(row.file, 0))
            elif row.done != row.descriptor.size:
                raise CorruptObjectError("it is unfinished, and has no file")
        except CorruptObjectError as error:
            log.warning("dropping a copy in the data directory: %s", error)
            writer.delete_row(id)
            continue
        if row.file:
            files_without_rows.pop(row.file, None)
        earlier.copies.append((_copy_of(row, writer), _safe_blocks(row)))

    # A spill or a crash left these. They were never counted against this run's budget.
    writer.space.delete_later(DeadFile(number, size=0) for number in files_without_rows)
    return earlier


def _check_file(row: ObjectRow, file_bytes: int) -> None:
    if len(row.sums) != block_count(row.done) or min(row.sums, default=0) < 0:
        raise CorruptObjectError("its checksums do not cover its bytes")
    safe = _safe_blocks(row)
    if not safe:
        return
    size = row.descriptor.size
    is_in_order = all(
        index < following for index, following in itertools.pairwise([*safe, block_count(size)])
    )
    if row.done % limits.BLOCK_BYTES or not is_in_order or any(checksum < 0 for _, checksum in row.later):
        raise CorruptObjectError("the blocks of an unfinished transfer are not those of its object")
    # If a whole copy's file is short, its first read finds that out. But a transfer would resume without the
    # missing bytes, and then be acknowledged as complete.
    if file_bytes < min(size, (safe[-1] + 1) * limits.BLOCK_BYTES):
        raise CorruptObjectError("the file of an unfinished transfer is cut short")


def _safe_blocks(row: ObjectRow) -> list[int] | None:
    if row.done == row.descriptor.size:
        return None
    return [*range(block_count(row.done)), *(index for index, _ in row.later)]


def _copy_of(row: ObjectRow, writer: DiskWriter) -> Copy:
    descriptor = row.descriptor.load()
    copy = Copy(descriptor, row.kept, committed=row.done == descriptor.size, has_travelled=True)
    if row.file:
        copy.sums = array("Q", row.sums) + array("Q", [0]) * (block_count(descriptor.size) - len(row.sums))
        if not copy.committed:
            for index, checksum in row.later:
                copy.sums[index] = checksum
        copy.file = writer.space.add_file(row.file, descriptor.size)
    writer.note_row(copy)
    if row.stand_in:
        writer.marks.stand_ins[descriptor.id] = None
    if row.awaiting_name:
        writer.marks.awaiting_name[descriptor.id] = None
    if row.base_of is not None and copy.committed:
        writer.marks.base_of[descriptor.id] = row.base_of
    return copy

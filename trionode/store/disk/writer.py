"""Commits changes to the index in groups, and deletes files, in an order that is safe at any crash.

1. A large object's file is written and synced (``file_writer.py``) before its row is queued.
2. Rows, names and deletes are queued at once, with no I/O. One task commits all that is queued, in one
   transaction, while the next group gathers. Whoever needs a change to be on disk then awaits ``flush``.
3. A file that a row may refer to is deleted only after the commit that deletes that row.

So no row ever refers to bytes that are not there. A crash can leave a file with no row, which the next start
deletes (``loading.py``).
"""

import contextlib
import logging
from collections.abc import Mapping

import trio

from ...errors import StoreFullError
from ...wire.objects import NameState
from ..copy import Copy, DeadFile
from .calls import NO_SPACE, DiskCalls, DiskStuckError, MakeSpace, cannot_write
from .commit import Commit, QueuedRow, Snapshot, write_transaction
from .files import Disk
from .marks import Marks
from .space import DiskSpace

log = logging.getLogger("trionode")


class DiskWriter:
    """Owns the queue of changes to the index, and each copy's ``has_row`` and ``committed``.

    Any task may queue changes and flush. One task runs ``run``, so only one commit is ever under way.
    Names and deletes that a commit fails to write are tried again with the next. New rows are not: ``flush``
    raises, and whoever queued them decides.
    """

    def __init__(self, disk: Disk, calls: DiskCalls) -> None:
        self.disk = disk
        self.calls = calls
        self.marks = Marks()
        self.space = DiskSpace()
        self.closing = False  # The node is closing, so unfinished transfers stay on disk for its next run.
        self._resumable: list[Copy] = []  # Those transfers. Their files would die with them.
        self._files_in_rows: set[int] = set()  # The numbers of the files that a row on disk may refer to.
        self._next = Commit()  # This one gathers changes.
        self._current: Commit | None = None  # This one is being written.
        self._commit_wanted = False
        self._idle = trio.lowlevel.ParkingLot()  # Where ``run`` waits.
        self._failing = False  # Whether the log last said that commits fail.

    # Queueing changes.

    def record(self, copy: Copy, safe: tuple[int, ...] | None = None) -> None:
        """Put a copy's row in the next commit. Its file must be synced: all of it, or the blocks in ``safe``."""
        self.note_row(copy)
        self._next.rows[copy.descriptor.id] = QueuedRow(copy, safe)

    def note_row(self, copy: Copy) -> None:
        """Account for a copy's row: one that is being queued, or one that an earlier run wrote."""
        if copy.small:
            self.space.add_small(copy)
        if copy.file is not None:
            self._files_in_rows.add(copy.file.number)
        copy.has_row = True

    def record_again(self, copy: Copy) -> None:
        """One of its marks has changed. If it has a row for the whole of it, bring that up to date."""
        if self.disk.durable and (copy.committed or self.is_pending(copy)):
            self.record(copy)
            self.nudge()

    def is_pending(self, copy: Copy) -> bool:
        """Whether a row for the whole of it is on its way to the disk."""
        row = self._next.rows.get(copy.descriptor.id)
        if row is None and self._current is not None:
            row = self._current.rows.get(copy.descriptor.id)
        return copy.has_row and row == QueuedRow(copy, None)

    def record_name(self, state: NameState) -> None:
        if self.disk.durable:
            self._next.names[state.name] = state
            self.nudge()

    def delete_row(self, id: bytes) -> None:
        self._next.rows[id] = None

    def erase(self, copy: Copy) -> None:
        """Take a copy off the disk, soon."""
        if copy.has_row:
            self.delete_row(copy.descriptor.id)
        self.space.remove_small(copy)
        copy.has_row = False
        copy.committed = False
        copy.file = None  # Only now may the file die: the delete of its row is queued.
        self.nudge()

    def set_aside(self, copy: Copy) -> None:
        """Give up an unfinished transfer. When the node is closing, its next run can resume it."""
        if self.closing and copy.has_row:
            self._resumable.append(copy)
        else:
            self.erase(copy)

    # Waiting for them.

    def nudge(self) -> None:
        """Have the next commit start as soon as it can."""
        self._commit_wanted = True
        self._idle.unpark_all()

    @property
    def settled(self) -> bool:
        """Whether nothing is being written, and nothing waits to be."""
        return not (self._current or self._next.rows or self._next.names or self.space.has_dead_files)

    async def flush(self) -> None:
        """Wait until all that was recorded or erased so far is on disk, or raise ``StoreFullError``."""
        if self.settled:
            return
        under_way = self._current
        commit = self._next
        self.nudge()
        await commit.ended.wait()
        if commit.failure is not None:
            raise StoreFullError(commit.failure)
        if under_way is not None and under_way.failure is not None:
            raise StoreFullError(under_way.failure)

    async def flush_names(self) -> None:
        """Like ``flush``, for the names and the deletes alone. Those may get through on a full disk."""
        if self.settled:
            return
        commit = self._next  # It also gets those that the commit under way fails to write.
        self.nudge()
        await commit.ended.wait()
        if commit.names_failure is not None:
            raise StoreFullError(commit.names_failure)

    async def free_dead_files(self) -> None:
        """Wait until the files that have died are deleted, if the disk allows. Only then is their room free."""
        with contextlib.suppress(StoreFullError):
            await self.flush()

    # Committing them.

    async def run(self, make_space: MakeSpace) -> None:
        while True:
            while not self._commit_wanted:
                await self._idle.park()
            self._commit_wanted = False
            await self.commit(make_space)

    async def commit(self, make_space: MakeSpace) -> None:
        """Write all that is queued. Only ``run`` calls this, and the node's shutdown once that has ended."""
        # A file dies after its row's delete is queued, so that delete is in this commit or an earlier one.
        dead = self.space.take_dead_files()
        commit = self._next
        self._current = commit
        self._next = Commit()
        with trio.CancelScope(shield=True):
            dead = await self._write(commit, dead)
            while commit.failure is not None and commit.lacked_space and await make_space():
                # This takes in the deletes that were just queued, and so all that was queued before them.
                # The next commit writes it all again, which is harmless.
                commit.rows |= self._next.rows
                commit.names |= self._next.names
                dead = await self._write(commit, dead + self.space.take_dead_files())
        if commit.names_failure is not None:
            self.space.delete_later(dead)
            self._next.rows = commit.deletes() | self._next.rows
            self._next.names = commit.names | self._next.names
        self._update_copies(commit)
        self._log_change(commit)
        commit.rows.clear()
        self._current = None
        commit.ended.set()

    async def _write(self, commit: Commit, dead: list[DeadFile]) -> list[DeadFile]:
        """Returns the dead files that must stay for now."""
        rows = commit.snapshots(self.marks)
        deletes = commit.deletes()
        dead_with_rows = [file for file in dead if file.number in self._files_in_rows]
        dead_without_rows = [file for file in dead if file.number not in self._files_in_rows]

        await self._delete_files(dead_without_rows)
        commit.failure = await self._try_transaction(commit, rows, commit.names)
        commit.names_failure = commit.failure
        if commit.failure is not None and any(row is not None for row in rows.values()):
            # The disk may be too full for the new rows, and still take the names and the deletes.
            commit.names_failure = await self._try_transaction(commit, deletes, commit.names)

        if commit.names_failure is not None:
            # The disk still has the old names and rows, so it must keep their files.
            return dead_with_rows

        await self._delete_files(dead_with_rows)
        if commit.failure is not None and dead_with_rows:
            # Deleting those files may have made room for the new rows.
            commit.failure = await self._try_transaction(commit, rows, {})
        return []

    async def _try_transaction(
        self, commit: Commit, rows: Mapping[bytes, Snapshot | None], names: Mapping[str, NameState]
    ) -> str | None:
        """Returns why it failed, or None."""
        if rows or names:
            try:
                await self.calls.write(write_transaction, self.disk, rows, names)
            except OSError as error:
                commit.lacked_space = error.errno in NO_SPACE
                return str(cannot_write(error))
            except DiskStuckError as error:
                commit.lacked_space = False
                return str(error)
        return None

    async def _delete_files(self, dead: list[DeadFile]) -> None:
        if not dead:
            return
        try:
            await self.calls.write(_remove_all, self.disk, dead)
        except DiskStuckError:
            self.space.delete_later(dead)
            return
        for file in dead:
            self._files_in_rows.discard(file.number)
            self.space.deleted(file)

    def _update_copies(self, commit: Commit) -> None:
        for id, row in commit.rows.items():
            if row is None:
                continue
            copy, safe = row
            if commit.failure is None:
                # It has no row if it was erased while the commit was under way.
                copy.committed = copy.has_row and safe is None
            elif not copy.committed and id not in self._next.rows:
                self.space.remove_small(copy)

    def _log_change(self, commit: Commit) -> None:
        failing = commit.names_failure is not None
        if failing and not self._failing:
            log.warning(
                "changes are not reaching this node's disk, and will be retried: %s", commit.names_failure
            )
        elif self._failing and not failing:
            log.info("changes reach this node's disk again")
        self._failing = failing


def _remove_all(disk: Disk, files: list[DeadFile]) -> None:
    for file in files:
        with contextlib.suppress(OSError):  # No row refers to it, so the next start removes it.
            disk.remove(file.number)

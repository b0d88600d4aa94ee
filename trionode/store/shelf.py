"""The disk as the event loop sees it: a budget, and one task that commits changes in groups."""

import itertools
import logging
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import trio

from .. import limits
from ..errors import ConfigError, CorruptObjectError, StoreFullError
from ..wire.objects import NameState
from .copies import Copy, File, RunThread, format_size
from .disk import Changes, Disk, Inventory
from .rows import NAME_ROWS, OBJECT_ROWS, ObjectRow

log = logging.getLogger("trionode")

T = TypeVar("T")


class _Commit:
    def __init__(self) -> None:
        self.rows: dict[bytes, tuple[Copy, int] | None] = {}  # a copy and how much of it is safe, or a delete
        self.names: dict[str, NameState] = {}
        self.ended = trio.Event()
        self.error: OSError | None = None


class Shelf:
    def __init__(self, disk: Disk, run_thread: RunThread) -> None:
        self.disk = disk
        self.run_thread = run_thread
        self.budget_bytes = 0
        self.used_bytes = 0
        self.closing = False  # then an unfinished transfer keeps its row, to resume after a restart
        self._numbers: Iterator[int] = itertools.count(1)
        self._dead: deque[tuple[int, int]] = deque()
        self._next = _Commit()
        self._current: _Commit | None = None
        self._wanted = False
        self._work = trio.lowlevel.ParkingLot()

    async def load(self, budget_bytes: int | None) -> tuple[list[NameState], list[tuple[Copy, int]]]:
        """The names and copies from an earlier run, each copy with how many of its bytes are there."""
        try:
            inventory = await self.run_thread(self.disk.load)
            free_bytes = await self.run_thread(self.disk.free_bytes)
        except OSError as error:
            raise ConfigError(
                f"cannot read the data directory ({error.strerror}): repair it, or choose another folder"
            ) from error
        self._numbers = itertools.count(max(inventory.files, default=0) + 1)
        loaded = await self.run_thread(self._parse, inventory)
        self.budget_bytes = (
            int((free_bytes + self.used_bytes) * 0.8) if budget_bytes is None else budget_bytes
        )
        return loaded

    def _parse(self, inventory: Inventory) -> tuple[list[NameState], list[tuple[Copy, int]]]:
        names, copies = [], []
        for record in inventory.names:
            try:
                names.append(NAME_ROWS.unpack(record))
            except CorruptObjectError as error:
                log.warning("skipping a name in the data directory: %s", error)
        for id, record in inventory.objects.items():
            try:
                copies.append(self._revive(OBJECT_ROWS.unpack(record), inventory.files))
            except CorruptObjectError as error:
                log.warning("dropping a copy in the data directory: %s", error)
                self._next.rows[id] = None
        self._dead.extend((number, 0) for number in inventory.files)  # no row: left by a spill or a crash
        return names, copies

    def _revive(self, row: ObjectRow, files: dict[int, int]) -> tuple[Copy, int]:
        size = row.descriptor.size
        if row.file:
            if len(row.sums) != -(-row.done // limits.BLOCK_BYTES) or min(row.sums, default=0) < 0:
                raise CorruptObjectError("its checksums do not cover its bytes")
            # A missing or short file is found by the first read, which reports it as damage.
            files.pop(row.file, None)
            self._numbers = itertools.count(max(row.file + 1, next(self._numbers)))
            file = File(row.file, size, self._dead)
            copy = Copy(row.descriptor, row.kept, sums=array("Q", row.sums), file=file)
        else:
            copy = Copy(row.descriptor, row.kept, charged=True)
        copy.recorded, copy.indexed = True, row.done == size
        self.used_bytes += size
        return copy, row.done

    def fits(self, size: int) -> bool:
        return self.used_bytes + size <= self.budget_bytes

    def new_file(self, size: int) -> File:
        self.used_bytes += size
        return File(next(self._numbers), size, self._dead)

    async def attempt(self, write: Callable[..., T], *args: Any) -> T:
        try:
            return await self.run_thread(write, *args)
        except OSError as error:
            failure = cannot_write(error)
        raise failure

    def record(self, copy: Copy, done: int) -> None:
        """Put a copy's row in the next commit. A large copy's file must be synced up to ``done``."""
        if copy.small and not copy.charged:
            copy.charged = True
            self.used_bytes += done
        copy.recorded = True
        self._next.rows[copy.descriptor.id] = copy, done

    def record_name(self, state: NameState) -> None:
        if self.disk.durable:
            self._next.names[state.name] = state

    def erase(self, copy: Copy) -> None:
        """Take a copy off the disk, soon."""
        if copy.recorded:
            self._next.rows[copy.descriptor.id] = None
        self._uncharge(copy)
        copy.recorded = copy.indexed = False
        copy.file = None
        self.nudge()

    def _uncharge(self, copy: Copy) -> None:
        if copy.charged:
            copy.charged = False
            self.used_bytes -= copy.descriptor.size

    def nudge(self) -> None:
        self._wanted = True
        self._work.unpark_all()

    @property
    def settled(self) -> bool:
        return not (self._current or self._next.rows or self._next.names or self._dead)

    async def flush(self) -> None:
        """Wait until all that was recorded or erased so far is on disk."""
        if self.settled:
            return
        current, commit = self._current, self._next
        self.nudge()
        await commit.ended.wait()
        if error := commit.error or (current and current.error):
            raise cannot_write(error)

    async def run(self) -> None:
        while True:
            while not self._wanted:
                await self._work.park()
            self._wanted = False
            await self.commit()

    async def commit(self) -> None:
        # A file dies after its row's delete is queued, so these come after the commit that forgets them.
        dead = [self._dead.popleft() for _ in range(len(self._dead))]
        commit = self._current = self._next
        self._next = _Commit()
        if commit.rows or commit.names or dead:
            rows = {id: row and _snapshot(*row) for id, row in commit.rows.items()}
            with trio.CancelScope(shield=True):
                commit.error = await self.run_thread(self._write, rows, commit.names, dead)
        self.used_bytes -= sum(size for _, size in dead)
        for id, row in commit.rows.items():
            if row is None:
                if commit.error:
                    self._next.rows.setdefault(id, None)
            elif not commit.error:
                row[0].indexed = row[0].recorded and row[1] == row[0].descriptor.size
            elif not row[0].indexed and id not in self._next.rows:
                self._uncharge(row[0])
        if commit.error:
            self._next.names = commit.names | self._next.names
        commit.rows.clear()
        self._current = None
        commit.ended.set()

    def _write(
        self,
        rows: dict[bytes, tuple[ObjectRow, bytes | None] | None],
        names: dict[str, NameState],
        dead: list[tuple[int, int]],
    ) -> OSError | None:
        changes = Changes(
            {id: row and OBJECT_ROWS.pack(row[0]) for id, row in rows.items()},
            {id: row[1] for id, row in rows.items() if row and row[1] is not None},
            {name: NAME_ROWS.pack(state) for name, state in names.items()},
        )
        error = _outcome(self.disk.commit, changes) if rows or names else None
        for number, _ in dead:
            _outcome(self.disk.remove, number)
        if error and dead:  # a full disk may have room now
            error = _outcome(self.disk.commit, changes)
        return error

    def describe(self) -> str:
        return f"disk has {format_size(self.used_bytes)} of {format_size(self.budget_bytes)} in use"


def _snapshot(copy: Copy, done: int) -> tuple[ObjectRow, bytes | None]:
    sums = [] if copy.sums is None else copy.sums[: -(-done // limits.BLOCK_BYTES)].tolist()
    return ObjectRow(copy.descriptor, copy.file.number if copy.file else 0, sums, done, copy.kept), copy.data


def _outcome(action: Callable[[T], None], argument: T) -> OSError | None:
    try:
        action(argument)
    except OSError as error:
        return OSError(error.errno, error.strerror)
    return None


def cannot_write(error: OSError) -> StoreFullError:
    return StoreFullError(f"the store cannot write to its disk ({error.strerror}): free some room there")
